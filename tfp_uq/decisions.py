"""What a policy made of some predictions."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.errors import Notice
from tfp_uq.io.names import SEPARATOR
from tfp_uq.io.storage import PathLike
from tfp_uq.io.tables import write_table
from tfp_uq.predictions import IMAGES, Predictions, frame_columns
from tfp_uq.tasks import Roles, Task

REASONS = (
    "",
    "uncertain",
    "unfamiliar",
    "no certified threshold",
    "group too small",
    "group never seen",
    "no unfamiliarity score",
    "drift",
    "promise broken",
)
WEIGHTED = "weighted_doubt"
_INTERNAL_COLUMNS = ("digest", "copy_group", "part")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decisions:
    """Calibrated values and decisions for each case. A part that the policy lacks is None.

    Attributes:
        calibrated: The predictions at the policy's temperature.
        prediction: The decided class's index. With several labels, `[case, label]`: 1 for each that was found.
            Of a measurement, the number.
        reason: Why each case is referred, as a number that `refer_reason` spells out; 0 if it is kept.
        unfamiliar: Whether the image is unlike the training images.
        prediction_set: `[case, class]`, true for the classes in the conformal set, or the labels not ruled out.
        in_doubt: With several labels, `[case, label]`: those that a referred case is referred for.
        weighted_doubt: The chance that the decision is wrong, with a missed disease weighing more.
        notices: What must be known of all these decisions, such as that the batch has drifted.
        interval: Of a measurement, `[case, 2]`: its `low` and `high`.
        open_interval: The same, widened to the labels' usual range, for a case of which the model knows nothing.
    """

    calibrated: Predictions
    roles: Roles
    prediction: np.ndarray
    reason: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None
    prediction_set: np.ndarray | None = None
    in_doubt: np.ndarray | None = None
    weighted_doubt: np.ndarray | None = None
    notices: tuple[Notice, ...] = ()
    interval: np.ndarray | None = None
    open_interval: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, rows: Any) -> Decisions:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        parts: dict[str, Any] = {
            name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray | Predictions)
        }
        return dataclasses.replace(self, **parts)

    @property
    def class_names(self) -> Sequence[str]:
        return self.calibrated.class_names

    @property
    def task(self) -> Task:
        """What counts as an error, and as disease, for these classes."""
        return self.calibrated.task.with_roles(self.roles)

    @property
    def wrong(self) -> np.ndarray:
        """Whether each decision is an error. It needs labels."""
        return self.task.wrong(self.prediction, self.labels)

    @property
    def labels(self) -> np.ndarray:
        return self.calibrated.labels

    @property
    def probabilities(self) -> np.ndarray:
        return self.calibrated.probabilities

    @property
    def low(self) -> np.ndarray | None:
        return None if self.interval is None else self.interval[:, 0]

    @property
    def high(self) -> np.ndarray | None:
        return None if self.interval is None else self.interval[:, 1]

    @property
    def aleatoric(self) -> np.ndarray:
        return self.calibrated.aleatoric

    @property
    def epistemic(self) -> np.ndarray:
        return self.calibrated.epistemic

    @property
    def refer(self) -> np.ndarray | None:
        """Whether each case goes to a person."""
        return None if self.reason is None else self.reason > 0

    @property
    def refer_reason(self) -> np.ndarray | None:
        return None if self.reason is None else np.array(REASONS, object)[self.reason]

    @property
    def score_names(self) -> tuple[str, ...]:
        return ("decision", *[WEIGHTED] * (self.weighted_doubt is not None), *self.calibrated.score_names)

    def score(self, name: str) -> np.ndarray:
        """`Predictions.score`, and `"decision"`: one minus the probability of the decided class."""
        if name == WEIGHTED and self.weighted_doubt is not None:
            return self.weighted_doubt
        if name == "decision":
            return self.task.doubt(self.probabilities, self.prediction)
        return self.calibrated.score(name)

    def to_frame(self) -> pd.DataFrame:
        """One row for each case, with the columns of a predictions CSV."""
        return pd.DataFrame(self.to_dict(), index=range(len(self)))

    def to_dict(self) -> dict[str, np.ndarray | None]:
        """The columns of `to_frame`. One that the policy lacks is None."""
        known = {name: own for name, own in frame_columns(self.calibrated).items() if name not in _INTERNAL_COLUMNS}
        names = np.array(self.class_names, object)

        def listed(flags: np.ndarray | None) -> np.ndarray | None:
            if flags is None:
                return None
            distinct, which = np.unique(flags, axis=0, return_inverse=True)
            return np.array([SEPARATOR.join(names[row]) for row in distinct], object)[which]

        draws = self.calibrated.draw_probabilities
        details = self.task.details({"draws": draws, "prediction_set": self.prediction_set, "in_doubt": self.in_doubt})
        numbers = {kind: values for kind, values in details.items() if values is not None and values.dtype != bool}
        unit, has_choices = self.calibrated.unit, bool(self.task.coding.choices)
        files = known.get("file", np.arange(len(self)))
        naming = {"file": files} if unit is None else {name: known[name] for name in (unit, IMAGES)}
        table = {
            **naming,
            "prediction": self.task.coding.decision_texts(self.prediction),
            **({} if has_choices else {"low": self.low, "high": self.high}),
            **{kind: listed(flags) for kind, flags in details.items() if kind not in numbers},
            **{name: known[name] for name in (*self.task.stated(self.probabilities), "aleatoric", "epistemic")},
            **{f"{kind}_{name}": values[:, at] for kind, values in numbers.items() for at, name in enumerate(names)},
            "unfamiliarity": known.get("unfamiliarity"),
            "unfamiliar": self.unfamiliar,
            "refer": self.refer,
            "refer_reason": self.refer_reason,
            **({"prediction_set": listed(self.prediction_set)} if has_choices else {}),
        }
        rest = [name for name in dict.fromkeys(["label", "patient", *known]) if name in known and name not in table]
        return table | {name: known[name] for name in rest}

    def to_csv(self, path: PathLike) -> None:
        write_table(path, self.to_frame())

    def __repr__(self) -> str:
        referred = "" if self.refer is None else f", {self.refer.mean():.0%} referred"
        return "\n".join([f"Decisions({len(self):,} cases{referred})", *self.notices])

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(max_rows=10, float_format="{:.3f}".format, na_rep="", show_dimensions=True)
        return "".join(f"<p>{html.escape(notice)}</p>" for notice in self.notices) + table


def as_decisions(results: Predictions | Decisions) -> Decisions:
    """Bare predictions decide for the most probable class."""
    if isinstance(results, Decisions):
        return results
    task = results.task.under()
    return Decisions(results, task.roles, task.decide(results.probabilities))


def all_referred(cases: Decisions, reason: str) -> Decisions:
    """For cases to which no promise applies: none is kept, and nothing is ruled out. A firmer reason stays."""
    earlier = np.zeros(len(cases), int) if cases.reason is None else cases.reason
    opened: dict[str, Any] = {
        name: np.ones_like(flags)
        for name in ("prediction_set", "in_doubt")
        if (flags := getattr(cases, name)) is not None
    }
    opened["interval"] = cases.open_interval
    is_open = earlier <= REASONS.index("uncertain")
    return dataclasses.replace(cases, reason=np.where(is_open, REASONS.index(reason), earlier), **opened)
