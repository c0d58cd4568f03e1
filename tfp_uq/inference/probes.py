"""What a report asks of a model besides its predictions."""

from __future__ import annotations

import collections
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.data.cases import Cases, read_ahead
from tfp_uq.inference.gradcam import NoFeatureMap, explain_read
from tfp_uq.inference.predictor import Predictor
from tfp_uq.layers import BayesianLayer
from tfp_uq.layers.base import posteriors_of
from tfp_uq.layers.randomness import find_layers
from tfp_uq.predictions import Predictions, concatenated, sample_rows
from tfp_uq.tasks import Task

_SHIFTED_VALUES = 200 * 50 * 50 * 3
_GALLERY_DRAWS = 8


def shifted_predictions(predictor: Predictor, cases: Cases) -> dict[str, Predictions]:
    """Predictions for a sample of `cases` under each change, and for inputs with no content."""
    size = math.prod(filter(None, cases.input_shape))
    sample = cases[sample_rows(len(cases), int(np.clip(_SHIFTED_VALUES // size, 32, 200)))]
    changed, empty = (collections.defaultdict[str, list[Predictions]](list) for _ in range(2))
    for chunk in read_ahead(sample) if None in cases.input_shape else [sample.images()]:
        for gathered, batches in zip((changed, empty), cases.preprocessing.changes(chunk), strict=True):
            for name, batch in batches.items():
                gathered[name].append(predictor.predict_read(batch))
    labelled = {name: concatenated(parts).with_columns(label=sample.labels) for name, parts in changed.items()}
    return labelled | {name: concatenated(parts) for name, parts in empty.items()}


def posterior_summaries(model: keras.Model) -> list[dict[str, Any]]:
    """The widths of each Bayesian layer's kernel or alpha, and the first entry's mean and width."""
    summaries = []
    for layer in find_layers(model, BayesianLayer):
        for posterior in posteriors_of(layer)[:1]:
            mean, stddev = (ops.convert_to_numpy(value).ravel() for value in (posterior.mean(), posterior.stddev()))
            summaries.append(
                {
                    "layer": layer.name,
                    "weight": posterior.name,
                    "mean": float(mean[0]),
                    "stddev": float(stddev[0]),
                    "stddev_quantiles": np.quantile(stddev, [0.1, 0.5, 0.9]).tolist(),
                    "initial_stddev": posterior.initial_stddev,
                    "prior_stddev": posterior.prior.stddev,
                }
            )
    return summaries


def gallery_maps(
    model: keras.Model, images: np.ndarray, classes: np.ndarray, draws: int, seed: int, task: Task
) -> np.ndarray | None:
    if keras.backend.backend() not in ("tensorflow", "jax"):
        return None
    try:
        return explain_read(model, images, task, classes=classes, draws=min(draws, _GALLERY_DRAWS), seed=seed).mean
    except NoFeatureMap:
        return None
