"""What each column of a sheet holds. A column is inferred only when one reading fits; otherwise the user is asked."""

from __future__ import annotations

import dataclasses
import itertools
import re
import shlex
from collections.abc import Iterable, Sequence

import pandas as pd

from tfp_uq.data.sheets.joining import FileIndex
from tfp_uq.errors import InputError, listing
from tfp_uq.inputs.input import suffix_of
from tfp_uq.io.names import is_number, is_rounded, part_named, same_form
from tfp_uq.io.tables import MISSING, find_column, key

ANY_ID = {"id", "idcode"}
FILE_NAMES = {"file", "filename", "path", "filepath", "image", "imageid", "imagename", "imagepath", *ANY_ID}
LABEL_NAMES = {"label", "labels", "class", "classname", "diagnosis", "dx", "target", "grade", "level", "category"}
PATIENT_NAMES = {"patient", "patientid", "patientno", "patientnumber", "subject", "subjectid", "pid", "participant"}
TRUTH_NAMES = {"ytrue", "truth", "true", "truelabel", "trueclass", "groundtruth", "actual"}
PART_NAMES = {"split", "part", "set", "subset", "partition"}
_DIAGNOSIS_WORDS = {"label", "labels", "diagnosis", "finding", "findings"}
ID_WORDS = {"id", "uid", "no", "nr", "number", "mrn", "case", "lesion", "slide", "study", "accession"}
_PREDICTED = re.compile(r"pred.*|model|ai|hat|output|estimated?|pseudo")
# These only ever stop a guess. A column that they miss is still taken only if it has no rival, and is printed.
_CIRCUMSTANCE_WORDS = {"sex", "gender", "age", "race", "ethnicity", "smoker", "smoking", "site", "hospital", "centre"}
_CIRCUMSTANCE_WORDS |= {"center", "scanner", "device", "view", "side", "eye", "laterality", "modality", "fold", "batch"}
_CIRCUMSTANCES = ({"m", "f", "male", "female", "man", "woman"}, {"l", "r", "left", "right", "od", "os"}, {"ap", "pa"})
_FLAGS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
_MOST_CLASSES = 50


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns that the user named."""

    file: str | None = None
    label: str | None = None
    patient: str | None = None
    # A trained model's. Whatever their headings, they are no labels.
    covariates: tuple[str, ...] = dataclasses.field(default=(), compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.label, list | tuple):  # as Python would give "A,B"
            object.__setattr__(self, "label", ",".join(map(str, self.label)))


def words_of(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def sounds_predicted(heading: str) -> bool:
    return any(map(_PREDICTED.fullmatch, words_of(heading)))


def forms_of(cells: pd.Series) -> pd.Series:
    """Cells as `same_form` gives them, and empty where they say that they are missing."""
    return cells.map({cell: same_form(unless_missing(cell)) for cell in set(cells)})


def unless_missing(cell: str) -> str:
    return "" if cell.casefold() in MISSING else cell


def spells_files(cells: pd.Series) -> bool:
    return cells.map(suffix_of).ne("").mean() > 0.5


def is_ours(sheet: pd.DataFrame) -> bool:
    """Whether tfp-uq wrote it: as predictions, a selection or a split."""
    return "refer_reason" in sheet or "selected_as" in sheet or {"digest", "part"} <= set(sheet)


def distinct_readings(sheet: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """`columns`, without those that only repeat an earlier one."""
    readings: dict[tuple[str, ...], str] = {}
    for column in columns:
        readings.setdefault(tuple(forms_of(sheet[column])), column)
    return list(readings.values())


def examples(sheet: pd.DataFrame, columns: Sequence[str]) -> str:
    """A line of values for each column, to choose by."""
    return "".join(
        f"\n  {column}: {listing((cell[:30] for cell in sheet[column].unique() if cell), 3)}" for column in columns[:20]
    )


def file_column(sheet: pd.DataFrame, index: FileIndex, named: Columns, source: str) -> str:
    columns = [find_column(sheet, named.file, source)] if named.file else list(sheet)
    files = {column: {cell: index.find(cell) for cell in set(sheet[column])} for column in columns}
    matched = {column: sum(map(bool, files[column].values())) for column in columns}
    if not any(matched.values()):
        rounded = [column for column in columns if any(map(is_rounded, files[column]))]
        raise InputError(
            f"No column of {source} names these files (such as {index.files[0]}). Its first row is "
            f"{listing(sheet.head(1).to_numpy().ravel())}. "
            + (
                f"A spreadsheet has rounded the IDs in '{rounded[0]}': format it as text and enter them again."
                if rounded
                else "Is it the right sheet? Did IDs lose leading zeros?"
            )
        )
    spelled = [column for column in columns if matched[column] and spells_files(sheet[column])]
    best = [column for column in columns if matched[column] > 0.5 * max(matched.values()) or column in spelled]
    readings = {
        column: [names[0] if len(names) == 1 else None for names in map(files[column].__getitem__, sheet[column])]
        for column in best
    }

    def disagree(columns: list[str]) -> bool:
        pairs = (zip(readings[a], readings[b], strict=True) for a, b in itertools.combinations(columns, 2))
        return any(first and second and first != second for first, second in itertools.chain(*pairs))

    if disagree(best):
        best = _likeliest_files(sheet, best)
    if disagree(best):
        raise InputError(
            f"{source}: files could be in {listing(best)}. Say which with --file-column.{examples(sheet, best)}"
        )

    def detail(column: str) -> tuple[bool, int, int]:  # folders tell namesakes apart
        folders = sheet[column].str.contains(r"[/\\]").any()
        return column in spelled or key(column) in FILE_NAMES, len(set(readings[column]) - {None}), folders

    return max(best, key=detail)


def _likeliest_files(sheet: pd.DataFrame, columns: list[str]) -> list[str]:
    """Where files are numbered, any column of numbers seems to name them: ages, row numbers, patients."""
    headed = [column for column in columns if key(column) in FILE_NAMES - ANY_ID]
    if texts := [column for column in columns if not all(map(is_number, set(sheet[column]) - {""}))]:
        return [column for column in headed if column in texts] or [*headed, *texts]

    def is_something_else(column: str) -> bool:
        is_row_number = re.fullmatch(r"column\d+|unnamed:\d+|index|row|#", key(column))
        repeats = sheet[column].nunique() < 0.75 * len(sheet)
        return bool(is_row_number or repeats or key(column) in PATIENT_NAMES or is_circumstance(sheet[column]))

    return headed or [column for column in columns if key(column) in ANY_ID or not is_something_else(column)] or columns


def part_column(sheet: pd.DataFrame, named: Columns, source: str) -> str | None:
    headed = [column for column in sheet if key(column) in PART_NAMES and key(column) != key(named.label)]
    splits = distinct_readings(sheet, [column for column in headed if "train" in map(part_named, set(sheet[column]))])
    if len(splits) > 1:
        raise InputError(f"{source}: the split could be in {listing(splits)}. Rename all but one of those columns.")
    return splits[0] if splits else None


def named_columns(sheet: pd.DataFrame, given: str, source: str) -> list[str]:
    names = [given] if key(given) in map(key, sheet) else given.split(",")
    return [find_column(sheet, name.strip(), source) for name in names]


def headed_as_labels(sheet: pd.DataFrame) -> list[str]:
    headed = [column for column in sheet if key(column) in LABEL_NAMES | TRUTH_NAMES]
    if any(key(column) in _DIAGNOSIS_WORDS for column in headed):
        return headed
    return [  # a `category` or `level` may be of anything, so a longer heading is its rival
        column
        for column in sheet
        if column in headed
        or (
            _DIAGNOSIS_WORDS.intersection(words_of(column)[-1:])
            and not sounds_predicted(column)
            and words_of(column)[0] != "no"
        )
    ]


def label_columns(sheet: pd.DataFrame, source: str) -> list[str]:
    """One column of labels, or a column of flags for each class."""
    headed = headed_as_labels(sheet)
    headed = [column for column in headed if forms_of(sheet[column]).any()] or headed
    plausible = [column for column in sheet if forms_of(sheet[column]).any() and _could_be_classes(sheet[column])]
    flags = [column for column in plausible if set(forms_of(sheet[column])) <= set(_FLAGS)]
    is_one_hot = len(flags) > 1 and (_flags(sheet[flags], source).sum(axis=1) == 1).mean() > 0.9
    if headed and not (is_one_hot and set(headed) <= set(flags)):
        candidates = distinct_readings(sheet, headed)
        if len(candidates) == 1:
            return candidates
    else:
        candidates = plausible
        free = [column for column in candidates if not is_circumstance(sheet[column]) and not sounds_predicted(column)]
        if len(candidates) == 1 and free:
            return free
        rivals = [column for column in free if column not in flags and sheet[column].nunique() > 1]
        if is_one_hot and not rivals and not _flags_describe(flags):
            return flags
    candidates = candidates or list(sheet)
    as_flags = f" For a column for each class, give them all: {shlex.quote(','.join(flags))}." if is_one_hot else ""
    raise InputError(
        f"{source}: labels could be in {listing(candidates, 20) or 'no column'}. Say which with --label-column."
        f"{as_flags}{examples(sheet, candidates)}"
    )


def _flags_describe(flags: Sequence[str]) -> bool:
    """Whether one-hot columns spell out a circumstance or a model's answer, as `site_a` and `site_b` do."""
    shared = " ".join(set.intersection(*(set(words_of(column)) for column in flags)))
    return _are_circumstances(flags) or sounds_predicted(shared) or not _CIRCUMSTANCE_WORDS.isdisjoint(shared.split())


def known_label_columns(sheet: pd.DataFrame, class_names: Sequence[str]) -> list[str]:
    """Where labels are optional: the columns that are headed as labels and hold a model's classes."""
    known = set(map(same_form, class_names))
    fitting = [column for column in headed_as_labels(sheet) if not known.isdisjoint(forms_of(sheet[column]))]
    return distinct_readings(sheet, fitting)


def labels_in(columns: pd.DataFrame, source: str) -> list[str]:
    if columns.shape[1] == 1:
        return [unless_missing(cell) for cell in columns.iloc[:, 0]]
    hot = _flags(columns, source)
    if len(several := hot.index[hot.sum(axis=1) > 1]):
        raise InputError(
            f"{source}: row {listing(several)} marks several classes. If a case can have several, give "
            "--multi-label. Otherwise name a column with one label for each case as --label-column."
        )
    return list(hot.idxmax(axis=1).where(hot.any(axis=1), ""))


def _flags(columns: pd.DataFrame, source: str) -> pd.DataFrame:
    flags = columns.apply(lambda cells: forms_of(cells).map(_FLAGS))
    for column in flags:
        if len(lines := flags.index[flags[column].isna()]):
            raise InputError(f"{source}, row {lines[0]}: '{columns[column][lines[0]]}' in '{column}' is not 0 or 1.")
    return flags.astype(bool)


def _could_be_classes(cells: pd.Series) -> bool:
    """False only for what its values show to be a measurement, an ID, a date or a free note."""
    values = [value for value in forms_of(cells) if value]
    distinct = set(values)
    if len(distinct) <= min(_MOST_CLASSES, max(len(cells) // 2, 5)):
        return True
    if sum(any(map(str.isdigit, value)) for value in distinct) > 0.9 * len(distinct):
        return False
    return len(distinct) < 0.9 * len(values) or sum(len(value.split()) for value in distinct) < 3 * len(distinct)


def is_circumstance(cells: pd.Series) -> bool:
    """Whether a column says who was imaged, or how, rather than what was found."""
    by_heading = _CIRCUMSTANCE_WORDS.intersection(words_of(str(cells.name)))
    return bool(by_heading) or _are_circumstances(set(forms_of(cells)) - {"", "unknown", "other"})


def _are_circumstances(names: Iterable[str]) -> bool:
    endings = {re.split(r"[ _.-]", name.casefold())[-1] for name in names} - {"unknown", "other"}
    return bool(endings) and any(endings <= kind for kind in _CIRCUMSTANCES)
