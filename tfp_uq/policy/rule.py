"""The policy: plain data, and the one rule that applies it in a notebook, a report and a server."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfp_uq import formulas
from tfp_uq.decisions import REASONS, Decisions, Roles
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.formulas import Array
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.storage import plain

KEEP_ALL = 1e30  # a threshold above every score, which JSON and float32 can both hold


@dataclasses.dataclass(frozen=True)
class Bound:
    """What the calibration cases showed of the target's risk.

    Attributes:
        exact: Whether cases were independent. If not, the bound is the approximate patient-level one.
        upper: The risk's upper confidence limit at the stored threshold; None if none was certified.
        lowest: The lowest target that these cases can certify.
    """

    exact: bool
    cases: int
    patients: int
    upper: float | None
    lowest: float


@dataclasses.dataclass(frozen=True)
class Policy:
    """Temperature, operating point, referral rule and prediction sets. `Policy.fit` makes one.

    Attributes:
        operating_point: Of two classes, the disease is decided from this calibrated probability up.
        score: Names what is referred by; None for a policy that makes no referrals.
        threshold: Cases that score above it are referred. None refers all: the target was not certified.
        unfamiliar_above: Cases with a greater `unfamiliarity` are always referred.
        set_floors: A class joins a case's prediction set from this probability up. The most probable
            class always does, so that no set is empty.
    """

    class_names: tuple[str, ...]
    roles: Roles = dataclasses.field(default_factory=Roles)
    temperature: float = 1.0
    operating_point: float | None = None
    score: str | None = None
    threshold: float | None = None
    unfamiliar_above: float | None = None
    set_floors: tuple[float, ...] | None = None
    goals: Goals | None = None
    bound: Bound | None = None

    @classmethod
    def fit(
        cls,
        validation: Predictions,
        calibration: Predictions | None = None,
        *,
        training: Predictions | None = None,
        **goals: Any,
    ) -> Policy:
        """Make every choice on `validation`, then bound the risk on `calibration`, which shares no patient.

        `goals` are `max_error=0.05` or another target, `sensitivity=`, `positive_class=`, and so on (see
        `Goals`). Without `calibration` nothing is promised: there are no prediction sets, and referral only
        by `keep` or `normalised`. `training` gives the range of scores for `normalised`.
        """
        from tfp_uq.policy.fitting import fit_policy

        return fit_policy(validation, calibration, training, Goals(**goals))

    def apply(self, predictions: Predictions) -> Decisions:
        """Calibrated values and decisions."""
        names, unnamed = predictions.class_names, tuple(map(str, range(len(self.class_names))))
        if names not in (self.class_names, unnamed):
            raise InputError(f"The policy is for classes {self.class_names}, but the predictions have {names}.")
        if self.unfamiliar_above is not None and "unfamiliarity" not in predictions.scores:
            warnings.warn(
                "These predictions have no `unfamiliarity`, so unfamiliar images are not referred and the policy's "
                "bound does not hold. Predict with the study's own `model`.",
                InputWarning,
                stacklevel=2,
            )
            return dataclasses.replace(self, unfamiliar_above=None).apply(predictions)
        if self.score not in (None, "decision", *predictions.score_names):
            raise InputError(f"The policy refers by '{self.score}', which these predictions lack.")
        logits = predictions.logits.astype(float)
        outcome = self.decide(logits, predictions.scores)
        calibrated = dataclasses.replace(predictions, logits=logits / self.temperature, class_names=self.class_names)
        parts = (outcome.get(name) for name in ("reason", "unfamiliar", "prediction_set"))
        return Decisions(calibrated, self.roles, outcome["prediction"], *parts)

    def decide(self, logits: Array, scores: Mapping[str, Array], xp: Any = np) -> dict[str, Array]:
        """The rule on bare arrays of the namespace `xp`, NumPy or `keras.ops`. Most callers want `apply`."""
        draws = formulas.softmax(logits / self.temperature, xp)
        probabilities = xp.mean(draws, axis=0)
        if self.operating_point is None or self.roles.healthy is None:
            prediction = xp.argmax(probabilities, axis=-1)
        else:
            positive = 1 - self.roles.healthy
            prediction = xp.where(probabilities[:, positive] >= self.operating_point, positive, self.roles.healthy)
        outcome = {"draws": draws, "probabilities": probabilities, "prediction": prediction}
        if self.set_floors is not None:
            floors = xp.array(self.set_floors, dtype=probabilities.dtype)
            outcome["prediction_set"] = probabilities >= xp.minimum(floors, xp.max(probabilities, -1, keepdims=True))
        if self.unfamiliar_above is not None:
            outcome["unfamiliar"] = scores["unfamiliarity"] > self.unfamiliar_above
        if self.score is None:
            return outcome

        if self.score == "decision":
            score = 1 - xp.take_along_axis(probabilities, prediction[:, None], axis=-1)[:, 0]
        else:
            score = scores[self.score] if self.score in scores else formulas.SCORES[self.score](draws, xp)
        if self.threshold is None:
            reason = xp.zeros_like(prediction) + REASONS.index("no certified threshold")
        else:
            reason = xp.where(score <= self.threshold, 0, REASONS.index("uncertain"))
        if "unfamiliar" in outcome:
            reason = xp.where(outcome["unfamiliar"], REASONS.index("unfamiliar"), reason)
        return outcome | {"reason": reason}

    def to_dict(self) -> dict[str, Any]:
        return plain(dataclasses.asdict(self))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Policy:
        kinds: dict[str, Any] = {"roles": Roles, "goals": Goals, "bound": Bound}
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
        }
        return cls(**fields | {name: kind(**stored[name]) for name, kind in kinds.items() if stored.get(name)})

    def __str__(self) -> str:
        from tfp_uq.policy.wording import describe

        return "\n".join(f"{topic}: {text}" for topic, text in describe(self).items())
