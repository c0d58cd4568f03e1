"""A posterior for a trained model, with no more training."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfp_uq.data.given import Given, as_cases
from tfp_uq.errors import InputError
from tfp_uq.inputs.feeding import as_model_input
from tfp_uq.inputs.image.gate import check_finite
from tfp_uq.io.progress import bar
from tfp_uq.layers import curvature
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.structure.ending import with_logits
from tfp_uq.structure.last_layer import LastLayer
from tfp_uq.structure.rebuilding import copied
from tfp_uq.tasks import task_for
from tfp_uq.tasks.kinds import take_kind

_STRUCTURES = {"full": curvature.full_curvature, "kronecker": curvature.kronecker_curvature}
_FULL_BY_DEFAULT, _FULL_AT_MOST = 2048, 10_000  # weights: 16 and 400 MB
_CASES_AT_ONCE = 512


def to_laplace(
    model: keras.Model,
    training: Any,
    *,
    prior_precision: float | None = None,
    structure: str | None = None,
    multi_label: bool = False,
) -> keras.Model:
    """A copy of a trained model with a Gaussian posterior over its last dense layer (a Laplace approximation).

    It takes one pass over the training cases, and no weight changes. A final softmax or sigmoid is removed.

    Args:
        model: Functional or Sequential, nested or not. It is left unchanged.
        training: What the model was trained on, in any form that `predict` takes. Labels are not needed.
        prior_precision: One over the variance of the weights' prior. By default, the value with the greatest
            marginal likelihood, so no held-out cases are needed.
        structure: `"full"` keeps every pair of weights. `"kronecker"` is far smaller, and the same for two classes.
            By default it is full for more classes, up to 2,048 weights.
        multi_label: Each output has a sigmoid of its own. `Cases` say so themselves.
    """
    if prior_precision is not None and not 0 < prior_precision < math.inf:
        raise InputError(f"`prior_precision` must be positive. Received: prior_precision={prior_precision}")
    given = as_cases(training, task_for((), take_kind({"multi_label": multi_label})))
    model = with_logits(model, link=given.task.link)
    last = LastLayer(model, given.task)
    estimate = _STRUCTURES[_structure(structure, last)]
    found = estimate(_blocks(last, _features(last, model, given)), last.weights.shape)
    precision = prior_precision or curvature.likeliest_prior_precision(last.weights, found)
    settings = {name: getattr(last.layer, name) for name in ("name", "use_bias", "activation")}
    return copied(
        model, {last.layer: DenseLaplace.of(curvature.Gaussian(last.weights, found, float(precision)), **settings)}
    )


def _structure(asked: str | None, last: LastLayer) -> str:
    if asked is None:
        is_exact = last.task.link.free_outputs(len(last.offsets)) == 1
        return "full" if not is_exact and last.weights.size <= _FULL_BY_DEFAULT else "kronecker"
    if asked not in _STRUCTURES:
        raise InputError(f"`structure` must be 'full' or 'kronecker'. Received: structure={asked!r}")
    if asked == "full" and last.weights.size > _FULL_AT_MOST:
        raise InputError(f"A full matrix over {last.weights.size:,} weights is too large. Use structure='kronecker'.")
    return asked


def _features(last: LastLayer, model: keras.Model, given: Given) -> Iterator[np.ndarray]:
    count = 0
    with bar("Fitting the Laplace posterior", given.total) as progress:
        for chunk in given.chunks():
            check_finite(chunk)
            yield last.features(as_model_input(model, chunk))
            count += len(chunk)
            progress.update(len(chunk))
    if not count:
        raise InputError("There are no training images to fit the posterior on.")


def _blocks(last: LastLayer, chunks: Iterator[np.ndarray]) -> Iterator[curvature.Block]:
    """Many cases at a time, since each block passes over the whole matrix."""
    for first in chunks:
        parts = [first]
        while sum(map(len, parts)) < _CASES_AT_ONCE and (part := next(chunks, None)) is not None:
            parts.append(part)
        features = np.concatenate(parts)
        logits = features @ last.weights @ last.slopes + last.offsets
        if not np.isfinite(logits).all():
            raise InputError("The model's outputs are not finite. Did its training diverge?")
        yield features, last.slopes @ last.task.link.curvature(logits) @ last.slopes.T
