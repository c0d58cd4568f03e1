"""Accuracy at a new site against the number of labels, for the rows that `select` chooses and for random ones.

The study must have a frozen trunk, whose features are computed once. Each seed holds out 30% of the patients to
measure on, and 5% to choose the prior's width. The labels are picked from the rest in one round, and update the first
member's last layer as `adapt` would. The accuracy is that of its most probable weights.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter
from scipy import stats

from benchmarks import adapt
from benchmarks.printing import print_table
from tfp_uq.data.selection import most_informative, random_sample
from tfp_uq.data.splitting import linked_groups, stratified_parts
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.models.laplace.last_layers import LastLayers, fixed_trunk
from tfp_uq.models.laplace.update import best_update
from tfp_uq.plots.style import styled
from tfp_uq.workflows.select import informativeness

COUNTS = (25, 50, 100, 200, 400)
METHODS = ("Chosen by select", "Random")


def accuracies(head, task, labels, patients, information, features, seed):
    """`[method, count]`, with no labels first."""
    parts = stratified_parts(labels, patients, (0.65, 0.05, 0.3), seed)
    pool, validation, test = (np.flatnonzero(parts == part) for part in range(3))

    def accuracy(weights):
        return np.mean(head.logits(weights, test).mean(axis=0).argmax(axis=1) == labels[test])

    results = [[accuracy(head.prior.mean)] * len(METHODS)]
    for count in COUNTS:
        picks = (
            most_informative(information[pool], features[pool], patients[pool], count, seed),
            random_sample(patients[pool], count, 1, np.random.default_rng(seed)),
        )
        results.append(
            [accuracy(best_update([head], [pool[rows]], validation, labels, task).posteriors[0].mean) for rows in picks]
        )
    return np.transpose(results)


def mean_and_margin(values):
    return values.mean(axis=0), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def plot(runs, path):
    with styled():
        figure = Figure(figsize=(5.5, 3.2), layout="constrained")
        ax = figure.subplots()
        for at, method in enumerate(METHODS):
            mean, margin = mean_and_margin(runs[:, at])
            ax.plot((0, *COUNTS), mean, marker="os"[at], markersize=4, label=method)
            ax.fill_between((0, *COUNTS), mean - margin, mean + margin, alpha=0.15, linewidth=0)
        ax.set(xlabel="Labelled images", ylabel="Accuracy on held-out patients", xticks=(0, *COUNTS))
        ax.yaxis.set_major_locator(MultipleLocator(0.05))
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.legend(loc="lower right", title=f"Mean of {len(runs)} splits, with its 95% interval")
        figure.savefig(path, dpi=130)


def add_options(parser: argparse.ArgumentParser) -> None:
    adapt.add_options(parser, seeds=10)
    parser.add_argument("--plot", type=Path, default=Path(__file__).parent.parent / "docs" / "selection.png")


def main(given: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    study, cases = adapt.study_and_cases(given)
    layers, frozen = LastLayers(study.model.layers[-1]), FrozenFeatures(fixed_trunk(study.model), cases)
    head = layers.heads(frozen.of(cases).__getitem__, len(cases))[0]
    known = (cases.labels, linked_groups(cases.table), *informativeness(study, cases))
    runs = np.array([accuracies(head, study.policy.task, *known, seed) for seed in range(given.seeds)])
    rows = []
    for at, count in enumerate((0, *COUNTS)):
        gain, margin = mean_and_margin(100 * (runs[:, 0, at] - runs[:, 1, at]))
        means = (f"{each:.1%}" for each in runs[:, :, at].mean(axis=0))
        rows.append([count, *means, f"{gain:+.1f} ({gain - margin:+.1f} to {gain + margin:+.1f})"])
    print_table(["Labels", *METHODS, "Difference in points (95% interval)"], rows)
    plot(runs, given.plot)
