"""What the rest of the package asks of a task.

A method that takes `xp`, which is NumPy or `keras.ops`, also runs in the served graph.
"""

from __future__ import annotations

import abc
import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.formulas import Array
from tfp_uq.tasks.diseases import Diseases
from tfp_uq.tasks.kinds import TASKS, USUAL
from tfp_uq.tasks.risks import Risk
from tfp_uq.tasks.roles import Roles

if TYPE_CHECKING:
    from tfp_uq.policy.goals import Goals
    from tfp_uq.tasks.classes.coding import Coding
    from tfp_uq.tasks.classes.metrics import Metrics
    from tfp_uq.tasks.classes.reading import LabelReader
    from tfp_uq.tasks.classes.report import Reporter
    from tfp_uq.tasks.classes.table import TableReader


class Link(Protocol):
    """From a model's outputs to probabilities and to the loss. `name` is the activation that it stands for."""

    name: str

    def check_ending(self, activation: str, units: int | None) -> None: ...
    def probabilities(self, logits: Array, xp: Any = np) -> Array: ...
    def logits_of(self, probabilities: Array, xp: Any = np) -> Array: ...
    def are_probabilities(self, values: np.ndarray) -> np.ndarray: ...
    def evidence(self, logits: Array, xp: Any = np) -> Array: ...
    def free_outputs(self, outputs: int) -> int: ...
    def score(self, name: str, draws: Array, xp: Any = np) -> Array: ...
    def covariance(self, draws: np.ndarray) -> np.ndarray: ...
    def distribution(self, logits: np.ndarray, tfd: Any) -> Any: ...
    def likelihood(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def curvature(self, logits: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray: ...
    def soft_nll(self, probabilities: np.ndarray, labels: np.ndarray) -> float: ...
    def intercepts(self, features: np.ndarray, labels: np.ndarray, outputs: int) -> np.ndarray: ...
    def loss(self, labels: Array, logits: Array, ops: Any) -> Array: ...
    def balanced_loss(self, labels: np.ndarray, outputs: int, ops: Any) -> Callable[[Array, Array], Array]: ...


class ClassNames(tuple[str, ...]):
    """A task's names. A user may pass them on alone, as in `Predictions(logits, cases.class_names)`."""

    kind = USUAL


@dataclasses.dataclass(frozen=True)
class Task(Diseases, abc.ABC):
    """A new task gives `kind`, `link`, `coding` and the four abstract methods. The rest has defaults.

    Attributes:
        steps: Those of a policy that it takes, besides those for every task.
        parts: Its own classes, by name, for reading labels, reading predictions, metrics and reports. Each is imported
            when first needed. Those of plain classes are the defaults, and the bases of others.
    """

    names: tuple[str, ...]
    roles: Roles = Roles()  # noqa: RUF009 - it is frozen
    kind: ClassVar[str]
    link: ClassVar[Link]
    steps: ClassVar[tuple[str, ...]] = ()
    parts: ClassVar[Mapping[str, str]] = {
        "labels": "tfp_uq.tasks.classes.reading:LabelReader",
        "table": "tfp_uq.tasks.classes.table:TableReader",
        "metrics": "tfp_uq.tasks.classes.metrics:Metrics",
        "report": "tfp_uq.tasks.classes.report:Reporter",
    }

    def __post_init__(self) -> None:
        names = ClassNames(map(str, self.names))
        names.kind = self.kind
        object.__setattr__(self, "names", names)

    @property
    @abc.abstractmethod
    def coding(self) -> Coding:
        """How labels are kept."""

    @abc.abstractmethod
    def decide(self, probabilities: Array, operating_point: Any = None, xp: Any = np) -> Array: ...

    @abc.abstractmethod
    def wrong(self, decided: np.ndarray, labels: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def doubt(self, probabilities: Array, decided: Array, xp: Any = np, weights: Any = None) -> Array:
        """The probability that the decision is wrong, plus that of each disease which it would miss, weighted."""

    @abc.abstractmethod
    def risks(self) -> list[Risk]:
        """What a rule must bound. The first is about the kept cases."""

    def named(self, names: Iterable[Any]) -> Self:
        return dataclasses.replace(self, names=tuple(names))

    def with_roles(self, roles: Roles) -> Task:
        return dataclasses.replace(self, roles=roles)

    def under(self, goals: Goals | None = None) -> Task:
        """With the roles that the goals or the names give. An error if it cannot meet the goals."""
        return self

    def describe(self, goals: Goals | None) -> str:
        """What its classes mean, and whether that was given or inferred."""
        return ""

    def check_one_class(self, what: str) -> None:
        """For what works only where each case has one class."""
        raise InputError(f"{what} needs one class for each case, and here a case has {self.coding.holds}.")

    def referral_scores(self, defined: Sequence[str]) -> Sequence[str]:
        return defined

    def doubted(self, outcome: Mapping[str, Array], limits: Array, weights: Any, xp: Any = np) -> dict[str, Array]:
        """What only this task adds to a referral. `limits` are each case's threshold, and negative if it has none."""
        return {}

    def details(self, outcome: Mapping[str, Array], xp: Any = np) -> dict[str, Array]:
        """What a table or an export says of each class besides its probability: flags or numbers, `[case, class]`."""
        return {}

    def explained(self, probabilities: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """For each case, the class that one map should explain."""
        return decided

    def operating_point(self, probabilities: np.ndarray, labels: np.ndarray, sensitivity: float | None) -> Any:
        """What `decide` takes, chosen on validation cases. None if it needs none."""

    def describe_point(self, point: Any, aim: str | None) -> dict[str, str]:
        return {}

    def set_scores(self, probabilities: Array, xp: Any = np) -> Array:
        """What a class must have enough of to join a prediction set."""
        return probabilities

    def prediction_sets(self, probabilities: Array, floors: Array, decided: Array, xp: Any = np) -> Array:
        return self.set_scores(probabilities, xp) >= floors

    def label_reader(self, healthy: Any = None) -> LabelReader:
        return pkgutil.resolve_name(self.parts["labels"])(self, healthy)

    @property
    def table_reader(self) -> TableReader:
        return pkgutil.resolve_name(self.parts["table"])(self)

    @property
    def metrics(self) -> Metrics:
        return pkgutil.resolve_name(self.parts["metrics"])(self)

    @property
    def reporter(self) -> Reporter:
        return pkgutil.resolve_name(self.parts["report"])(self)


def task_for(class_names: Sequence[str] | None = None, kind: str | None = None) -> Task:
    """By default, the task that the names came from, or else plain classes. With no names, they are still unknown."""
    names = () if class_names is None else class_names
    kind = kind or getattr(names, "kind", USUAL)
    if kind not in TASKS:
        raise InputError(f"This release has no task '{kind}'. Upgrade tfp-uq.")
    return pkgutil.resolve_name(TASKS[kind].task)(tuple(names))
