"""Training, the posterior, and a search."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from tfp_uq.plots.style import BLUE, GREY, RED, NothingToDraw, as_percent, chosen, plot, short

LOGS = {"accuracy": "Accuracy", "mae": "Mean absolute error", "nll": "NLL", "kl": "KL term of the loss"}
_MOST_LAYERS = 16


@plot
def training(study: Any, metric: str = "nll", *, ax: Any = None) -> Any:
    """A logged `metric` by epoch, in training and on validation cases. It also takes the result of `model.fit`."""
    logs = _told(study, "history")
    chosen(metric, dict.fromkeys(name.removeprefix("val_") for name in logs))
    for column, label, colour in ((metric, "Training", BLUE), (f"val_{metric}", "Validation", RED)):
        if column in logs:
            ax.plot(logs.index + 1, logs[column], "o-", color=colour, markersize=3, label=label)
    ax.set(title=LOGS.get(metric, metric), xlabel="Epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if metric == "accuracy":
        as_percent(ax.yaxis)
    ax.legend()
    return ax


@plot
def posterior(study: Any, *, ax: Any = None) -> Any:
    """The median width of each Bayesian layer's posterior, with its 10th and 90th percentiles, and where it began."""
    layers = _told(study, "posteriors").tail(_MOST_LAYERS)
    rows, (low, median, high) = np.arange(len(layers)), np.stack(layers.stddev_quantiles).T / layers.prior_stddev.values
    ax.errorbar(median, rows, xerr=[median - low, high - median], fmt="o", markersize=4, label="Now")
    ax.plot(layers.initial_stddev / layers.prior_stddev, rows, "|", color=RED, label="Start")
    ax.set(xscale="log", xlabel="Posterior width / prior width", ylim=(len(layers) - 0.5, -1.4))
    ax.set_yticks(rows, list(map(short, layers.layer)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlim(min(ax.get_xlim()[0], 0.09), max(ax.get_xlim()[1], 1.1))
    ax.legend(ncols=2, loc="upper left", borderpad=0)
    return ax


@plot
def weight_trace(study: Any, layer: str | None = None, *, ax: Any = None) -> Any:
    """The posterior density of one weight of a Bayesian `layer`, epoch by epoch."""
    epochs = _told(study, "trace")
    layer = chosen(layer or followed_layers(epochs)[0], epochs.layer.unique())
    steps = epochs[epochs.layer == layer]
    grid = np.linspace((steps["mean"] - 3 * steps.stddev).min(), (steps["mean"] + 3 * steps.stddev).max(), 600)
    scale = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, max(steps.epoch.max(), 1)), "viridis")
    for step in steps.iloc[np.unique(np.linspace(0, len(steps) - 1, 12).astype(int))].itertuples():
        ax.plot(grid, np.exp(-(((grid - step.mean) / step.stddev) ** 2) / 2), color=scale.to_rgba(step.epoch), lw=1)
    ax.set(title=f"One {steps.weight.iloc[0]} entry of {short(layer)}", xlabel="Value", ylabel="Density / its peak")
    ax.locator_params(axis="x", nbins=3)
    ax.figure.colorbar(scale, ax=ax, label="Epoch", ticks=MaxNLocator(integer=True))
    return ax


@plot
def search(study: Any, *, ax: Any = None) -> Any:
    """The score of each trial of a study that `tune` made, and the best so far."""
    table = _told(study, "trials")
    scored = table[table.score.notna()]
    for source, rows in scored.groupby("source", sort=False):
        ax.plot(rows.trial, rows.score, "o", label=source.capitalize())
    best = scored.score.cummin() if table.direction.iloc[0] == "min" else scored.score.cummax()
    ax.plot(scored.trial, best, color=GREY, drawstyle="steps-post", zorder=0, label="Best so far")
    ax.set(xlabel="Trial", ylabel=table.objective.iloc[0])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend()
    return ax


def followed_layers(trace: Any) -> list[str]:
    """The last hidden layer, and the first learned activation."""
    epochs = pd.DataFrame(trace, columns=["layer", "weight"])
    hidden = list(epochs[epochs.weight == "kernel"].layer.unique()[-2:-1]) or list(epochs.layer.unique()[:1])
    return list(dict.fromkeys([*hidden, *epochs[epochs.weight == "alpha"].layer.unique()[:1]]))


def _told(source: Any, name: str) -> pd.DataFrame:
    """From a study's record, or from whatever has it as an attribute."""
    holders = (source.record.account, source.record) if hasattr(source, "record") else (source,)
    if not (found := next((getattr(holder, name) for holder in holders if hasattr(holder, name)), None)):
        raise NothingToDraw(f"This {type(source).__name__} holds no {name} to draw.")
    return pd.DataFrame(found)
