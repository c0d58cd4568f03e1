"""The page and table of a cross-validated comparison."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq import evaluation, plots
from tfp_uq.data.units import unit_noun
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation import METRICS
from tfp_uq.io.tables import write_table
from tfp_uq.plots.style import short, styled
from tfp_uq.predictions import concatenated
from tfp_uq.report import page
from tfp_uq.report.folder import PAGE, check_folder, writing_page
from tfp_uq.report.page import Table, interval, number
from tfp_uq.report.style import RenderedFigure, panels

TITLE = "Model comparison"
TABLE = "comparison.csv"
_HEADLINE = ("accuracy", "auc", "f1", "mcc", "quadratic_kappa", "ece", "mae", "bias", "kept", "kept_error")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One model's results: its decisions on each fold's test part, and its maps of the shared images."""

    folds: list[Decisions]
    parameters: int
    images_per_second: float
    maps: np.ndarray | None

    def pooled(self) -> Decisions:
        def joined(name: str) -> Any:
            parts = [getattr(fold, name) for fold in self.folds]
            return None if parts[0] is None else np.concatenate(parts)

        calibrated = concatenated(
            [fold.calibrated.with_columns(fold=[number] * len(fold)) for number, fold in enumerate(self.folds, start=1)]
        )
        return Decisions(
            calibrated,
            self.folds[0].roles,
            *map(joined, ("prediction", "reason", "unfamiliar", "prediction_set", "in_doubt")),
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A written comparison.

    Attributes:
        path: Its page.
        table: One row for each model: each metric pooled over folds, and its `_low`, `_high`, `_mean` and `_std`.
    """

    path: Path
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"Pooled over folds:\n{self._headline().to_string()}\nComparison: {self.path}"

    def _repr_html_(self) -> str:
        return self._headline().to_html()

    def _headline(self) -> pd.DataFrame:
        shown = self.table.filter(_HEADLINE).rename_axis(None)
        return shown.apply(lambda values: [number(values.name, value) for value in values])


def check_comparison(models: Sequence[str], out: Path, overwrite: bool) -> None:
    if not models or len(set(models)) < len(models):
        raise InputError("--models must name one model or more, each once.")
    check_folder(out, [TABLE], TITLE)
    if (out / TABLE).exists() and not overwrite:
        raise InputError(f"{out} holds a finished comparison. Replace it with --overwrite, or choose another folder.")


def write_comparison(
    entries: dict[str, Entry], images: np.ndarray, facts: dict[str, str], warnings: list[str], out: Path
) -> Comparison:
    pooled = {name: entry.pooled() for name, entry in entries.items()}
    scores = {name: evaluation.intervals(cases) for name, cases in pooled.items()}
    by_fold = {name: pd.DataFrame(map(evaluation.metrics, entry.folds)) for name, entry in entries.items()}
    rows = {}
    for name, entry in entries.items():
        rows[name] = {"parameters": entry.parameters, "images_per_second": entry.images_per_second}
        for metric, (value, low, high) in scores[name].iterrows():
            spread = {
                "": value,
                "_low": low,
                "_high": high,
                "_mean": by_fold[name][metric].mean(),
                "_std": by_fold[name][metric].std(),
            }
            rows[name] |= {f"{metric}{suffix}": figure for suffix, figure in spread.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    first, folds = next(iter(pooled.values())), len(next(iter(entries.values())).folds)
    shown = _main_metrics(first)
    ranking = next((metric for metric in shown if table[metric].notna().any()), shown[-1])
    best = table[ranking].idxmax() if METRICS[ranking].higher_is_better else table[ranking].idxmin()
    figures = " and ".join(f"{METRICS[metric].title} {number(metric, table[metric][best])}" for metric in shown)
    noun = f"{unit_noun(first.calibrated.unit) or 'unit'}s" if first.calibrated.unit else "cases"
    summary = [
        f"Each model was trained and tested on the same {folds} folds of {len(first):,} {noun}. A fold's model and its "
        "policy were fitted on the other folds.",
        f"Pooled over folds, the best by {METRICS[ranking].title} is {best}: {figures}.",
    ]
    summary += filter(None, [first.task.reporter.meanings])
    with styled():
        sections = _sections(entries, pooled, table, list(scores[best].index), images, facts)
    with writing_page(out, TITLE, summary, warnings, sections) as stage:
        write_table(stage / TABLE, table.reset_index())
        for at, (name, cases) in enumerate(pooled.items(), start=1):
            cases.to_csv(stage / "predictions" / f"{at}_{re.sub(r'[^A-Za-z0-9.-]', '_', name)[-60:]}.csv")
    return Comparison(out / PAGE, table)


def _sections(
    entries: dict[str, Entry],
    pooled: dict[str, Decisions],
    table: pd.DataFrame,
    metrics: list[str],
    images: np.ndarray,
    facts: dict[str, str],
) -> page.Sections:
    def by_metric(cell: Callable[[str, pd.Series], str], caption: str) -> Table:
        rows = [[METRICS[metric].title, *(cell(metric, row) for _, row in table.iterrows())] for metric in metrics]
        return Table(["Metric", *table.index], rows, caption)

    def with_interval(metric: str, row: pd.Series) -> str:
        span = interval(metric, row[f"{metric}_low"], row[f"{metric}_high"])
        return number(metric, row[metric]) + (f" ({span})" if span else "")

    def with_spread(metric: str, row: pd.Series) -> str:
        spread = row[f"{metric}_std"]
        return number(metric, row[f"{metric}_mean"]) + ("" if np.isnan(spread) else f" ± {number(metric, spread)}")

    cost = [[name, f"{entry.parameters:,}", f"{entry.images_per_second:,.0f}"] for name, entry in entries.items()]
    return {
        "Pooled over folds": [
            by_metric(with_interval, "With 95% intervals from a bootstrap over patients, or cases if none are known.")
        ],
        "Across folds": [by_metric(with_spread, "Mean and standard deviation.")],
        "Referral and calibration": [_curves(pooled)],
        "Paired tests": [_paired(pooled)] if len(pooled) > 1 else [],
        "Cost": [
            Table(
                ("Model", "Stored parameters", "Cases per second"),
                cost,
                "Speed is with all draws, from memory, on this machine.",
            )
        ],
        "Explanations": [_maps(entries, images)] if len(images) else [],
        "Methods": [Table((), list(facts.items()))],
    }


def _main_metrics(cases: Decisions) -> list[str]:
    headline = cases.task.reporter.headline
    return [*["auc"] * ("auc" in headline), headline[0]]


def _paired(pooled: dict[str, Decisions]) -> Table:
    rows, names = [], _main_metrics(next(iter(pooled.values())))[::-1]
    for first, second in itertools.combinations(pooled, 2):
        differences = evaluation.paired_bootstrap(pooled[first], pooled[second])
        cells = ["{:+.3f} ({:+.3f} to {:+.3f}), p = {:.3f}".format(*differences.loc[name]) for name in names]
        rows.append(
            [f"{first} minus {second}", *cells, f"{evaluation.mcnemar(pooled[first], pooled[second])['p_value']:.3g}"]
        )
    caption = (
        "Differences are from a paired bootstrap over patients. McNemar's test ignores patients. "
        "No p-value is adjusted for several comparisons."
    )
    return Table(("Pair", *(METRICS[name].title for name in names), "McNemar's p"), rows, caption)


def _curves(pooled: dict[str, Decisions]) -> RenderedFigure:
    first = next(iter(pooled.values()))
    states_risks = bool(first.task.reporter.stated_risks(first))
    figure, (risk, *others) = panels(1 + states_risks, height=3.3 + 0.2 * len(pooled))
    for name, cases in pooled.items():
        plots.risk_coverage(cases, "decision", label=short(name, 32), ax=risk)
        for ax in others:
            plots.reliability(cases, label=short(name, 20), ax=ax)
    return RenderedFigure.of(
        "curves",
        figure,
        f"The error among kept cases, with a star for each model's rule{', and reliability' * states_risks}.",
        "A lower error is better." + " On the right, the better curve is nearer to the diagonal." * states_risks,
    )


def _maps(entries: dict[str, Entry], images: np.ndarray) -> RenderedFigure:
    lines = {"Image": None, **{name: entry.maps for name, entry in entries.items() if entry.maps is not None}}
    figure, axes = panels(len(images), len(lines), height=1.6)
    for row, (name, maps) in zip(axes.reshape(len(lines), -1), lines.items(), strict=True):
        for at, ax in enumerate(row):
            plots.image(images[at], None if maps is None else maps[at], ax=ax)
        row[0].set_ylabel(short(name, 22))
    return RenderedFigure.of(
        "explanations",
        figure,
        "Each model's Grad-CAM map for the truth, on the same test images of the first fold.",
        "A map is bright where the image mattered most to that model.",
    )
