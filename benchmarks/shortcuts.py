"""Three ways to make the Bayesian CNN's 30 draws faster, and what each costs. None is used.

python benchmarks/shortcuts.py BAYESIAN_CNN_STUDY IDC_FOLDER
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from measuring import processor
from speed import DRAWS, race

import tfp_uq as uq
from tfp_uq.inference.sampler import Sampler

study = uq.Study.load(sys.argv[1])
validation = study.predictions("validation")
policy = uq.Policy.fit(validation, keep=0.77)
images = np.stack(
    [study.preprocessing.read(Path(sys.argv[2], file)) for file in validation.columns["file"][::15][:128]]
)
sampler = Sampler(study.model, DRAWS, study.seed)
drawn = dict(zip(map(id, sampler.sources), sampler.stacked_draws(), strict=True))
layers = [layer for layer in study.model.layers if isinstance(layer, uq.layers.BayesianLayer)]
kernels, biases = ([drawn[id(getattr(layer, name))] for layer in layers] for name in ("kernel", "bias"))


def network(x, kernels, biases, dense):
    x = tf.cast((x - 127.5) / 64, kernels[0].dtype)
    for at in range(6):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernels[at], 1, "VALID"), biases[at]))
        x = tf.nn.max_pool2d(x, 2, 2, "VALID") if at % 2 else x
    return tf.cast(tf.nn.relu(dense(x) @ kernels[6] + biases[6]) @ kernels[7] + biases[7], tf.float32)


def draw_by_draw(dtype):
    cast = [[tf.cast(values, dtype) for values in part] for part in (kernels, biases)]

    def one(x, at):
        return network(x, *([values[at] for values in part] for part in cast), lambda x: tf.reshape(x, (-1, 1024)))

    return tf.function(lambda x: tf.map_fn(lambda at: one(x, at), tf.range(DRAWS), fn_output_signature=tf.float32))


def grouped():
    """All draws side by side in the channels, as one grouped convolution for each layer."""
    wide_kernels = [tf.concat(tf.unstack(kernel), -1) for kernel in kernels[:6]] + kernels[6:]
    wide_biases = [tf.reshape(bias, [-1]) for bias in biases[:6]] + [bias[:, None] for bias in biases[6:]]

    def by_draw(x):
        return tf.reshape(tf.transpose(tf.reshape(x, (-1, 4, DRAWS, 256)), (2, 0, 1, 3)), (DRAWS, -1, 1024))

    return tf.function(lambda x: network(x, wide_kernels, wide_biases, by_draw))


def compared(what, exact, other):
    changed = np.mean((exact.prediction != other.prediction) | (exact.refer != other.refer))
    print(
        f"{what}: probabilities move by up to {np.abs(exact.probabilities - other.probabilities).max():.1e}, "
        f"and {changed:.1%} of decisions change"
    )


def decided(logits):
    return policy.apply(uq.Predictions(np.asarray(logits), scores={"unfamiliarity": np.zeros(logits.shape[1])}))


print(processor())
ways = {"float32": draw_by_draw(tf.float32), "bfloat16": draw_by_draw(tf.bfloat16), "grouped": grouped()}
for count in (1, 16):
    race(
        f"{count} images",
        {name: lambda way=way, count=count: way(images[:count]).numpy() for name, way in ways.items()},
        5,
    )
exact, rounded = (
    decided(np.concatenate([ways[name](some) for some in np.split(images, 8)], 1)) for name in ("float32", "bfloat16")
)
compared("bfloat16", exact, rounded)

full, early = policy.apply(validation), policy.apply(dataclasses.replace(validation, logits=validation.logits[:4]))
settled = (np.abs(early.score(policy.score) - policy.threshold) > 0.1) & (
    np.abs(early.probabilities[:, 1] - policy.operating_point) > 0.1
)
compared(f"Stopping {settled.mean():.0%} of cases after 4 draws", full[settled], early[settled])
moved = np.abs(early.epistemic / full.epistemic - 1)[settled]
print(f"Their epistemic uncertainty moves by a median of {np.median(moved):.0%}")
