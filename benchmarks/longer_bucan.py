"""BUCAN alone, as large and as long as you can wait for.

The defaults are the paper's size, epochs and folds, which need a GPU. A killed run resumes.
"""

import argparse

from benchmarks.conflicting_copies import is_conflicting
from benchmarks.printing import cells, print_split, print_table
from benchmarks.reproduce_bucan import HEADER, METRICS, load, with_held_out_parts
from benchmarks.reproducing import add_run_options, run, without_calibration
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.predictions import concatenated
from tfp_uq.training.recipes import Recipe


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "bucan-longer")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--width", type=float, default=1.0)
    parser.add_argument("--folds", type=int, default=5, help="how many of the five to run")


def main(given: argparse.Namespace) -> None:
    cases = load(given.data, given.size)
    recipe = Recipe("bucan", epochs=given.epochs or 100, precision=given.precision, options={"width": given.width})
    splits = [
        without_calibration(with_held_out_parts(split))
        for split in cross_validation_splits(cases, 5, seed=0)[: given.folds]
    ]
    runs = [run(given.out / f"fold-{at}", split, recipe) for at, split in enumerate(splits, start=1)]

    print_split(splits[0])
    print(f"{runs[0].parameters:,} parameters, {sum(found.seconds for found in runs) / 60:.0f} minutes")
    print("Epoch kept:", ", ".join(found.epochs for found in runs))
    test = concatenated([found.test for found in runs])
    print_table(("Test images", *HEADER), [[len(test), *cells(test, METRICS)]])
    # Accuracy alone: a class can vanish with the copies, and an average over classes with it.
    others = test[~is_conflicting(test)]
    print(f"\nAccuracy on the {len(others):,} images with no conflicting copy:", *cells(others, ["accuracy"]))
