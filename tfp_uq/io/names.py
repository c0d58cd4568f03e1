"""Labels and identifiers as people type them."""

from __future__ import annotations

import collections
import decimal
import re
import unicodedata
from collections.abc import Iterable, Sequence

from natsort import natsorted, ns

from tfp_uq.errors import InputError, Notice, did_you_mean, listing

_PARTS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "calibration": ("cal", "calibration"),
    "test": ("test", "testing"),
}
PARTS = tuple(_PARTS)
_PART_OF = {spelling: part for part, spellings in _PARTS.items() for spelling in spellings}

SEPARATOR, NO_FINDING = "|", "No Finding"  # in a cell that lists classes

# MedMNIST's sets of two classes, in the order of their numbers, and the names in any other file with its keys.
MEDMNIST = {"breastmnist": ("malignant", "normal or benign"), "pneumoniamnist": ("normal", "pneumonia")}
UNNAMED = ("class 0", "class 1")

_HEALTHY = re.compile(r"(no|not)([ _-]\D*)?|non\D*|normal|healthy|benign|neg(ative)?|control|false|absent")
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+))?[eE]\+(\d{1,2})")


def part_named(name: str) -> str | None:
    return _PART_OF.get(same_form(name).rstrip("."))


def same_form(name: str) -> str:
    """What stays of a label once case, spacing and the width of letters are ignored, and 1.0 is 1."""
    name = " ".join(unicodedata.normalize("NFKC", name).split()).casefold().replace("\u2212", "-")
    return whole_number(name)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))


def whole_number(cell: str) -> str:
    """7 for the 7.0 or 7.000e+00 of a program that took it for a float. Any other cell stays as it is."""
    if _SCIENTIFIC.fullmatch(cell) and not is_rounded(cell):
        value = decimal.Decimal(cell.replace(",", "."))
        return str(int(value)) if value == int(value) else cell
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", cell)  # 7.000 may be seven thousand


def is_rounded(cell: str) -> bool:
    """Whether a long number has lost digits, as 1.23457E+11 has."""
    match = _SCIENTIFIC.fullmatch(cell)
    return match is not None and len(match[1] or "") < int(match[2])


def unify(names: Iterable[str], what: str) -> tuple[list[str], list[str]]:
    """`names` with each spelled as it most often is, and a warning for each that was spelled two ways."""
    names = list(names)
    spellings = collections.defaultdict(list)
    for name, _ in collections.Counter(names).most_common():
        spellings[same_form(name)].append(name)
    usual = {name: group[0] for group in spellings.values() for name in group}
    merged = [" = ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    said = f"{what} that differ only in case or spacing were merged"
    return [usual[name] for name in names], [Notice(f"{said}: {listing(merged)}.", "merged", f"{said}.")] * bool(merged)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    ordered = natsorted(set(names), alg=ns.IGNORECASE)
    if all(is_number(name) and not name.startswith("-") for name in ordered):  # 0.25 comes before 0.5
        ordered.sort(key=lambda name: float(name.replace(",", ".")))
    return tuple(ordered)


def sounds_healthy(name: str) -> bool:
    return bool(_HEALTHY.fullmatch(same_form(name)))


def class_index(name: object, class_names: Sequence[str], option: str) -> int:
    """The class that the user means by `name`."""
    for numbered in (*MEDMNIST.values(), UNNAMED):
        if set(numbered) == set(class_names) and str(name) in ("0", "1"):
            name = numbered[int(str(name))]
    matches = [at for at, known in enumerate(class_names) if same_form(known) == same_form(str(name))]
    if not matches:
        raise InputError(
            f"{option} '{name}' is not one of the classes: {listing(class_names, 20)}.{did_you_mean(name, class_names)}"
        )
    return matches[0]
