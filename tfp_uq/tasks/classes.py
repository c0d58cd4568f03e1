"""One class for each case."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq import formulas
from tfp_uq.data.codings import OneClass
from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.io.threads import one_blas_thread
from tfp_uq.models.laplace.curvature import softmax_curvature
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED, Risk
from tfp_uq.tasks.roles import Roles

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals

_SUM_TOLERANCE = 0.02  # leaves room for probabilities rounded to two decimals


@dataclasses.dataclass(frozen=True)
class Classes:
    """A method that takes `xp`, NumPy or `keras.ops`, also runs in the served graph."""

    names: tuple[str, ...]
    roles: Roles
    link: ClassVar[str] = "softmax"
    steps: ClassVar[tuple[str, ...]] = ("sets",)  # of a policy, besides those for every task

    @property
    def coding(self) -> OneClass:
        return OneClass(self.names)

    def check_one_class(self, what: str) -> None:
        """For what works only where each case has one class."""

    def check_goals(self, goals: Goals) -> None:
        if goals.rule_out is not None:
            raise InputError("--rule-out is for several labels. With one class for each image, use --max-missed.")
        if goals.sensitivity is not None and len(self.names) != 2:
            raise InputError("--sensitivity sets an operating point between two classes. With more, use --max-missed.")
        if goals.sensitivity is not None and not self.knows_disease:
            raise InputError(
                f"--sensitivity needs to know which of {listing(self.names)} is free of disease: give --healthy-class."
            )

    def risks(self) -> list[Risk]:
        """The error among kept cases, and then a risk for each disease or, where none is known, for each class."""
        error = Risk(MAX_ERROR, "the error among kept cases", self.wrong)
        if not self.knows_disease:
            fate, harm = "kept and wrong", self.wrong
        else:
            fate, harm = "cleared without review", self.missed
        diseases: dict[str, tuple[int, ...]] = {
            f"'{name}'": (at,) for at, name in enumerate(self.names) if at not in self.healthy
        }
        if self.roles.screens:
            grades = sum(diseases.values(), ())
            diseases = {f"'{self.names[min(grades, key=self.severities.__getitem__)]}' or worse": grades}
        return [error] + [
            Risk(MAX_MISSED, fate, harm, functools.partial(np.isin, test_elements=classes), subject, classes)
            for subject, classes in diseases.items()
        ]

    def probabilities(self, logits: Array, xp: Any = np) -> Array:
        return formulas.softmax(logits, xp)

    def logits_of(self, probabilities: Array, xp: Any = np) -> Array:
        return xp.log(xp.maximum(probabilities, 1e-12))

    def are_probabilities(self, values: np.ndarray) -> np.ndarray:
        """For each row of numbers from 0 to 1."""
        return np.abs(values.sum(axis=-1) - 1) <= max(_SUM_TOLERANCE, 0.005 * values.shape[-1])

    def evidence(self, logits: Array, xp: Any = np) -> Array:
        """The part of the logits that the link heeds. A softmax ignores what all share."""
        return logits - xp.mean(logits, axis=-1, keepdims=True)

    def score(self, name: str, draws: Array, xp: Any = np) -> Array:
        return formulas.SCORES[name](draws, xp)

    def referral_scores(self, defined: Sequence[str]) -> Sequence[str]:
        return defined

    def covariance(self, draws: np.ndarray) -> np.ndarray:
        """`[case, class, class]`: that of the outcome within a draw, averaged over draws."""
        diagonal = draws.mean(axis=0)[:, :, None] * np.eye(draws.shape[-1])
        return diagonal - np.einsum("dni,dnj->nij", draws, draws) / len(draws)

    def distribution(self, logits: np.ndarray, tfd: Any) -> Any:
        return tfd.Categorical(logits=logits)

    def likelihood(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's loss, and its gradient in the logits."""
        probabilities, truth = self.probabilities(logits), np.eye(logits.shape[1], dtype=bool)[labels]
        return -np.log(np.maximum(probabilities[truth], 1e-300)), probabilities - truth

    def curvature(self, logits: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Each case's Hessian of the loss in the logits."""
        return softmax_curvature(logits)

    def soft_nll(self, probabilities: np.ndarray, labels: np.ndarray) -> float:
        """Against Platt's soft targets: with no error among the cases, hard ones would sharpen logits without end."""
        doubt, classes = 1 / (len(labels) + 2), len(self.names)
        targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
        return float(-np.mean(np.sum(targets * np.log(np.maximum(probabilities, 1e-300)), axis=1)))

    def intercepts(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Those of a logistic regression on standardised features. A class with no case gets the lowest."""
        from sklearn.linear_model import LogisticRegression

        if len(np.unique(labels)) < 2:
            return np.zeros(len(self.names))
        with one_blas_thread(), warnings.catch_warnings(action="ignore"):  # a start need not have converged
            fitted = LogisticRegression(C=0.01, max_iter=200).fit(features, labels)
        seen = fitted.intercept_ if len(fitted.classes_) > 2 else fitted.intercept_ * [-0.5, 0.5]
        intercepts = np.full(len(self.names), seen.min())
        intercepts[fitted.classes_] = seen
        return intercepts

    def loss(self, labels: Array, logits: Array, ops: Any) -> Array:
        """Each case's, in training. `ops` is `keras.ops`."""
        return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def balanced_loss(self, training_labels: np.ndarray, ops: Any) -> Callable[[Array, Array], Array]:
        """Each case's loss, with all classes weighing alike.

        Weighting a class multiplies its odds. Doing so inside the loss too leaves the logits calibrated.
        """
        counts = np.maximum(np.bincount(training_labels, minlength=len(self.names)), 1)
        weights = (counts.mean() / counts).astype(np.float32)

        def loss(labels: Array, logits: Array) -> Array:
            labels = ops.cast(ops.reshape(labels, (-1,)), "int32")
            return ops.take(weights, labels) * self.loss(labels, ops.cast(logits, "float32") + np.log(weights), ops)

        return loss

    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        if operating_point is None:
            return xp.argmax(probabilities, axis=-1)
        return xp.where(probabilities[:, self.thresholded] >= operating_point, self.thresholded, 1 - self.thresholded)

    def operating_point(self, probabilities: np.ndarray, labels: np.ndarray, sensitivity: float | None) -> Any:
        if len(self.names) != 2:
            return None
        positive = labels == self.thresholded
        if positive.all() or not positive.any():
            return 0.5
        if sensitivity is None:
            # On calibrated probabilities this maximises balanced accuracy, with none of a searched point's noise.
            return float(positive.mean())
        return sensitive_point(probabilities[:, self.thresholded], positive, sensitivity)

    def describe_point(self, point: Any, aim: str | None) -> dict[str, str]:
        usual = "the validation prevalence, where errors in both classes count alike"
        why = f"which reaches {aim} on validation cases" if aim else usual
        name = self.names[self.thresholded]
        return {"Operating point": f"Class '{name}' is decided from a probability of {point:.3g}, {why}."}

    def doubt(
        self, probabilities: Array, decided: Array, xp: Any = np, weights: Sequence[float] | None = None
    ) -> Array:
        """The probability that the decision is wrong, plus that of each class which it would miss, times its weight."""
        decisions, truths = np.indices((len(self.names),) * 2)
        right = np.logical_not(self.wrong(decisions, truths)).astype(float)
        if weights is not None:
            right -= (self.missed if self.knows_disease else self.wrong)(decisions, truths) * np.asarray(weights)
        return 1 - xp.sum(probabilities * xp.take(xp.array(right, dtype=probabilities.dtype), decided, axis=0), axis=-1)

    def set_scores(self, probabilities: Array, xp: Any = np) -> Array:
        """What a class must have enough of to join a prediction set."""
        return probabilities

    def prediction_sets(self, probabilities: Array, floors: Array, decided: Array, xp: Any = np) -> Array:
        """The decided class always joins, and so does the most probable."""
        is_in = self.set_scores(probabilities, xp) >= xp.minimum(floors, xp.max(probabilities, -1, keepdims=True))
        return xp.logical_or(is_in, xp.equal(decided[:, None], xp.arange(len(self.names), dtype=decided.dtype)))

    def label_texts(self, labels: np.ndarray) -> np.ndarray:
        """As a table shows them. An unknown one is empty."""
        return self.coding.texts(labels)

    def decision_texts(self, decided: np.ndarray) -> np.ndarray:
        return self.coding.texts(decided)

    def indices(self, decided: Array, xp: Any = np) -> Array:
        """Decisions as an export gives them: indices into the names."""
        return decided

    def doubted(self, outcome: Mapping[str, Array], limits: Array, weights: Any, xp: Any = np) -> dict[str, Array]:
        """What only this task adds to a referral. `limits` are each case's threshold, and negative if it has none."""
        return {}

    def details(self, outcome: Mapping[str, Array], xp: Any = np) -> dict[str, Array]:
        """What a table or an export says of each class besides its probability: flags or numbers, `[case, class]`."""
        return {}

    def explained(self, probabilities: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """For each case, the class that one map should explain."""
        return decided

    def claims(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What calibration is judged on: each claim's case, its probability, and whether it came true."""
        return np.arange(len(labels)), probabilities.max(axis=1), probabilities.argmax(axis=1) == labels

    def is_exact(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return xp.equal(decided, labels)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return decided != labels

    @property
    def knows_disease(self) -> bool:
        return self.roles.healthy is not None

    @property
    def healthy(self) -> tuple[int, ...]:
        return () if self.roles.healthy is None else (self.roles.healthy, *self.roles.also_healthy)

    @property
    def positive(self) -> int | None:
        """Of two classes, the disease, if it is known."""
        return 1 - self.healthy[0] if len(self.names) == 2 and self.healthy else None

    @property
    def thresholded(self) -> int:
        """Of two classes, the one whose probability an operating point applies to."""
        return 1 if self.positive is None else self.positive

    @property
    def distances(self) -> np.ndarray | None:
        """`[class, class]`: how many grades apart, if the classes have an order."""
        ranks = self.roles.ranks or range(len(self.names))
        return np.abs(np.subtract.outer(ranks, ranks)) if self.roles.ordered else None

    @property
    def severities(self) -> np.ndarray:
        """For each class, its grade or else whether it is a disease. All are 0 if neither is known."""
        if self.roles.ordered:
            return np.array(self.roles.ranks or range(len(self.names)))
        return self.diseased(np.arange(len(self.names))) * int(self.knows_disease)

    def severity(self, probabilities: Array, xp: Any = np) -> Array:
        """`[case, class]`: what the worst image has most of. It is the same for all classes of a case."""
        expected = xp.sum(probabilities * xp.array(self.severities, dtype=probabilities.dtype), axis=-1, keepdims=True)
        return expected + xp.zeros_like(probabilities)

    def unit_labels(self, labels: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's most severe label, or -1; and whether several are equally severe."""
        present = np.zeros((units.max() + 1, len(self.names)), bool)
        present[units[labels >= 0], labels[labels >= 0]] = True
        severities = np.where(present, self.severities, -1)
        worst = present & (severities == severities.max(axis=1, keepdims=True))
        return np.where(worst.sum(axis=1) == 1, worst.argmax(axis=1), -1), worst.sum(axis=1) > 1

    def diseased(self, classes: np.ndarray) -> np.ndarray:
        return ~np.isin(classes, self.healthy)

    def missed(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How many of each case's `findings` were not made: whether it is diseased, and called healthy."""
        return self.diseased(labels) & ~self.diseased(decided)

    def findings(self, labels: np.ndarray) -> np.ndarray:
        """How many each case has that could be missed."""
        return self.diseased(labels)

    def false_alarms(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.diseased(decided) & ~self.diseased(labels)

    def risk(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability of any disease."""
        return np.delete(probabilities, self.healthy, axis=-1).sum(axis=-1)


def sensitive_point(risk: np.ndarray, positive: np.ndarray, sensitivity: float) -> float:
    needed = np.sort(risk[positive])[-int(np.ceil(sensitivity * positive.sum() - 1e-9))]
    return float((needed + np.max(risk[risk < needed], initial=0)) / 2)
