"""Figures that show the images themselves."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from tfp_uq.decisions import Decisions
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.predictions import sample_rows
from tfp_uq.report import planes
from tfp_uq.report.background import Background
from tfp_uq.report.referral_figures import normalised
from tfp_uq.report.style import COLOURS, RenderedFigure, panels, short, significant

_PER_ROW = 5
_EMBEDDED = 400
_READINGS = {
    "outcomes": "Look for what the wrong cases have in common, such as blur, a ruler or a border.",
    "extremes": "Have the confident failures read again, since their labels are sometimes what is wrong.",
}
_BANDS = {"Up to 0.01": (-1, 0.01), "0.01 to 0.1": (0.01, 0.1), "Above 0.1": (0.1, 1)}


def show(
    ax: Any,
    image: np.ndarray,
    heat: np.ndarray | None = None,
    colours: str = "inferno",
    through: np.ndarray | None = None,
) -> None:
    """An image or, in grey under it, a map from 0 to 1. A volume is cut `through` a map, by default that one."""
    if planes.has_depth(image):
        point = planes.crossing(image, heat if through is None else through)
        image, heat = planes.as_one(image, point), None if heat is None else planes.as_one(heat, point)
    if heat is None:
        ax.imshow(np.clip(image / 255, 0, 1), cmap="gray", vmin=0, vmax=1)
    else:
        ax.imshow(image.mean(axis=-1), cmap="gray", vmin=0, vmax=255)
        ax.imshow(heat, cmap=colours, alpha=0.6, vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def galleries(cases: Decisions, background: Background) -> list[RenderedFigure]:
    wrong, task = cases.wrong, cases.task
    if not task.knows_disease:
        outcomes = {"Right": ~wrong, "Wrong": wrong}
    else:
        ill, called_ill = task.diseased(cases.labels), task.diseased(cases.prediction)
        outcomes = {
            "True positive": ill & called_ill,
            "True negative": ~ill & ~called_ill,
            "False positive": ~ill & called_ill,
            "False negative": ill & ~called_ill,
        }
    rng = np.random.default_rng(0)
    by_doubt = np.argsort(cases.score("decision"), kind="stable")
    chosen = {
        "outcomes": {name: rng.permutation(np.flatnonzero(rows))[:_PER_ROW] for name, rows in outcomes.items()},
        "extremes": {
            "Most certain": by_doubt[:_PER_ROW],
            "Least certain": by_doubt[::-1][:_PER_ROW],
            "Confident failure": by_doubt[wrong[by_doubt]][:_PER_ROW],
        },
    }
    rows = np.unique(np.concatenate([rows for gallery in chosen.values() for rows in gallery.values()]))
    assert background.images is not None
    images = dict(zip(rows, background.images(rows), strict=True))
    maps = (
        background.maps(rows, task.explained(cases.probabilities, cases.prediction)[rows]) if background.maps else None
    )
    heat = {} if maps is None else dict(zip(rows, maps, strict=True))
    legend = "p is the decided class's probability; A and E are aleatoric and epistemic uncertainty."
    legend += " Beside each image is its Grad-CAM map for the decided class, averaged over draws." if heat else ""
    legend += planes.LEGEND * planes.has_depth(images[rows[0]]) + task.reporter.legend
    captions = {"outcomes": "Cases of each outcome, drawn at random.", "extremes": "The extremes of certainty."}
    return [
        _gallery(name, groups, cases, images, heat, f"{captions[name]} {legend}") for name, groups in chosen.items()
    ]


def _gallery(
    name: str, groups: dict[str, np.ndarray], cases: Decisions, images: dict, heat: dict, caption: str
) -> RenderedFigure:
    groups = {title: rows for title, rows in groups.items() if len(rows)}
    figure, _ = panels(1, height=1.4 * len(groups))
    figure.clear()
    figure.set_layout_engine("none")  # fixed places: laying out dozens of axes is slow
    aleatoric, epistemic, doubt = cases.aleatoric, cases.epistemic, cases.score("decision")
    texts = [cases.task.coding.texts(at) for at in (cases.labels, cases.prediction)]
    cell_width, cell_height = 0.96 / _PER_ROW, 1 / len(groups)
    for line, (title, rows) in enumerate(groups.items()):
        bottom = 1 - (line + 1) * cell_height
        figure.text(
            0.018,
            bottom + 0.62 * cell_height,
            title.replace(" ", "\n"),
            rotation=90,
            ha="center",
            va="center",
            weight="bold",
        )
        for place, row in enumerate(rows):
            left = 0.04 + place * cell_width
            for half, overlay in enumerate([None, heat[row]] if heat else [None]):
                box = (
                    left + half * 0.47 * cell_width,
                    bottom + 0.37 * cell_height,
                    0.46 * cell_width,
                    0.6 * cell_height,
                )
                show(figure.add_axes(box), images[row], overlay, through=heat.get(row))
            true, decided = (short(each[row] or "nothing", 22) for each in texts)
            sureness = ">0.99" if doubt[row] < 0.005 else f"{1 - doubt[row]:.2f}"
            text = f"True: {true}\nDecided: {decided}\np {sureness}  A {significant(aleatoric[row])}"
            text += "" if np.isnan(epistemic[row]) else f"  E {significant(epistemic[row])}"
            figure.text(left, bottom + 0.35 * cell_height, text, va="top", fontsize=7)
    reading = _READINGS[name] + " A map is bright where the image mattered most to the decision." * bool(heat)
    return RenderedFigure.of(f"gallery_{name}", figure, caption, reading)


def embedding(cases: Decisions, background: Background) -> RenderedFigure | None:
    if len(cases) < 10 or "epistemic" not in cases.score_names or background.images is None:
        return None
    rows = sample_rows(len(cases), _EMBEDDED)
    pixels = np.stack(
        [
            resize(planes.flat(image), (16, 16)).ravel()
            for some in np.array_split(rows, 10)
            for image in background.images(some)
        ]
    )
    if not np.ptp(pixels, axis=0).any():
        return None
    reduced = PCA(min(30, len(rows) - 1), random_state=0).fit_transform(pixels)
    points = TSNE(3, perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, random_state=0).fit_transform(reduced)
    uncertainty, labels = normalised(cases.epistemic)[rows], cases.task.coding.present(cases.labels)[rows]
    limits = {f"{axis}lim": np.quantile(points[:, at], [0.005, 0.995]) for at, axis in enumerate("xyz")}
    figure, axes = panels(3, subplot_kw={"projection": "3d"})
    for ax, (title, (low, high)) in zip(axes, _BANDS.items(), strict=True):
        band = (uncertainty > low) & (uncertainty <= high)
        if (rest := band & ~labels.any(axis=1)).any():
            ax.scatter(*points[rest].T, s=5, color="#cccccc", depthshade=False, label="No finding")
        for at, name in enumerate(cases.class_names):
            look = {"color": COLOURS[at % len(COLOURS)], "marker": "o^sD"[at // len(COLOURS) % 4], "depthshade": False}
            ax.scatter(*points[band & labels[:, at]].T, s=8, alpha=0.7, label=f"Class {short(name)}", **look)
        ax.set(title=f"{title} ({band.sum()} cases)", xticklabels=[], yticklabels=[], zticklabels=[], **limits)
    if len(cases.class_names) <= len(COLOURS):
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    caption = f"3-D t-SNE of the pixels (at 16x16) of {len(rows)} cases, in bands of normalised epistemic uncertainty."
    reading = "Similar images lie close together. The model knows least about the images in the last panel."
    return RenderedFigure.of("tsne", figure, caption, reading)
