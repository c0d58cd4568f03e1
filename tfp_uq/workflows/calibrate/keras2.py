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
_ANY_SIDE = 32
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
    with contextlib.suppress(Exception):  # whatever Keras 3 cannot take, the graph holds
        return _rebuilt(old)
    if (specs := old.save_spec()) is None:
        raise InputError(f"Model '{old.name}' does not know its input. Call it on a batch of images first.")
    function = tf.function(lambda images: old(images, training=False)).get_concrete_function(specs[0][0])
    return graphs.as_model(function, _name(old))


def _rebuilt(old: Any) -> keras.Model:
    """Layer by layer, since Keras 3's own reader of old files fails on nested models and on most convolutions."""
    if not type(old).call.__module__.startswith("tf_keras."):
        raise TypeError(f"{old.name} is the user's own code.")
    tensors = {id(each): keras.Input(each.shape[1:]) for each in old.inputs}
    inputs, twins = list(tensors.values()), {}
    for layer, (args, kwargs), outputs in calls_of_keras_2(old):
        # Dropout that was left on is off, as in a Keras 3 model, until `--posterior dropout` draws it.
        if kwargs.get("training") and layer.weights:
            raise TypeError(f"{layer.name} may learn when it is called.")
        arguments = args, {name: value for name, value in kwargs.items() if name != "training"}
        if layer not in twins:
            twins[layer] = _rebuilt(layer) if isinstance(layer, tf_keras.Model) else _twin(layer, arguments)
        args, kwargs = tf.nest.map_structure(lambda leaf: tensors.get(id(leaf), leaf), arguments)
        tensors.update(zip(map(id, outputs), keras.tree.flatten(twins[layer](*args, **kwargs)), strict=True))
    outputs = [tensors[id(each)] for each in old.outputs]
    return keras.Model(*(each[0] if len(each) == 1 else each for each in (inputs, outputs)), name=_name(old))


def _twin(layer: Any, arguments: Any) -> keras.Layer:
    """Each is tried alone: the versions differ in small ways, which a whole model that is sure would hide."""
    kind, rng = getattr(keras.layers, type(layer).__name__), np.random.default_rng(0)
    if type(layer) is not getattr(tf_keras.layers, kind.__name__) or kind is keras.layers.Lambda:
        raise TypeError(f"{layer.name} is the user's own code.")
    known = [key for key in inspect.signature(kind.__init__).parameters if not key.endswith(_OF_TRAINING)]
    config = layer.get_config()
    if kind is keras.layers.LeakyReLU:
        config["negative_slope"] = config["alpha"]
    if kind is keras.layers.BatchNormalization:
        (config["axis"],) = layer.axis
    twin = kind(**{key: config[key] for key in known if key in config} | {"name": _name(layer)})

    def sample(leaf: Any) -> Any:
        if not tf.is_tensor(leaf):
            return leaf
        return tf.constant(rng.normal(0, 3, [1, *(side or _ANY_SIDE for side in leaf.shape[1:])]), tf.float32)

    args, kwargs = tf.nest.map_structure(sample, arguments)
    twin(*args, **kwargs)
    twin.set_weights(layer.get_weights())
    if kind is keras.layers.Normalization:
        twin.finalize_state()
    ours, theirs = (np.array(each(*args, **kwargs, training=False)) for each in (twin, layer))
    np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
    return twin


def _name(layer: Any) -> str:
    return layer.name.replace("/", "_")


def _parts(config: Any) -> Iterator[Any]:
    """Each dictionary, at any depth."""
    if isinstance(config, dict):
        yield config
    for inner in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _parts(inner)
