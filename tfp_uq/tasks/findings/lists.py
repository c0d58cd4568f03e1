"""Cells that list findings, in the ways that people and programs write lists."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfp_uq.errors import InputError
from tfp_uq.io.names import same_form
from tfp_uq.tasks.findings.coding import UNSURE

SEPARATORS = re.compile(r"[|;\uff1b\n]")
_BRACKETED = re.compile(r"(?:c|array)?[\[({]\s*([^\[({]*|.*['\"].*)[\])}]", re.DOTALL)
_QUOTED = re.compile(r"(?<!\w)u?(['\"])(.*?)\1(?!\w)")
_COMMA = r"[,\uff0c\u3001]"
_INSIDE_NAMES = (_COMMA, r"[+/&]| and ", r"\s+")  # these may also be part of one name


def parts_in(text: str) -> list[str]:
    return [part.strip() for part in SEPARATORS.split(text) if part.strip(f" {UNSURE}")]


def bracketed(cell: str) -> list[str] | None:
    """The items of a list as Python, JSON, NumPy, R or SQL prints it."""
    if not (match := _BRACKETED.fullmatch(cell)) or re.search(r"['\"]\s*:", cell):
        return None
    items = [item for _, item in _QUOTED.findall(match[1])] or re.split(r",|(?<=[\d.])\s+(?=-?\d)", match[1])
    return [part for item in items for part in parts_in(item)]


def read_lists(cells: Iterable[str], known: Iterable[str], where: str) -> dict[str, list[str]]:
    """Each distinct cell's names. A mark that may be part of a name splits it only if the other cells show so."""
    given = {cell: bracketed(cell) for cell in dict.fromkeys(cells)}
    if odd := [cell for cell, items in given.items() if items is None and cell.startswith(("{", "["))]:
        raise InputError(f"{where}: {odd[0][:60]} is not a list of names. Join each case's findings with |.")
    lists = {cell: parts_in(cell) if items is None else items for cell, items in given.items()}
    known = set(map(same_form, known))
    for separator in _INSIDE_NAMES:
        split = _split_names(list(lists.values()), separator, known, where)
        lists = {cell: [piece for name in names for piece in split.get(name, [name])] for cell, names in lists.items()}
    return lists


def _split_names(lists: list[list[str]], separator: str, known: set[str], where: str) -> dict[str, list[str]]:
    """The names whose pieces all stand alone elsewhere. Where no cell has several yet, commas and numbers do too."""
    names = sorted({name for own in lists for name in own if same_form(name) not in known})
    pieces = {name: [piece.strip() for piece in re.split(separator, name) if piece.strip()] for name in names}
    joined = {name: own for name, own in pieces.items() if len(own) > 1}
    alone = known | {same_form(name) for name in names if name not in joined}
    seen = {name: [same_form(piece.lstrip(UNSURE)) in alone for piece in own] for name, own in joined.items()}
    if any(len(own) > 1 for own in lists):
        return {name: own for name, own in joined.items() if all(seen[name])}
    split = {
        name: own for name, own in joined.items() if all(seen[name]) or separator == _COMMA or "".join(own).isdigit()
    }
    if split and (doubtful := [name for name in joined if name not in split and any(seen[name])]):
        raise InputError(f"{where}: '{doubtful[0]}' could be one finding or several. Join each case's findings with |.")
    return split
