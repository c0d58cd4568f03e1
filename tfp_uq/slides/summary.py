"""What is written of all the slides together: `slides.csv` and the worklist."""

from __future__ import annotations

import collections
import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from tfp_uq.errors import Unreadable, listing
from tfp_uq.inputs.slide.opening import Source
from tfp_uq.inputs.slide.tiling import Grid
from tfp_uq.policy.wording import caveat
from tfp_uq.report.page import Table
from tfp_uq.report.worklist import write_worklist
from tfp_uq.slides.folder import DONE, Outcome, SlideFolder
from tfp_uq.slides.maps import TO_REVIEW, share
from tfp_uq.slides.plan import Plan

Results = list[tuple[SlideFolder, Outcome]]

_SHARES = {
    "tumour_share": "Tumour",
    "clear_share": "Clear",
    "review_share": "To review",
    "unfamiliar_share": "Unfamiliar",
}
_COUNTS = ("tiles", "referred", "width", "height", "scene")
_COLUMNS = (
    *("slide", "file", "status", "cause", "tiles", "referred", *_SHARES, "likely_tumour_share"),
    *("tissue_share", "tissue_mm2", "width", "height", "mpp_x", "mpp_y", "tile_microns", "scene"),
)
_PICTURE_SIDE = 72  # of each of a picture's three by three tiles


def table_of_slides(results: Results) -> pd.DataFrame:
    rows = [
        {"slide": folder.path.name, "file": folder.source.file.as_posix(), "scene": folder.source.scene}
        | {"status": outcome.status, "cause": outcome.cause}
        | outcome.figures
        for folder, outcome in results
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COUNTS, "Int64"))


def describe(name: str, outcome: Outcome) -> str:
    if outcome.status != DONE:
        return f"Given no diagnosis: {name} {outcome.cause}."
    figures = outcome.figures
    tumour, clear, review, unfamiliar = (share(figures[column], 1) for column in _SHARES)
    verdicts = f"Of the tiles, {tumour} are tumour, {clear} clear and {review} to review ({unfamiliar} as unfamiliar)."
    if outcome.cause:
        verdicts = f"All of it is to review, since it {outcome.cause}."
    return (
        f"{name}: {figures['tiles']:,} tiles of {figures['tile_microns']:.0f} microns, and tissue on "
        f"{share(figures['tissue_share'], 1)} of the slide. {verdicts}"
    )


def warnings_of(plan: Plan, results: Results) -> list[str]:
    """Each once, after the slides that it is about."""
    slides = collections.defaultdict(list)
    for folder, outcome in results:
        for warning in outcome.warnings:
            slides[warning].append(folder.path.name)
    own = [f"{listing(names)}: {warning}" for warning, names in slides.items()]
    return list(filter(None, [*own, caveat(plan.policy)]))


def write_slides_worklist(plan: Plan, results: Results, out: Path, warnings: list[str]) -> Path:
    task, parts = plan.study.policy.task, []
    for folder, outcome in results:
        name = folder.path.name
        if outcome.status == DONE:
            tiles = pd.DataFrame(outcome.urgent)
            entries = [f"{name} at x {x}, y {y}" for x, y in zip(tiles.x, tiles.y, strict=True)]
            parts += tiles.assign(entry=entries, slide=name).to_dict("records")
        else:
            parts.append({"entry": name, "slide": name, "refer": True, "refer_reason": f"The slide {outcome.cause}."})
    columns = ["entry", "slide", "row", "column", "prediction", *(f"p_{name}" for name in task.names)]
    table, slides = pd.DataFrame(parts, columns=[*columns, "refer", "refer_reason"]), table_of_slides(results)
    overview = [
        [row["slide"], f"{row['tiles']:,}", *(share(row[column], 1) for column in _SHARES)]
        if row["status"] == DONE
        else [row["slide"], row["status"], *[""] * len(_SHARES)]
        for row in slides.to_dict("records")
    ]
    return write_worklist(
        table,
        functools.partial(_pictures, plan, {folder.path.name: folder.source for folder, _ in results}, table),
        out,
        task,
        noun="tile",
        group="slide",
        counts=(int(slides.referred.sum()), int(slides.tiles.sum())),
        notes=["Each picture frames a tile among its neighbours. Each slide's tiles.csv lists all its tiles."],
        warnings=warnings,
        overview=Table(["Slide", "Tiles", *_SHARES.values()], overview, "Slides"),
    )


def _pictures(plan: Plan, slides: dict[str, Source], table: pd.DataFrame, labels: list[Any]) -> list[np.ndarray | None]:
    pictures = {}
    for name, tiles in table.loc[labels].dropna(subset="row").groupby("slide"):
        # A slide that has gone since it was classified costs only its pictures.
        with contextlib.suppress(Unreadable), plan.grid_over(slides[name]) as grid:
            for label, tile in tiles.sort_values(["row", "column"]).iterrows():
                pictures[label] = _among_neighbours(grid, int(tile.row), int(tile.column))
    return [pictures.get(label) for label in labels]


def _among_neighbours(grid: Grid, row: int, column: int) -> np.ndarray:
    width, height = (max(round(_PICTURE_SIDE * side / max(grid.microns)), 1) for side in grid.microns)
    level = grid.level_for((width, height))
    picture = Image.fromarray(grid.read(range(row - 1, row + 2), range(column - 1, column + 2), (width, height), level))
    ImageDraw.Draw(picture).rectangle((width - 2, height - 2, 2 * width + 1, 2 * height + 1), None, TO_REVIEW.colour, 2)
    return np.asarray(picture)
