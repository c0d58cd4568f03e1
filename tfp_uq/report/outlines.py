"""Each slide with its outlines and the class of each tile, to check that they lie where they were drawn."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import shapely
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from PIL import Image

from tfp_uq.data.cases import Cases, source_of
from tfp_uq.io.manifest import Outputs
from tfp_uq.io.progress import bar
from tfp_uq.io.storage import scratch_for
from tfp_uq.plots.style import COLOURS, short, styled

if TYPE_CHECKING:
    from tfp_uq.data.annotations.tiles import Outlined, Tiles

# The first colours that stay apart from pink and purple stain.
_COLOURS = (COLOURS[0], COLOURS[2], COLOURS[4], COLOURS[5], COLOURS[1], *COLOURS[8:], COLOURS[6], COLOURS[3])


def write_outlines(cases: Cases, out: Path) -> None:
    slides, skipped = cast("Tiles", source_of(cases).array).slides, cases.audit.skipped
    outputs, reasons = Outputs(out, "audit"), {entry["file"]: entry["reason"] for entry in skipped}
    names = sorted({name for slide in slides for name in (*slide.regions.classes, *slide.labels)} - {""})
    colours = {"": "black"} | {name: _COLOURS[at % len(_COLOURS)] for at, name in enumerate(names)}
    out.mkdir(parents=True, exist_ok=True)
    with scratch_for(out / "outlines") as stage, styled(), bar("Drawing outlines", len(slides), "slide") as progress:
        for slide in slides:
            path = stage / f"{slide.file.replace('/', ' - ')}.jpg"
            _figure(slide, colours, reasons.get(slide.file)).savefig(path, dpi=150)
            progress.update()
        outputs.replace_all(stage)


def _figure(slide: Outlined, colours: Mapping[str, str], why_skipped: str | None) -> Figure:
    (width, height), keys = slide.extent, {}
    figure = Figure((8, 1.2 + 7.5 * min(height / width, 1)), layout="constrained")
    ax = figure.subplots()
    ax.imshow(Image.open(io.BytesIO(slide.picture)), extent=(0, width, height, 0))
    for name, colour in colours.items():
        boxes = slide.boxes[slide.labels == name]
        if name and len(boxes) and not why_skipped:
            corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            filled = PolyCollection(corners, facecolor=colour, alpha=0.3, edgecolor="white", linewidth=0.2)
            keys[f"{short(name, 30)}: {len(boxes):,} tiles"] = ax.add_collection(filled)
        if name in slide.regions.by_class:
            rings = shapely.get_rings(shapely.get_parts(slide.regions.by_class[name]))
            lines = LineCollection([np.array(ring.coords)[:, :2] for ring in rings], color=colour, linewidth=1.2)
            keys[f"Outline of {short(name, 30) or 'no class'}"] = ax.add_collection(lines)
    ax.autoscale_view()  # outlines that miss the slide are shown too
    ax.set_xlabel("Full-resolution pixels. Tissue that keeps its own colour is not used.")
    ax.set_title(short(slide.file, 60) + (f"\nSkipped: it {why_skipped}" if why_skipped else ""))
    if keys:
        figure.legend(list(keys.values()), list(keys), loc="outside lower center", ncols=min(len(keys), 4))
    return figure
