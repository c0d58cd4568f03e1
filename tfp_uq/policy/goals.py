"""What a user asks of a policy."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfp_uq.errors import InputError

TARGETS = ("max_error", "max_missed", "keep", "normalised")
BOUNDED = ("max_error", "max_missed")


@dataclasses.dataclass(frozen=True)
class Goals:
    """One referral target at most; with none, `max_error` is 0.05.

    Attributes:
        max_error: Keep as many cases as possible while the error among them stays under this.
        max_missed: Or: while the share of diseased cases cleared without review stays under this.
        keep: Or: keep this share, with no promise.
        normalised: Or: the paper's rule. Refer above this score, scaled by the training minimum and maximum.
        confidence: Of the first two promises.
        sensitivity: For two classes, the operating point. By default sensitivity and specificity count alike.
        score: What to refer by. By default whichever ranks validation errors best; aleatoric for `normalised`.
        coverage: Of the prediction sets.
        per_class_sets: Cover each class at that rate, instead of all cases together.
        positive_class: Of two classes, the disease.
        healthy_class: Of several, the one without disease.
        ordered: The classes are grades.
    """

    max_error: float | None = None
    max_missed: float | None = None
    keep: float | None = None
    normalised: float | None = None
    confidence: float = 0.95
    sensitivity: float | None = None
    score: str | None = None
    coverage: float = 0.9
    per_class_sets: bool = False
    positive_class: str | None = None
    healthy_class: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        given = [name for name in TARGETS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Choose one referral target, not {' and '.join(map(_flag, given))}.")
        if not given:
            object.__setattr__(self, "max_error", 0.05)
        for name in (*given, "confidence", "sensitivity", "coverage"):
            value = getattr(self, name)
            may_be_one = name in ("keep", "normalised", "sensitivity")
            if value is not None and not (0 < value < 1 or (value == 1 and may_be_one)):
                raise InputError(f"{_flag(name)} must be a share between 0 and 1, such as 0.05 for 5%, not {value:g}.")

    @property
    def target(self) -> tuple[str, float]:
        return next((name, getattr(self, name)) for name in TARGETS if getattr(self, name) is not None)

    def updated(self, **changes: Any) -> Goals:
        """These goals with some changed. A new target, or class role, replaces the old."""
        for exclusive in (TARGETS, ("positive_class", "healthy_class")):
            if set(exclusive) & set(changes):
                changes = dict.fromkeys(exclusive) | changes
        return dataclasses.replace(self, **changes)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
