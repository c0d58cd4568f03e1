"""What a user asks of a policy."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.formulas import OF_THE_MEAN
from tfp_uq.tasks.risks import MAX_ERROR, MAX_MISSED

BOUNDED = (MAX_ERROR, MAX_MISSED)
TARGETS = (*BOUNDED, "keep", "normalised")
_USUAL_LIMIT = 0.05


@dataclasses.dataclass(frozen=True)
class Goals:
    """`max_error` and `max_missed` are promised together, and each is 0.05 unless given. 1 lifts either.

    Attributes:
        max_error: Keep as many cases as possible while the error among them stays under this.
        max_missed: And while, of each disease's cases, the share cleared without review stays under this. With no
            class known to be healthy, it limits the share of each class's cases that is kept and wrong.
        keep: Or: keep this share, with no promise.
        normalised: Or: the paper's rule. Refer above this score, scaled by the training minimum and maximum.
        confidence: Of the whole promise.
        sensitivity: For two classes, the operating point. By default sensitivity and specificity count alike.
        score: What to refer by. By default whichever validation cases expect to keep most; aleatoric for `normalised`.
        coverage: Of the prediction sets, or of a measurement's intervals.
        rule_out: With several labels, the most of each finding's true cases that may be ruled out. By default
            `max_missed`, or else 0.05.
        per_class_sets: Cover each class at that rate. False covers only all cases together.
        positive_class: Of two classes, the disease.
        healthy_class: The class without disease, or a list of them.
        grades: The classes in order, lowest first. The grade nearest the expected one is then decided.
        tolerance: With `grades`, a decision that is at most this many grades off is no error. For a measurement, the
            same in its own unit.
        refer_from: With `grades`, this grade and those above are the disease.
        per: A column, such as a lesion's ID, whose images are pooled into one decision.
        within: A column, such as the site. The target is certified inside each of its groups.
        cover_ends: Whether a measurement's intervals also cover its lowest and its highest true values. By default
            they do if the model clearly explains half of its variance, since a weaker one's would be far wider.
    """

    max_error: float | None = None
    max_missed: float | None = None
    keep: float | None = None
    normalised: float | None = None
    confidence: float = 0.95
    sensitivity: float | None = None
    score: str | None = None
    coverage: float = 0.9
    per_class_sets: bool = True
    positive_class: Any = None
    healthy_class: Any = None
    grades: Sequence[Any] | None = None
    tolerance: int | float | None = None
    refer_from: Any = None
    per: str | None = None
    within: str | None = None
    rule_out: float | None = None
    cover_ends: bool | None = None

    def __post_init__(self) -> None:
        given = [name for name in TARGETS if getattr(self, name) is not None]
        if len(given) > 1 and tuple(given) != BOUNDED:
            raise InputError(f"Choose one referral target, not {' and '.join(map(flag, given))}.")
        if isinstance(self.grades, str):  # as the command takes them
            object.__setattr__(self, "grades", [name.strip() for name in self.grades.split(",")])
        for name in ("healthy_class", "grades"):
            if isinstance(names := getattr(self, name), list | tuple | set):
                is_one = name == "healthy_class" and len(names) == 1
                object.__setattr__(self, name, next(iter(names)) if is_one else tuple(names))
        if self.within is not None and not set(given) <= set(BOUNDED):
            raise InputError(f"--within certifies a target in each group, and {flag(given[0])} certifies nothing.")
        for name in set(BOUNDED) - set(given) if set(given) <= set(BOUNDED) else ():
            object.__setattr__(self, name, _USUAL_LIMIT)
        if self.max_error == self.max_missed == 1:
            raise InputError("With both limits lifted nothing is promised. To keep every familiar case, give --keep 1.")
        if self.refer_from is not None and (self.healthy_class, self.positive_class) != (None, None):
            raise InputError(
                "--refer-from says which grades are healthy, so leave out --healthy-class and --positive-class."
            )
        for name in (*given, "confidence", "sensitivity", "coverage", "rule_out"):
            value = getattr(self, name)
            may_be_one = name in (*TARGETS, "sensitivity")
            if value is not None and not (0 < value < 1 or (value == 1 and may_be_one)):
                raise InputError(f"{flag(name)} must be a share between 0 and 1, such as 0.05 for 5%, not {value:g}.")

    @property
    def bounded(self) -> dict[str, float]:
        """The targets that are to be certified."""
        return {name: getattr(self, name) for name in BOUNDED if getattr(self, name) not in (None, 1)}

    @property
    def rule_out_limit(self) -> float:
        return self.rule_out or self.bounded.get(MAX_MISSED, _USUAL_LIMIT)

    def refuse(self, names: Sequence[str], why: str) -> None:
        """Those of these goals that were given, as far as their values show."""
        usual = Goals()
        if given := [name for name in names if getattr(self, name) not in (None, getattr(usual, name))]:
            raise InputError(f"{flag(given[0])} {why}.")

    def updated(self, **changes: Any) -> Goals:
        """These goals with some changed. Another kind of target, or a new class role, replaces the old."""
        roles = ("positive_class", "healthy_class", "refer_from")
        if set(roles) & set(changes):
            changes = dict.fromkeys(roles) | changes
        if changes.get("keep") or changes.get("normalised"):
            changes = dict.fromkeys((*TARGETS, "within")) | changes
        elif set(BOUNDED) & set(changes):
            changes = {"keep": None, "normalised": None} | changes
        return dataclasses.replace(self, **changes)

    @property
    def suits_folds(self) -> bool:
        """The spread of draws means one thing within a member, and another between members."""
        return self.score in (None, *OF_THE_MEAN, "weighted_doubt", "unfamiliarity") and self.normalised is None

    def check_score_for_folds(self) -> None:
        if self.bounded and not self.suits_folds:
            raise InputError(
                f"A threshold on '{self.score}' would be certified on single members, and that score has another scale "
                "for their mean. Give --score decision, or train with --folds 1."
            )


def goals_from(given: Mapping[str, Any]) -> Goals:
    if strangers := sorted(set(given) - set(Goals.__dataclass_fields__)):
        raise InputError(
            f"Unknown setting {listing(strangers)}.{did_you_mean(strangers[0], Goals.__dataclass_fields__)}"
        )
    return Goals(**given)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
