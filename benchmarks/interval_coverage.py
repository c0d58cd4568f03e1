"""How often each 95% interval holds the true value, at 10, 50 and 500 units (target: 92% or more everywhere).

Samples are drawn from large made-up populations, whose own metrics are the truth. Pass --all to see every cell.
"""

import argparse
import dataclasses
import warnings
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.printing import print_table
from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.evaluation.resampling import calibration_line
from tfp_uq.evaluation.scoring import Scorer
from tfp_uq.predictions import Predictions, patient_numbers
from tfp_uq.tasks import Roles

SIZES = (10, 50, 500)
TARGET = 0.92
RESAMPLES = 79  # the 2nd and 78th of these leave 2.5% on each side; more would only steady the ends


@dataclasses.dataclass(frozen=True)
class Population:
    """Each class's evidence is normal, so a `boldness` of 1 is calibrated, but for any `mislabelled` units.

    Patients have about five images, some over twenty, with half of their noise in common, and of one class
    unless `mixed`. The more images they have, the likelier they are to be mislabelled.
    """

    prevalence: tuple[float, ...]
    separation: float
    boldness: float = 1
    patients: bool = False
    mixed: bool = False
    mislabelled: float = 0
    graded: bool = False

    def draw(self, rng, count):
        """The decisions of two related models, the second a little worse, and the rows of each unit."""
        classes = len(self.prevalence)
        sizes = np.ceil(rng.lognormal(1.2, 0.8, count)).astype(int) if self.patients else np.ones(count, int)
        owners = np.repeat(np.arange(count), sizes)
        seeming = rng.choice(classes, len(owners), p=self.prevalence)
        seeming = seeming if self.mixed else seeming[owners]
        mislabelled = rng.random(count) < self.mislabelled * sizes / sizes.mean()
        labels = np.where(mislabelled[owners], classes - 1 - seeming, seeming)

        def noise():
            return (rng.normal(size=(count, classes))[owners] + rng.normal(size=(len(owners), classes))) / np.sqrt(2)

        def decisions(separation, noise):
            evidence = separation * np.eye(classes)[seeming] + noise
            logits = self.boldness * (separation * evidence + np.log(self.prevalence))
            predictions = Predictions(logits[None], columns={"label": labels})
            probabilities, unfamiliar = predictions.probabilities, noise[:, 0] > 2.3
            reason = np.where(unfamiliar, 2, probabilities.max(axis=1) < 0.8)
            roles = Roles((0, 1), tuple(range(classes)), 1, True) if self.graded else Roles((0,), tuple(range(classes)))
            return Decisions(predictions, roles, probabilities.argmax(axis=1), reason, unfamiliar, probabilities > 0.1)

        shared = noise()
        models = decisions(self.separation, shared), decisions(0.9 * self.separation, 0.8 * shared + 0.6 * noise())
        return models, np.split(np.arange(len(owners)), sizes.cumsum()[:-1])


POPULATIONS = {
    "good": Population((0.5, 0.5), 2.66),
    "middling, overconfident": Population((0.6, 0.4), 1.1, boldness=3),
    "rare disease, underconfident": Population((0.95, 0.05), 2, boldness=0.6),
    "five classes, two rare": Population((0.5, 0.25, 0.15, 0.05, 0.05), 1.8),
    "five grades, screened": Population((0.5, 0.1, 0.25, 0.05, 0.1), 2.2, graded=True),
    "twelve classes, weak": Population((1 / 12,) * 12, 1),
    "patients, good, a few all wrong": Population((0.5, 0.5), 3.3, patients=True, mislabelled=0.015),
    "patients, middling, rare disease": Population((0.9, 0.1), 1.1, patients=True),
    "patients, three classes, good, overconfident": Population((0.4, 0.4, 0.2), 3, 2, patients=True, mixed=True),
}


def coverage(population, runs, *, paired_runs=0, seed=0, units=50_000):
    """One row for each size, kind of interval and metric. `runs` maps each size to its number of samples."""
    rng = np.random.default_rng(seed)
    models, members = population.draw(rng, units)
    first, second = (pd.Series(evaluation.metrics(model)) for model in models)
    rows = {}
    for size, count in runs.items():
        tables, differences, plain = [], [], []
        for run in range(count):
            chosen = [members[at] for at in rng.integers(units, size=size)]
            pair = [_subset(model, chosen) for model in models[: 1 + (run < paired_runs)]]
            tables.append(evaluation.intervals(pair[0], resamples=RESAMPLES, seed=run))
            if run < paired_runs:
                differences.append(evaluation.paired_bootstrap(*pair, resamples=RESAMPLES, seed=run))
            if size == max(SIZES) and run < min(paired_runs, 20):
                plain.append(_plain_widths(pair, rng))
        widths = np.nanmean(plain, axis=0) if plain else (np.nan, np.nan)
        rows[size, "value"] = _score(tables, first, widths[0])
        if differences:
            rows[size, "difference"] = _score(differences, first - second, widths[1])
    return pd.concat(rows, names=["units", "kind", "metric"])


def _subset(model, chosen):
    cases = model[np.concatenate(chosen)]
    patients = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    return dataclasses.replace(cases, calibrated=cases.calibrated.with_columns(patient=patients))


@np.errstate(invalid="ignore", divide="ignore")
def _plain_widths(pair, rng):
    """Of the percentile bootstrap's intervals: for the first model, and for the difference."""
    patients = patient_numbers(pair[0].calibrated)
    count = patients.max() + 1
    weights = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES).T.astype(float)
    one, other = (np.array([m.value(weights) for m in Scorer(cases, patients).measures.values()]) for cases in pair)
    return np.ptp(np.nanquantile([one, one - other], (0.025, 0.975), axis=2, method="weibull"), axis=0)


def _score(tables, truth, plain_width):
    low, high = (pd.DataFrame([table[end] for table in tables], range(len(tables))) for end in ("low", "high"))
    return pd.DataFrame(
        {
            "defined": low.count(),
            "covered": (low.le(truth) & high.ge(truth)).sum() / low.count(),
            "too_low": high.lt(truth).sum(),
            "too_high": low.gt(truth).sum(),
            "widening": (high - low).mean() / plain_width,
        }
    )


def line_coverage(population, size, runs, *, seed=0, units=50_000):
    """Of the calibration slope and intercept of the last class: the samples with an interval, and those that miss."""
    rng = np.random.default_rng(seed)
    (model, _), members = population.draw(rng, units)

    def line(cases, resamples):
        events = cases.labels == len(cases.class_names) - 1
        return calibration_line(cases.probabilities[:, -1], events, patient_numbers(cases.calibrated), resamples)

    truth = line(model, 1).value
    samples = (_subset(model, [members[at] for at in rng.integers(units, size=size)]) for _ in range(runs))
    return _score([line(sample, RESAMPLES) for sample in samples], truth, np.nan).drop(columns="widening")


def look_again(cells, runs, seed):
    """Among a thousand cells, chance puts some below the target. Each of those gets more samples, of its own."""
    for (name, size, kind), low in cells[cells.covered < TARGET].groupby(["population", "units", "kind"]):
        only = {metric: evaluation.METRICS[metric] for metric in low.index.get_level_values("metric")}
        with mock.patch.dict(evaluation.METRICS, only, clear=True):
            more = coverage(POPULATIONS[name], {size: runs}, paired_runs=runs * (kind == "difference"), seed=seed)
        counts = ["defined", "too_low", "too_high"]
        cells.loc[low.index, counts] += more.loc[low.index.droplevel("population"), counts].to_numpy()
    return cells.assign(covered=1 - (cells.too_low + cells.too_high) / cells.defined)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=200, help="samples in a cell; differences get half as many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all", action="store_true")


def main(given: argparse.Namespace) -> None:
    warnings.filterwarnings("ignore", "All-NaN slice")  # of metrics that a population leaves undefined
    runs = dict.fromkeys(SIZES, given.runs)
    first = pd.concat(
        {
            name: coverage(population, runs, paired_runs=given.runs // 2, seed=[given.seed, at])
            for at, (name, population) in enumerate(POPULATIONS.items())
        },
        names=["population"],
    )
    # Ten units seldom hold every class, and a handful of samples says nothing of coverage.
    first = first[first.defined >= given.runs // 10]
    cells = look_again(first.copy(), 3 * given.runs, [given.seed, len(POPULATIONS)])
    least = cells.covered.groupby(["metric", "kind", "units"]).min().unstack(["kind", "units"])
    widening = cells.widening.groupby(["metric", "kind"]).agg(["median", "max"])
    rows = []
    for name, metric in evaluation.METRICS.items():
        if name not in least.index:  # it is not a metric of classes
            continue
        row = [metric.title]
        for kind in ("value", "difference"):
            row += [f"{least.loc[name, (kind, size)]:.0%}" for size in SIZES]
            row.append("{:.1f} ({:.1f})".format(*widening.loc[name, kind]))
        rows.append(row)
    print_table(["Metric", "10", "50", "500", "Width", "Difference: 10", "50", "500", "Width"], rows)
    again = first.covered < TARGET
    print(f"\n{len(cells):,} cells, with a mean coverage of {cells.covered.mean():.1%}.")
    print(f"{again.sum()} were below {TARGET:.0%} at first, and {(cells.covered < TARGET).sum()} still are.")
    print(cells.assign(at_first=first.covered)[again | given.all].round(3).to_string())
    lines = pd.concat(
        {
            (name, size): line_coverage(population, size, given.runs, seed=given.seed)
            for name, population in POPULATIONS.items()
            for size in SIZES
        }
    )
    print("\nCalibration slope and intercept:")
    print(lines[lines.defined >= given.runs // 10].covered.unstack([2, 1]).sort_index(axis=1).round(3).to_string())
