"""Which classes are free of disease, and whether they have an order. Inferred only where one reading fits."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from tfp_uq.data.codings import LabelNames
from tfp_uq.data.names import class_index, class_order, same_form
from tfp_uq.errors import InputError, listing

_FREE_OF_DISEASE = re.compile(r"no([ _-].+)?|normal( or benign)?|healthy|benign|neg(ative)?|control|false|absent")
_NEGATED = re.compile(r"(?:non[ _-]?|not[ _-])(.+)")
_CODINGS = ({"0", "1"}, {"-1", "1"})
_SELF_ORDERING = re.compile(r"\d.*|[a-z]|i{1,3}|iv|vi{0,3}")


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the classes mean.

    Attributes:
        healthy: The index of a class without disease; None if none is known. `also_healthy` has any others.
        ordered: Whether the classes are grades.
        ranks: Each class's place among the grades, where the user gave their order.
        tolerance: How many grades off a decision may be and not count as an error.
        screens: Whether the question is if a grade is at least the first that is not healthy.
        multi_label: Whether the classes are findings, of which a case can have several or none.
    """

    healthy: int | None = None
    ordered: bool = False
    also_healthy: tuple[int, ...] = ()
    ranks: tuple[int, ...] | None = None
    tolerance: int = 0
    screens: bool = False
    multi_label: bool = False

    @classmethod
    def of(
        cls,
        class_names: Sequence[str],
        positive_class: Any = None,
        healthy_class: Any = None,
        ordered: bool = False,
        grades: Sequence[Any] | None = None,
    ) -> Roles:
        """Unless told, the healthy class is the only one whose name says so, or else the lowest grade."""
        given = healthy_class if isinstance(healthy_class, list | tuple) else [healthy_class]
        if isinstance(class_names, LabelNames):
            _check_findings(class_names, given, ordered or (positive_class, grades) != (None, None))
            return cls(multi_label=True)
        ranks = None if grades is None else _ranks(grades, class_names)
        if ordered and ranks is None:
            _check_order(class_names)
        healthy = sorted({class_index(name, class_names, "The healthy class") for name in given if name is not None})
        if positive_class is not None:
            if len(class_names) != 2:
                raise InputError("--positive-class is for two classes. With more, name the --healthy-class.")
            positive = class_index(positive_class, class_names, "The positive class")
            if positive in healthy:
                raise InputError(f"Class '{positive_class}' cannot be both positive and healthy.")
            healthy = [1 - positive]
        if len(healthy) == len(class_names):
            raise InputError("Every class is named as --healthy-class. At least one must be a disease.")
        healthy = healthy or _named_healthy(class_names)
        if not healthy and (ordered or ranks):
            healthy = [ranks.index(0) if ranks else 0]
        return cls(healthy[0] if healthy else None, ordered or ranks is not None, tuple(healthy[1:]), ranks)

    def graded(self, class_names: Sequence[str], tolerance: Any, refer_from: Any) -> Roles:
        """With a tolerance and a screening question, either of which may be None."""
        if tolerance is None and refer_from is None:
            return self
        if self.ranks is None:
            raise InputError("--tolerance and --refer-from need the order of the grades: give --grades A,B,...")
        if tolerance not in (None, *range(len(class_names) - 1)):
            raise InputError(f"--tolerance must be a whole number from 0 to {len(class_names) - 2}, not {tolerance}.")
        roles = dataclasses.replace(self, tolerance=int(tolerance or 0))
        if refer_from is None:
            return roles
        first = self.ranks[class_index(refer_from, class_names, "The grade")]
        if first == 0:
            raise InputError(f"--refer-from '{refer_from}' is the lowest grade, so every case would be diseased.")
        healthy, *others = (at for at, rank in enumerate(self.ranks) if rank < first)
        return dataclasses.replace(roles, healthy=healthy, also_healthy=tuple(others), screens=True)


def _check_findings(names: Sequence[str], healthy: Sequence[Any], has_other_roles: bool) -> None:
    if has_other_roles:
        raise InputError(
            "--positive-class, --ordered and --grades are for one class for each image, not --multi-label."
        )
    if taken := [name for name in healthy if name is not None and same_form(str(name)) in map(same_form, names)]:
        raise InputError(
            f"'{taken[0]}' was read as a finding. To have it mean none, name it as the healthy class when the data "
            "is loaded."
        )


def _named_healthy(class_names: Sequence[str]) -> list[int]:
    names = [same_form(name) for name in class_names]
    if set(names) in _CODINGS:
        return [1 - names.index("1")]

    def negates_the_others(name: str) -> bool:  # "non-small cell" is a cancer, beside "carcinoid"
        negated = _NEGATED.fullmatch(name)
        return negated is not None and all(negated[1] in other for other in names)

    named = [at for at, name in enumerate(names) if _FREE_OF_DISEASE.fullmatch(name)]
    named = named or [at for at, name in enumerate(names) if negates_the_others(name)]
    return named if len(named) == 1 else []


def _ranks(grades: Sequence[Any], class_names: Sequence[str]) -> tuple[int, ...]:
    order = [class_index(name, class_names, "The grade") for name in grades]
    if sorted(order) != list(range(len(class_names))):
        raise InputError(
            f"--grades must name each class once, lowest first. The classes are {listing(class_names, 20)}."
        )
    return tuple(order.index(at) for at in range(len(class_names)))


def _check_order(class_names: Sequence[str]) -> None:
    """Names that we sorted are in order of severity only if they count: 0, 1, 2, or stage I, II, III."""
    names = [same_form(name) for name in class_names]
    stem = re.sub(r"[\div]+$", "", os.path.commonprefix(names))  # noqa: RUF071 - these are no paths
    counts = all(_SELF_ORDERING.fullmatch(name.removeprefix(stem)) for name in names)
    if (
        not counts
        and tuple(class_names) == class_order(class_names)
        and not (len(names) == 2 and _named_healthy(names))
    ):
        raise InputError(
            f"The order of the grades {listing(class_names, 20)} cannot be told from their names. "
            "Give it, lowest first, with --grades A,B,... in place of --ordered."
        )
