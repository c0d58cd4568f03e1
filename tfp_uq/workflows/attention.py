"""`explain` and `slide` for a study of bags: each bag's decision, and what each of its members added to it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.given import Listed
from tfp_uq.errors import InputError, InputWarning, Unreadable, listing
from tfp_uq.inputs.bag.bag import Bag
from tfp_uq.inputs.bag.members import is_features
from tfp_uq.inputs.feeding import stacked
from tfp_uq.inputs.input import suffix_of
from tfp_uq.io.manifest import Outputs
from tfp_uq.io.progress import bar
from tfp_uq.io.tables import write_table
from tfp_uq.plots.style import styled
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions, concatenated
from tfp_uq.predictions_csv.writing import table_of_files
from tfp_uq.report.folder import PAGE, check_folder, writing_page
from tfp_uq.report.style import RenderedFigure
from tfp_uq.slides import attention
from tfp_uq.slides.folder import OVERLAY, REGIONS, TILES
from tfp_uq.study import reference
from tfp_uq.study.contents import StudyContents
from tfp_uq.tasks import Task

_TITLE = "Where the model looked"
_MOST_ON_THE_PAGE = 100


@dataclasses.dataclass(frozen=True)
class _Seen:
    """`members` has a row for each, and is indexed by its file's place among the bag's `files`."""

    raw: Predictions
    files: list[str]
    members: pd.DataFrame
    explained: str
    task: Task


def write_attention(
    study: StudyContents, files: Listed, out: Path, table_name: str, limit: int | None, overwrite: bool = True
) -> str:
    """A folder for each bag, with figures for at most `limit`. Returns what to tell the user."""
    if not study.has_keras_model:
        raise InputError("An .onnx file does not say where it looked. Give the study that it was exported from.")
    check_folder(out, [table_name], _TITLE)
    names = _folder_names(files.table.file)
    earlier = {name.split("/")[0] for name in Outputs(out, _TITLE).names() if name.endswith(TILES)}
    if (others := sorted(earlier - set(names))) and not overwrite:
        raise InputError(
            f"{out} holds other slides: {listing(others)}. Give those too, or choose another folder, or remove their "
            "results with --overwrite."
        )
    seen = dict(_looked_at(study, files))
    if not seen:
        raise InputError(f"No bag could be read: {listing(files.faults)}.")
    columns = {name: column.to_numpy() for name, column in files.readable.items()}
    raw = dataclasses.replace(concatenated([each.raw for each in seen.values()]), columns=columns)
    policy = for_lone_images(study.policy)
    decided = reference.decided(study, policy, raw)
    table = table_of_files(files, decided, policy)
    drawn = files.readable.index[np.argsort(-decided.score("decision"), kind="stable")[:limit]]
    with styled():
        figures = {row: dict(_figures(files.rule.alone, seen[row], names[row], table.loc[row])) for row in drawn}
    shown = [figure for own in figures.values() for figure in own.values()][:_MOST_ON_THE_PAGE]
    summary = [
        f"{len(table):,} bags: {int(table.refer.astype('boolean').sum()):,} referred. Each has a folder with its "
        f"members' scores. The page shows {len(shown):,} figures, the least certain first.",
        "A map shows what the answer rests on. It is no diagnosis of a tile, and nothing is promised about it.",
    ]
    cautions = [*decided.notices, *(f"{fault}." for fault in files.faults)]
    with writing_page(out, _TITLE, summary, cautions, {"Bags": [*shown]}) as stage:
        write_table(stage / table_name, table)
        for row, own in seen.items():
            _write_folder(stage / names[row], own, figures.get(row, {}))
    for notice in decided.notices:
        warnings.warn(notice, InputWarning, stacklevel=2)
    return f"{summary[0]}\nDecisions: {out / table_name}\nPage: {out / PAGE}"


def _looked_at(study: StudyContents, files: Listed) -> Iterator[tuple[int, _Seen]]:
    predictor, task, rule = study.predictor, study.policy.task, files.rule.alone
    from tfp_uq.inference.members import member_scores

    assert isinstance(rule, Bag)
    is_disease = task.risk(np.eye(len(task.names))) if task.knows_disease else 1
    with bar("Looking at bags", len(files.table), "bag") as progress:
        for row in files.table.index:
            progress.update()
            try:
                parts = list(rule.parts(contents := files.source.decoded(row, rule)))
            except Unreadable as error:
                files.unreadable[row] = error.reason
                continue

            def complete(bags: np.ndarray, row: int = row) -> np.ndarray:
                return files.source.joined(bags, [row] * len(bags), files.rule)

            values = np.concatenate([part.values for part in parts])
            raw = predictor.predict_read(complete(stacked([values], rule.shape)))
            shares, evidence = member_scores(predictor, values, raw.logits[:, 0], complete)
            explained = int(task.likeliest(is_disease * (raw.probabilities + 1e-30))[0])
            places = [attention.places_of(part).assign(file=Path(part.name).name) for part in parts]
            members = pd.concat(places, keys=range(len(parts))).droplevel(1)
            scores = {} if shares is None else {"attention": shares}
            members = members.assign(**scores, evidence=evidence[:, explained], of_class=task.names[explained])
            yield row, _Seen(raw, list(contents.files), members, task.names[explained], task)


def _placed(seen: _Seen) -> Iterator[tuple[int, pd.DataFrame]]:
    return iter(seen.members.dropna(subset="x").groupby(level=0) if "x" in seen.members else ())


def _figures(rule: Any, seen: _Seen, name: str, case: pd.Series) -> Iterator[tuple[int, RenderedFigure]]:
    outcome = "" if pd.isna(case.refer) else f"; referred ({case.refer_reason})" if case.refer else "; kept"
    caption = f"{case.file}: {seen.task.caption(case, seen.task.names.index(seen.explained))}{outcome}."
    if images := rule.members.images:
        best = seen.members.nlargest(attention.MOST_IMAGES, "evidence")
        pictures = [images.read(seen.files[at]) for at in best.index]
        yield 0, attention.image_figure(name, best, pictures, seen.explained, caption)
    for at, tiles in _placed(seen):
        backdrop, own = None, f"{name}-{at + 1}" if len(seen.files) > 1 else name
        if not is_features(seen.files[at]):
            with contextlib.closing(rule.members.cutting.scenes(Path(seen.files[at]))) as scenes:
                backdrop = attention.Backdrop.of(next(scenes))
        said = caption + f" This is {tiles.file.iloc[0]}." * (len(seen.files) > 1)
        yield at, attention.tile_figure(own, tiles, len(seen.members), backdrop, seen.explained, said)


def _write_folder(folder: Path, seen: _Seen, figures: dict[int, RenderedFigure]) -> None:
    def path(at: int, name: str) -> Path:
        return folder / (f"{at + 1}-{name}" if len(seen.files) > 1 and "x" in seen.members else name)

    folder.mkdir()
    write_table(folder / TILES, seen.members[["file", *seen.members.columns.drop("file")]])
    for at, tiles in _placed(seen):
        attention.write_tiles(path(at, REGIONS), tiles)
    for at, figure in figures.items():
        path(at, OVERLAY).write_bytes(figure.png)


def _folder_names(files: pd.Series) -> pd.Series:
    """Namesakes are numbered, also where only their case differs."""
    names, taken = [], {"figures"}
    for file in files:
        stem = re.sub(r"[^\w\-]", "_", file.removesuffix(suffix_of(file)))[-100:] or "bag"
        choices = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        names.append(next(name for name in choices if name.casefold() not in taken))
        taken.add(names[-1].casefold())
    return pd.Series(names, files.index)
