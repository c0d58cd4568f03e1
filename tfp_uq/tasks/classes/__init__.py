"""One class for each case."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.tasks.classes.coding import Coding
from tfp_uq.tasks.classes.link import Softmax
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED, Risk
from tfp_uq.tasks.roles import Roles
from tfp_uq.tasks.task import Link, Task, task_for

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals


class Classes(Task):
    kind: ClassVar[str] = "classes"
    link: ClassVar[Link] = Softmax()
    steps: ClassVar[tuple[str, ...]] = ("sets",)

    @property
    def coding(self) -> Coding:
        return Coding(self.names)

    def with_roles(self, roles: Roles) -> Task:
        """Classes that are given an order become grades."""
        return Task.with_roles(self if roles.ranks is None else task_for(self.names, "grades"), roles)

    def under(self, goals: Goals | None = None) -> Task:
        if goals is None:
            return self.with_roles(Roles.of(self.names))
        roles = Roles.of(self.names, goals.positive_class, goals.healthy_class, goals.grades)
        roles = roles.graded(self.names, goals.tolerance, goals.refer_from)
        goals.refuse(["cover_ends"], "is for --continuous")
        if goals.rule_out is not None:
            raise InputError("--rule-out is for several labels. With one class for each case, use --max-missed.")
        if goals.sensitivity is not None and len(self.names) != 2:
            raise InputError("--sensitivity sets an operating point between two classes. With more, use --max-missed.")
        if goals.sensitivity is not None and not roles.healthy:
            raise InputError(
                f"--sensitivity needs to know which of {listing(self.names)} is free of disease: give --healthy-class."
            )
        return self.with_roles(roles)

    def check_one_class(self, what: str) -> None:
        pass

    def describe(self, goals: Goals | None, inferred_from: str = "the class names") -> str:
        if advice := self.unknown_roles:
            return advice
        healthy = [f"'{self.names[at]}'" for at in self.roles.healthy]
        others = "every other class" if self.positive is None else f"'{self.names[self.positive]}'"
        subject = f"{listing(healthy, 20)} {'are' if healthy[1:] else 'is'}"
        text = f"{subject} taken as free of disease, and {others} as disease."
        if goals is None or (goals.healthy_class, goals.positive_class, goals.refer_from) == (None, None, None):
            text += f" That is inferred from {inferred_from}; --healthy-class sets it."
        return text

    @property
    def unknown_roles(self) -> str | None:
        if self.knows_disease:
            return None
        if len(self.names) == 2:
            return (
                f"The names '{self.names[0]}' and '{self.names[1]}' do not say which class is the disease, so the "
                "promise covers both alike, and sensitivity and specificity are left out. Name it with "
                "--positive-class."
            )
        return (
            "No class is known to be free of disease, so the promise covers each class alike. If there are such "
            "classes, name each with --healthy-class."
        )

    def diseases(self) -> dict[str, tuple[int, ...]]:
        """The classes that stand for each disease or, where none is known, each class alone."""
        return {f"'{name}'": (at,) for at, name in enumerate(self.names) if at not in self.roles.healthy}

    def risks(self) -> list[Risk]:
        fate, harm = ("cleared without review", self.missed) if self.knows_disease else ("kept and wrong", self.wrong)
        return [Risk(MAX_ERROR, "the error among kept cases", self.wrong)] + [
            Risk(MAX_MISSED, fate, harm, functools.partial(np.isin, test_elements=classes), subject, classes)
            for subject, classes in self.diseases().items()
        ]

    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array:
        if operating_point is None:
            return xp.argmax(probabilities, axis=-1)
        return xp.where(probabilities[:, self.thresholded] >= operating_point, self.thresholded, 1 - self.thresholded)

    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return decided != labels

    def doubt(self, probabilities: Array, decided: Array, xp: Any = np, weights: Any = None) -> Array:
        decisions, truths = np.indices((len(self.names),) * 2)
        right = np.logical_not(self.wrong(decisions, truths)).astype(float)
        if weights is not None:
            right -= (self.missed if self.knows_disease else self.wrong)(decisions, truths) * np.asarray(weights)
        return 1 - xp.sum(probabilities * xp.take(xp.array(right, dtype=probabilities.dtype), decided, axis=0), axis=-1)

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

    def prediction_sets(self, probabilities: Array, floors: Array, decided: Array, xp: Any = np) -> Array:
        """The decided class always joins, and so does the most probable."""
        is_in = self.set_scores(probabilities, xp) >= xp.minimum(floors, xp.max(probabilities, -1, keepdims=True))
        return xp.logical_or(is_in, xp.equal(decided[:, None], xp.arange(len(self.names), dtype=decided.dtype)))


def sensitive_point(risk: np.ndarray, positive: np.ndarray, sensitivity: float) -> float:
    needed = np.sort(risk[positive])[-int(np.ceil(sensitivity * positive.sum() - 1e-9))]
    return float((needed + np.max(risk[risk < needed], initial=0)) / 2)
