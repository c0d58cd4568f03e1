"""What the rest of the package asks of a task.

A method that takes `xp`, which is NumPy or `keras.ops`, also runs in the served graph.
"""

from __future__ import annotations

import abc
import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.formulas import SCORES, Array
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


class Start(NamedTuple):
    """A last layer to train from. Its prior suits the labels if its features are multiplied by `gain`."""

    kernel: np.ndarray
    bias: np.ndarray
    gain: float


class Link(Protocol):
    """From a model's outputs, the logits, to the loss and to the parameters of the label's distribution.

    Those are called probabilities throughout, though a measurement's are its mean and variance.

    Attributes:
        name: The activation that it stands for.
        task: The kind of task that a model is for, if its outputs had this link's `scaling`.
        scores: The uncertainties that its draws give.
        settled_kl: The KL term under which a posterior has settled. None where the NLL, having no unit, is that mark.
    """

    name: str
    task: str = USUAL
    scores: tuple[str, ...] = tuple(SCORES)
    settled_kl: float | None = None

    def averaged(self, draws: Array, xp: Any = np) -> Array:
        return xp.mean(draws, axis=0)

    def tempered(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        return logits / temperature

    def scaling(self, labels: np.ndarray | None, outputs: int) -> tuple[list[float], list[float]] | None:
        """Factors and offsets that bring a network's `outputs` into the unit of the labels, if they have one."""
        return None

    def start(self, features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> Start | None:
        """If more than the `intercepts` can be had cheaply."""
        return None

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
        steps: Those of a policy that it takes, besides those for every task. It leaves out the `skipped_steps`.
        figure: The metric that says at a glance how good its answers are. It is the mean of `figures`.
        parts: Its own classes, by name, for reading labels, reading predictions, metrics and reports. Each is imported
            when first needed. Those of plain classes are the defaults, and the bases of others.
    """

    names: tuple[str, ...]
    roles: Roles = Roles()  # noqa: RUF009 - it is frozen
    kind: ClassVar[str]
    link: ClassVar[Link]
    steps: ClassVar[tuple[str, ...]] = ()
    skipped_steps: ClassVar[tuple[str, ...]] = ()
    figure: ClassVar[str] = "accuracy"
    topic: ClassVar[str] = "Class roles"  # of `describe`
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

    def figures(self, decided: Array, labels: Array, xp: Any = np) -> Array:
        return self.coding.is_exact(decided, labels, xp)

    @property
    def counts_errors(self) -> bool:
        """Whether it is known what makes an answer `wrong`."""
        return True

    def stated(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """As the columns of a table."""
        return {f"p_{name}": probabilities[:, at] for at, name in enumerate(self.names)}

    def served(self, outcome: Mapping[str, Array]) -> dict[str, Array]:
        """As the outputs of an export, with whatever other numbers the steps added to the answer."""
        return {"probabilities": outcome["probabilities"]}

    def caption(self, row: Mapping[str, Any], explained: int) -> str:
        """What a row of a table of predictions says of one output."""
        return f"'{self.names[explained]}' has probability {row[f'p_{self.names[explained]}']:.2f}"

    @property
    def mix_names(self) -> Sequence[str]:
        """The kinds of case whose shares the test for drift follows."""
        return [f"class '{name}'" for name in self.names]

    def mix(self, probabilities: np.ndarray, decided: np.ndarray, reference: np.ndarray) -> tuple[Array, Array]:
        """`[case, kind]`: each kind's probability, and whether it was decided. `reference` are a study's decisions."""
        return probabilities, self.coding.present(decided)

    def likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        """The output to explain, if none is asked for."""
        return probabilities.argmax(axis=-1)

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
