"""Which classes are free of disease, and whether they have an order. Inferred only where one reading fits."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import class_index, same_form

_FREE_OF_DISEASE = re.compile(r"no([ _-].+)?|normal( or benign)?|healthy|benign|neg(ative)?|control|false|absent")
_NEGATED = re.compile(r"(?:non[ _-]?|not[ _-])(.+)")
_CODINGS = ({"0", "1"}, {"-1", "1"})


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the classes mean.

    Attributes:
        healthy: The indices of the classes without disease, if any are known.
        ranks: Each class's place among the grades, where the user gave their order.
        tolerance: How many grades, or units of a measurement, a decision may be off and not count as an error.
        screens: Whether the question is if a grade is at least the first that is not healthy.
        decides_likeliest: Whether grades are decided as plain classes, as some rules of formats 1 and 2 were certified.
        only_suggests: Whether the user gave no tolerance. A suggested one then scales the doubt, and judges no answer.
    """

    healthy: tuple[int, ...] = ()
    ranks: tuple[int, ...] | None = None
    tolerance: int | float = 0
    screens: bool = False
    decides_likeliest: bool = False
    only_suggests: bool = False

    @classmethod
    def of(
        cls,
        class_names: Sequence[str],
        positive_class: Any = None,
        healthy_class: Any = None,
        grades: Sequence[Any] | None = None,
    ) -> Roles:
        """Unless told, the healthy class is the only one whose name says so, or else the lowest grade."""
        ranks = None if grades is None else _ranks(grades, class_names)
        healthy = sorted({class_index(name, class_names, "The healthy class") for name in as_list(healthy_class)})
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
        return cls(tuple(healthy or ([ranks.index(0)] if ranks else [])), ranks)

    def graded(self, class_names: Sequence[str], tolerance: Any, refer_from: Any) -> Roles:
        """With a tolerance and a screening question, either of which may be None."""
        if tolerance is None and refer_from is None:
            return self
        if self.ranks is None:
            raise InputError(
                "--tolerance and --refer-from need the order of the grades: give --grades A,B,... "
                "For a label that is a number, give --continuous."
            )
        if tolerance not in (None, *range(len(class_names) - 1)):
            raise InputError(f"--tolerance must be a whole number from 0 to {len(class_names) - 2}, not {tolerance}.")
        roles = dataclasses.replace(self, tolerance=int(tolerance or 0))
        if refer_from is None:
            return roles
        first = self.ranks[class_index(refer_from, class_names, "The grade")]
        if first == 0:
            raise InputError(f"--refer-from '{refer_from}' is the lowest grade, so every case would be diseased.")
        healthy = tuple(at for at, rank in enumerate(self.ranks) if rank < first)
        return dataclasses.replace(roles, healthy=healthy, screens=True)


def as_list(names: Any) -> list[str]:
    """One name, several or none."""
    return list(map(str, names if isinstance(names, list | tuple | set) else [] if names is None else [names]))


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
