"""Thiagarajan, Khairnar and Ghosh (2021) on IDC: their table, tests, priors, curves and referral.

A killed run resumes. The tables are printed as Markdown, and the curves written to `curves.png` in --out.
"""

import argparse
import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_uq as uq
from benchmarks.printing import cells, formatted, print_split, print_table
from benchmarks.reproducing import Run, add_run_options, run, without_calibration
from tfp_uq.models.backbones import BackboneUnavailable
from tfp_uq.plots.style import BLUE, RED, styled
from tfp_uq.report.style import panels
from tfp_uq.training.members import load_trunk
from tfp_uq.training.recipes import Recipe

SHARES = (0.60, 0.16, 0.04, 0.20)  # the paper's 64, 16 and 20, once calibration has joined training
SEEDS = (0, 1, 2)
KEPT = 0.77
METRICS = ("accuracy", "sensitivity", "precision", "f1", "kappa", "auc")
HEADER = ("Train accuracy", "Validation accuracy", "Test accuracy", "Recall", "Precision", "F1", "Kappa", "ROC-AUC")


def splits_of(folder: Path) -> tuple[uq.data.Split, uq.data.Split]:
    """Ours, with patients apart, and the paper's, of shuffled patches."""
    cases = uq.data.load(folder, size=50, augment="none")  # the paper mentions no augmentation
    patches = dataclasses.replace(cases, table=cases.table.drop(columns="patient"))
    return without_calibration(cases.split(0, SHARES)), without_calibration(patches.split(0, SHARES))


def transfer_baseline(cases: uq.data.Cases, epochs: int | None) -> Recipe:
    recipe = Recipe("vgg16", "none", epochs, batch_size=64)
    try:
        load_trunk(recipe, cases.input_shape)
    except BackboneUnavailable:
        print("VGG16's weights cannot be had here, so the transfer baseline is ResNet-18.")
        return dataclasses.replace(recipe, model="resnet18")
    return recipe


def varied(recipe: Recipe, seed: int = 0, **options: object) -> Recipe:
    return dataclasses.replace(recipe, seed=seed, options=recipe.options | options)


def row(name: str, found: Run) -> list[str]:
    accuracies = (f"{uq.evaluation.metrics(part)['accuracy']:.3f}" for part in (found.train, found.validation))
    return [name, *accuracies, *cells(found.test, METRICS)]


def referral(name: str, found: Run) -> list[str]:
    """By aleatoric uncertainty, as in the paper, but at the threshold that keeps 77% of validation cases."""
    threshold = float(np.quantile(found.validation.aleatoric, KEPT))
    policy = uq.Policy(tuple(found.test.class_names), score="aleatoric", threshold=threshold)
    scores = uq.evaluation.intervals(policy.apply(found.test))
    scores.loc["kept_accuracy"] = 1 - scores.loc["kept_error", ["value", "high", "low"]].to_numpy()
    curve = uq.evaluation.risk_coverage(found.test, "aleatoric")
    exactly = 1 - curve.risk[np.searchsorted(curve.coverage, KEPT)]
    return [name, *formatted(scores, ("kept", "kept_accuracy")), f"{exactly:.3f}"]


def print_referrals(runs: dict[str, Run]) -> None:
    header = ("Model", "Share kept", "Accuracy of kept", "At 77% of the test part")
    print_table(header, itertools.starmap(referral, runs.items()))


def compared(runs: dict[str, Run], title: str = "Patients apart") -> None:
    rows = []
    for (first, one), (second, other) in itertools.combinations(runs.items(), 2):
        test, difference = (
            uq.evaluation.mcnemar(other.test, one.test),
            uq.evaluation.paired_bootstrap(other.test, one.test),
        )
        counts = f"{test['only_first_right']}, {test['only_second_right']}"
        rows.append(
            [f"{second} minus {first}", *formatted(difference, ["accuracy"], "+.3f"), counts, f"{test['p_value']:.2g}"]
        )
    print_table((title, "Accuracy", "Patches that only one gets right", "McNemar's p"), rows)


def by_seed(variants: dict[str, list[Run]]) -> None:
    names = ["accuracy", "auc", "nll"]
    rows = []
    for name, runs in variants.items():
        scores = pd.DataFrame([uq.evaluation.metrics(found.test) for found in runs])
        rows.append([name, *(", ".join(f"{value:.3f}" for value in scores[metric]) for metric in names)])
    print_table(("Seeds 0, 1 and 2", "Accuracy", "ROC-AUC", "NLL"), rows)


def draw_curves(runs: dict[str, Run], path: Path) -> None:
    with styled():
        figure, axes = panels(len(runs), 2, height=2.3, sharex="col", sharey="row")
        for column, (name, found) in enumerate(runs.items()):
            logs = pd.DataFrame(found.history, index=range(1, len(found.history) + 1))
            for ax, metric, label in zip(
                axes[column :: len(runs)], ("accuracy", "nll"), ("Accuracy", "NLL"), strict=True
            ):
                ax.plot(logs[metric], color=BLUE, label="Training")
                ax.plot(logs[f"val_{metric}"], color=RED, label="Validation")
                ax.set(ylabel="" if column else label)
                ax.locator_params(axis="x", integer=True, nbins=5)
            axes[column].set(title=name)
            ax.set(xlabel="Epoch")
        axes[0].legend()
        figure.savefig(path, dpi=110)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "bayesian-cnn-paper")
    parser.add_argument("--paper-settings", action="store_true", help="its pixel mapping and rates, for 50 epochs")


def main(given: argparse.Namespace) -> None:
    apart, shuffled = splits_of(given.data)

    if given.paper_settings:
        shared = {"epochs": given.epochs or 50, "options": {"normalization": (255, -255)}}
    else:
        shared = {"epochs": given.epochs or 8, "draws": 10}
    bayesian = Recipe("bayesian-cnn", precision=given.precision, **shared)
    modified = Recipe("modified-bayesian-cnn", precision=given.precision, **shared)
    if given.paper_settings:
        modified = dataclasses.replace(modified, learning_rate=1e-4)

    def trained(name: str, recipe: Recipe, split: uq.data.Split = apart) -> Run:
        return run(given.out / name, split, recipe)

    runs = {
        "Transfer baseline": trained("transfer", transfer_baseline(apart.train, given.epochs)),
        "Bayesian CNN": trained("bayesian-0", bayesian),
        "Modified Bayesian CNN": trained("modified", modified),
    }
    others = {
        "Deterministic twin": trained("twin", dataclasses.replace(bayesian, posterior="none")),
        "Bayesian CNN, mixture prior": trained("mixture", varied(bayesian, prior="mixture")),
        "Bayesian CNN, Laplace prior": trained("laplace", varied(bayesian, prior="laplace")),
        "Bayesian CNN, shuffled patches": trained("shuffled", bayesian, shuffled),
    }
    # The modified network also differs in its widths and rate, so the activation is tested on one network.
    variants = {
        "Bayesian CNN": [trained(f"bayesian-{seed}", varied(bayesian, seed)) for seed in SEEDS],
        "With the stochastic activation": [
            trained(f"adaptive-{seed}", varied(bayesian, seed, adaptive_activation=True)) for seed in SEEDS
        ],
    }

    print_split(apart)
    print_table(("Model", *HEADER), [row(name, found) for name, found in (runs | others).items()])
    compared(runs)
    by_seed(variants)
    print_referrals({name: found for name, found in (runs | others).items() if "prior" not in name})
    curves = {name: (runs | others)[name] for name in ("Transfer baseline", "Deterministic twin", *list(runs)[1:])}
    draw_curves(curves, given.out / "curves.png")
