"""`to_laplace` beside laplace-torch, on one frozen backbone's features, with the same weights and prior.

Targets: the probabilities agree within 0.01, and fitting plus prediction is at least as fast, structure for structure.
It runs the first class against the rest, all the classes on 384 of the features, and all on all.

Agreement is with 100,000 of the peer's samples: from its full matrix, which is exact, or where that is too large from
its Kronecker factors, which are another approximation than ours.
Speed is of each library's default prediction: 30 draws here, and the probit formula there.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

import tfp_uq as uq
from benchmarks.measuring import processor, race, start_peer
from tfp_uq.data.cases import read_ahead
from tfp_uq.inference.sampler import Sampler
from tfp_uq.models.transfer import pretrained_trunk
from tfp_uq.predictions import sample_rows

MANY_DRAWS = 10_000
MOST_FULL = 5000  # weights
Peer = Callable[[Path, str, str], float]


def features_of(given: argparse.Namespace) -> dict[str, np.ndarray]:
    if given.features and given.features.exists():
        return dict(np.load(given.features))
    cases = uq.data.load(given.data, given.labels)
    cases = cases[sample_rows(len(cases), given.images)]
    trunk = Sampler(pretrained_trunk(cases.input_shape, given.backbone), 1, 0)
    found = {"features": np.concatenate([trunk(chunk)[0][0] for chunk in read_ahead(cases)]), "labels": cases.labels}
    if given.features:
        np.savez(given.features, **found)
    return found


def trained_head(features: np.ndarray, labels: np.ndarray) -> keras.Model:
    fitted = LogisticRegression(C=0.01, max_iter=1000).fit(features, labels)
    weights = [fitted.coef_.T, fitted.intercept_]
    if len(fitted.classes_) == 2:  # the peer needs a unit for each class
        weights = [np.concatenate([-part, part], axis=-1) / 2 for part in weights]
    head = keras.Sequential([keras.Input(features.shape[1:]), keras.layers.Dense(len(fitted.classes_))])
    head.set_weights(weights)
    return head


def compare(features: np.ndarray, labels: np.ndarray, peer: Peer, problem: Path, rounds: int, agree: bool) -> None:
    is_test = np.arange(len(labels)) % 4 == 0
    features = (features - features[~is_test].mean(axis=0)) / features[~is_test].std(axis=0).clip(1e-6)
    train, test, labels = features[~is_test], features[is_test], labels[~is_test].astype("int64")
    head = trained_head(train, labels)
    layer = uq.models.to_laplace(head, train).layers[-1]
    kernel, bias = head.get_weights()
    np.savez(
        problem, train=train, labels=labels, test=test, kernel=kernel, bias=bias, prior_precision=layer.prior_precision
    )

    def ours(structure: str | None = None, **options: int) -> np.ndarray:
        model = uq.models.to_laplace(head, train, prior_precision=layer.prior_precision, structure=structure)
        return uq.predict(model, test, **options).probabilities

    def theirs(structure: str, link: str) -> np.ndarray:
        peer(problem, structure, link)
        return np.load(f"{problem}.npy")

    def print_agreement() -> None:
        reference = "full" if kernel.size <= MOST_FULL else "kron"
        print(f"Difference in probability from the peer's samples ({reference}): largest (mean)")
        sampled = {structure: theirs(structure, "mc") for structure in {reference, "kron"}}
        answers = {f"ours, {each}, {MANY_DRAWS:,} draws": ours(each, draws=MANY_DRAWS) for each in structures}
        answers |= {
            "ours, default (30 draws)": ours(),
            "peer, kron, sampled": sampled["kron"],
            "peer, default (kron, probit)": theirs("kron", "probit"),
            "no posterior": np.array(keras.ops.softmax(head(test))),
        }
        for name, found in answers.items():
            difference = np.abs(found - sampled[reference])
            print(f"  {name:<32}{difference.max():.4f} ({difference.mean():.4f})", flush=True)

    print(
        f"\n{len(bias)} classes, {len(kernel)} features, {len(train):,} training and {len(test):,} test cases. "
        f"Prior precision {layer.prior_precision:.3g}; our default is {layer.structure}."
    )
    structures = dict.fromkeys([layer.structure, "kronecker"])
    if agree:
        print_agreement()
    for structure in structures if rounds else ():
        named = "full" if structure == "full" else "kron"
        tasks = {"peer": functools.partial(peer, problem, named, "probit"), "ours": functools.partial(ours, structure)}
        race(f"Fitting and prediction, {structure}", tasks, rounds)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--torch-python", required=True, help="a Python with laplace-torch")
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--images", type=int, default=4000)
    parser.add_argument("--features", type=Path, help="an .npz file that keeps the features for the next run")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only-speed", action="store_true")


def main(given: argparse.Namespace) -> None:
    found, peer = features_of(given), start_peer(given.torch_python, "laplace_peer.py")
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        every, labels = found["features"], found["labels"]
        for problem in ((every, labels > 0), (every[:, -384:], labels), (every, labels)):
            compare(*problem, peer, Path(scratch, "problem.npz"), given.rounds, not given.only_speed)
