"""New images beside a study's: their distributions, their course over time, and the images themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from tfp_uq import plots
from tfp_uq.decisions import Decisions
from tfp_uq.drift.comparing import Comparison
from tfp_uq.drift.samples import DOUBT, MIX, UNFAMILIARITY, Sample, Samples
from tfp_uq.errors import InputError
from tfp_uq.plots.style import BLUE, COLOURS, GREY, RED, as_percent, short
from tfp_uq.report.page import Block
from tfp_uq.report.style import RenderedFigure, panels

NAMES = {UNFAMILIARITY: "Unfamiliarity", DOUBT: "Doubt", MIX: "Mix of classes"}
_LABELS = ("The study's cases", "New cases")
_MOST_CLASSES = 10
_PER_ROW = 8
_MOST_PERIODS, _PATIENTS_IN_A_PERIOD = 24, 8
_EVIDENCE_SHOWN = (1e-4, 1e6)


class Side(NamedTuple):
    cases: Decisions
    pictures: Callable[[np.ndarray], np.ndarray] | None


def distributions(reference: Sample, new: Sample, class_names: Sequence[str]) -> RenderedFigure:
    names = _scores(reference, new)
    figure, axes = panels(len(names) + 1)
    sides = list(zip((reference, new), _LABELS, (GREY, BLUE), strict=True))
    for ax, name in zip(axes, names, strict=False):
        ends = np.array([side.quantile(name, [0.005, 0.98]) for side in (reference, new)])
        low, high = ends.min(), max(ends.max(), ends.min() + 0.1)
        edges = np.linspace(low, high, 21)
        if name == DOUBT:  # which is in whole percent
            edges = np.arange(21) * np.ceil(high * 5) / 100 - 0.005
        for side, label, colour in sides:
            shares = np.histogram(side.measures[name].clip(edges[0], edges[-1]), edges, weights=side.votes)[0]
            look = {
                "color": colour,
                "label": label,
                "fill": side is reference,
                "alpha": 0.45 if side is reference else 1,
            }
            ax.stairs(shares / side.votes.sum(), edges, linewidth=1.5 * (side is new), **look)
        ax.set(xlabel=NAMES[name], ylabel="Share")
        as_percent(ax.yaxis)
    as_percent(axes[len(names) - 1].xaxis)
    shown = _classes_to_show(reference, new)
    places = np.arange(len(shown))
    for offset, (side, _, colour) in zip((-0.2, 0.2), sides, strict=True):
        axes[-1].barh(places + offset, side.mean(MIX)[shown], 0.4, color=colour, alpha=0.45 if offset < 0 else 1)
    axes[-1].set_yticks(places, [short(class_names[at], 26) for at in shown])
    axes[-1].set(xlabel=NAMES[MIX], ylim=(len(shown) - 0.5, -0.5))
    as_percent(axes[-1].xaxis)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = "The three measures, on both sides." if len(names) > 1 else "The two measures, on both sides."
    caption += " The outer bars take in all that lies beyond them."
    return RenderedFigure.of("distributions", figure, caption, "If nothing has changed, the blue follows the grey.")


def over_time(comparison: Comparison, rate: float, class_names: Sequence[str]) -> list[Block]:
    assert comparison.days is not None
    if len(comparison.days) == 1:
        return [f"All the cases are of one day, {comparison.days[0]}."]
    evidence = [_evidence(comparison, comparison.days, rate)] if comparison.traces else []
    return [*evidence, _course(comparison, comparison.days, class_names)]


def gallery(samples: Samples, rows: np.ndarray, reference: Side, new: Side) -> RenderedFigure | None:
    """Of the new images in `rows`."""
    if new.pictures is None:
        return None
    changed = samples.new[rows]
    lines = {
        "The study's,\nat random": (reference, samples.reference, _at_random(samples.reference)),
        "New,\nat random": (new, samples.new, rows[_at_random(changed)]),
    }
    for name in _scores(changed):
        title = "New, most\nunfamiliar" if name == UNFAMILIARITY else "New, most\ndoubted"
        lines[title] = (new, samples.new, rows[highest(changed, name, _PER_ROW)])
    try:
        images = {title: side.pictures(chosen) for title, (side, _, chosen) in lines.items() if side.pictures}
    except InputError:  # the files have changed since they were predicted
        return None
    figure, axes = panels(_PER_ROW, len(images), height=1.25)
    for line, title in zip(axes.reshape(len(images), -1), images, strict=True):
        _, sample, chosen = lines[title]
        line[0].set_ylabel(title, weight="bold", fontsize=8)
        for ax, row, image in zip(line, chosen, images[title], strict=False):
            plots.image(image, ax=ax)
            strangeness = [f"U {sample.measures[name][row].round(2):.3g}" for name in _scores(sample) if name != DOUBT]
            ax.set_xlabel("  ".join([*strangeness, f"D {sample.measures[DOUBT][row]:.0%}"]), fontsize=7, labelpad=2)
        for ax in line[len(chosen) :]:
            ax.set_axis_off()
    caption = (
        "Images as the model sees them, of different patients where there are enough. U is unfamiliarity, D doubt."
    )
    return RenderedFigure.of("images", figure, caption, "Compare the first two rows for colour, crop, focus and scale.")


def highest(sample: Sample, name: str, count: int) -> np.ndarray:
    return _spread(np.argsort(-sample.measures[name], kind="stable"), sample, count)


def _at_random(sample: Sample) -> np.ndarray:
    return _spread(np.random.default_rng(0).permutation(len(sample)), sample, _PER_ROW)


def _spread(order: np.ndarray, sample: Sample, count: int) -> np.ndarray:
    """The first of `order`, but every patient's first image before anyone's second."""
    turns = pd.Series(order).groupby(sample.patients[order]).cumcount().to_numpy()
    return order[np.sort(np.argsort(turns, kind="stable")[:count])]


def _evidence(comparison: Comparison, days: np.ndarray, rate: float) -> RenderedFigure:
    figure, (ax,) = panels(1, height=2.8)
    for name, trace in comparison.traces.items():
        shown = np.exp(trace.log_evidence.clip(*np.log(_EVIDENCE_SHOWN)))
        ax.step(days, shown, where="post", label=NAMES[name], color=COLOURS[2 * list(NAMES).index(name)])
    ax.axhline(1 / rate, color=RED, linestyle="--", linewidth=1, label="Alarm")
    ax.set(yscale="log", ylabel="Evidence of a change")
    ax.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    ax.minorticks_off()
    _with_dates(ax)
    figure.legend(loc="outside upper center", ncols=4)
    caption = (
        f"The evidence at the end of each day, shown up to a million. The alarm comes once it reaches {1 / rate:g}."
    )
    return RenderedFigure.of("evidence", figure, caption, "A change began about where a line starts to climb.")


def _course(comparison: Comparison, days: np.ndarray, class_names: Sequence[str]) -> RenderedFigure:
    reference, new = comparison.samples.reference, comparison.samples.new
    votes = np.bincount(comparison.steps, new.votes)
    count = np.clip(votes.sum() // _PATIENTS_IN_A_PERIOD, 2, _MOST_PERIODS)
    period_of = ((votes.cumsum() - votes / 2) / votes.sum() * count).astype(int)[comparison.steps]
    members = [np.flatnonzero((period_of == at) & (new.votes > 0)) for at in np.unique(period_of[new.votes > 0])]
    middles = [np.sort(days[comparison.steps[rows]])[len(rows) // 2] for rows in members]
    periods, names = [new[rows] for rows in members], _scores(reference, new)
    figure, axes = panels(1, len(names) + 1, height=1.7, sharex=True)
    for ax, name in zip(axes, names, strict=False):
        low, median, high = np.transpose([period.quantile(name, [0.25, 0.5, 0.75]) for period in periods])
        ax.axhspan(*reference.quantile(name, [0.25, 0.75]), color=GREY, alpha=0.2, linewidth=0)
        ax.axhline(reference.quantile(name, 0.5), color=GREY, linestyle=":", linewidth=1)
        ax.errorbar(middles, median, [median - low, high - median], marker="o", markersize=3, elinewidth=0.7)
        ax.set_ylabel(NAMES[name])
    mixes = np.array([period.mean(MIX) for period in periods])
    for colour, at in zip(COLOURS, _classes_to_show(reference, new), strict=False):
        axes[-1].plot(middles, mixes[:, at], ".-", color=colour, label=short(class_names[at], 26))
        axes[-1].axhline(reference.mean(MIX)[at], color=colour, linestyle=":", linewidth=1)
    axes[-1].set_ylabel(NAMES[MIX])
    for ax in axes[-2:]:
        as_percent(ax.yaxis)
    _with_dates(axes[-1])
    figure.legend(loc="outside lower center", ncols=7)
    caption = (
        "Periods with about equally many patients. Points and bars are the median and the middle half of the new "
        "cases. Dotted lines and grey bands are the same for the study's."
    )
    return RenderedFigure.of("over_time", figure, caption, "Look for the date from which the points leave the band.")


def _with_dates(ax: Any) -> None:
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _scores(*sides: Sample) -> list[str]:
    return [name for name in (UNFAMILIARITY, DOUBT) if all(name in side.measures for side in sides)]


def _classes_to_show(reference: Sample, new: Sample) -> np.ndarray:
    """Of many, those that moved most."""
    return np.sort(np.argsort(-np.abs(new.mean(MIX) - reference.mean(MIX)))[:_MOST_CLASSES])
