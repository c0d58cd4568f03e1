"""Figures that show the images themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfp_uq.data.cases import Cases, without_columns
from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.plots import planes
from tfp_uq.plots.doubt import normalised
from tfp_uq.plots.style import COLOURS, NothingToDraw, Results, chosen, inset, plot, wide_plot
from tfp_uq.predictions import sample_rows

MOST_EMBEDDED = 400
_PER_ROW = 5
_BANDS = {"Up to 0.01": (-1, 0.01), "0.01 to 0.1": (0.01, 0.1), "Above 0.1": (0.1, 1)}


@plot
def image(
    pixels: np.ndarray,
    heat: np.ndarray | None = None,
    *,
    colours: str = "inferno",
    through: np.ndarray | None = None,
    ax: Any = None,
) -> Any:
    """An image from 0 to 255 or, in grey under it, a map from 0 to 1, such as one of `explain`'s.

    A volume is cut in three planes, where the map `through` is brightest, by default `heat`.
    """
    if planes.has_depth(pixels):
        point = planes.crossing(pixels, heat if through is None else through)
        pixels, heat = planes.as_one(pixels, point), None if heat is None else planes.as_one(heat, point)
    if heat is None:
        ax.imshow(np.clip(pixels / 255, 0, 1), cmap="gray", vmin=0, vmax=1)
    else:
        ax.imshow(pixels.mean(axis=-1), cmap="gray", vmin=0, vmax=255)
        ax.imshow(heat, cmap=colours, alpha=0.6, vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    return ax


@wide_plot
def gallery(results: Results, images: Any, maps: Any = None, *, show: str = "extremes", ax: Any = None) -> Any:
    """The `"extremes"` of certainty, or cases of each of the `"outcomes"` at random.

    Args:
        images: The `Cases` or the array that was predicted.
        maps: A map for each case, such as `explain(...).mean`, to show beside its image.
    """
    cases = as_decisions(results)
    groups, texts = gallery_rows(cases, show), cases.task.reporter.captions(cases)
    rows = np.unique(np.concatenate(list(groups.values())))
    pictures, found = dict(zip(rows, _read(images, cases, rows), strict=True)), _read(maps, cases, rows)
    heat = {} if found is None else dict(zip(rows, found, strict=True))
    notes = "Beside each case is its Grad-CAM map, bright where it mattered most to the answer." * bool(heat)
    notes += f"\n{planes.LEGEND.strip()}" * planes.has_depth(pictures[rows[0]])
    ax.set_axis_off()
    ax.text(0.04, 0, notes.strip(), va="top", fontsize=7, color="#55606e", transform=ax.transAxes)
    width, height = 0.96 / _PER_ROW, 1 / len(groups)
    for line, (title, own) in enumerate(groups.items()):
        bottom, look = 1 - (line + 1) * height, {"ha": "center", "va": "center", "weight": "bold", "rotation": 90}
        ax.text(0.018, bottom + 0.66 * height, title.replace(" ", "\n"), transform=ax.transAxes, **look)
        for place, row in enumerate(own):
            left = 0.04 + place * width
            for half, overlay in enumerate([None, heat[row]] if heat else [None]):
                box = (left + half * 0.47 * width, bottom + 0.37 * height, 0.46 * width, 0.6 * height)
                image(pictures[row], overlay, through=heat.get(row), ax=inset(ax, box, anchor="W"))
            ax.text(left, bottom + 0.35 * height, texts[row], va="top", fontsize=7, transform=ax.transAxes)
    return ax


def gallery_rows(cases: Decisions, show: str) -> dict[str, np.ndarray]:
    task, counts_errors = cases.task, cases.task.reporter.counts_errors
    if chosen(show, ("extremes", "outcomes")) == "extremes":
        order = np.argsort(cases.score("decision" if counts_errors else "aleatoric"), kind="stable")
        groups = {"Most certain": order, "Least certain": order[::-1]}
        groups |= {"Confident failure": order[cases.wrong[order]]} if counts_errors else {}
    else:
        outcomes = {"Right": ~cases.wrong, "Wrong": cases.wrong} if counts_errors else {"Any": np.ones(len(cases))}
        if task.knows_disease:
            ill, called_ill = task.diseased(cases.labels), task.diseased(cases.prediction)
            outcomes = {
                "True positive": ill & called_ill,
                "True negative": ~ill & ~called_ill,
                "False positive": ~ill & called_ill,
                "False negative": ill & ~called_ill,
            }
        rng = np.random.default_rng(0)
        groups = {name: rng.permutation(np.flatnonzero(rows)) for name, rows in outcomes.items()}
    return {title: rows[:_PER_ROW] for title, rows in groups.items() if len(rows)}


@wide_plot
def embedding(results: Results, images: Any, *, ax: Any = None) -> Any:
    """A 3-D t-SNE of up to 400 cases' pixels, in bands of epistemic uncertainty. `images` are as for `gallery`."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    cases = as_decisions(results)
    if len(cases) < 10 or "epistemic" not in cases.score_names:
        raise NothingToDraw("This plot needs ten cases, and a model with epistemic uncertainty.")
    rows = sample_rows(len(cases), MOST_EMBEDDED)
    pictures = (picture for some in np.array_split(rows, 10) for picture in _read(images, cases, some))
    pixels = np.stack([resize(planes.flat(picture), (16, 16)).ravel() for picture in pictures])
    if not np.ptp(pixels, axis=0).any():
        raise NothingToDraw("These images are all the same.")
    reduced = PCA(min(30, len(rows) - 1), random_state=0).fit_transform(pixels)
    points = TSNE(3, perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, random_state=0).fit_transform(reduced)
    uncertainty, kinds = normalised(cases.epistemic)[rows], cases.task.reporter.kinds(cases)
    limits = {f"{axis}lim": np.quantile(points[:, at], [0.005, 0.995]) for at, axis in enumerate("xyz")}
    ax.set_axis_off()
    for place, (title, (low, high)) in enumerate(_BANDS.items()):
        band = (uncertainty > low) & (uncertainty <= high)
        panel = inset(ax, (0.28 * place, 0, 0.28, 0.9), projection="3d")
        for at, (name, own) in enumerate(kinds.items()):
            look = {"color": COLOURS[at % len(COLOURS)], "marker": "o^sD"[at // len(COLOURS) % 4], "depthshade": False}
            panel.scatter(*points[band & own[rows]].T, s=8, alpha=0.7, label=name, **look)
        panel.set(title=f"{title} (n = {band.sum()})", xticklabels=[], yticklabels=[], zticklabels=[], **limits)
    if len(kinds) <= 2 * len(COLOURS):
        ax.legend(*panel.get_legend_handles_labels(), loc="center right")
    return ax


def _read(pictures: Any, cases: Decisions, rows: np.ndarray) -> Any:
    """From `Cases`, an array, or a function of the rows."""
    if pictures is None or callable(pictures):
        return pictures and pictures(rows)
    if len(pictures) != len(cases):
        raise InputError(f"There are {len(cases):,} results, and {len(pictures):,} pictures. Each needs its own.")
    if not isinstance(pictures, Cases):
        return np.asarray(pictures)[rows]
    if not pictures.preprocessing.has_pictures:
        raise NothingToDraw(f"A {pictures.preprocessing.alone.kind} has no picture.")
    return without_columns(pictures).images(rows)
