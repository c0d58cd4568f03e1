"""Grad-CAM overlays and slide maps."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np
from matplotlib.patches import Patch

from tfp_uq import plots
from tfp_uq.decisions import Decisions
from tfp_uq.io.numbers import read_numbers
from tfp_uq.plots import planes
from tfp_uq.plots.style import COLOURS, short
from tfp_uq.report.style import RenderedFigure, panels

_REFERRAL = {"Kept, healthy": "#0072B2", "Kept, diseased": "#D55E00", "Referred": "#CCCCCC", "Unfamiliar": "#222222"}
_LARGEST_GRID = 4000


def overlay(name: str, image: np.ndarray, mean: np.ndarray, spread: np.ndarray, caption: str) -> RenderedFigure:
    maps: dict[str, Any] = {"Image": None, "Grad-CAM: mean over draws": mean}
    has_spread = not np.isnan(spread).any()
    if has_spread:
        maps[f"Spread (largest {spread.max():.2f} of the peak)"] = spread / (spread.max() or 1)
    cuts = [[image, *maps.values()]]
    if planes.has_depth(image):
        point = planes.crossing(image, mean)
        pictures, *layers = (planes.cut(each, point) for each in (image, *list(maps.values())[1:]))
        cuts = [[picture, None, *own] for picture, *own in zip(pictures, *layers, strict=True)]
    figure, axes = panels(3, len(cuts), height=2.9 if len(cuts) == 1 else 2.2)
    lines = axes.reshape(-1, 3)
    for line, (picture, *heats), plane in zip(lines, cuts, planes.PLANES, strict=False):
        for ax, heat, colours in zip(line, heats, ("", "inferno", "viridis"), strict=False):
            plots.image(picture, heat, colours=colours, ax=ax)
        line[0].set_ylabel(plane * (len(cuts) > 1))
        line[-1].set_visible(has_spread)
    for ax, title in zip(lines[0], maps, strict=False):
        ax.set_title(title if has_spread else title.split(":")[0])
    reading = "The mean is bright where the image mattered most, and the spread where the draws disagree about that."
    return RenderedFigure.of(name, figure, caption, reading)


def slide(name: str, patient: str, patches: Decisions) -> RenderedFigure:
    """One patient's patches at their coordinates."""
    columns, task = patches.calibrated.columns, patches.task
    down, across = (_grid_positions(read_numbers(columns[axis], axis).astype(int)) for axis in "yx")
    layers = {}
    if not task.knows_disease:
        layers["Decided class"] = (patches.prediction, "classes")
    else:
        layers["Probability of disease"] = (task.risk(patches.probabilities), "coolwarm")
    layers |= {
        f"{score.capitalize()} uncertainty": (patches.score(score), "magma")
        for score in ("aleatoric", "epistemic")
        if score in patches.score_names
    }
    if patches.refer is not None:
        kept = task.diseased(patches.prediction) & task.knows_disease
        layers["Referral"] = (
            np.where(patches.refer_reason == "unfamiliar", 3, np.where(patches.refer, 2, kept)),
            "referral",
        )
    if "label" in columns:
        layers = {"Truth": (np.where(columns["label"] < 0, np.nan, columns["label"]), "classes"), **layers}

    figure, axes = panels(3, 2, height=float(np.clip(2.2 * (down.max() + 1) / (across.max() + 1) + 0.5, 1.8, 4)))
    keys = {
        "classes": {
            f"Class {short(known)}": COLOURS[at % len(COLOURS)] for at, known in enumerate(patches.class_names)
        },
        "referral": _REFERRAL
        if task.knows_disease
        else dict(zip(["Kept", "", "Referred", "Unfamiliar"], _REFERRAL.values(), strict=True)),
    }
    legend = []
    for ax, (title, (values, colours)) in zip(axes, layers.items(), strict=False):
        grid = np.full((down.max() + 1, across.max() + 1), np.nan)
        grid[down, across] = values
        ax.set_title(title)
        if colours in keys:
            listed = matplotlib.colors.ListedColormap(list(keys[colours].values()))
            ax.imshow(grid, cmap=listed, vmin=-0.5, vmax=listed.N - 0.5, interpolation="nearest")
            legend += [Patch(color=colour, label=label) for label, colour in keys[colours].items() if label]
        else:
            top = 1 if colours == "coolwarm" else None
            figure.colorbar(ax.imshow(grid, cmap=colours, vmin=0, vmax=top, interpolation="nearest"), ax=ax, shrink=0.8)
    for ax in axes:
        ax.set_axis_off()
    axes[-1].legend(handles=list({patch.get_label(): patch for patch in legend}.values())[-16:], loc="center")
    caption = f"Patient {patient}: {len(patches):,} patches at their places on the slide."
    return RenderedFigure.of(name, figure, caption, "Each square is one patch, and gaps are places with no patch.")


def _grid_positions(coordinates: np.ndarray) -> np.ndarray:
    offsets = coordinates - coordinates.min()
    return offsets // max(np.gcd.reduce(offsets), offsets.max() // _LARGEST_GRID + 1)
