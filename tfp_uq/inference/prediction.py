"""`predict`: from a Keras model and images to `Predictions`."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfp_uq.errors import InputWarning
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.sampler import DEFAULT_DRAWS
from tfp_uq.layers.randomness import RandomSource, find_layers
from tfp_uq.predictions import Predictions
from tfp_uq.structure import frozen_graph, onnx_network  # noqa: F401 - registers layers that a study may hold
from tfp_uq.structure.ending import fit_for, task_of
from tfp_uq.structure.steps import require_model

# `predict` and `export` take a bare model. One that came from a study is still held to what the study knows.
_OF_STUDIES: weakref.WeakKeyDictionary[keras.Model, dict[str, Any]] = weakref.WeakKeyDictionary()


class NotStochasticWarning(InputWarning):
    pass


def predict(model: keras.Model, images: Any, *, draws: int = DEFAULT_DRAWS, seed: int = 0) -> Predictions:
    """Uncalibrated predictions under fixed weight draws. An image's answer does not depend on its batch.

    A study's model knows its training images, and adds the score `unfamiliarity`.

    Args:
        model: From images to logits, or to a softmax or a one-unit sigmoid. For `Cases` with several labels,
            to a logit or a sigmoid for each.
        images: `Cases`, an array `[case, height, width, channels]` of pixels from 0 to 255, `(images, labels)`,
            or batches of either from a `tf.data.Dataset`, a `PyDataset` or a generator. Other sizes are resized.
        draws: Taken in mirrored pairs, so best even. They are kept until the weights change.
        seed: Decides the draws.
    """
    predictor = predictor_of(model, draws, seed)
    if isinstance(images, np.ndarray | tuple | list):  # an array names no classes
        predictor = dataclasses.replace(predictor, task=predictor.task.named(()))
    given = predictor.given(images)
    predictions = dataclasses.replace(predictor, model=fit_for(model, given.task.link)).predict(given)
    if not find_layers(model, RandomSource):
        warnings.warn(
            f"Model '{model.name}' has nothing stochastic: it gives one draw, and its epistemic uncertainty is "
            "undefined (NaN). Use the layers of tfp_uq.layers, `models.to_laplace` or `models.to_bayesian`.",
            NotStochasticWarning,
            stacklevel=2,
        )
    return predictions


def predictor_of(model: keras.Model, draws: int, seed: int) -> Predictor:
    return Predictor(require_model(model), draws, seed, **_OF_STUDIES.get(model) or {"task": task_of(model)})


def remember(predictor: Predictor) -> None:
    """From now on, `predictor_of` its model knows what `predictor` does."""
    known = ("preprocessing", "task", "familiarity")
    _OF_STUDIES[predictor.model] = {name: getattr(predictor, name) for name in known}


@contextlib.contextmanager
def knowing_it_may_be_plain() -> Iterator[None]:
    """For callers that say in their own output that a model has nothing stochastic."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotStochasticWarning)
        yield
