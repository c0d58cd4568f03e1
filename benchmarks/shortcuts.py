"""Three ways to make the Bayesian CNN's 30 draws faster, and what each costs."""

import argparse
import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfp_uq as uq
from benchmarks.measuring import processor, race
from tfp_uq.data.given import as_listed
from tfp_uq.inference.sampler import Sampler
from tfp_uq.policy.settling import FIRST_DRAWS, can_stop
from tfp_uq.workflows.predict import Request, predict_to_files


def drawn_weights(study):
    """Each layer's kernels, and its biases, with the draws on the first axis."""
    sampler = Sampler(study.model, study.draws, study.seed)
    drawn = dict(zip(map(id, sampler.sources), sampler.stacked_draws(), strict=True))
    layers = [layer for layer in study.model.layers if isinstance(layer, uq.layers.BayesianLayer)]
    return [[drawn[id(getattr(layer, name))] for layer in layers] for name in ("kernel", "bias")]


def network(x, kernels, biases, flatten):
    x = tf.cast((x - 127.5) / 64, kernels[0].dtype)
    for at in range(6):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernels[at], 1, "VALID"), biases[at]))
        x = tf.nn.max_pool2d(x, 2, 2, "VALID") if at % 2 else x
    return tf.cast(tf.nn.relu(flatten(x) @ kernels[6] + biases[6]) @ kernels[7] + biases[7], tf.float32)


def draw_by_draw(kernels, biases, draws, dtype):
    cast = [[tf.cast(values, dtype) for values in part] for part in (kernels, biases)]

    def one(x, at):
        return network(x, *([values[at] for values in part] for part in cast), lambda x: tf.reshape(x, (-1, 1024)))

    return tf.function(lambda x: tf.map_fn(lambda at: one(x, at), tf.range(draws), tf.float32, 8))


def grouped(kernels, biases, draws):
    """All draws side by side in the channels, as one grouped convolution for each layer."""
    wide_kernels = [tf.concat(tf.unstack(kernel), -1) for kernel in kernels[:6]] + kernels[6:]
    wide_biases = [tf.reshape(bias, [-1]) for bias in biases[:6]] + [bias[:, None] for bias in biases[6:]]

    def by_draw(x):
        return tf.reshape(tf.transpose(tf.reshape(x, (-1, 4, draws, 256)), (2, 0, 1, 3)), (draws, -1, 1024))

    return tf.function(lambda x: network(x, wide_kernels, wide_biases, by_draw))


def compare(what, policy, test, logits):
    exact, other = policy.apply(test), policy.apply(dataclasses.replace(test, logits=logits))
    changed = (exact.prediction != other.prediction) | (exact.refer != other.refer)
    changed |= (exact.prediction_set != other.prediction_set).any(axis=1)
    moved = np.abs(exact.probabilities - other.probabilities).max()
    print(f"{what}: probabilities move by up to {moved:.1e}, and {changed.sum()} of {len(test):,} decisions change")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="of the Bayesian CNN on IDC, with one fold")
    parser.add_argument("idc", type=Path)


def main(given: argparse.Namespace) -> None:
    study = uq.Study.load(given.study)
    test = study.predictions("test")
    study.policy = policy = uq.Policy.fit(study.predictions("validation"), study.predictions("calibration"), keep=0.77)
    files = [given.idc / file for file in test.columns["file"]]
    images = np.stack([study.preprocessing.read(file) for file in files])
    drawn = (*drawn_weights(study), study.draws)

    print(processor())
    ways = {
        "float32": draw_by_draw(*drawn, tf.float32),
        "bfloat16": draw_by_draw(*drawn, tf.bfloat16),
        "grouped": grouped(*drawn),
    }
    for count in (1, 16):
        tasks = {name: lambda way=way, count=count: way(images[:count]).numpy() for name, way in ways.items()}
        race(f"{count} images", tasks, 7)
    rounded = np.concatenate([ways["bfloat16"](images[at : at + 16]) for at in range(0, len(images), 16)], axis=1)
    compare("bfloat16", policy, test, rounded)
    alone = np.concatenate([ways["bfloat16"](image[None]) for image in images[:64]], axis=1)
    print(f"Alone and in a batch, its logits differ by up to {np.abs(alone - rounded[:, :64]).max():.1e}")

    first = dataclasses.replace(test, logits=test.logits[np.arange(study.draws) % FIRST_DRAWS])
    stopped = can_stop(policy, first)
    compare(
        f"Stopping {stopped.mean():.0%} of cases early",
        policy,
        test,
        np.where(stopped[:, None], first.logits, test.logits),
    )
    some = as_listed(files[::3], policy.task, study.preprocessing)
    with tempfile.TemporaryDirectory() as scratch:
        tasks = {
            name: functools.partial(predict_to_files, study, some, Request(Path(scratch, "out.csv"), stop_early=early))
            for name, early in (("stopping early", True), ("all draws", False))
        }
        race(f"predict over {len(some.table):,} files", tasks, 1)
