"""Classifying one slide: its tiles stream through the model, are decided, and are written to its folder."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import logging
import math
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import SEPARATOR
from tfp_uq.inputs.feeding import prefetched
from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import Raster
from tfp_uq.inputs.slide.tiling import NOTABLY_COARSER, Grid
from tfp_uq.inputs.slide.tissue import find_tissue, thumbnail_of
from tfp_uq.io.progress import bar, log
from tfp_uq.io.storage import scratch_for, staged
from tfp_uq.io.tables import write_table
from tfp_uq.policy.steps.context import TooSparse
from tfp_uq.predictions import Predictions, concatenated, sample_rows
from tfp_uq.report.worklist import most_urgent
from tfp_uq.slides.folder import DONE, NO_TISSUE, OVERLAY, REGIONS, TILES, Outcome, SlideFolder, outputs_in
from tfp_uq.slides.maps import CLEAR, TO_REVIEW, TUMOUR, write_overlay, write_regions
from tfp_uq.slides.plan import Plan

_SECONDS_BETWEEN_CHECKPOINTS = 5.0
_PIXELS_AT_ONCE = 512 * 50 * 50
_DECIDED_AT_ONCE = 20_000
_TESTED_FOR_DRIFT = 200


def classify_slide(plan: Plan, folder: SlideFolder, work: Path, has_drifted: bool = False) -> Outcome:
    """Checkpoints go under `work`. If the slide cannot be read, this raises `Unreadable` and writes nothing."""
    task, name = plan.study.policy.task, folder.path.name
    with plan.grid_over(folder.source) as grid:
        thumbnail = thumbnail_of(grid)
        tissue = find_tissue(thumbnail, grid.shape, math.prod(grid.microns))
        chosen = tissue | plan.all_tiles
        checkpoints = work / hashlib.sha256(folder.version.encode() + chosen.tobytes()).hexdigest()[:16]
        raw = _predicted(plan, grid, chosen, checkpoints) if chosen.any() else None
    places, order = np.argwhere(chosen), np.lexsort(grid.places(chosen).T[::-1])
    raw = Predictions(np.zeros((1, 0, len(task.names))), task=task) if raw is None else raw[order]
    decided, warnings = _decided(plan, raw, places)
    tiles, doubts = _located(decided, grid, name, places), _doubts(plan, grid, decided)
    cause = next(iter(doubts), "is one of a batch that has drifted" if has_drifted else "")
    if cause:
        is_open = tiles.refer_reason.isin(["", "uncertain"])
        everything = SEPARATOR.join(task.names)
        tiles = tiles.assign(
            refer=True, refer_reason=tiles.refer_reason.mask(is_open, "drift"), prediction_set=everything
        )
    referred, diseased = np.zeros((2, *grid.shape), bool)
    referred[chosen] = tiles.refer
    diseased[chosen] = task.diseased(pd.Index(task.names).get_indexer(tiles.prediction))
    masks = {TUMOUR: diseased & ~referred, CLEAR: chosen & ~diseased & ~referred, TO_REVIEW: referred}

    folder.mark()
    with scratch_for(folder.path / TILES) as stage:
        write_table(stage / TILES, tiles)
        write_regions(stage / REGIONS, masks, grid.edges())
        write_overlay(stage / OVERLAY, name, thumbnail, masks, grid)
        outputs_in(folder.path).replace_all(stage)
    figures = _geometry(grid, tissue) | {"tiles": len(tiles), "referred": int(referred.sum())}
    if tiles.empty:
        outcome = Outcome(NO_TISSUE, "has no tissue that could be found; --all-tiles classifies all of it", figures)
    else:
        figures |= {
            "tumour_share": masks[TUMOUR].sum() / len(tiles),
            "clear_share": masks[CLEAR].sum() / len(tiles),
            "review_share": referred.sum() / len(tiles),
            "likely_tumour_share": None if cause else diseased.sum() / len(tiles),
            "unfamiliar_share": tiles.unfamiliar.astype(float).mean(),
        }
        shown = ["x", "y", "prediction", *(f"p_{each}" for each in task.names), "refer", "refer_reason"]
        urgent = most_urgent(tiles[shown].assign(row=places[:, 0], column=places[:, 1]), task)
        some = raw[sample_rows(len(raw), _TESTED_FOR_DRIFT)]
        sample = {"logits": some.logits.astype(float).round(4), **some.scores}
        warnings = [*doubts.values(), *warnings]
        outcome = Outcome(DONE, cause, figures, warnings, urgent.to_dict("list"), sample, has_drifted)
    folder.mark(outcome)
    return outcome


def _predicted(plan: Plan, grid: Grid, chosen: np.ndarray, work: Path) -> Predictions:
    """For the `chosen` tiles, in the order of `grid.places`. What the folder `work` holds is not predicted again."""
    study, tile, parts = plan.study, plan.tile, []
    for path in sorted(work.glob("*.npz")):
        with np.load(path) as stored:
            arrays = dict(stored)
        parts.append(Predictions(arrays.pop("logits"), study.class_names, scores=arrays))
    done, total = sum(map(len, parts)), int(chosen.sum())
    if done:
        log.info(f"Resuming after {done:,} of {total:,} tiles.")
    chunks = _chunks(grid.tiles(chosen, (tile.width, tile.height), skip=done), study.preprocessing)
    with contextlib.closing(chunks), bar("Predicting", total - done, "tile") as progress:
        for first in chunks:
            predictor = study.predictor
            with _without_bars():
                part = predictor.predict_chunks(itertools.chain([first], _until_a_checkpoint(chunks)), None)
            with staged(work / f"{len(parts):06}.npz") as partial:
                np.savez(partial, logits=part.logits, **part.scores)
            parts.append(part)
            progress.update(len(part))
    return concatenated(parts)


def _chunks(tiles: Iterator[np.ndarray], rule: Preprocessing) -> Generator[np.ndarray, None, None]:
    """As the study reads files. Each is made on another thread while the model has the one before."""
    length = int(np.clip(_PIXELS_AT_ONCE // np.prod(rule.size), 8, 1024))

    def prepared(pixels: np.ndarray) -> np.ndarray:
        is_ready = pixels.shape[:2] == rule.size and rule.intensity != "stretch"
        return pixels if is_ready else preprocess(Raster.from_array(pixels), rule, gated=False)

    def chunk() -> np.ndarray:
        return np.array([prepared(pixels) for pixels in itertools.islice(tiles, length)], np.float32)

    yield from prefetched(itertools.takewhile(len, (chunk() for _ in itertools.count())))


def _until_a_checkpoint(chunks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    end = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
    while time.monotonic() < end and (chunk := next(chunks, None)) is not None:
        yield chunk


@contextlib.contextmanager
def _without_bars() -> Iterator[None]:
    """The predictor would start a bar of its own after every checkpoint."""
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def _decided(plan: Plan, raw: Predictions, places: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
    policy = plan.study.policy
    if not len(raw):
        blank = Predictions(np.zeros((1, 1, len(raw.class_names))), raw.class_names, scores={"unfamiliarity": [0]})
        return policy.apply(blank).to_frame().iloc[:0], []
    parts = (raw[start : start + _DECIDED_AT_ONCE] for start in range(0, len(raw), _DECIDED_AT_ONCE))
    alone = pd.concat([policy.apply(part).to_frame() for part in parts], ignore_index=True)
    if not plan.context:
        return alone, []
    # Counted in tiles, which are alike across and down even where pixels are not.
    columns = {
        "patient": np.full(len(raw), "slide"),
        "x": places[:, 1],
        "y": places[:, 0],
        "tile_side": np.ones(len(raw)),
    }
    try:
        decisions = plan.policy.apply(raw.with_columns(**columns))
    except TooSparse:
        return alone, ["Its tiles lie too sparsely for the rule with context, so each was decided alone."]
    own = alone[[f"p_{each}" for each in raw.class_names]].add_prefix("alone_")
    return decisions.to_frame().drop(columns=list(columns)).join(own), []


def _located(decided: pd.DataFrame, grid: Grid, name: str, places: np.ndarray) -> pd.DataFrame:
    (across, down), (rows, columns) = grid.edges(), places.T
    x, y = across[columns] + grid.slide.origin[0], down[rows] + grid.slide.origin[1]
    files = [f"{name}_x{left}_y{top}" for left, top in zip(x.tolist(), y.tolist(), strict=True)]
    return decided.assign(file=files, x=x, y=y, width=np.diff(across)[columns], height=np.diff(down)[rows])


def _geometry(grid: Grid, tissue: np.ndarray) -> dict[str, Any]:
    across, down = grid.edges()
    area = np.diff(down) @ tissue @ np.diff(across)
    return {
        "width": across[-1],
        "height": down[-1],
        "mpp_x": grid.mpp[0],
        "mpp_y": grid.mpp[1],
        "tile_microns": grid.microns[0],
        "tissue_share": area / (across[-1] * down[-1]),
        "tissue_mm2": area * math.prod(grid.mpp) / 1e6,
    }


def _doubts(plan: Plan, grid: Grid, tiles: pd.DataFrame) -> dict[str, str]:
    """Why the rule must decide none of this slide's tiles: each cause in short, and in full."""
    doubts, unfamiliar = {}, tiles.unfamiliar.astype(float).mean()
    if max(grid.mpp) > plan.tile.mpp * NOTABLY_COARSER:
        doubts["is coarser than the training images"] = (
            f"At {max(grid.mpp):.3g} microns per pixel it is coarser than the training images ({plan.tile.mpp:g}), "
            "so its tiles lack their detail, and all are referred."
        )
    if unfamiliar > 1 / 4:
        doubts["has too many tiles that are unlike the training images"] = (
            f"{'Most' if unfamiliar > 1 / 2 else 'Many'} of its tiles are unlike the training images, so all are "
            "referred. The likely causes are a wrong scale (check --mpp and the study's), another stain, scanner or "
            "tissue, or JPEG compression that the training images did not have."
        )
    return doubts
