"""How well the classes are told apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfp_uq import evaluation
from tfp_uq.decisions import as_decisions
from tfp_uq.errors import InputError
from tfp_uq.plots.probabilities import commonest_risks
from tfp_uq.plots.style import GREY, RED, Results, plot, short, thinned

_MOST_COUNTED, _MOST_NAMED = 10, 40  # classes


@plot
def confusion_matrix(results: Results, *, ax: Any = None) -> Any:
    """True against decided classes, shaded by the share of each row. For the kept cases, pass `d[~d.refer]`."""
    table = evaluation.confusion_matrix(results)
    if list(table.index) != list(table.columns):
        raise InputError("This plot needs one class for each case. `evaluation.confusion_matrix` counts each finding.")
    counts, names = table.to_numpy(), [short(name, 16) for name in results.class_names]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.set(xlabel="Decided class", ylabel="True class")
    if len(names) <= _MOST_NAMED:
        size, is_crowded = float(np.clip(190 / len(names), 5, 9)), max(map(len, names)) * len(names) > 24
        ax.set_xticks(range(len(names)), names, fontsize=size, rotation=90 * is_crowded)
        ax.set_yticks(range(len(names)), names, fontsize=size)
    for (row, column), count in np.ndenumerate(counts) if len(names) <= _MOST_COUNTED else ():
        colour = "w" if shares[row, column] > 0.55 else "k"
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=9 - 2 * (len(names) > 6))
    return ax


@plot
def roc(results: Results, *, label: str | None = None, ax: Any = None) -> Any:
    """The ROC curve of the disease, or of each of the ten commonest classes or findings. `label` names the model."""
    from sklearn.metrics import roc_curve

    cases = as_decisions(results)
    for name, (stated, events) in commonest_risks(cases).items():
        false_rate, true_rate, _ = roc_curve(events, stated)
        shown = thinned(len(true_rate))
        ax.plot(false_rate[shown], true_rate[shown], label=_named(name, label))
    if len(cases.task.reporter.stated_risks(cases)) == 1:
        called = cases.prediction == cases.task.thresholded
        ax.plot(called[~events].mean(), called[events].mean(), "o", color=RED, label=_named("Operating point", label))
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    ax.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
    ax.legend(loc="lower right")
    return ax


@plot
def precision_recall(results: Results, *, label: str | None = None, ax: Any = None) -> Any:
    """Precision against sensitivity, for the same outcomes as `roc`."""
    from sklearn.metrics import precision_recall_curve

    risks = commonest_risks(as_decisions(results))
    for name, (stated, events) in risks.items():
        precisions, recalls, _ = precision_recall_curve(events, stated)
        shown = thinned(len(recalls))
        ax.plot(recalls[shown], precisions[shown], drawstyle="steps-post", label=_named(name, label))
    if len(risks) == 1:
        ax.axhline(events.mean(), color=GREY, linestyle=":")
    ax.set(title="Precision and recall", xlabel="Sensitivity", ylabel="Precision", ylim=(-0.03, 1.03))
    ax.legend(loc="lower left")
    return ax


@plot
def net_benefit(results: Results, *, label: str = "Model", ax: Any = None) -> Any:
    """The decision curve for any disease, beside treating all and treating none."""
    benefit = evaluation.net_benefit(results)
    if not ax.lines:
        ax.plot(benefit.index, benefit.treat_all, "--", color=GREY, label="Treat all")
        ax.axhline(0, color="k", linewidth=0.8, label="Treat none")
    ax.plot(benefit.index, benefit.model, label=label)
    top = max(benefit.to_numpy().max(), 0.01)
    ax.set(title="Net benefit", xlabel="Risk at which to act", ylim=(-0.15 * top, 1.3 * top))
    ax.legend(loc="upper right")
    return ax


def _named(outcome: str, model: str | None) -> str:
    """The space keeps matplotlib from hiding a name that begins with an underscore."""
    return f"{model + ':' if model else ''} {short(outcome, 24)}"
