"""Posteriors for networks that were trained without one."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError, InputWarning
from tfp_uq.layers import Convolution2DReparameterization, DenseFlipout, MonteCarloDropout
from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.base import posteriors_of
from tfp_uq.layers.ensemble import FoldChoice, MemberChoice
from tfp_uq.layers.keras_private import as_functional
from tfp_uq.layers.randomness import RandomSource, find_layers
from tfp_uq.models.parts import posterior_options
from tfp_uq.structure.ending import ending_in_logits, ending_of, only_passing_on, with_logits
from tfp_uq.structure.rebuilding import copied, rebuilt
from tfp_uq.structure.steps import Steps, require_model

_DENSE_SETTINGS = ("name", "dtype", "units", "activation", "use_bias")
_CONVOLUTION_SETTINGS = (*_DENSE_SETTINGS, "filters", "kernel_size", "strides", "padding", "dilation_rate")


def to_bayesian(
    model: keras.Model,
    *,
    num_examples: int,
    layers: str = "all",
    delta: float = 0.1,
    beta: float = 0.01,
    **options: Any,
) -> keras.Model:
    """A Bayesian copy of a trained model, with priors centred on its weights (MOPED; Krishnan et al., 2020).

    Train it for a few epochs so that the widths are learned. A final softmax or sigmoid is removed.

    Args:
        model: Functional or Sequential, nested or not. It is left unchanged.
        layers: `"all"` converts each `Dense` and `Conv2D` that is neither frozen nor inside a custom layer;
            `"last"` only the last, and freezes the rest.
        delta: Each posterior starts with a standard deviation of `delta * |weight|`.
        beta, options: As for `bayesian_cnn` and `layers.BayesianLayer`.
    """
    if layers not in ("all", "last") or not delta > 0:
        raise ValueError(f"`layers` must be 'all' or 'last', and `delta` positive. Received: {layers!r}, {delta}")
    model = _unsquashed(model)
    convertible = [step.operation for step in Steps(model).steps if _is_convertible(step.operation)]
    chosen = convertible[-1:] if layers == "last" else [each for each in convertible if each.trainable] or convertible
    if not chosen:
        raise InputError(f"Model '{model.name}' has no Dense or Conv2D layer to convert.")
    posterior = posterior_options(num_examples, beta, anchored=True, **options)

    def bayesian(layer: keras.Layer) -> AffineLayer:
        is_dense, config = isinstance(layer, keras.layers.Dense), layer.get_config()
        kept = {
            name: config[name] for name in (_DENSE_SETTINGS if is_dense else _CONVOLUTION_SETTINGS) if name in config
        }
        kind = DenseFlipout if is_dense else Convolution2DReparameterization
        return kind(**kept, **{"trainable": layer.trainable or layers == "last", **posterior})

    successors = {layer: bayesian(layer) for layer in dict.fromkeys(chosen)}
    converted = copied(model, successors, freeze=layers == "last")
    for old, new in successors.items():
        _centre_on(
            new, [ops.convert_to_numpy(weight) for weight in (old.kernel, old.bias) if weight is not None], delta
        )
    return converted


def to_mc_dropout(model: keras.Model) -> keras.Model:
    """A copy of a model whose dropout `predict` draws. Whole channels are dropped; see `MonteCarloDropout`.

    A final softmax or sigmoid is removed.
    """
    unsquashed, steps = _unsquashed(model), Steps(model)
    on_probabilities = [] if unsquashed is model else only_passing_on(steps)
    layers = [step.operation for step in steps.steps if step not in on_probabilities]
    dropouts = [layer for layer in layers if isinstance(layer, keras.layers.Dropout) and layer.rate > 0]
    if not dropouts:
        raise InputError(f"Model '{model.name}' has no Dropout layer that can be reached. Use the Laplace posterior.")
    return copied(unsquashed, {layer: MonteCarloDropout(layer.rate, name=layer.name) for layer in dropouts})


def as_plain(model: keras.Model) -> keras.Model:
    """A copy that ends in logits, to be trained again."""
    return copied(_unsquashed(model), {})


def ensemble(members: Sequence[keras.Model]) -> keras.Model:
    """One model whose draws are its separately trained members. Members that share a name are renamed.

    It returns logits, whether the members end in logits, a softmax or a one-unit sigmoid.
    """
    return _joined(members, MemberChoice(name="member", dtype="float32"))


def cross_fitted(members: Sequence[keras.Model]) -> keras.Model:
    """An ensemble whose members share the draws in mirrored pairs. A draw runs its own member alone."""
    sources = [source for member in members for source in find_layers(member, RandomSource)]
    mirrors = not all(isinstance(source, MemberChoice) for source in sources)
    return _joined(members, FoldChoice(2 if mirrors else 1, name="member", dtype="float32"))


def last_member(model: keras.Model) -> keras.Model | None:
    """A cross-fitted model with only its last member, whose features it has. They share their weights."""
    choices = [step for step in Steps(model).steps if isinstance(step.operation, FoldChoice)]
    return rebuilt(model, {choices[-1].address: lambda _: [operator.itemgetter(-1)]}) if choices else None


def _joined(members: Sequence[keras.Model], choice: MemberChoice) -> keras.Model:
    members = [with_logits(member) for member in members]
    if len(members) < 2 or len({(member.input_shape, member.output_shape) for member in members}) > 1:
        raise ValueError("An ensemble needs two or more members with the same input and output shapes.")
    if len({member.name for member in members}) < len(members):
        for number, member in enumerate(members, start=1):
            member.name = f"{member.name}_{number}"
    pixels = keras.Input(members[0].input_shape[1:], name="pixels")
    return keras.Model(pixels, choice([member(pixels) for member in members]), name="ensemble")


def _unsquashed(model: keras.Model) -> keras.Model:
    """For a model that is to be trained again, so that even sigmoids of several units are removed."""
    if as_functional(require_model(model)) is None:
        raise InputError(f"Only a built Functional or Sequential model can be converted, which '{model.name}' is not.")
    ending = ending_of(model, Steps(model))
    try:
        ending.checked()
    except InputError as fault:
        if ending.is_hidden:
            raise
        warnings.warn(f"{fault} It was removed, so train the converted model.", InputWarning, stacklevel=3)
    return ending_in_logits(model, ending)


def _is_convertible(layer: keras.Layer) -> bool:
    if type(layer) is keras.layers.Conv2D:
        return layer.groups == 1 and layer.data_format == "channels_last"
    return type(layer) is keras.layers.Dense


def _centre_on(layer: AffineLayer, weights: list[np.ndarray], delta: float) -> None:
    for posterior, trained in zip(posteriors_of(layer), weights, strict=True):
        stddev = np.maximum(delta * np.abs(trained), 1e-3 * posterior.initial_stddev)
        posterior.centre.assign(trained)
        posterior.rho.assign((stddev + np.log(-np.expm1(-stddev))) / posterior.rho_scale)
        if posterior.anchor is not None:
            posterior.anchor.assign(trained)
