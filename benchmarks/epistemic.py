"""Does epistemic uncertainty grow when there is less to learn from? The default model under each posterior.

It trains on a tenth, a third and all of the training patients, fits the temperature on the validation part, and
measures on the calibration part. The test part is not read, and no flips are averaged. A killed run resumes.
"""

import argparse
from pathlib import Path

import numpy as np

import tfp_uq as uq
from benchmarks.printing import print_table
from benchmarks.reproducing import frozen_features
from tfp_uq.data.splitting import linked_groups
from tfp_uq.inference.predictor import Predictor
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import train_model
from tfp_uq.training.recipes import Recipe

SHARES = {"a tenth": 0.1, "a third": 1 / 3, "all": 1.0}
# The Laplace posterior's plain network is also the ensemble's first member, so they share its checkpoint.
FOLDERS = {"variational": "variational", "laplace": "plain", "dropout": "dropout", "ensemble": "plain"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="instead of the model's own")
    parser.add_argument("--work", type=Path, required=True)


def main(given: argparse.Namespace) -> None:
    split = uq.data.load(given.data, given.labels).split()
    name, _ = split.train.preprocessing.default_model(len(split.train))
    frozen = frozen_features(Recipe(name), split[:3])
    patients = linked_groups(split.train.table)
    place = np.random.default_rng(0).permutation(patients.max() + 1)[patients] / (patients.max() + 1)

    def row(posterior, folder):
        recipe, results = Recipe(name, posterior, given.epochs, members=given.members), []
        for title, share in SHARES.items():
            smaller = split._replace(train=split.train[place < share])
            model = train_model(recipe, smaller, given.work / folder / title, Devices(), frozen).model
            predictor = Predictor(model, frozen=frozen)
            policy = uq.Policy.fit(predictor.predict(split.validation), keep=1)
            cases = policy.apply(predictor.predict(split.calibration))
            results.append((cases.epistemic.mean(), uq.evaluation.metrics(cases)["nll"]))
        cells = (f"{epistemic:.4f} ({nll:.3f})" for epistemic, nll in results)
        return [f"`{posterior}`", *cells, f"{results[0][0] / results[-1][0]:.1f}"]

    print_table([f"`{name}`: mean epistemic (NLL)", *SHARES, "A tenth over all"], map(row, FOLDERS, FOLDERS.values()))
