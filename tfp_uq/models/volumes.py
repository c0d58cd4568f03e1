"""Networks for volumes: a small 3-D one, and a pretrained 2-D one on slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from tfp_uq.layers.attention import batch_norm
from tfp_uq.layers.randomness import Tensor
from tfp_uq.layers.resize import Resize
from tfp_uq.models.parts import Normalization, check_width, classify_through, normalizer, posterior_options

if TYPE_CHECKING:
    from tfp_uq.models.backbones import Backbone

_STEM, _STAGES, _HIDDEN = 8, (24, 48), 64
_MOST_FOR_A_FINE_STEM = 40**3  # voxels
_SLICES = 16


def compact_cnn_3d(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_examples: int,
    width: float = 1.0,
    dropout: float = 0.0,
    beta: float = 0.01,
    prior: Any = "gaussian",
    initial_width: float = 0.03,
    rho_scale: float = 20.0,
    normalization: Normalization = (0.0, 255.0),
    deterministic: bool = False,
) -> keras.Model:
    """`compact_cnn` for volumes: five 3-D convolutions, the mean and maximum of their maps, and two Bayesian layers.

    `input_shape` is three multiples of 16, and the channels.
    """
    if len(input_shape) != 4 or any(side % 16 for side in input_shape[:3]):
        raise ValueError(f"It takes volumes whose three sides are multiples of 16. Received: input_shape={input_shape}")
    check_width(width)
    posterior = posterior_options(num_examples, beta, prior=prior, initial_width=initial_width, rho_scale=rho_scale)

    def activated(layer: type[keras.Layer], filters: int, x: Tensor, name: str, **options: Any) -> Tensor:
        options |= {"use_bias": False, "kernel_initializer": "he_normal", "name": f"conv_{name}"}
        x = layer(max(round(filters * width), 2), **options)(x)
        return keras.layers.ReLU(name=f"relu_{name}")(batch_norm(name=f"norm_{name}")(x))

    voxels = keras.Input(tuple(input_shape), name="voxels")
    stride = 2 if math.prod(input_shape[:3]) <= _MOST_FOR_A_FINE_STEM else 4
    x = activated(keras.layers.Dense, _STEM, _blocks(normalizer(normalization)(voxels), stride), "0")
    for stage, filters in enumerate(_STAGES, start=1):
        x = activated(keras.layers.Dense, filters, _blocks(x, 2), f"{stage}a")
        x = activated(keras.layers.Conv3D, filters, x, f"{stage}b", kernel_size=3, padding="same")
    x = ops.concatenate([ops.mean(x, axis=(1, 2, 3)), ops.max(x, axis=(1, 2, 3))], axis=-1)
    logits = classify_through(x, _HIDDEN, num_classes, dropout, None if deterministic else posterior)
    return keras.Model(voxels, logits, name="compact_cnn_3d")


def _blocks(x: Tensor, side: int) -> Tensor:
    """Each cube's values as channels. A dense layer then is a strided convolution, whose own gradient is far slower."""
    a, b, c, channels = (*(length // side for length in x.shape[1:4]), x.shape[4])
    cubes = ops.reshape(x, (-1, side, b, side, c, side * channels))
    return ops.reshape(ops.transpose(cubes, (0, 2, 4, 1, 3, 5)), (-1, a, b, c, side**3 * channels))


def slice_trunk(input_shape: Sequence[int], backbone: Backbone) -> keras.Model:
    """A volume as a bag of 16 thick axial slices: the mean and the maximum of a 2-D network's features over them."""
    *plane, depth, _ = input_shape
    voxels = keras.Input(tuple(input_shape), name="voxels")
    slabs = ops.mean(ops.reshape(voxels, (-1, *plane, _SLICES, depth // _SLICES)), axis=-1)
    slices = ops.reshape(ops.transpose(slabs, (0, 3, 1, 2)), (-1, *plane, 1))
    images = Resize(backbone.network.input_shape[1:3], name="enlarge")(backbone.normalize(ops.repeat(slices, 3, -1)))
    pooled = []
    for stage in keras.tree.flatten(backbone.network(images)):
        cells = stage[:, backbone.leading_tokens :] if len(stage.shape) == 3 else stage
        side = math.isqrt(math.prod(cells.shape[1:-1]))
        # As a 3-D map, on which Grad-CAM can draw.
        grid = ops.transpose(ops.reshape(cells, (-1, _SLICES, side, side, cells.shape[-1])), (0, 2, 3, 1, 4))
        bag = ops.mean(grid, axis=(1, 2))
        pooled += [ops.mean(bag, axis=1), ops.max(bag, axis=1)]
    return keras.Model(voxels, ops.concatenate(pooled, axis=-1), name="trunk")
