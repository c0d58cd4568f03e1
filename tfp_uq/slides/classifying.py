"""Classifying one slide, and writing its folder."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import SEPARATOR
from tfp_uq.io.tables import write_table
from tfp_uq.policy.steps.context import TooSparse
from tfp_uq.predictions import Predictions, sample_rows
from tfp_uq.report.worklist import most_urgent
from tfp_uq.slides.folder import OVERLAY, REGIONS, TILES, SlideFolder
from tfp_uq.slides.outcome import DONE, NO_TISSUE, Outcome
from tfp_uq.slides.overlay import write_overlay
from tfp_uq.slides.plan import Plan
from tfp_uq.slides.predicting import predict_tiles
from tfp_uq.slides.regions import write_regions
from tfp_uq.slides.tiling import Grid
from tfp_uq.slides.tissue import find_tissue, thumbnail_of
from tfp_uq.slides.verdicts import CLEAR, TO_REVIEW, TUMOUR, is_called_diseased, verdict_masks

_DECIDED_AT_ONCE = 20_000
_TESTED_FOR_DRIFT = 200
_NOTABLY_COARSER = 1.1


def classify_slide(plan: Plan, folder: SlideFolder, work: Path, has_drifted: bool = False) -> Outcome:
    """Checkpoints go under `work`. If the slide cannot be read, this raises `Unreadable` and writes nothing."""
    task, name = plan.study.policy.task, folder.path.name
    with plan.grid_over(folder.file) as grid:
        thumbnail = thumbnail_of(grid)
        tissue = find_tissue(thumbnail, grid.shape, math.prod(grid.microns))
        chosen = tissue | plan.all_tiles
        checkpoints = work / hashlib.sha256(folder.version.encode() + chosen.tobytes()).hexdigest()[:16]
        raw = predict_tiles(plan.study, grid, chosen, plan.tile, checkpoints) if chosen.any() else None
    places = grid.places(chosen)
    order = np.lexsort(places.T[::-1])
    places = places[order]
    raw = Predictions(np.zeros((1, 0, len(task.names))), task.names) if raw is None else raw[order]
    decided, warnings = _decided(plan, raw, places)
    tiles, doubts = _located(decided, grid, name, places), _doubts(plan, grid, decided)
    if doubts or has_drifted:
        is_open = tiles.refer_reason.isin(["", "uncertain"])
        everything = SEPARATOR.join(task.names)
        tiles = tiles.assign(
            refer=True, refer_reason=tiles.refer_reason.mask(is_open, "drift"), prediction_set=everything
        )
    masks = verdict_masks(tiles, places, grid.shape, task)

    folder.mark()
    write_table(folder.path / TILES, tiles)
    write_regions(folder.path / REGIONS, masks, grid.edges())
    write_overlay(folder.path / OVERLAY, name, thumbnail, masks, grid)
    figures = _geometry(grid, tissue) | {"tiles": len(tiles), "referred": int(masks[TO_REVIEW].sum())}
    if tiles.empty:
        outcome = Outcome(NO_TISSUE, "has no tissue that could be found; --all-tiles classifies all of it", figures)
    else:
        figures |= {
            "tumour_share": masks[TUMOUR].sum() / len(tiles),
            "clear_share": masks[CLEAR].sum() / len(tiles),
            "review_share": masks[TO_REVIEW].sum() / len(tiles),
            "likely_tumour_share": is_called_diseased(tiles, task).mean(),
            "unfamiliar_share": tiles.unfamiliar.astype(float).mean(),
        }
        shown = ["x", "y", "prediction", *(f"p_{each}" for each in task.names), "refer", "refer_reason"]
        urgent = most_urgent(tiles[shown].assign(row=places[:, 0], column=places[:, 1]), task)
        some = raw[sample_rows(len(raw), _TESTED_FOR_DRIFT)]
        sample = {"logits": some.logits.astype(float).round(4), **some.scores}
        outcome = Outcome(DONE, "", figures, [*doubts, *warnings], urgent.to_dict("list"), sample, has_drifted)
    folder.mark(dataclasses.asdict(outcome))
    return outcome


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


def _doubts(plan: Plan, grid: Grid, tiles: pd.DataFrame) -> list[str]:
    """Why the rule must decide none of this slide's tiles."""
    doubts, unfamiliar = [], tiles.unfamiliar.astype(float).mean()
    if max(grid.mpp) > plan.tile.mpp * _NOTABLY_COARSER:
        doubts.append(
            f"At {max(grid.mpp):.3g} microns per pixel it is coarser than the training images ({plan.tile.mpp:g}), "
            "so its tiles lack their detail, and all are referred."
        )
    if unfamiliar > 1 / 4:
        doubts.append(
            f"{'Most' if unfamiliar > 1 / 2 else 'Many'} of its tiles are unlike the training images, so all are "
            "referred. The likely causes are a wrong scale (check --mpp and the study's), another stain, scanner or "
            "tissue, or JPEG compression that the training images did not have."
        )
    return doubts
