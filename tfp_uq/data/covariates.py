"""The columns that a model is to read: what each holds, and whether it may be read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.sheets.reading import read_sheet
from tfp_uq.data.source import Source
from tfp_uq.errors import InputError, Notice, listing
from tfp_uq.inputs.input import Input
from tfp_uq.inputs.joined.covariate import Covariate, known_cells
from tfp_uq.inputs.joined.rule import Joined, cells_in
from tfp_uq.io.names import same_form
from tfp_uq.io.numbers import read_numbers
from tfp_uq.tasks import Task

_MOST_CATEGORIES = 100
_MOST_NUMBERED = 10  # categories that are numbers, beside others such as the stage 2a
_CASES_EACH = 5  # with fewer for each value, a column fits any labels by chance
_FEWEST_OF_A_CLASS = 10
_SLIPS = 0.01
_FEWEST_LEFT_EMPTY, _NO_CHANCE = 10, 1e-6
_TOO_LATE = "A new case has no label yet, so give --covariates only columns that are known before the diagnosis."
_CODE_FOR_MISSING = r"-1|-9|-?9{2,}"


def beside_array(table: Any, source: Source) -> pd.DataFrame:
    if source.array is None:
        raise InputError("Files are joined to their columns by name, so their covariates must be in their sheet.")
    if not isinstance(table, pd.DataFrame):
        raise InputError("Beside an array, `covariates` is a DataFrame with a row for each case.")
    if len(table) != len(source.files):
        raise InputError(f"There are {len(source.files):,} cases but {len(table):,} rows of covariates.")
    return read_sheet(table, Columns())


def with_covariates(
    rule: Input, asked: Any, sheet: pd.DataFrame, catalogue: Catalogue, task: Task, labels: np.ndarray
) -> Input:
    """`asked` are names, a DataFrame with those headings, or a trained model's own covariates."""
    names = [name.strip() for name in asked.split(",") if name.strip()] if isinstance(asked, str) else asked
    names = [] if names is None else list(names)
    if not names:
        return rule
    sheet = sheet.iloc[catalogue.table.index]
    if isinstance(names[0], Mapping):
        catalogue.warnings += doubts(rule := Joined(rule, names), sheet)
        return rule
    covariates, said = [], []
    for heading, name in {cells_in(sheet, str(name)).name: str(name) for name in names}.items():
        covariate, values = _read(name, known_cells(sheet[heading]))
        _check_not_the_label(name, values, labels, task)
        holds = "numbers" if covariate.categories is None else f"categories {listing(covariate.categories, 6)}"
        missing = int(values.isna().sum())
        said.append(f"{name} ({holds}" + f"; {missing:,} missing" * bool(missing) + ")")
        covariates.append(covariate)
    catalogue.notes.append(f"Covariates: {', '.join(said)}.")
    return Joined(rule, covariates)


def doubts(rule: Input, sheet: pd.DataFrame) -> list[str]:
    """What to say of new cases' columns. One that is absent, or was plainly left empty, is an error."""
    said: list[str] = []
    for covariate in rule.covariates:
        codes = covariate.codes(cells := cells_in(sheet, covariate.name))
        if len(codes) >= _FEWEST_LEFT_EMPTY and np.isnan(codes).all() and covariate.missing ** len(codes) < _NO_CHANCE:
            raise InputError(
                f"'{covariate.name}' is missing for every case, and was for {covariate.missing:.1%} in training, so "
                "the promise would not hold. Fill it in, or train a study without it."
            )
        if (is_foreign := covariate.encoded(codes)[1]).any():
            text = f"In {is_foreign.sum():,} of the cases, '{covariate.name}' has a value that training did not see"
            known = listing(covariate.categories or [f"numbers from {covariate.low:g} to {covariate.high:g}"], 20)
            rest = f", which makes a case unfamiliar. The model knows {known}."
            said.append(Notice(f"{text} ({listing(map(repr, cells[is_foreign].unique()))}){rest}", "", f"{text}."))
    return said


def _read(name: str, texts: pd.Series) -> tuple[Covariate, pd.Series]:
    """The covariate, and each case's number or category, or NaN."""
    forms = texts.map({text: same_form(text) for text in set(texts)}).replace("", None)
    if forms.nunique(dropna=False) < 2:
        raise InputError(f"'{name}' is the same for every case, so the model can learn nothing from it.")
    numbers = pd.Series(read_numbers(texts, name)).replace([np.inf, -np.inf], np.nan)
    words = texts[numbers.isna() & forms.notna()].unique()
    if not len(words):
        if (code := missing_code(numbers.dropna())) is not None:
            raise InputError(
                f"In '{name}', {code:g} lies far from the other numbers, like a code for a missing value. "
                "Empty those cells."
            )
        return Covariate(name).fitted(texts), numbers
    if numbers.nunique() > _MOST_NUMBERED:
        raise InputError(
            f"'{name}' holds numbers, but also {listing(map(repr, words))}. Make each of those a number, or empty it."
        )
    units = pd.Series(words).str.extract(r"^[\d.,]+\s*(\D+)$")[0]
    has_unit = units.str.casefold().value_counts().max() > _MOST_NUMBERED
    if has_unit or forms.nunique() > min(_MOST_CATEGORIES, max(len(forms) / _CASES_EACH, _MOST_NUMBERED)):
        raise InputError(
            f"'{name}' has {forms.nunique():,} different values, such as {listing(map(repr, words), 3)}, so it is "
            "no number and no category. Write numbers without their unit, or merge rare categories."
        )
    return Covariate(name, ()).fitted(texts), forms


def missing_code(numbers: pd.Series) -> float | None:
    """A -1 or 999 that lies far from the other numbers."""
    for end in (numbers.min(), numbers.max()):
        rest = numbers[numbers != end]
        if re.fullmatch(_CODE_FOR_MISSING, f"{end:g}") and rest.nunique() > 1:
            usual = Covariate("").fitted(rest)
            if not usual.low <= end <= usual.high and not rest.min() == end + 1 == 0:
                return float(end)
    return None


def _check_not_the_label(name: str, values: pd.Series, labels: np.ndarray, task: Task) -> None:
    """By its values, by those that it has where it is filled in, or by where it is filled in."""
    groups, is_filled = pd.factorize(values)[0] + 1, values.notna().to_numpy()
    present, known = task.coding.present(labels), task.coding.known(labels)
    if task.coding.is_restated(values, labels):
        raise InputError(f"'{name}' is the label under another name: it alone gives the label's order. {_TOO_LATE}")
    for at, label in enumerate(task.coding.choices):
        for group, rows in ((groups, known[:, at]), (groups, known[:, at] & is_filled), (is_filled, known[:, at])):
            group, has = group[rows].astype(int), present[rows, at]
            rarer = min(has.sum(), (~has).sum())
            if rarer < _FEWEST_OF_A_CLASS or len(set(group)) * _CASES_EACH > len(group):
                continue
            if np.minimum(np.bincount(group, has), np.bincount(group, ~has)).sum() <= _SLIPS * rarer:
                raise InputError(
                    f"'{name}' is the label under another name: it alone tells which cases are '{label}'. {_TOO_LATE}"
                )
