"""Reading several findings for each image: from a column for each, from cells such as `A|B`, or from a matrix."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.label_checks import check_class_limit
from tfp_uq.data.sheets.unknown import may_say_unknown, says_unknown
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import NO_FINDING, SEPARATOR, class_order, same_form, unify
from tfp_uq.tasks.classes.reading import LabelReader
from tfp_uq.tasks.findings.coding import UNSURE, Marks
from tfp_uq.tasks.findings.lists import SEPARATORS, bracketed, parts_in, read_lists
from tfp_uq.tasks.task import Task

_NOTHING_FOUND = re.compile(r"no[ _-]?(findings?|disease|abnormalit(y|ies))|normal|healthy|none")
_INDICATORS = {"1": 1, "true": 1, "yes": 1, "x": 1, "0": 0, "false": 0, "no": 0}


class FindingsReader(LabelReader):
    """A row's text is such as `A|?B`: A is present, B unknown, and the rest absent."""

    reads_folders = False  # a folder's name seldom lists every finding

    def __init__(self, task: Task, healthy: Any = None) -> None:
        super().__init__(task, healthy)
        self.headings: Sequence[str] | None = None  # the labels in their columns' order, once such columns were read
        self._healthy_seen: set[str] = set()
        self._has_merged = False

    def for_matrix(self, matrix: np.ndarray) -> LabelReader:
        return self

    def likely_columns(self, sheet: pd.DataFrame, source: str, *, optional: bool = False) -> list[str]:
        known = set(map(same_form, self.known or ()))
        if len(named := [column for column in sheet if same_form(column) in known]) > 1:
            return named + [
                column for column in sheet if self._means_nothing(column) and _are_indicators(sheet[column])
            ]
        flags = [
            column
            for column in sheet
            if _are_indicators(sheet[column])
            and not (columns.is_circumstance(sheet[column]) or columns.sounds_predicted(column))
        ]
        headed = [column for column in columns.headed_as_labels(sheet) if sheet[column].any() and column not in flags]
        if known:
            headed = [column for column in headed if any(map(self._is_readable, set(sheet[column]) - {""}))]
        headed = columns.distinct_readings(sheet, headed)
        if len(headed) == 1 and (known or len(flags) < 2 or columns.is_ours(sheet)):
            return headed
        if optional:
            return []
        if len(flags) > 1 and len(flags) == len(sheet.columns):
            return flags
        example = f" For a column for each finding, give them all: {shlex.quote(','.join(flags))}." if flags[1:] else ""
        raise InputError(
            f"{source}: say where the findings are with --label-column.{example}"
            + columns.examples(sheet, [*headed, *flags] or list(sheet))
        )

    def texts(self, sheet: pd.DataFrame, names: Sequence[str], source: object) -> list[str]:
        """A row with no label at all gets an empty text."""
        if len(names) > 1:
            return self._of_indicators(sheet[list(dict.fromkeys(names))], source)
        cells = sheet[names[0]]
        if _are_indicators(cells) and not (self.known and all(map(self._is_readable, set(cells) - {""}))):
            raise InputError(f"{source}: '{names[0]}' is one finding. With --multi-label, name two columns or more.")
        if (matrix := _as_matrix(cells)) is not None:
            return self.of_matrix(matrix)
        texts = self._of_lists(cells.map(columns.unless_missing), f"{source}, column '{names[0]}'")
        spells_nothing = any(self._means_nothing(part) for cell in set(texts) for part in parts_in(cell))
        if (cells == "").any() and texts.any() and not spells_nothing and not columns.is_ours(sheet):
            self.warnings.append(
                f"{(cells == '').sum():,} empty cells of '{names[0]}' were read as no finding, since no "
                f"other cell says that. If they are unlabelled, write NA in them, or '{NO_FINDING}' where that is so."
            )
            texts = texts.mask(cells == "", NO_FINDING)
        return list(texts)

    def merged(self, texts: pd.Series) -> pd.Series:
        merged = texts[texts != ""].groupby(level=0).agg(lambda own: SEPARATOR.join(sorted(set(own))))
        self.notes.append(
            f"{len(merged):,} cases have rows that differ. Each has every finding that any of them gives."
        )
        self._has_merged = True
        return merged

    def screened(self, texts: pd.Series, origin: str) -> pd.Series:
        lists = [
            {same_form(part) for part in parts_in(text) if not self._means_nothing(part)} for text in set(texts) - {""}
        ]
        if self.known is None:
            check_class_limit(len({name.lstrip(UNSURE) for names in lists for name in names}))
        if self._has_merged and all(names == lists[0] for names in lists):
            raise InputError(
                f"{origin}: every case has a row for every finding, so another column must say which are present. "
                "Give each case one row, with a column of 1 and 0 for each finding."
            )
        return texts

    def of_matrix(self, matrix: np.ndarray, headings: Sequence[str] | None = None) -> list[str]:
        """Its columns are the labels in order."""
        headings = headings or self.known or list(map(str, range(matrix.shape[1])))
        if len(headings) != matrix.shape[1]:
            raise InputError(f"The labels have {matrix.shape[1]} columns, but there are {len(headings)} names.")
        cells = pd.DataFrame(matrix, columns=list(headings)).astype(int).astype(str)
        return self._of_indicators(cells, "The labels")

    def coded(self, texts: Iterable[str], origin: str, *, lenient: bool = False) -> tuple[Task, np.ndarray]:
        which, distinct = pd.factorize(pd.Series(list(texts), dtype=object))
        rows = [[part for part in parts_in(text) if not self._means_nothing(part)] for text in distinct]
        spellings, merged = unify((part.lstrip(UNSURE).strip() for row in rows for part in row), "Labels")
        names = tuple(self.known or self.headings or class_order(spellings))
        place = {same_form(name): at for at, name in enumerate(names)}
        if strangers := sorted({name for name in spellings if same_form(name) not in place}):
            self._refuse(strangers, "labels", origin, lenient)
        self._check(names, origin)
        labels = np.zeros((len(distinct), len(names)), int)
        for at, row in enumerate(rows):
            for part in sorted(row, key=lambda part: not part.startswith(UNSURE)):
                if (column := place.get(same_form(part.lstrip(UNSURE)))) is not None:
                    labels[at, column] = -1 if part.startswith(UNSURE) else 1
        if self.headings is not None:
            labels[:, [form not in map(same_form, self.headings) for form in place]] = -1
        labels[distinct == ""] = -1
        self.warnings += merged
        self._describe(names, labels[which])
        return self.task.named(names), labels[which]

    def _of_lists(self, cells: pd.Series, where: str) -> pd.Series:
        """A mark for "not known" among a cell's findings leaves all the others open."""
        lists = read_lists(cells, self.task.names, where)
        names = {name for own in lists.values() for name in own}
        marks = self._unknown_among(names, where)
        findings = self.known or sorted(
            {name.lstrip(UNSURE) for name in names - marks if not self._means_nothing(name)}
        )

        def text(own: list[str]) -> str:
            named = [name for name in own if name not in marks]
            unsure = [UNSURE + name for name in findings] * (named != own)
            return SEPARATOR.join(named + unsure) if named else "" if own else NO_FINDING

        return cells.map({cell: cell and text(own) for cell, own in lists.items()}).astype(object)

    def _of_indicators(self, sheet: pd.DataFrame, source: object) -> list[str]:
        read = {
            cell: -1 if same_form(cell) in self._unknown else _mark(cell)
            for cell in pd.unique(sheet.to_numpy().ravel())
        }
        marks = sheet.apply(lambda cells: cells.map(read))
        for name in marks:
            if len(lines := marks.index[marks[name].isna()]):
                raise InputError(
                    f"{source}, row {lines[0]}: '{sheet[name][lines[0]]}' in '{name}' is not 1, 0, -1 or empty. "
                    "If it means not known, give it as --unknown-label."
                )
        nothing = [name for name in marks if self._means_nothing(name)]
        self.headings = [name for name in marks if name not in nothing]
        is_clear, marks = (marks[nothing] == 1).any(axis=1), marks[self.headings].astype(int)
        if nothing:
            self.notes.append(
                f"{listing(map(repr, nothing))} means no finding, so it is no label. Where it is 1, empty cells are 0."
            )
        if both := int((is_clear & (marks == 1).any(axis=1)).sum()):
            self.warnings.append(f"{both:,} rows mark both {nothing[0]!r} and a finding. The findings were kept.")
        marks = marks.mask((sheet[self.headings] == "").mul(is_clear, axis=0), 0)
        self._check(self.headings, str(source), fewest=0)
        return list(Marks(tuple(self.headings)).texts(marks.to_numpy(int)))

    def _means_nothing(self, name: str) -> bool:
        form = same_form(name)
        if form in map(same_form, self.healthy):
            self._healthy_seen.add(form)
            return True
        return bool(_NOTHING_FOUND.fullmatch(form)) and form not in map(same_form, self.known or ())

    def _is_readable(self, cell: str) -> bool:
        known = set(map(same_form, self.task.names))
        with contextlib.suppress(InputError):
            parts = read_lists([cell], known, "")[cell]
            return all(same_form(part.lstrip(UNSURE)) in known or self._means_nothing(part) for part in parts)
        return False

    def _check(self, names: Sequence[str], origin: str, fewest: int = 2) -> None:
        if odd := [name for name in names if SEPARATORS.search(name) or name.startswith(UNSURE)]:
            raise InputError(
                f"{origin}: a label's name cannot hold {SEPARATOR} or ; nor start with ?, as '{odd[0]}' does."
            )
        if len(names) < fewest:
            raise InputError(f"{origin} has fewer than two findings ({listing(names)}), so it needs no --multi-label.")
        if (
            fewest
            and self.known is None
            and (unseen := [n for n in self.healthy if same_form(n) not in self._healthy_seen])
        ):
            raise InputError(f"The healthy class '{unseen[0]}' is not among the labels: {listing(names, 20)}.")

    def _describe(self, names: Sequence[str], labels: np.ndarray) -> None:
        self.notes.append(f"A case can have several labels. {(labels == 0).all(axis=1).sum():,} have no finding.")
        unknown = (labels < 0).sum(axis=0)
        if unknown.any():
            each = (f"{name} ({count:,})" for name, count in zip(names, unknown, strict=True) if count)
            self.notes.append(
                f"{unknown.sum():,} labels are unknown, and are left out of the loss and the metrics: "
                f"{listing(each, 30)}."
            )
        if never := [name for name, own in zip(names, labels.T, strict=True) if 1 in own and 0 not in own]:
            self.warnings.append(
                f"No case is known to be free of {listing(never, 20)}. "
                "An empty cell is unknown: if it means no, write 0."
            )


def _mark(cell: str) -> int | None:
    """1, 0 or -1, if a cell says whether one finding is present."""
    is_unknown = same_form(cell) == "-1" or says_unknown(cell) or (not cell[-1:].isdigit() and may_say_unknown([cell]))
    return -1 if is_unknown else _INDICATORS.get(same_form(cell))


def _as_matrix(cells: pd.Series) -> np.ndarray | None:
    """Of cells such as [0, 1, 1], which have a place for each finding."""
    rows = {
        cell: [_mark(item.removesuffix(".")) for item in bracketed(cell) or ()]
        for cell in set(cells)
        if not says_unknown(cell)
    }
    if (
        len(lengths := set(map(len, rows.values()))) != 1
        or min(lengths) < 2
        or any(None in row for row in rows.values())
    ):
        return None
    return np.array([rows.get(cell, [-1] * min(lengths)) for cell in cells])


def _are_indicators(cells: pd.Series) -> bool:
    return columns.forms_of(cells).any() and all(_mark(cell) is not None for cell in set(cells))
