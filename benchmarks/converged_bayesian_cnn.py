"""Both Bayesian CNNs on IDC, with searched settings, trained until validation stops improving.

A killed run resumes. The tables are printed as Markdown, and the figure is written to `patches.png` in --out.
"""

import argparse
import dataclasses
from pathlib import Path

import keras_tuner
import numpy as np

import tfp_uq as uq
from benchmarks.printing import print_table
from benchmarks.reproduce_bayesian_cnn import HEADER, compared, print_referrals, row, splits_of
from benchmarks.reproducing import Run, add_run_options, run
from tfp_uq.plots.style import BLUE, RED, styled
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import sample_rows
from tfp_uq.report.style import panels
from tfp_uq.training.building import defaults
from tfp_uq.training.cross_fitting import Folds
from tfp_uq.training.devices import visible_devices
from tfp_uq.training.recipes import Recipe
from tfp_uq.tuning.oracle import Oracle
from tfp_uq.tuning.search import run_trials
from tfp_uq.tuning.space import recipe_for
from tfp_uq.workflows.train import Plan

NETWORKS = {"Bayesian CNN": "bayesian-cnn", "Modified Bayesian CNN": "modified-bayesian-cnn"}
NOT_SEARCHED = ("beta", "dropout", "initial_width", "prior")  # the paper searched the widths, the rate and the batch
FILTER_SCALES = [0.5, 0.75, 1.0]  # twice the paper's filters would take four times as long
PUBLISHED = (177_615, 0.880)  # training patches, and the Bayesian CNN's accuracy
PATIENCE = 4
TRIAL_EPOCHS = 3


def some(cases: uq.data.Cases, count: int) -> uq.data.Cases:
    """Each such sample holds the smaller ones."""
    return cases[sample_rows(len(cases), count)]


def searched(model: str, split: uq.data.Split, trials: int, precision: str, record: Path) -> Recipe:
    """The settings of highest validation accuracy. The first trial has the model's defaults."""
    usual = defaults(Recipe(model))
    base = Recipe(model, epochs=TRIAL_EPOCHS, precision=precision, options={name: usual[name] for name in NOT_SEARCHED})
    space = keras_tuner.HyperParameters()
    for name in ("early_filters", "late_filters"):
        space.Choice(name, FILTER_SCALES, ordered=True, default=1.0)
    recipe_for(space, base, len(split.train))
    record.parent.mkdir(parents=True, exist_ok=True)
    oracle = Oracle(space, "accuracy", trials, None, 0, path=record)
    run_trials(
        oracle, "local", Plan(split, base, Goals(), [], None, Folds(1, "as in the paper")), visible_devices(), None
    )
    ranked = oracle.get_best_trials(trials)
    print_table(
        (f"Trial of {model}", "Validation accuracy", "Settings"),
        [[int(trial.trial_id) + 1, f"{trial.score:.3f}", trial.hyperparameters.values] for trial in ranked],
    )
    return recipe_for(ranked[0].hyperparameters, base, len(split.train))


def draw_against_patches(runs: dict[int, Run], path: Path) -> None:
    value, low, high = np.array([uq.evaluation.intervals(found.test).loc["accuracy"] for found in runs.values()]).T
    print_table(("Training patches", "Accuracy"), [[count, f"{at:.3f}"] for count, at in zip(runs, value, strict=True)])
    with styled():
        figure, (ax,) = panels(1, 1, height=3.0)
        ax.errorbar(list(runs), value, (value - low, high - value), color=BLUE, marker="o", label="Measured here")
        ax.plot(*PUBLISHED, "D", color=RED, label="As published")
        ax.set(xscale="log", xlabel="Training patches", ylabel="Test accuracy")
        ticks = [*runs, PUBLISHED[0]]
        ax.set_xticks(ticks, [f"{count:,}" for count in ticks])
        ax.minorticks_off()
        ax.legend(loc="lower right")
        figure.savefig(path, dpi=110)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "bayesian-cnn-converged")
    parser.add_argument("--trials", type=int, default=20, help="of each network's search")
    parser.add_argument("--search-patches", type=int, default=3000, help="that each trial trains on")


def main(given: argparse.Namespace) -> None:
    apart, shuffled = splits_of(given.data)

    def untested(cases: uq.data.Cases) -> uq.data.Cases:
        return cases[~cases.table.index.isin(shuffled.test.table.index)]

    # One search serves both splits, so it must see the test patches of neither.
    for_search = apart._replace(
        train=some(untested(apart.train), given.search_patches), validation=some(untested(apart.validation), 1000)
    )
    recipes = {
        name: dataclasses.replace(
            searched(model, for_search, given.trials, given.precision, given.out / f"{model}.json"),
            epochs=given.epochs or 20,
            draws=4,
        )
        for name, model in NETWORKS.items()
    }

    def trained(name: str, label: str, split: uq.data.Split) -> Run:
        return run(given.out / f"{NETWORKS[name]}-{label}", split, recipes[name], patience=PATIENCE)

    ours = {name: trained(name, "apart", apart) for name in NETWORKS}
    papers = {name: trained(name, "shuffled", shuffled) for name in NETWORKS}
    runs = ours | {f"{name}, shuffled patches": found for name, found in papers.items()}
    print_table(("Model", *HEADER, "Epoch kept"), [[*row(name, found), found.epochs] for name, found in runs.items()])
    compared(ours)
    compared(papers, "Shuffled patches")
    print_referrals(runs)

    fewer = {
        count: trained("Bayesian CNN", f"{count}-patches", shuffled._replace(train=some(shuffled.train, count)))
        for count in (len(shuffled.train) // share for share in (27, 9, 3))
    }
    draw_against_patches(fewer | {len(shuffled.train): papers["Bayesian CNN"]}, given.out / "patches.png")
