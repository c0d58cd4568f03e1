"""Reading classes, patients and a given split from folder names."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from tfp_uq.data.folders.catalogue import IDC_NAME, Catalogue, folders_of
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import part_named, same_form, sounds_healthy

Folders = tuple[str, ...]

_FEWEST_PATIENTS = 8  # fewer subfolders than this are more likely batches or sites


def read_parts(catalogue: Catalogue) -> list[Folders]:
    """Record a data set's own `train/`, `val/` and `test/`. Returns each file's other folders."""
    folders = [folders_of(file) for file in catalogue.table.file]
    parts = {path: next(filter(None, map(part_named, path)), "") for path in set(folders)}
    if "train" not in parts.values():
        return folders
    catalogue.table["part"] = [parts[path] for path in folders]
    catalogue.notes.append("The folders give a split. To have one made instead, merge them.")
    rest = {path: tuple(name for name in path if not part_named(name)) for path in parts}
    return [rest[path] for path in folders]


def read_layout(catalogue: Catalogue, layout: str | None, class_names: Sequence[str] | None = None) -> None:
    """Add `label`, and `patient` where folders give one. `layout` is, say, `"patient/class"`.

    With `class_names`, the class level is the one that holds those names.
    """
    table = catalogue.table
    folders = read_parts(catalogue)
    if layout is not None:
        levels = _parse(layout)
    else:
        folders = _without_wrappers(folders, class_names)
        distinct = {path for path in folders if path}
        if not distinct:
            return
        idc = re.search(IDC_NAME, table.file.iloc[0])
        if idc and max(map(len, distinct)) == 1 and folders[0] == (idc["patient"],):
            levels = ["patient"]
        else:
            levels = _infer(distinct, catalogue.warnings, idc=bool(idc), known=class_names)
        catalogue.notes.append(f"Folders were read as {'/'.join(levels)}. If that is wrong, give --layout.")
    for column, level in (("label", "class"), ("patient", "patient")):
        if level in levels:
            at = levels.index(level)
            table[column] = [path[at].strip() if at < len(path) else "" for path in folders]


def _parse(layout: str) -> list[str]:
    levels = layout.casefold().replace("\\", "/").strip("/").split("/")
    if set(levels) - {"class", "patient", "*"} or max(map(levels.count, ("class", "patient"))) > 1:
        raise InputError(
            f"--layout '{layout}' must name the folder levels with class, patient and *, "
            "as in patient/class or */class."
        )
    return levels


def _without_wrappers(folders: list[Folders], class_names: Sequence[str] | None) -> list[Folders]:
    """Drop the outer folders that all images share, as an unpacked archive has."""
    distinct = {path for path in folders if path}
    depth = 0
    while (
        distinct
        and all(len(path) > depth + 1 for path in distinct)
        and len(outer := {path[depth] for path in distinct}) == 1
        and not outer & set(class_names or ())
    ):
        depth += 1
    return [path[depth:] for path in folders]


def _infer(paths: set[Folders], warnings: list[str], *, idc: bool, known: Sequence[str] | None) -> list[str]:
    usual_depth = collections.Counter(map(len, paths)).most_common(1)[0][0]
    deep = [path for path in paths if len(path) >= usual_depth]
    names = [{same_form(path[level]) for path in deep} for level in range(usual_depth)]
    level = _class_level(deep, names, warnings, idc=idc, known=known) if usual_depth > 1 else 0

    levels = ["*"] * level + ["class"]
    if level > 0 and (idc or len(names[0]) >= _FEWEST_PATIENTS // 2):
        levels[max(range(level), key=lambda outer: (len(names[outer]) >= _FEWEST_PATIENTS, -outer))] = "patient"
    elif level + 1 < usual_depth and len(deep) == len(paths) and len(names[level + 1]) >= _FEWEST_PATIENTS:
        levels.append("patient")
    return levels


def _class_level(
    paths: list[Folders], names: list[set[str]], warnings: list[str], *, idc: bool, known: Sequence[str] | None
) -> int:
    levels = range(len(names))

    def recurs(at: int) -> bool:
        """Class names recur under different outer folders. Patients and batches mostly do not."""
        return len({(path[0], same_form(path[at])) for path in paths}) >= 1.5 * len(names[at]) > 1.5

    def are_words(at: int) -> bool:
        return not any(re.search(r"\d", name) for name in names[at])

    def are_patients(at: int, classes: int) -> bool:
        return len(names[at]) >= max(_FEWEST_PATIENTS, 2 * len(names[classes])) and not are_words(at)

    expected = set(map(same_form, known or ())) or {"0", "1"}
    telling = [at for at in levels if names[at] <= expected and (known or idc or len(names[at]) > 1)]
    if telling and idc:
        return telling[-1]
    is_certain = bool(telling and known)
    if not is_certain:
        telling += [at for at in levels if len(names[at]) > 1 and any(map(sounds_healthy, names[at]))]
    telling = [at for at in telling if len(names[at]) > 1] or telling
    inner = min(filter(recurs, levels[1:]), key=lambda at: len(names[at]), default=0)
    if telling:
        level = telling[0]
        for rival in telling[1:]:
            repeats = all(same_form(path[level]) == same_form(path[rival]) for path in paths)
            if not repeats and (is_certain or recurs(max(level, rival))):
                raise _unclear(names, *sorted((level, rival)))
        other = 0 if level else inner
        if not is_certain and inner and len(names[other]) < _FEWEST_PATIENTS // 2 and are_words(other):
            warnings.append(
                "Two levels of folders could be the classes, and their names decided it. "
                f"For the other, give --layout {'*/' * other}class."
            )
        return level
    if inner == 0 or are_patients(inner, classes=0):
        return 0
    if are_patients(0, classes=inner):
        return inner
    raise _unclear(names, 0, inner)


def _unclear(names: list[set[str]], outer: int, inner: int) -> InputError:
    above, between = "*/" * outer, "*/" * (inner - outer - 1)
    return InputError(
        f"The classes could be the outer folders ({listing(sorted(names[outer]))}) or the inner ones "
        f"({listing(sorted(names[inner]))}). Say which with --layout: {above}class, {above}class/{between}patient, "
        f"{'*/' * inner}class or {above}patient/{between}class."
    )
