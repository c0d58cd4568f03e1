"""Both Bayesian CNNs and Bayes by Backprop (Blundell et al., 2015) on MNIST, and our models on BreastMNIST.

The folder holds `mnist.npz`, `breastmnist.npz`, or both. A killed run resumes.
"""

import argparse
import functools

import keras

import tfp_uq as uq
from benchmarks.printing import cells, formatted, print_table
from benchmarks.reproducing import Run, add_run_options, run, without_calibration
from tfp_uq.training.recipes import Recipe

SHARES = (0.82, 0.10, 0.08, 1)  # of the official training part; its test part is kept


def bayes_by_backprop(examples: int, prior: str, beta: float) -> keras.Model:
    dense = functools.partial(uq.layers.DenseReparameterization, kl_weight=beta / examples, prior=prior)
    pixels = keras.Input((28, 28, 3))
    x = keras.layers.Flatten()(pixels[..., 0] / 126)  # the paper's scale
    return keras.Model(pixels, dense(10)(dense(400, "relu")(dense(400, "relu")(x))))


def error_row(name: str, found: Run) -> list[str]:
    accuracy = uq.evaluation.intervals(found.test).loc[["accuracy"]]
    error = 1 - accuracy.assign(low=accuracy.high, high=accuracy.low)
    return [name, str(len(found.history)), *formatted(error, ["accuracy"], ".2%"), *cells(found.test, ["nll"])]


def mnist(given: argparse.Namespace) -> None:
    split = without_calibration(uq.data.load(given.data / "mnist.npz").split(shares=SHARES))
    runs = {}
    for prior in ("mixture", "gaussian"):
        options = {"prior": prior, "beta": 0.05}
        # The recipe gives only the schedule here.
        recipe = Recipe("bayesian-cnn", epochs=given.epochs or 25, batch_size=256, learning_rate=2e-3, options=options)
        build = functools.partial(bayes_by_backprop, len(split.train), **options)
        runs[f"Bayes by Backprop, {prior} prior"] = run(given.out / f"backprop-{prior}", split, recipe, build)
    for name in ("bayesian-cnn", "modified-bayesian-cnn"):
        recipe = Recipe(name, epochs=given.epochs or 2, draws=4, precision=given.precision)
        runs[name] = run(given.out / name, split, recipe)
    print_table(("MNIST", "Epochs", "Test error", "NLL"), [error_row(name, found) for name, found in runs.items()])


def breast_mnist(given: argparse.Namespace) -> None:
    rows = []
    for name, size in (("compact-cnn", 28), ("resnet18", 112), ("dinov2-small", 112)):
        cases = uq.data.load(given.data / "breastmnist.npz", size=size)
        split = without_calibration(cases.split(), joins="validation")  # the official split again
        found = run(given.out / f"breast-{name}", split, Recipe(name, epochs=given.epochs))
        nll = uq.evaluation.metrics(found.validation)["nll"]
        rows.append([f"{name} at {size} pixels", f"{nll:.3f}", *cells(found.test, ["auc", "accuracy"])])
    print_table(("BreastMNIST", "Validation NLL", "Test ROC-AUC", "Test accuracy"), rows)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "mnist")


def main(given: argparse.Namespace) -> None:
    parts = {"breastmnist.npz": breast_mnist, "mnist.npz": mnist}
    if not (present := [part for name, part in parts.items() if (given.data / name).exists()]):
        raise SystemExit(f"{given.data} holds neither {' nor '.join(parts)}")
    for part in present:
        part(given)
