"""A user's ONNX image network as a frozen trunk."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import keras
from keras import ops

from tfp_uq.errors import InputError, InputWarning
from tfp_uq.io.progress import log
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.adapting import pixel_scale, scaled
from tfp_uq.models.backbones.base import Backbone
from tfp_uq.models.parts import Normalization, normalizer
from tfp_uq.structure.onnx_files import OnnxFile

_MOST_READ = (224, 224)  # unless --size says otherwise
_MOST_LEADING_TOKENS = 9  # a class token and eight registers


def from_onnx(path: Path, size: tuple[int, int], scale: Normalization | str | None) -> Backbone:
    """`scale` is a name of `--pixels`, or a mean and deviation. Of several outputs, the largest is taken."""
    file = OnnxFile(path)
    parts = ((name, *file.layer(name, size)) for name in file.outputs)
    name, layer, layout = max(parts, key=lambda part: math.prod(part[1].shape))
    images = keras.Input((layout.size[0] or size[0], layout.size[1] or size[1], layout.channels))
    features, shape = layer(images), layer.shape
    leading = shape[0] - math.isqrt(shape[0]) ** 2 if len(shape) == 2 else 0
    if math.prod(shape) == max(shape, default=1):
        features = ops.reshape(features, (-1, math.prod(shape)))
    elif len(shape) == 3 and _has_channels_first(shape, images.shape[1:3], layout.channels_first):
        features = ops.transpose(features, (0, 2, 3, 1))
    elif len(shape) > 3:
        raise InputError(f"{path} must give a vector, tokens or a feature map for each image. It gives {shape}.")
    network = keras.Model(images, [features], name="backbone")
    if scale is None or isinstance(scale, str) or layer.rescales:
        scale = pixel_scale(network, scale)
    if scale in ("0-255", "caffe") and layout.channels_first and not layer.rescales:
        # A trunk has no answers to check its scale by, and the head would learn around a wrong one.
        warnings.warn(
            f"{path} looks like a PyTorch network that does not scale its own pixels. Few of those were trained on "
            f"--pixels {scale}: most take 'torch' or '0-1', and on another scale their features are much poorer.",
            InputWarning,
            stacklevel=2,
        )
    log.info(f"{path} takes {layout}, with pixels as '{scale}'. Its output '{name}' is shaped {shape}.")
    if size == _MOST_READ and images.shape[1] > size[0]:
        log.info(
            f"Images are read at 224x224 and enlarged. If the files are larger, --size {images.shape[1]} is better."
        )
    log.info(f"ONNX Runtime runs it with its {layer.session().get_providers()[0]}.")

    def normalize(pixels: Tensor) -> Tensor:
        if isinstance(scale, str):
            return scaled(pixels, scale, images.shape[1:])
        return normalizer(scale)(scaled(pixels, "0-255", images.shape[1:]))

    return Backbone(network, normalize, leading if leading <= _MOST_LEADING_TOKENS else 0)


def _has_channels_first(shape: tuple[int, ...], size: tuple[int, ...], has_input: bool) -> bool:
    """A map has the image's proportions. Some networks, such as Swin, give another order than they take."""
    first, last = (abs(math.log(rows / columns * size[1] / size[0])) for rows, columns in (shape[1:], shape[:2]))
    return has_input if first == last else first < last
