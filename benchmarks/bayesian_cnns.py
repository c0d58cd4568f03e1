"""The two Bayesian CNNs on IDC, each beside its deterministic twin and itself on a tenth of the patients.

A killed run resumes.
"""

import argparse
from pathlib import Path

import keras
import numpy as np

import tfp_uq as uq
from benchmarks.printing import cells, formatted
from tfp_uq.inference.prediction import knowing_it_may_be_plain
from tfp_uq.inference.probes import posterior_summaries
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import train_model
from tfp_uq.training.recipes import Recipe

MODELS = ("bayesian-cnn", "modified-bayesian-cnn")


def tested(split: uq.data.Split, work: Path, recipe: Recipe) -> tuple[uq.Predictions, keras.Model]:
    """Trained as `train` does it, without the policy and report."""
    model = train_model(recipe, split, work, Devices(), None).model
    with knowing_it_may_be_plain():
        return uq.predict(model, split.test), model


def auc(predictions: uq.Predictions) -> str:
    return cells(predictions, ["auc"])[0]


def with_a_tenth(split: uq.data.Split) -> uq.data.Split:
    patients = np.random.default_rng(0).permutation(np.unique(split.train.patients))
    chosen = np.isin(split.train.patients, patients[: round(len(patients) / 10)])
    return split._replace(train=split.train[chosen], validation=split.validation[::6])  # or validating dominates


def readme_example(split: uq.data.Split, epochs: int) -> uq.Predictions:
    keras.utils.set_random_seed(0)
    model = uq.models.bayesian_cnn((50, 50, 3), 2, num_examples=len(split.train))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(split.train.batches(64), epochs=epochs, verbose=0)
    return uq.predict(model, split.test)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/cnns"))
    parser.add_argument("--epochs", type=int, help="instead of each run's own")
    parser.add_argument("--only", choices=(*MODELS, "example"))


def main(given: argparse.Namespace) -> None:
    split = uq.data.load(given.data).split(seed=0)
    for name in (model for model in MODELS if given.only in (None, model)):
        ours, model = tested(split, given.out / name, Recipe(name, epochs=given.epochs))
        posteriors = posterior_summaries(model)
        growth = [layer["stddev_quantiles"][1] / layer["initial_stddev"] for layer in posteriors]
        print(
            f"{name}: AUC {auc(ours)}; median width over its start, by layer: {np.round(growth, 1).tolist()}",
            flush=True,
        )
        twin, _ = tested(split, given.out / f"{name}-twin", Recipe(name, "none", given.epochs))
        (difference,) = formatted(uq.evaluation.paired_bootstrap(ours, twin), ["auc"], "+.4f")
        print(f"  twin's AUC {auc(twin)}; ours minus it {difference}", flush=True)
        tenth, _ = tested(with_a_tenth(split), given.out / f"{name}-tenth", Recipe(name, epochs=given.epochs))
        print(f"  mean epistemic {ours.epistemic.mean():.5f}; on a tenth {tenth.epistemic.mean():.5f}", flush=True)
    if given.only in (None, "example"):
        print(f"Stock fit, as in the README: AUC {auc(readme_example(split, given.epochs or 10))}")
