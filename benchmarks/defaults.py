"""Validation results of the candidates for the default model, on one data set. Test cases are not read."""

import argparse
import tempfile
import time
from pathlib import Path

import tfp_uq as uq
from benchmarks.reproducing import frozen_features
from tfp_uq.data.folds import pooled
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import train_model
from tfp_uq.training.recipes import Recipe


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--size", type=int)
    parser.add_argument("--epochs", type=int, help="instead of each model's own")
    parser.add_argument("--models", default="compact-cnn,resnet18,dinov2-small")
    parser.add_argument("--whole", action="store_true", help="judge on the calibration cases too")


def main(given: argparse.Namespace) -> None:
    split = uq.data.load(given.data, given.labels, size=given.size).split(seed=0)
    if given.whole:
        split = split._replace(validation=pooled(split._replace(train=split.validation)))
    split = split._replace(calibration=split.calibration[:0], test=split.test[:0])

    for name in given.models.split(","):
        started, recipe = time.monotonic(), Recipe(name, epochs=given.epochs).for_augmentation(split.train.augment)
        frozen = frozen_features(recipe, split[:2])
        with tempfile.TemporaryDirectory() as work:
            progress = train_model(recipe, split, Path(work), Devices(), frozen).progress
        best = progress.history[progress.best_epoch - 1]
        figures = ", ".join(f"{metric} {best['val_' + metric]:.3f}" for metric in ("nll", "auc", "accuracy"))
        print(f"{name}: {figures} ({time.monotonic() - started:.0f} s)", flush=True)
