"""Units: patients, lesions or examinations whose images are decided together."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.audit import no_patients
from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.marks import MARK
from tfp_uq.data.sheets.columns import PATIENT_NAMES, unless_missing, words_of
from tfp_uq.data.sheets.patients import STAND_IN, unit_note
from tfp_uq.errors import InputError, Notice, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.tables import as_text, find_column, key

SLIDE_NAMES = ("slide", "slideid", "slidename")
_OUR_COLUMNS = {"file", "label", "patient", "part", "digest", "copygroup", "heldoutby", "images", "x", "y", "tileside"}
_OUR_COLUMNS |= {*SLIDE_NAMES, key(MARK)}
PEOPLE = {"patient", "subject", "participant"}  # beside the one in use, such a column may undo a pseudonym
_NOUNS = {*PEOPLE, "lesion", "nodule", "tumour", "tumor", "eye", "slide", "block"}
_NOUNS |= {"specimen", "sample", "scan", "visit", "encounter", "admission", "procedure", "examination", "video", "case"}
_SAME_NOUNS = {"pid": "patient", "exam": "examination", "study": "examination"}  # "study" means a model here
_NUMBERING = {"id", "ids", "uid", "no", "nr", "num", "number", "code", "instance"}


def column_named(
    columns: Iterable[str], name: str, why: str, advice: str = " Beside files, --labels gives a sheet that has it."
) -> str:
    """The column that the user means. A sheet's `patient_id` has become `patient` by now."""
    known = [column for column in columns if column not in ("digest", "copy_group", "part")]
    if "patient" in known and key(name) in PATIENT_NAMES and key(name) not in map(key, known):
        return "patient"
    try:
        return find_column(pd.DataFrame(columns=known), name, "The data")
    except InputError as error:
        raise InputError(f"{error} {why}.{advice}") from None


def used_columns(columns: Iterable[str], named: Iterable[str | None]) -> list[str]:
    """Those that tfp-uq itself reads, and those that the user `named` for a purpose."""
    columns, wanted = list(columns), {*_OUR_COLUMNS, *map(key, filter(None, named))}
    return [column for column in columns if key(column) in wanted]


def unit_noun(column: str) -> str | None:
    """What a heading such as `lesion_id` calls each of its values, if it says."""
    name = "".join(word for word in words_of(column) if word not in _NUMBERING)
    name = name.removesuffix("id") if name.removesuffix("id") in _NOUNS else name
    return _SAME_NOUNS.get(name) or (name if name in _NOUNS else None)


def patient_columns(columns: Any) -> list[str]:
    """Those of a table or a mapping from which its `patient` was taken."""
    if "patient" not in columns:
        return []
    patients, others = columns["patient"], [name for name in columns if key(name) not in ("patient", "file", "label")]

    def same(name: str, rows: slice) -> bool:
        return np.array_equal(forms_of(np.asarray(columns[name])[rows]), forms_of(np.asarray(patients)[rows]))

    return [name for name in others if same(name, slice(20)) and same(name, slice(None))]


def unit_columns(table: pd.DataFrame) -> list[str]:
    """Those that a study stores unasked, so that it can later decide `per` one of them."""
    return [*patient_columns(table), *(name for name in table if unit_noun(name) not in (None, *PEOPLE))]


def forms_of(values: Any) -> np.ndarray:
    """Each value as it is compared: without case or spacing, and empty if it is missing."""
    cells = pd.Series(values, dtype=object)
    return cells.map({value: _form_of(value) for value in cells.unique()}).fillna("").to_numpy()


@functools.lru_cache(2**16, typed=True)  # each use of a policy of units asks again
def _form_of(value: Any) -> str:
    return same_form(unless_missing(as_text(value)))


def check_not_the_label(values: Any, labels: Any, name: str) -> None:
    """A new image has no true label, so no rule can depend on it, under whatever heading."""
    groups = pd.Series(np.asarray(labels)).groupby(forms_of(values))
    if 1 < groups.ngroups < len(values) and (groups.nunique() == 1).all():
        raise InputError(
            f"Each group of '{name}' has one true label, and that is not known when a new case is decided. Give "
            "--within a column that is known beforehand, such as the site. --max-missed bounds each disease."
        )


def unit_numbers(columns: Any, name: str) -> np.ndarray:
    """A number for each image's unit, from 0 in order of appearance. `columns` is a table or a mapping."""
    column = column_named(columns, name, f"Decisions are made for each '{name}'")
    if column == "label":
        raise InputError("--per cannot be the label, which is not known when a new case is decided.")
    forms = forms_of(columns[column])
    if (forms == "").any():
        files = np.asarray(columns["file"])[forms == ""] if "file" in columns else np.flatnonzero(forms == "")
        raise InputError(f"'{column}' is empty for {len(files):,} cases ({listing(files)}). Each needs its unit.")
    numbers = pd.factorize(forms)[0]
    if "patient" in columns and column != "patient":
        patients = pd.Series(forms_of(columns["patient"])).replace("", None).groupby(numbers).nunique()
        if shared := set(np.asarray(columns[column])[patients.to_numpy()[numbers] > 1]):
            raise InputError(
                f"A unit belongs to one patient, but these values of '{column}' belong to several: "
                f"{listing(sorted(shared))}. Give --per a column that is unique across patients."
            )
    return numbers


def with_units(cases: Cases, name: str | None) -> Cases:
    """Cases whose split keeps each unit whole. Where its patient is unknown, a unit stands for one."""
    if name is None:
        return cases
    numbers, table = unit_numbers(cases.table, name), cases.table
    column = column_named(table, name, "")
    patients = table.get("patient", pd.Series("", table.index)).replace("", None).groupby(numbers).transform("first")
    table = table.assign(patient=patients.fillna(table[column].groupby(numbers).transform("first").map(as_text)))
    if "patient" in cases.table:
        return dataclasses.replace(cases, table=table)
    audit = dataclasses.replace(
        cases.audit,
        notes=[*cases.audit.notes, Notice(unit_note(column).anonymous, STAND_IN)],
        warnings=[text for text in cases.audit.warnings if text != no_patients(cases.audit.noun)],
    )
    return dataclasses.replace(cases, table=table, audit=audit)


def check_units_whole(split: Split, name: str) -> None:
    tables = pd.concat([part.table.assign(part=title) for title, part in split._asdict().items()], ignore_index=True)
    column = column_named(tables, name, f"Decisions are made for each '{name}'")
    tables = tables[tables[column].notna()]  # a trained model's own images need not name theirs
    is_cut = tables.groupby(unit_numbers(tables, name)).part.transform("nunique") > 1
    if is_cut.any():
        raise InputError(
            f"Values of '{column}' lie in several parts of the split: {listing(tables[column][is_cut].unique())}. "
            f"Load the data with `patient_column='{column}'`, or mend the data set's own split."
        )
