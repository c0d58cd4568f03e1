"""Which column of a table says whose each image is."""

from __future__ import annotations

import pandas as pd

from tfp_uq.data.sheets import columns
from tfp_uq.data.sheets.columns import ID_WORDS, LABEL_NAMES, PATIENT_NAMES, Columns, forms_of
from tfp_uq.data.sheets.unknown import says_unknown
from tfp_uq.errors import InputError, Notice, listing
from tfp_uq.inputs.input import suffix_of
from tfp_uq.io.names import is_rounded, whole_number
from tfp_uq.io.tables import find_column, key, shape_of

STAND_IN = "stand-in"  # the kind of notice that units count as patients
_NOT_UNITS = {"rad", "radiologist", "reader", "rater", "grader", "annotator", "class", "label"}
_FIRST_NUMBER = r"^(.*?\d[^\W_]*)[\W_]"


def patient_column(
    sheet: pd.DataFrame, named: Columns, source: object, file: str | None = None, *, is_needed: bool = True
) -> str | None:
    """`file` is the column that names the images. Unless it `is_needed`, a column of file names is passed over."""
    if named.patient:
        return find_column(sheet, named.patient, source)
    headed = [column for column in sheet if key(column) in PATIENT_NAMES and key(column) != key(named.label)]
    of_files = [name for name in headed if _holds_files(sheet[name], name == file) and not columns.is_ours(sheet)]
    candidates = columns.distinct_readings(sheet, [column for column in headed if column not in of_files])
    if len(candidates) > 1:
        raise InputError(f"{source}: patients could be in {listing(candidates)}. Say which with --patient-column.")
    if of_files and is_needed and not candidates:
        raise InputError(
            f"{source}: '{of_files[0]}' holds the names of files ({listing(sheet[of_files[0]], 3)}), so one patient "
            "could count as several. Name the patients' column with --patient-column or, beside files, find the "
            f"patient in each name with --patient-pattern, such as '{_FIRST_NUMBER}'. If each file is of another "
            f"patient, say so with --patient-column '{of_files[0]}'."
        )
    return candidates[0] if candidates else None


def _holds_files(cells: pd.Series, names_images: bool) -> bool:
    """Names without an extension may be patients' too, unless they begin alike, as P1_left and P1_right do."""
    if columns.spells_files(cells):
        return True
    if not names_images:
        return False
    owners = cells.drop_duplicates().str.extract(_FIRST_NUMBER)[0]
    return owners.nunique() > 1 and (owners.duplicated(keep=False) & owners.notna()).mean() > 0.1


def patient_ids(cells: pd.Series, source: object) -> pd.Series:
    """Empty where the patient is not known."""
    if any(map(is_rounded, set(cells))):
        raise InputError(
            f"{source}: a spreadsheet has rounded IDs in '{cells.name}' to scientific notation, so different patients "
            "would count as one. Format the column as text and enter them again."
        )
    return cells.map(
        {cell: "" if says_unknown(cell) or cell in ("-", "-1") else whole_number(cell) for cell in set(cells)}
    ).astype(object)


def unit_column(sheet: pd.DataFrame, classes: int, source: object) -> str | None:
    """Where no column is headed as the patient, the lesion, slide or other unit that groups the images, if one does."""
    found = [column for column in sheet if _images_in_units(sheet[column], classes)]
    forms = {column: forms_of(sheet[column]) for column in found}

    def holds(outer: str, inner: str) -> bool:
        is_shared = forms[inner].duplicated(keep=False) & (forms[inner] != "")
        around = forms[outer][is_shared]
        return (around != "").all() and (around.groupby(forms[inner][is_shared]).nunique() == 1).all()

    widest = [column for column in found if all(holds(column, other) for other in found)]
    if found and not widest:
        raise InputError(
            f"{source}: {listing(map(repr, found))} each look like a patient, lesion or other unit, whose cases must "
            f"stay together. Say which is the patient with --patient-column.{columns.examples(sheet, found)}"
        )
    return widest[0] if widest else None


def unit_note(column: str) -> Notice:
    said = f"No patients are known, so each '{column}' counts as a patient of its own."
    advice = "--patient-column names another column, such as that of the files if all cases are of different patients."
    return Notice(f"{said} {advice}", STAND_IN, said)


def _images_in_units(cells: pd.Series, classes: int) -> int:
    counts = forms_of(cells).value_counts().drop("", errors="ignore")
    if len(counts) <= max(classes, 3) or columns.is_circumstance(cells) or any(map(suffix_of, counts.index)):
        return 0
    words = columns.words_of(str(cells.name))
    is_headed = bool(words) and (words[-1] in ID_WORDS or words[0] in PATIENT_NAMES)
    is_coded = len(counts) >= 8 and set(map(shape_of, counts.index)) <= {"a9", "a_9", "a-9"}
    is_unit = (is_headed or is_coded) and key(cells.name) not in LABEL_NAMES and _NOT_UNITS.isdisjoint(words)
    return int(counts[counts > 1].sum()) if is_unit else 0
