"""Marks that mean "not known". Taken for a class, such a mark would also count as a disease."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfp_uq.io.names import same_form
from tfp_uq.io.tables import MISSING

_UNKNOWN = re.compile(
    r"unk|na|tbd|tbc|pending|no(label|data)|dontknow"
    r"|(un|not)(known|labell?ed|specified|defined|assigned|available|applicable|recorded|reported|stated|given"
    r"|assessed|read|graded|rated|reviewed|done)"
)
# Some studies do ask for these as a class.
_PERHAPS = re.compile(
    r"uncertain|unsure|notsure|unclear|ambiguous|equivocal|inconclusive|indeterminate|undetermined|nondiagnostic"
    r"|nk|nd|missing|blank|empty|(un|not)(grade?able|readable|classified|classifiable|diagnosed)"
)


def says_unknown(cell: str) -> bool:
    return cell.casefold() in MISSING or bool(_UNKNOWN.fullmatch(_letters(cell)))


def may_say_unknown(labels: Iterable[str]) -> set[str]:
    """The forms of the labels that could be a class or a mark: `uncertain`, or -1 and 99 beside 0 and 1."""
    forms = set(map(same_form, set(labels)))
    whole = {form: int(match[1]) for form in forms if (match := re.fullmatch(r"(-?[0-9]{1,9})([.,]0+)?", form))}
    numbers = set(whole.values())
    # An SVM's two classes, or a scale about zero.
    is_signed = (len(forms) == 2 and numbers == {-1, 1}) or {-2, -1, 1, 2} <= numbers
    codes = {number for number in numbers if number < 0 and not is_signed}
    nines = {number for number in numbers if set(str(number)) == {"9"}}
    if len(rest := numbers - codes - nines) > 1:
        codes |= {number for number in nines if number > 4 * max(rest)}
    dashes = {form for form in forms if re.fullmatch(r"[-\u2013\u2014?.[\]]+", form) and "+" not in "".join(forms)}
    return {form for form in forms if whole.get(form) in codes or _PERHAPS.fullmatch(_letters(form))} | dashes - MISSING


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())
