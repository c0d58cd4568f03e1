"""The verdict on each tile, as regions for QuPath and as a picture."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from tfp_uq.inputs.slide.tiling import Grid
from tfp_uq.plots.style import short, styled

_SIDE, _NARROWEST, _HEADER, _FOOTER, _DPI = 1800, 1100, 60, 150, 150  # pixels
_OPACITY = 0.4


class Verdict(NamedTuple):
    name: str
    colour: tuple[int, int, int]


# These stay apart from one another under colour blindness, and from pink and purple stain.
TUMOUR, CLEAR, TO_REVIEW = (
    Verdict("Tumour", (215, 25, 0)),
    Verdict("Clear", (0, 150, 220)),
    Verdict("To review", (255, 215, 0)),
)


def write_regions(path: Path, masks: dict[Verdict, np.ndarray], edges: tuple[np.ndarray, np.ndarray]) -> None:
    """`edges` are the x and the y of the grid's lines."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": rings},
            "properties": {
                "objectType": "annotation",
                "classification": {"name": verdict.name, "color": verdict.colour},
                "measurements": {"Tiles": tiles},
            },
        }
        for verdict, mask in masks.items()
        for rings, tiles in _polygons(mask, *edges)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")))


def _polygons(mask: np.ndarray, across: np.ndarray, down: np.ndarray) -> Iterator[tuple[list[Any], int]]:
    """For each set of tiles that share sides, its outline and holes, and how many they are."""
    rows, ends = np.nonzero(np.diff(mask, prepend=False, append=False))  # of each run of tiles along a row
    joined = shapely.union_all(shapely.box(ends[::2], rows[::2], ends[1::2], rows[::2] + 1))
    for polygon in shapely.orient_polygons(shapely.simplify(shapely.get_parts(joined), 0)):
        rings = (shapely.get_coordinates(ring).astype(int).T for ring in shapely.get_rings(polygon))
        yield [np.column_stack([across[x], down[y]]).tolist() for x, y in rings], round(polygon.area)


def write_overlay(path: Path, name: str, thumbnail: np.ndarray, masks: dict[Verdict, np.ndarray], grid: Grid) -> None:
    """The thumbnail and the masks cover the whole grid, which is drawn to the slide's edge."""
    extent = np.multiply(grid.slide.levels[0][:2], grid.mpp)
    mpp = extent.max() / _SIDE
    width, height = np.maximum(np.round(extent / mpp), 1).astype(int).tolist()
    shown = np.minimum(extent / np.multiply(grid.microns, grid.shape[::-1]), 1)

    def fitted(pixels: np.ndarray, resampling: Image.Resampling) -> Image.Image:
        right, bottom = (shown * pixels.shape[1::-1]).tolist()
        return Image.fromarray(pixels).resize((width, height), resampling, (0, 0, right, bottom))

    picture = fitted(thumbnail, Image.Resampling.BICUBIC)
    grey = picture.convert("L").convert("RGB")  # under a verdict's colour, which pink and purple would distort
    for verdict, mask in masks.items():
        tinted = Image.blend(grey, Image.new("RGB", grey.size, verdict.colour), _OPACITY)
        picture.paste(tinted, mask=fitted(mask, Image.Resampling.NEAREST))
    canvas = _frame((max(width, _NARROWEST), height + _HEADER + _FOOTER), name, mpp, masks)
    canvas.paste(picture, ((canvas.width - width) // 2, _HEADER))
    canvas.save(path, "PNG", compress_level=3)


def _frame(size: tuple[int, int], name: str, mpp: float, masks: dict[Verdict, np.ndarray]) -> Image.Image:
    """The name, the scale bar and the key, around an empty middle."""
    with styled():
        figure = Figure(((size[0] + 0.01) / _DPI, (size[1] + 0.01) / _DPI), dpi=_DPI)  # its pixels are rounded down
        ax = figure.add_axes((0, 0, 1, 1), xlim=(0, size[0]), ylim=(0, size[1]))
        ax.set_axis_off()
        ax.text(20, size[1] - _HEADER / 2, short(name, 40), va="center", size=11, weight="bold")
        ax.text(size[0] - 20, size[1] - _HEADER / 2, "For research only", va="center", ha="right")
        length = _round_length(size[0] * mpp / 4)
        ax.fill_between([20, 20 + length / mpp], _FOOTER - 42, _FOOTER - 32, color="black", linewidth=0)
        label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
        ax.text(32 + length / mpp, _FOOTER - 38, label, va="center", size=10)
        total = sum(mask.sum() for mask in masks.values())
        keys = [
            Patch(color=f"#{bytes(verdict.colour).hex()}", label=f"{verdict.name} {share(mask.sum(), total)}")
            for verdict, mask in masks.items()
        ]
        keys.append(Patch(facecolor="white", edgecolor="grey", label="Not classified"))
        ax.legend(handles=keys, loc="lower left", ncols=len(keys), columnspacing=1, handlelength=1)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def share(count: float, total: float) -> str:
    """A few tiles of tumour never read as none."""
    if not total:
        return ""
    part = count / total
    return "under 0.1%" if 0 < part < 0.001 else "over 99.9%" if 0.999 < part < 1 else f"{part:.1%}"


def _round_length(most: float) -> float:
    power = 10 ** math.floor(math.log10(most))
    return max(step * power for step in (1, 2, 5) if step * power <= most)
