"""Keras 2's models: as Keras 3 layers where those give the same answers, and otherwise as their graph."""

from __future__ import annotations

import contextlib
import inspect
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfp_uq.errors import InputError, gist
from tfp_uq.layers.keras_private import calls_of_keras_2
from tfp_uq.models import keras3
from tfp_uq.workflows.calibrate import graphs
from tfp_uq.workflows.calibrate.formats import stored_config

_WAY_OUT = "Where the model does load, save it as a SavedModel with `model.save('folder')`, and give that folder."
_KNOWN = ("keras", "tf_keras", "builtins")
_OF_TRAINING = ("initializer", "regularizer", "constraint")


def load(path: Path) -> keras.Model:
    parts = list(_parts(stored_config(path)[1]))
    if any(part.get("class_name") in ("Lambda", "__lambda__") for part in parts):
        raise InputError(f"{path} cannot be loaded: it holds a Lambda layer's code, which is never run. {_WAY_OUT}")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            suffix = ".h5" if h5py.is_hdf5(path) else ".keras"
            old = tf_keras.models.load_model(shutil.copy(path, f"{scratch}/model{suffix}"), compile=False)
    except Exception as error:  # a damaged file can raise any kind
        own = (part.get("class_name") for part in parts if not str(part.get("module") or "keras").startswith(_KNOWN))
        missing = keras3.stranger_in(error) or next(own, None)
        cause = f"it uses '{missing}', which is not part of Keras" if missing else f"it may be damaged ({gist(error)})"
        raise InputError(f"{path} cannot be loaded: {cause}. {_WAY_OUT}") from error
    return converted(old)


def converted(old: Any) -> keras.Model:
    if (specs := old.save_spec()) is None:
        raise InputError(f"Model '{old.name}' does not know its input. Call it on a batch of images first.")
    function = tf.function(lambda images: old(images, training=False)).get_concrete_function(specs[0][0])
    with contextlib.suppress(Exception):  # whatever Keras 3 cannot take, the graph holds
        new, images = _rebuilt(old), graphs.probes(graphs.image_input(function))
        pairs = zip(*(keras.tree.flatten(each(images, training=False)) for each in (new, old)), strict=True)
        if all(np.allclose(ours, theirs, rtol=1e-3, atol=1e-5) for ours, theirs in pairs):
            return new
    return graphs.as_model(function, old.name)


def _rebuilt(old: Any) -> keras.Model:
    """Layer by layer, since Keras 3's own reader of old files fails on nested models and on most convolutions."""
    tensors = {id(each): keras.Input(each.shape[1:]) for each in old.inputs}
    inputs, twins = list(tensors.values()), {}
    for layer, arguments, outputs in calls_of_keras_2(old):
        is_new, is_model = layer not in twins, isinstance(layer, tf_keras.Model)
        if is_new:
            twins[layer] = _rebuilt(layer) if is_model else _twin(layer)
        args, kwargs = tf.nest.map_structure(lambda leaf: tensors.get(id(leaf), leaf), arguments)
        tensors.update(zip(map(id, outputs), keras.tree.flatten(twins[layer](*args, **kwargs)), strict=True))
        if is_new and not is_model:
            twins[layer].set_weights(layer.get_weights())
            if isinstance(twins[layer], keras.layers.Normalization):
                twins[layer].finalize_state()
    outputs = [tensors[id(each)] for each in old.outputs]
    return keras.Model(*(each[0] if len(each) == 1 else each for each in (inputs, outputs)), name=_name(old))


def _twin(layer: Any) -> keras.Layer:
    kind = getattr(keras.layers, type(layer).__name__)
    if type(layer) is not getattr(tf_keras.layers, kind.__name__) or kind is keras.layers.Lambda:
        raise TypeError(f"{layer.name} is the user's own code.")
    known = inspect.signature(kind.__init__).parameters
    settings = {
        key: value for key, value in layer.get_config().items() if key in known and not key.endswith(_OF_TRAINING)
    }
    if kind is keras.layers.BatchNormalization:
        (settings["axis"],) = layer.axis
    return kind(**settings | {"name": _name(layer)})


def _name(layer: Any) -> str:
    return layer.name.replace("/", "_")


def _parts(config: Any) -> Iterator[Any]:
    """Each dictionary, at any depth."""
    if isinstance(config, dict):
        yield config
    for inner in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _parts(inner)
