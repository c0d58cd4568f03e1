"""The networks of `keras.applications`."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from tfp_uq.errors import gist
from tfp_uq.io.storage import PathLike
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.backbones.base import Backbone, BackboneUnavailable
from tfp_uq.models.parts import IMAGENET

APPLICATIONS = {name.casefold(): build for name, build in vars(keras.applications).items() if name[0].isupper()}
_SMALLEST_SIDES = {"InceptionV3": 75, "InceptionResNetV2": 75, "Xception": 71}


def from_applications(name: str, build: Any, size: tuple[int, int], weights: PathLike | None) -> Backbone:
    if weights is not None and Path(weights).is_dir():
        files = sorted(Path(weights).glob("*.h5"))
        if len(files) != 1:
            raise BackboneUnavailable(f"{weights} must hold one .h5 file of {name} weights, not {len(files)}.")
        weights = files[0]
    shape = (*(max(side, _SMALLEST_SIDES.get(build.__name__, 0)) for side in size), 3)
    try:
        network = build(include_top=False, weights=str(weights or "imagenet"), input_shape=shape)
    except Exception as error:  # Keras raises a bare Exception for a failed download
        raise BackboneUnavailable(
            f"{weights or f'The weights of {name}'} could not be loaded ({gist(error)}). Save them where they can be "
            f"downloaded, with `keras.applications.{build.__name__}(include_top=False).save_weights("
            f"'{name}.weights.h5')`, and pass that file as --weights."
        ) from None
    if weights is not None and build.__name__.startswith("EfficientNetB"):
        _restore_rescaling(network, weights)

    # Each `preprocess_input` is affine, some with the channels reversed. Probing gives it as a layer that saves.
    preprocess = importlib.import_module(build.__module__).preprocess_input
    probes = np.asarray(preprocess(np.vstack([np.zeros(3), 255 * np.eye(3)]).astype("float32")[None, None]))[0, 0]

    def normalize(pixels: Tensor) -> Tensor:
        layer = keras.layers.Dense(3, trainable=False, name="normalize", dtype="float32")
        normalised = layer(pixels)
        layer.set_weights([(probes[1:] - probes[0]) / 255, probes[0]])
        return normalised

    return Backbone(keras.Model(network.inputs[0], [network.outputs[0]], name="backbone"), normalize)


def _restore_rescaling(network: keras.Model, weights: PathLike) -> None:
    """EfficientNet's ImageNet weights hold deviations in place of variances. Keras makes up for that with a second
    rescaling, but only if it downloads them itself. Weights that were trained from scratch need none."""
    layer = next(layer for layer in network.layers if isinstance(layer, keras.layers.Normalization))
    mean, variance, count = layer.get_weights()
    deviations = np.array(IMAGENET[1]) / 255
    if np.allclose(variance, deviations, atol=1e-4) or _was_saved_with_two_rescalings(weights):
        layer.set_weights([mean, variance * deviations, count])
        layer.finalize_state()


def _was_saved_with_two_rescalings(weights: PathLike) -> bool:
    if not h5py.is_hdf5(weights):
        return False
    with h5py.File(weights) as file:
        return "layers/rescaling_1" in file
