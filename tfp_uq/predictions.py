"""The record in the middle: what any model said about some cases."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq import formulas
from tfp_uq.errors import InputError
from tfp_uq.tasks import Roles, Task, task_for
from tfp_uq.tasks.kinds import take_kind

HELD_OUT_BY = "held_out_by"  # the column that numbers the member of a cross-fitted study
IMAGES = "images"  # the column that counts the images of a pooled unit


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Uncalibrated logits for each draw, with what is known of each case. `p[rows]` takes a subset.

    Attributes:
        logits: `[draw, case, class]`. Of a measurement, its mean and the logarithm of its standard deviation.
        class_names: By default "0", "1", ... Those of multi-label cases or studies make these multi-label too.
        columns: Per-case values: `label` (a class's index, -1 if unknown), `patient`, `file`, subgroups.
        scores: Per-case scores that logits cannot give, such as `unfamiliarity`. Higher means less sure.
        task: What is asked of a case. By default that which `class_names` came from, or one class for each.
        unit: The column that names each case, if cases are pooled from several images.
    """

    logits: np.ndarray
    class_names: Sequence[str] = ()
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    scores: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    task: Task = None  # type: ignore[assignment]
    unit: str | None = None

    def __post_init__(self) -> None:
        logits = _frozen(self.logits)
        if logits.ndim != 3 or logits.shape[0] < 1 or logits.shape[2] < 2:
            raise InputError(
                f"`logits` must be [draw, case, class], with two classes or more. Received: {logits.shape}"
            )
        if not np.isfinite(logits).all():
            raise InputError("The logits hold NaN or infinity: the model diverged, or a case is not finite.")
        classes = logits.shape[2]
        task = self.task or task_for(self.class_names)
        given_names = task.names if self.class_names is None or not len(self.class_names) else self.class_names
        task = task.named(given_names if len(given_names) else range(classes)).with_roles(Roles())
        names = task.names
        if len(set(names)) != classes or len(names) != classes:
            raise InputError(f"There are {classes} classes, but their names are {names}.")
        columns = {name: values for name, values in self.columns.items() if values is not None}
        if "label" in columns:
            columns["label"] = task.coding.column(columns["label"])
        object.__setattr__(self, "logits", logits)
        object.__setattr__(self, "class_names", names)
        object.__setattr__(self, "task", task)
        for field, given in (("columns", columns), ("scores", self.scores)):
            arrays = {name: _frozen(values) for name, values in given.items()}
            for name, values in arrays.items():
                if values.shape != (len(self),):
                    raise InputError(
                        f"'{name}' must hold one value for each of {len(self)} cases. Received: {values.shape}"
                    )
            object.__setattr__(self, field, types.MappingProxyType(arrays))

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Any,
        labels: Any = None,
        *,
        patients: Any = None,
        class_names: Sequence[str] = (),
        multi_label: bool = False,
    ) -> Predictions:
        """From `[case, class]`, `[draw, case, class]`, or the second of two classes' `[case]` or `[case, 1]`.

        With `multi_label`, each column is a finding's own probability, and `labels` are 1, 0, or -1 for unknown.
        """
        task = task_for(class_names, take_kind({"multi_label": multi_label}))
        values = np.asarray(probabilities, dtype=float)
        if values.ndim not in (1, 2, 3):
            raise InputError(f"Probabilities must have one to three axes. Received: {values.shape}")
        if not ((values >= 0) & (values <= 1)).all():
            raise InputError("Probabilities must lie between 0 and 1. If these are logits, use `Predictions(logits)`.")
        values = values[:, None] if values.ndim == 1 else values
        if values.shape[-1] == 1:
            values = np.concatenate([1 - values, values], axis=-1)
        if not task.link.are_probabilities(values).all():
            raise InputError(
                "Each case's probabilities must sum to 1. If these are logits, use `Predictions(logits)`. "
                "If they are of separate findings, give `multi_label=True`."
            )
        logits = task.link.logits_of(values)
        return cls(
            logits if logits.ndim == 3 else logits[None], columns={"label": labels, "patient": patients}, task=task
        )

    def __len__(self) -> int:
        return self.logits.shape[1]

    def __getitem__(self, rows: Any) -> Predictions:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        columns, scores = (
            {name: values[rows] for name, values in part.items()} for part in (self.columns, self.scores)
        )
        return dataclasses.replace(self, logits=self.logits[:, rows], columns=columns, scores=scores)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictions, (self.logits, self.class_names, dict(self.columns), dict(self.scores), self.task, self.unit)

    def with_columns(self, **columns: Any) -> Predictions:
        """A copy with more per-case columns, such as `label=` and `patient=`."""
        return dataclasses.replace(self, columns={**self.columns, **columns})

    def with_task(self, task: Task) -> Predictions:
        """A copy under another task's names."""
        return dataclasses.replace(self, class_names=task.names, task=task)

    @property
    def labels(self) -> np.ndarray:
        """Each case's class index or, with several labels, its row of 1, 0 and -1. An error if a case has none."""
        coding = self.task.coding
        labels = coding.labels(self.columns["label"]) if "label" in self.columns else None
        if labels is None or not coding.known(labels).any(axis=1).all():
            raise InputError("This needs a label for every case: add them with `with_columns(label=...)`.")
        return labels

    @property
    def is_stochastic(self) -> bool:
        """Whether there are several draws. Without them epistemic uncertainty is NaN, not zero."""
        return len(self.logits) > 1

    @functools.cached_property
    def draw_probabilities(self) -> np.ndarray:
        """`[draw, case, class]`."""
        return _frozen(self.task.link.probabilities(self.logits.astype(float)))

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """`[case, class]`: the mean over draws. Of a measurement, its mean and its variance."""
        return _frozen(self.task.link.averaged(self.draw_probabilities))

    @property
    def aleatoric(self) -> np.ndarray:
        """`[case]`: the trace of `aleatoric_matrix`."""
        return self.score("aleatoric")

    @property
    def epistemic(self) -> np.ndarray:
        """`[case]`: the trace of `epistemic_matrix`."""
        return self.score("epistemic")

    @property
    def aleatoric_matrix(self) -> np.ndarray:
        """`[case, class, class]`: the mean over draws of `diag(p) - p p^T`; with several labels, its diagonal."""
        return self.task.link.covariance(self.draw_probabilities)

    @property
    def epistemic_matrix(self) -> np.ndarray:
        """`[case, class, class]`: the covariance of `p` over draws."""
        covariance = _mean_outer_product(self.draw_probabilities - self.probabilities)
        return covariance if self.is_stochastic else covariance * np.nan

    @property
    def entropy(self) -> np.ndarray:
        """`[case]`, in nats: `expected_entropy + mutual_information`."""
        return self.score("entropy")

    @property
    def expected_entropy(self) -> np.ndarray:
        return self.score("expected_entropy")

    @property
    def mutual_information(self) -> np.ndarray:
        return self.score("mutual_information")

    @property
    def score_names(self) -> tuple[str, ...]:
        """The scores that are defined here."""
        plain = ("top_probability", "aleatoric", "entropy")
        derived = [name for name in self.task.link.scores if self.is_stochastic or name in plain]
        return tuple(dict.fromkeys([*derived, *self.scores]))

    def score(self, name: str) -> np.ndarray:
        """`[case]`, higher where less sure. `top_probability` is one minus that probability."""
        if name in self.scores:
            return self.scores[name]
        if name not in formulas.SCORES:
            raise InputError(f"There is no score '{name}'. These predictions have {', '.join(self.score_names)}.")
        if name in formulas.NEED_DRAWS and not self.is_stochastic:
            return np.full(len(self), np.nan)
        return self.task.link.score(name, self.draw_probabilities)

    def to_distribution(self) -> Any:
        """The predictive distribution as a TFP mixture of the draws' own, batched over cases."""
        from tensorflow_probability import distributions as tfd

        draws = self.task.link.distribution(self.logits.transpose(1, 0, 2).astype(np.float32), tfd)
        return tfd.MixtureSameFamily(tfd.Categorical(logits=np.zeros(len(self.logits), np.float32)), draws)

    def to_frame(self) -> pd.DataFrame:
        """One row for each case: its columns, probabilities and uncertainties."""
        return pd.DataFrame(frame_columns(self), index=range(len(self)))

    def __repr__(self) -> str:
        draws = f"{len(self.logits)} draws" if self.is_stochastic else "one draw, so no epistemic uncertainty"
        return f"Predictions({len(self):,} cases, {self.task.coding}, {draws})"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=10, float_format="{:.3f}".format, na_rep="", show_dimensions=True)


def frame_columns(cases: Predictions) -> dict[str, np.ndarray]:
    """Those of `to_frame`, without the milliseconds that pandas takes."""
    label = {"label": cases.task.coding.texts(cases.columns["label"])} if "label" in cases.columns else {}
    scores = {name: cases.score(name) for name in ("aleatoric", "epistemic", *cases.scores)}
    return {**cases.columns, **label, **cases.task.stated(cases.probabilities), **scores}


def patient_numbers(predictions: Predictions) -> np.ndarray:
    """A number from 0 for each case's patient. A case with none is a patient of its own."""
    patients = pd.Series(predictions.columns.get("patient", [""] * len(predictions)), dtype=object)
    numbers = pd.factorize(patients.where(patients != ""), sort=True)[0]
    unknown = numbers < 0
    numbers[unknown] = numbers.max(initial=-1) + 1 + np.arange(unknown.sum())
    return numbers


def count_patients(predictions: Predictions) -> int | None:
    return int(patient_numbers(predictions).max()) + 1 if "patient" in predictions.columns else None


def count_folds(predictions: Predictions) -> int:
    """How many models made these predictions, each of the cases that it held out."""
    return len(np.unique(predictions.columns.get(HELD_OUT_BY, [0])))


def concatenated(parts: Sequence[Predictions]) -> Predictions:
    columns, scores = (
        {name: np.concatenate([getattr(part, kind)[name] for part in parts]) for name in getattr(parts[0], kind)}
        for kind in ("columns", "scores")
    )
    logits = np.concatenate([part.logits for part in parts], axis=1)
    return dataclasses.replace(parts[0], logits=logits, columns=columns, scores=scores)


def sample_rows(count: int, most: int) -> np.ndarray:
    """A fixed random choice of at most `most` rows, in order."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _frozen(values: Any) -> np.ndarray:
    array = np.array(values)
    array.flags.writeable = False
    return array


def _mean_outer_product(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("dni,dnj->nij", vectors, vectors) / len(vectors)
