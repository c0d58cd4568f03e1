"""BUCAN (Sagar, 2025) and its ablations, beside our default model.

By default: one of five folds, 64 pixels, a quarter of the width and 15 epochs. A killed run resumes.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import tfp_uq as uq
from benchmarks.printing import cells, formatted, print_split, print_table
from benchmarks.reproducing import add_run_options, run, without_calibration
from tfp_uq.data.cases import split_as
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.data.splitting import SHARES, linked_groups, stratified_parts
from tfp_uq.predictions import concatenated
from tfp_uq.training.recipes import Recipe

METRICS, HEADER = ("accuracy", "auc", "f1", "mcc"), ("Accuracy", "ROC-AUC", "Macro F1", "MCC")
ABLATIONS = {
    "BUCAN": {},
    "A convolution for Swirl": {"swirl": "convolution"},
    "Spatial attention for Swirl": {"swirl": "spatial"},
    "A convolution for Feedback": {"feedback": "convolution"},
    "Channel attention for Feedback": {"feedback": "channel"},
    "A plain dense head": {"deterministic": True},
    "Cross-entropy for the ELBO": {"beta": 0},
}


def load(folder: Path, size: int | None = None) -> uq.data.Cases:
    sheet = folder / "train.csv"  # APTOS's; the other two are class folders
    return uq.data.load(folder, sheet if sheet.exists() else None, size=size, augment="flips")


def with_held_out_parts(split):
    """One of `compare`'s folds, with some training cases set aside to choose the epoch and to calibrate."""
    rest = split.train
    parts = stratified_parts(rest.labels, linked_groups(rest.table), SHARES[:3], seed=0)
    return split_as(rest, np.array(split._fields, object)[parts])._replace(test=split.test)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "bucan-paper")
    parser.add_argument("--paper-settings", action="store_true", help="five folds, 224 pixels, full width, 100 epochs")


def main(given: argparse.Namespace) -> None:
    if given.paper_settings:
        size, folds, bucan = 224, 5, Recipe("bucan", epochs=100, batch_size=4, learning_rate=1e-4)
    else:
        size, folds, bucan = 64, 1, Recipe("bucan", epochs=15, options={"width": 0.25})
    bucan = dataclasses.replace(bucan, epochs=given.epochs or bucan.epochs, precision=given.precision)
    cases = load(given.data, size)
    splits = [with_held_out_parts(split) for split in cross_validation_splits(cases, 5, seed=0)[:folds]]
    if given.paper_settings:
        splits = list(map(without_calibration, splits))

    recipes = {name: dataclasses.replace(bucan, options=bucan.options | changed) for name, changed in ABLATIONS.items()}
    default = cases.preprocessing.default_model(len(splits[0].train))[0]
    recipes[f"{default}, one view"] = Recipe(default, epochs=given.epochs)
    tested = {}
    for name, recipe in recipes.items():
        folder = given.out / name.lower().replace(",", "").replace(" ", "-")
        runs = [run(folder / f"fold-{at + 1}", split, recipe) for at, split in enumerate(splits)]
        tested[name] = (concatenated([found.test for found in runs]), runs[0].parameters)

    print_split(splits[0])
    rows = []
    for name, (test, parameters) in tested.items():
        difference = formatted(uq.evaluation.paired_bootstrap(test, tested["BUCAN"][0]), ["auc"], "+.3f")
        rows.append([name, f"{parameters:,}", *cells(test, METRICS), *([""] if name == "BUCAN" else difference)])
    print_table(("Model", "Parameters", *HEADER, "ROC-AUC minus BUCAN's"), rows)
