"""A page of Grad-CAM overlays and slide maps for some files."""

from __future__ import annotations

import pkgutil
import re
from pathlib import Path

import numpy as np

from tfp_uq.data.given import Listed
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError, listing
from tfp_uq.evaluation.resampling import groups
from tfp_uq.plots.style import styled
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.report import explanation_figures, page
from tfp_uq.report.folder import PAGE, check_folder, writing_page
from tfp_uq.report.style import RenderedFigure
from tfp_uq.study.contents import StudyContents

_TITLE = "Explanations"
_FEWEST_PATCHES = 20  # for a slide map
_MOST_SLIDES = 50


def write_explanations(
    study: StudyContents, files: Listed, out: Path, limit: int = 100, layer: str | None = None
) -> str:
    """Returns what to tell the user."""
    if limit < 0:
        raise InputError(f"--limit cannot be negative, as {limit} is.")
    if explainer := study.preprocessing.explainer:
        if layer is not None:
            raise InputError(f"--layer names a feature map, and a {study.preprocessing.noun}'s model has none.")
        return pkgutil.resolve_name(explainer)(study, files, out, "predictions.csv", limit)
    check_folder(out, ["predictions.csv"], _TITLE)
    if not study.preprocessing.has_pictures:
        raise InputError(f"A {study.preprocessing.alone.kind} has no picture to draw on.")
    predictions = study.predictor.predict_files(files)
    if predictions is None:
        raise InputError(f"No image could be read: {listing(files.faults)}.")
    cases = for_lone_images(study.policy).apply(predictions)
    chosen = np.sort(np.argsort(-cases.score("decision"), kind="stable")[:limit])
    summary = [
        f"Grad-CAM for {len(chosen):,} of {len(cases):,} images"
        + (", the least certain." if len(chosen) < len(cases) else "."),
        "A map shows what speaks for the answer or, for a number, what raises it. "
        "It does not show that the answer is right.",
    ]
    with styled():
        sections: page.Sections = {
            "Slides": [*_slides(cases)],
            "Images": [*_overlays(study, files, cases, chosen, layer)],
        }
    unreadable = [f"{fault}." for fault in files.faults]
    with writing_page(out, _TITLE, summary, unreadable, sections) as stage:
        cases.to_csv(stage / "predictions.csv")
    return f"{summary[0]} Slide maps: {len(sections['Slides'])}.\nExplanations: {out / PAGE}"


def _overlays(
    study: StudyContents, files: Listed, cases: Decisions, chosen: np.ndarray, layer: str | None
) -> list[RenderedFigure]:
    from tfp_uq.inference.gradcam import explain_read

    if not len(chosen):
        return []
    task, shown = cases.task, cases[chosen]
    made = np.zeros((len(shown), len(task.names)), bool)
    made[:, : len(task.coding.choices)] = task.coding.present(shown.prediction)
    marked = made.copy()  # a map for each finding, and at least one for each image
    marked[np.arange(len(shown)), task.explained(shown.probabilities, shown.prediction)] = True
    rows, classes = np.nonzero(marked)
    chosen, is_none = chosen[rows], ~made[rows, classes] & task.coding.takes_several
    images = files.read(chosen)
    maps = explain_read(study.model, images, task, classes=classes, layer=layer, draws=study.draws, seed=study.seed)
    figures, pictures = [], files.rule.apart(images)
    for at, (_, case) in enumerate(cases[chosen].to_frame().iterrows()):
        outcome = "" if cases.refer is None else f"; referred ({case.refer_reason})" if case.refer else "; kept"
        opening = "no finding; the likeliest, " if is_none[at] else ""
        caption = f"{case.file}: {opening}{task.caption(case, classes[at])}{outcome}."
        name = f"{at + 1:03}_{_as_file_name(Path(case.file).stem)}"
        figures.append(explanation_figures.overlay(name, pictures[at], maps.mean[at], maps.spread[at], caption))
    return figures


def _slides(cases: Decisions) -> list[RenderedFigure]:
    columns = cases.calibrated.columns
    if not {"x", "y", "patient"} <= set(columns) or not cases.task.reporter.has_slide_maps:
        return []
    placed = np.where(columns["x"].astype(str) == "", "", columns["patient"])
    slides = [(patient, rows) for patient, rows in groups(placed).items() if patient and len(rows) >= _FEWEST_PATCHES]
    return [
        explanation_figures.slide(f"slide_{_as_file_name(patient)}", patient, cases[rows])
        for patient, rows in slides[:_MOST_SLIDES]
    ]


def _as_file_name(text: str) -> str:
    return re.sub(r"[^\w\-]", "_", text)[:60]
