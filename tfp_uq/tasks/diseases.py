"""What counts as disease, where a label is a class's index. A task with other labels overrides what differs."""

from typing import Any, ClassVar

import numpy as np

from tfp_uq.formulas import Array
from tfp_uq.tasks.roles import Roles


class Diseases:
    names: tuple[str, ...]
    roles: Roles
    unit_label: ClassVar[str] = "the most severe"  # as `unit_labels` chooses it

    @property
    def knows_disease(self) -> bool:
        return bool(self.roles.healthy)

    @property
    def positive(self) -> int | None:
        """Of two classes, the disease, if it is known."""
        return 1 - self.roles.healthy[0] if len(self.names) == 2 and self.roles.healthy else None

    @property
    def thresholded(self) -> int:
        """Of two classes, the one whose probability an operating point applies to."""
        return 1 if self.positive is None else self.positive

    @property
    def distances(self) -> np.ndarray | None:
        """`[class, class]`: how many grades apart, if the classes have an order."""
        return None

    @property
    def severities(self) -> np.ndarray:
        """For each class, its grade or else whether it is a disease. All are 0 if neither is known."""
        return self.diseased(np.arange(len(self.names))) * int(self.knows_disease)

    @property
    def unknown_roles(self) -> str | None:
        """Advice, if it would help to say which classes are healthy."""
        return None

    @property
    def what_is_an_error(self) -> str:
        """Empty where it is any wrong answer."""
        return ""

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
        return ~np.isin(classes, self.roles.healthy)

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
        return np.delete(probabilities, self.roles.healthy, axis=-1).sum(axis=-1)
