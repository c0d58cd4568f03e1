"""The plots that a report shows, side by side, with their captions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfp_uq import evaluation, plots
from tfp_uq.decisions import Decisions
from tfp_uq.plots.doubt import KEPT
from tfp_uq.plots.model import LOGS, followed_layers
from tfp_uq.plots.pictures import MOST_EMBEDDED, gallery_rows
from tfp_uq.plots.probabilities import FEWEST_FOR_A_CURVE, FEWEST_IN_A_BIN, MOST_RISKS, judged_risks
from tfp_uq.predictions import Predictions
from tfp_uq.report.background import Background
from tfp_uq.report.style import Planned

_IN_A_LINE = 5
_GALLERIES = {
    "outcomes": (
        "Cases of each outcome, drawn at random.",
        "Look for what the wrong cases have in common, such as blur, a ruler or a border.",
    ),
    "extremes": (
        "The extremes of certainty.",
        "Have any confident failures read again, since their labels are sometimes what is wrong.",
    ),
}

stable = functools.partial(Planned, is_stable=True)


def each(draw: Callable[..., Any], first: Any, seconds: Iterable[Any], **options: Any) -> list[Callable[..., Any]]:
    return [functools.partial(draw, first, second, **options) for second in seconds]


def risk_coverage(cases: Decisions, scores: Sequence[str]) -> Planned:
    return Planned(
        "risk_coverage",
        each(plots.risk_coverage, cases, [scores]),
        "The error among kept cases, for each measure of doubt."
        + " The dashed line is the plain baseline." * ("top_probability" in scores),
        "At the right edge nothing is referred. The sooner a curve falls to the left of that, the better its measure "
        "finds the model's errors.",
        height=3.3,
        legend="right center",
    )


def by_threshold(cases: Decisions) -> Planned:
    return stable(
        "referral",
        each(plots.by_threshold, cases, list(KEPT)[: 2 + 2 * cases.task.knows_disease]),
        "Referring every case above a threshold, as Thiagarajan et al. plot it. Each score is scaled by its range "
        "over these cases. The curves describe these cases; a threshold read off them carries no promise.",
        "From right to left the threshold gets stricter, so fewer cases are kept, and they should hold fewer errors.",
        height=2.9,
        legend="upper center",
    )


def uncertainty(cases: Decisions) -> Planned:
    names = [name for name in ("aleatoric", "epistemic", "unfamiliarity") if name in cases.score_names]
    return stable(
        "uncertainty",
        each(plots.uncertainty, cases, names),
        "Uncertainty of right and wrong decisions.",
        "An uncertainty helps to find errors if the wrong decisions lie to the right of the others.",
        height=2.6,
        legend="upper center",
    )


def patients(cases: Decisions, metrics: Sequence[str], noun: str) -> Planned:
    return Planned(
        "patients",
        each(plots.patients, cases, metrics, noun=noun),
        "One point for each patient. The dotted line is the pooled figure.",
        "Points far from the line are patients for whom the model does much better or worse than on average.",
        height=2.7,
    )


def confusion(cases: Decisions) -> Planned:
    shown = {"All cases, before referral": cases}
    if cases.refer is not None and cases.refer.any() and not cases.refer.all():
        shown["Kept cases, after referral"] = cases[~cases.refer]
    return Planned(
        "confusion",
        [functools.partial(plots.confusion_matrix, own) for own in shown.values()],
        "Confusion matrix, shaded by the share of each row.",
        "Each row is a true class. The diagonal holds the right decisions, and any other cell shows what that class "
        "was mistaken for.",
        height=float(np.clip(2 + 0.3 * len(cases.class_names), 2.8, 5.2)),
        titles=list(shown),
    )


def curves(cases: Decisions, has_benefit: bool) -> Planned:
    drawn: list[Any] = [plots.roc, plots.precision_recall, *[plots.net_benefit] * has_benefit]
    return stable(
        "curves",
        [functools.partial(draw, cases) for draw in drawn],
        f"ROC and precision-recall curves{_of_commonest(cases)}."
        + " Beside them is the decision curve for any disease." * has_benefit,
        "Each point of a curve is another threshold. A good model's ROC curve bends to the top left, and its "
        "precision, the share of its calls that are true, stays high as its sensitivity rises."
        + " The model is of use at the risks where its net benefit lies above both other lines."
        * has_benefit,
        height=3.6,
        legend="lower center",
    )


def calibration(cases: Decisions, outcomes: Sequence[str]) -> Planned:
    rows = -(-len(outcomes) // _IN_A_LINE)
    return stable(
        "calibration",
        each(plots.calibration, cases, outcomes),
        f"Stated against observed risk{_of_commonest(cases)}. The curve is a logistic regression on a spline, drawn "
        f"where each outcome has {FEWEST_FOR_A_CURVE} cases. Each point is a group that is expected to hold a sixth of "
        "the true cases, and the grey bars show where the cases lie.",
        "On the dotted diagonal, a stated risk can be taken at its word. Above it, the true risk is higher.",
        height=min(3.2, 9.6 / -(-len(outcomes) // rows) + 0.3),
        rows=rows,
        shares_axes=True,
    )


def reliability(raw: Predictions, cases: Decisions, is_calibrated: bool) -> Planned:
    stages: dict[str, Any] = {"Before calibration": raw, "After": cases} if is_calibrated else {"As given": cases}
    error = evaluation.calibration_error(cases)
    return stable(
        "reliability",
        [functools.partial(plots.reliability, own, label=title) for title, own in stages.items()],
        f"Reliability of {error.cases:,} stated probabilities ({error.variant}: {error.bins}). Grey bars are each "
        f"bin's share of them, and a bin of under {FEWEST_IN_A_BIN} has no point. The noise figure is the ECE of a "
        "perfectly calibrated model on as many cases.",
        "Points under the diagonal show a model that is surer than it deserves. The expected calibration error (ECE) "
        "is their mean distance from it.",
        height=3.4,
    )


def galleries(cases: Decisions, background: Background) -> list[Planned]:
    groups = {name: gallery_rows(cases, name) for name in _GALLERIES}
    shown = np.unique(np.concatenate([rows for own in groups.values() for rows in own.values()]))

    @functools.cache
    def all_maps() -> np.ndarray | None:  # at once, since each call traces the model
        explained = cases.task.explained(cases.probabilities, cases.prediction)[shown]
        return background.maps(shown, explained) if background.maps else None

    def maps(rows: np.ndarray) -> np.ndarray | None:
        return None if (found := all_maps()) is None else found[np.searchsorted(shown, rows)]

    return [
        stable(
            f"gallery_{name}",
            [functools.partial(plots.gallery, cases, background.images, maps, show=name)],
            f"{caption} {cases.task.reporter.legend}",
            reading,
            height=1.4 * len(groups[name]) + 0.3,
        )
        for name, (caption, reading) in _GALLERIES.items()
    ]


def embedding(cases: Decisions, background: Background) -> Planned:
    return stable(
        "tsne",
        each(plots.embedding, cases, [background.images]),
        f"3-D t-SNE of the pixels (at 16x16) of {min(len(cases), MOST_EMBEDDED)} cases, in bands of normalised "
        "epistemic uncertainty.",
        "Similar images lie close together. The model knows least about the images in the last panel.",
    )


def training(background: Background) -> Planned | None:
    logged = {name.removeprefix("val_") for epoch in background.history for name in epoch}
    if not (shown := [name for name in LOGS if name in logged]):
        return None
    return stable(
        "training",
        each(plots.training, background, shown),
        "Training figures are under weight noise and augmentation; validation figures average several draws.",
        "NLL, the negative log-likelihood, is low when the truth is given a high probability. If it rises on "
        "validation cases while it falls in training, the model has begun to overfit.",
        height=2.8,
        legend="upper center",
    )


def posterior(background: Background) -> Planned:
    followed = followed_layers(background.trace)
    return stable(
        "posterior",
        [functools.partial(plots.posterior, background), *each(plots.weight_trace, background, followed)],
        "The median width of each layer's posterior, with its 10th and 90th percentiles"
        + (", and single weights' densities by epoch." if followed else "."),
        "The posterior's width is how unsure the model is of a weight. If the widths never left their start, "
        "epistemic uncertainty says little.",
    )


def search(background: Background) -> Planned:
    return stable(
        "search",
        [functools.partial(plots.search, background)],
        "The search, scored on validation cases. Failed trials have no point.",
        "If the line was still improving at the end, more trials may help.",
        height=2.8,
        legend="right center",
    )


def _of_commonest(cases: Decisions) -> str:
    return f", for the {MOST_RISKS} commonest outcomes" * (len(judged_risks(cases)) > MOST_RISKS)
