"""Taking in a user's own Keras model: giving it our pixels and logits."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError, InputWarning, gist, listing
from tfp_uq.io.storage import PathLike
from tfp_uq.layers.keras_private import as_functional, layers_within
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models import keras3
from tfp_uq.models.scales import PIXELS, scale_named
from tfp_uq.structure.ending import units_of, with_logits
from tfp_uq.structure.onnx_network import OnnxNetwork
from tfp_uq.structure.steps import shape_taken
from tfp_uq.tasks import Link

_ALWAYS_AT_HAND = ("keras", "keras_hub", "tfp_uq")


def input_size(model: keras.Model) -> tuple[int | None, ...] | None:
    """The height and width, or a volume's three sides, that the model takes; None if it takes any."""
    sides = _sides(_image_shape(model))
    return sides if all(sides) else None


def pixel_scale(model: keras.Model, stated: Any) -> str:
    """That of `--pixels`. A Keras model's is 0-255 by custom. An ONNX network has no custom, but may show its own."""
    network = next((layer for layer in model.layers[:2] if isinstance(layer, OnnxNetwork)), None)
    if network is not None and network.rescales and stated not in (None, "0-255"):
        raise InputError(
            f"The ONNX network takes pixels from 0 to 255 and scales them itself, so '{stated}' would scale them "
            "twice. Leave out --pixels."
        )
    if network is not None and not network.rescales and stated is None:
        raise InputError(
            f"The ONNX file does not show the scale that it takes pixels on. Give --pixels: {', '.join(PIXELS)}. "
            "Most networks from timm and torchvision take 'torch', which is ImageNet's mean and deviation."
        )
    return stated or "0-255"


def from_pixels(
    model: keras.Model, input_shape: Sequence[int], pixels: str = "0-255", link: Link | None = None, labels: Any = None
) -> keras.Model:
    """A model from RGB pixels (0 to 255) to the logits of two or more classes. It shares `model`'s weights.

    `pixels` is the scale that `model` takes, one of `scales.PIXELS`. A model of one channel gets their mean.
    """
    taken, (height, width) = _image_shape(model), input_shape[:2]
    sides, own = _sides(taken), _sides(tuple(input_shape))
    if len(sides) != len(own) or any(side not in (None, each) for side, each in zip(sides, own, strict=True)):
        raise InputError(f"The model takes cases shaped {taken}, not {tuple(input_shape)}. Set --size.")
    images = keras.Input(tuple(input_shape), name="pixels")
    given, functional = scaled(images, pixels, taken), as_functional(model)
    try:
        outputs = model(given if functional is None else keras.tree.pack_sequence_as(functional.input, [given]))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The model cannot take images of {width}x{height}: {gist(error)}") from error
    outputs = keras.tree.flatten(outputs)
    if len(outputs) != 1 or units_of(outputs[0].shape) is None:
        shapes = listing(output.shape[1:] for output in outputs)
        raise InputError(f"The model must have one output, with a number for each class. It gives {shapes}.")
    return with_logits(keras.Model(images, outputs[0], name="from_pixels"), two_classes=True, link=link, labels=labels)


def save_checked(model: keras.Model, path: PathLike) -> None:
    """`model.save`, then `check_reloads`."""
    try:
        model.save(path)
    except (NotImplementedError, TypeError) as error:
        raise InputError(
            "The model cannot be saved. Each subclassed model or layer in it needs a `get_config` that returns its "
            f"arguments ({gist(error).removesuffix(' was created by passing')})."
        ) from error
    check_reloads(model, path)


def check_reloads(model: keras.Model, path: PathLike) -> None:
    """An error unless `path`, where `model` was saved, loads in safe mode and gives the same outputs."""
    again = keras3.load(path, "The model could not be loaded again from a study")
    images = np.random.default_rng(0).uniform(0, 255, (2, *model.input_shape[1:])).astype("float32")
    first, second = (ops.convert_to_numpy(each(images, training=False)) for each in (model, again))
    if not np.isfinite(first).all():
        raise InputError("The model's outputs are not finite. Did its training diverge?")
    if first.shape != second.shape or not np.allclose(first, second, rtol=1e-4, atol=1e-4):
        raise InputError(
            "The model answers differently once saved and loaded. A custom layer may leave a setting out of its "
            "`get_config`, or be random outside training."
        )
    kinds = {type(layer) for layer in layers_within(model)}
    if custom := sorted(kind.__name__ for kind in kinds if kind.__module__.split(".")[0] not in _ALWAYS_AT_HAND):
        warnings.warn(
            f"The model uses your own {listing(custom)}, so its study opens only in Python, after that code has "
            "run. An export of the study needs none of it.",
            InputWarning,
            stacklevel=2,
        )


def _image_shape(model: keras.Model) -> tuple[int | None, ...]:
    shape = shape_taken(model)
    if len(shape) < 2 or (shape[2:] not in ((), (1,), (3,), (None,)) and shape[3:] != (1,)):
        raise InputError(f"The model takes inputs shaped {shape}, not images of 1 or 3 channels or volumes of one.")
    return shape


def _sides(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return shape[: max(len(shape) - 1, 2)]


def is_grey(taken: tuple[int | None, ...]) -> bool:
    return len(taken) == 2 or taken[-1] == 1


def scaled(images: Tensor, pixels: str, taken: tuple[int | None, ...]) -> Tensor:
    scale = scale_named(pixels)
    mean, stddev = np.asarray(scale.mean), np.asarray(scale.stddev)
    if is_grey(taken):
        if mean.size > 1:
            raise InputError(f"--pixels {pixels} is for models of three channels, and this one takes grey images.")
        images = ops.mean(images, axis=-1, keepdims=len(taken) > 2)
    if scale.is_bgr:
        images = ops.flip(images, axis=-1)
    if not mean.any() and (stddev == 1).all():
        return images
    rescale = keras.layers.Rescaling((1 / stddev).tolist(), (-mean / stddev).tolist(), name="to_scale", dtype="float32")
    return rescale(images)
