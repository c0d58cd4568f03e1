"""Labels that load, but may not be classes: joined findings, measurements and slips of typing."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence

from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import is_number, same_form

_LISTING = re.compile(r"[|;\n\uff1b]|['\"], ?['\"]")  # these hardly occur inside one name
_JOINING = re.compile(r"[,+/&\uff0c\u3001]| and | with ")
_SPACING = re.compile(r"[ _:-]+")
_MOST_COMPARED = 100
MOST_CLASSES = 200


def check_class_limit(count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"There are {count:,} classes or findings, and the limit is {MOST_CLASSES}. If those labels are IDs or "
            "notes, give --label-column or --layout. If they are a continuous measurement, give --continuous. "
            "Otherwise merge the rare ones."
        )


def check_are_classes(counts: Mapping[str, int]) -> None:
    """Refuse labels that would give a wrong study as classes. `counts` holds each one's number of images."""
    names, forms = list(counts), {_bare(name) for name in counts}
    check_class_limit(len(names))
    if _are_measurements(names):
        raise InputError(
            f"The labels are {len(names):,} different numbers, from {names[0]} to {names[-1]}, which looks like a "
            "continuous measurement. Give --continuous to predict the number, or name another --label-column. If they "
            "are classes, give them names, such as 'type 17'."
        )
    if len(names) > max(10, sum(counts.values()) / 2):
        raise InputError(
            f"There are {len(names):,} classes, most with one case. If those labels are IDs or notes, give "
            "--label-column or --layout."
        )
    if joined := [name for name in names if _is_joined(same_form(name), forms, surely=True)]:
        raise InputError(
            f"Some labels hold several findings ({listing(map(repr, joined), 3)}). Join each case's findings with | "
            "and give --multi-label. If each is one class, name it without the separator."
        )


def label_warnings(counts: Mapping[str, int]) -> list[str]:
    """Of labels that can be classes, and are taken as such."""
    names = [name for name, count in counts.items() if count]
    if len(names) > 10 and len({re.sub(r"\d+", "9", name) for name in names}) == 1 and not is_number(names[0]):
        return [f"There are {len(names):,} numbered classes. If they are patients, give --layout or --label-column."]
    warnings = []
    forms = {_bare(name) for name in names}
    if joined := [name for name in names if _is_joined(same_form(name), forms)]:
        warnings.append(
            f"Some labels seem to hold several findings ({listing(map(repr, joined), 3)}). Each combination counts "
            "as a class of its own, apart from its findings. Give one label for each case, or join its findings "
            "with | and give --multi-label."
        )
    words = [name for name in names if not is_number(same_form(name)) and name not in joined]
    if 0 < len(words) < len(names) - 1 and sum(counts[name] for name in words) < 0.1 * sum(counts.values()):
        warnings.append(f"The labels are numbers, but for {listing(map(repr, words))}. Each counts as a class.")
    single = [name for name in names if name not in joined] if len(names) <= _MOST_COMPARED else []
    for name in single:
        if usual := next((other for other in single if _is_slip(name, other, counts)), None):
            warnings.append(f"'{name}' ({counts[name]:,}) counts as a class of its own. Did you mean '{usual}'?")
    return warnings


def _are_measurements(names: Sequence[str]) -> bool:
    if len(names) <= 5 or sum(map(is_number, names)) < 0.9 * len(names):
        return False
    forms = [same_form(name) for name in names if is_number(name)]
    if not all(form.lstrip("-").isdecimal() for form in forms):
        return True
    numbers = sorted(map(int, forms))
    are_indices = numbers[0] in (0, 1) and numbers[-1] < 1.2 * len(numbers) and len(numbers) <= 30
    return len(numbers) > 10 and not are_indices


def _bare(name: str) -> str:
    return same_form(name).strip(" *[]()'\"\u201c\u201d\u2018\u2019.,;")


def _is_joined(name: str, classes: set[str], *, surely: bool = False) -> bool:
    def parts(separator: re.Pattern[str]) -> list[str]:
        return [part for part in map(_bare, separator.split(name)) if part]

    def are_findings(joined: list[str]) -> bool:  # Gleason's 3+4 is one class
        return classes.issuperset(joined) and not is_number(joined[0]) if surely else not classes.isdisjoint(joined)

    return (
        len(parts(_LISTING)) > 1
        or (name.startswith("[") and sum(part != "0" for part in parts(_JOINING)) > 1)
        or (len(joined := parts(_JOINING)) > 1 and are_findings(joined) and not is_number(name))
        or (not surely and len(spaced := parts(_SPACING)) > 1 and classes.issuperset(spaced))
    )


def _is_slip(name: str, usual: str, counts: Mapping[str, int]) -> bool:
    if name == usual or counts[name] > counts[usual]:
        return False
    first, second = _bare(name), _bare(usual)
    if first == second:
        return True
    # "abnormal" and "normal", or "grade 1" and "grade 2", are alike on purpose.
    is_deliberate = (
        first.endswith(second) or second.endswith(first) or re.search(r"\d|\b[ivabc]+$|[+-]$", first + second)
    )
    is_rare = 4 * counts[name] <= counts[usual]
    return is_rare and not is_deliberate and difflib.SequenceMatcher(None, first, second).ratio() > 0.82
