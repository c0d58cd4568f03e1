"""Where a model of bags looked: as tiles for QuPath, and as a figure."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.colors import CenteredNorm, Normalize

from tfp_uq import plots
from tfp_uq.inputs.slide.cutting import Tissue
from tfp_uq.inputs.vector.files import Features
from tfp_uq.plots.style import short
from tfp_uq.report.style import RenderedFigure, panels

SCORES = ("attention", "evidence")
MOST_IMAGES = 6
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
_THUMBNAIL_SIDE = 1200


class Backdrop(NamedTuple):
    """A slide's thumbnail, and its left, right, bottom and top in full-resolution pixels."""

    pixels: np.ndarray
    extent: tuple[float, float, float, float]

    @classmethod
    def of(cls, tissue: Tissue) -> Backdrop:
        grid, step = tissue.grid, max(tissue.thumbnail.shape) // _THUMBNAIL_SIDE + 1
        (left, top), (width, height) = grid.slide.origin, np.multiply(grid.pitch, grid.shape[::-1])
        return cls(tissue.thumbnail[::step, ::step], (left, left + width, top + height, top))


def places_of(features: Features) -> pd.DataFrame:
    """Each member's x, y and side, if its file says. CLAM's `patch_size` may be of another level than `coords`."""
    if (coords := features.coords) is None:
        return pd.DataFrame(index=range(len(features.values)))
    gaps = np.abs(np.diff(coords[np.lexsort(coords.T)].astype(np.int64), axis=0)).max(axis=1)
    usual = pd.Series(gaps[gaps > 0]).mode().min() if gaps.any() else features.notes.get("patch_size", 1)
    return pd.DataFrame(coords, columns=["x", "y"]).assign(side=features.notes.get("patch_size_level0", usual))


def write_tiles(path: Path, tiles: pd.DataFrame) -> None:
    """As detections, which QuPath colours by any of their measurements."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [outline]},
            "properties": {"objectType": "detection", "measurements": scores},
        }
        for outline, scores in zip(_outlines(tiles).tolist(), tiles.filter(SCORES).to_dict("records"), strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")))


def tile_figure(
    name: str, tiles: pd.DataFrame, bag_size: int, backdrop: Backdrop | None, explained: str, caption: str
) -> RenderedFigure:
    layers: dict[str, Any] = {"Slide": None} if backdrop else {}
    if "attention" in tiles:
        weights = tiles.attention * bag_size
        layers["Attention, against an equal share of 1"] = weights, "inferno", Normalize(0, max(weights.max(), 2))
    reach = max(tiles.evidence.abs().quantile(0.99), 1)
    layers[f"Evidence for '{short(explained)}'"] = tiles.evidence, "coolwarm", CenteredNorm(0, reach)
    outlines = _outlines(tiles)
    (left, top), (right, bottom) = outlines.min(axis=(0, 1)), outlines.max(axis=(0, 1))
    left, right, bottom, top = backdrop.extent if backdrop else (left, right, bottom, top)
    height = float(np.clip(4.4 * (bottom - top) / (right - left), 1.5, 7)) + 1.1
    figure, axes = panels(len(layers), height=height, width=4.5 * len(layers))
    for ax, (title, layer) in zip(axes, layers.items(), strict=True):
        if backdrop:
            pixels = backdrop.pixels if layer is None else backdrop.pixels.mean(axis=-1)
            ax.imshow(pixels, extent=backdrop.extent, cmap="gray", vmin=0, vmax=255)
        if layer is not None:
            style: dict[str, Any] = {
                "alpha": 0.7 if backdrop else 1,
                "linewidths": 0,
                "antialiaseds": False,
                "rasterized": True,
            }
            drawn = PolyCollection(list(outlines), array=layer[0], cmap=layer[1], norm=layer[2], **style)
            figure.colorbar(ax.add_collection(drawn), ax=ax, location="bottom", shrink=0.7, aspect=30, pad=0.02)
        ax.set(title=title, xlim=(left, right), ylim=(bottom, top), aspect="equal", anchor="S", xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    figure.suptitle(caption, size=10, wrap=True)
    reading = "Bright tiles weigh most. " * ("attention" in tiles) + "Red tiles speak for the class, and blue against."
    return RenderedFigure.of(name, figure, caption, reading)


def image_figure(
    name: str, members: pd.DataFrame, images: Sequence[np.ndarray], explained: str, caption: str
) -> RenderedFigure:
    figure, axes = panels(MOST_IMAGES, height=2.1)
    for ax in axes[len(images) :]:
        ax.set_axis_off()
    for ax, image, member in zip(axes, images, members.to_dict("records"), strict=False):
        plots.image(image, ax=ax)
        attention = f"\nattention {member['attention']:.0%}" if "attention" in member else ""
        ax.set_title(f"{short(member['file'])}\nevidence {member['evidence']:+.1f}{attention}", size=8)
    return RenderedFigure.of(name, figure, caption, f"These members speak most for '{explained}'. Under 0 is against.")


def _outlines(tiles: pd.DataFrame) -> np.ndarray:
    return (tiles[["x", "y"]].to_numpy()[:, None] + tiles.side.to_numpy()[:, None, None] * _CORNERS).astype(int)
