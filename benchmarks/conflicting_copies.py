"""What exact copies with different labels do to the default model's five-fold figures."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_uq as uq
from benchmarks.printing import cells, print_table
from benchmarks.reproduce_bucan import HEADER, METRICS, load
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.predictions import concatenated
from tfp_uq.training.devices import Devices
from tfp_uq.training.loop import fit
from tfp_uq.training.members import load_trunk, prepare
from tfp_uq.training.recipes import Recipe


def is_conflicting(images: uq.Predictions | uq.data.Cases) -> np.ndarray:
    """Whether each image has a copy with another label. Copies share a fold, so a fold alone shows it."""
    digests = images.table["digest"] if isinstance(images, uq.data.Cases) else images.columns["digest"]
    return pd.Series(images.labels).groupby(np.asarray(digests)).transform("nunique").to_numpy() > 1


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path)


def main(given: argparse.Namespace) -> None:
    cases = load(given.data)
    recipe = Recipe(cases.preprocessing.default_model(len(cases))[0], options={"views": False})
    together = cross_validation_splits(cases, 5, seed=0)
    by_image = cross_validation_splits(dataclasses.replace(cases, table=cases.table.drop(columns="digest")), 5, seed=0)
    frozen = FrozenFeatures(load_trunk(recipe, cases.input_shape), together[0])

    def tested(split: uq.data.Split) -> uq.Predictions:
        head, _ = fit(*prepare(recipe, split.train, split.validation, frozen), None, Devices(), recipe.seed)
        found = uq.predict(head, frozen.of(split.test), draws=recipe.draws)
        columns = {"label": split.test.labels, "digest": cases.table.digest[split.test.table.index].to_numpy()}
        return uq.Predictions(found.logits, cases.class_names, columns)

    protocols = {
        "Copies kept in one fold": together,
        "The same, training on no conflicting copy": [
            split._replace(train=split.train[~is_conflicting(split.train)]) for split in together
        ],
        "Folds that ignore copies": by_image,
    }
    rows = []
    for name, splits in protocols.items():
        test = concatenated(list(map(tested, splits)))
        conflicting = is_conflicting(test)
        right = uq.evaluation.metrics(test[conflicting])["accuracy"]
        rows += [[name, "All", *cells(test, METRICS)], ["", "Without conflicts", *cells(test[~conflicting], METRICS)]]
        rows.append(["", "The conflicting copies", f"{right:.3f}", "", "", ""])

    copies = cases.table[is_conflicting(cases)].groupby("digest").label
    unavoidable = copies.size().sum() - copies.agg(lambda labels: labels.value_counts().max()).sum()
    print(f"{recipe.model} on {cases}\n{copies.size().sum()} images conflict, and any model gets {unavoidable} wrong.")
    print(copies.agg(lambda labels: " and ".join(cases.class_names[at] for at in sorted(set(labels)))).value_counts())
    print_table(("Folds", "Test images", *HEADER), rows)
