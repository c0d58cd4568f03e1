"""Holding a written export to `predict`."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from tfp_uq.errors import InputError, InputWarning
from tfp_uq.exports.answering import Served
from tfp_uq.exports.savedmodel import SIGNATURES, whole_policy_signature
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.image.raster import UnreadableImage
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images, prepared
from tfp_uq.policy.settling import is_settled
from tfp_uq.predictions import Predictions

TOLERANCE = 1e-4


def sample_files(preprocessing: Preprocessing) -> list[bytes]:
    """Made-up images in each encoding that takes its own path through the graph."""
    rng, size = np.random.default_rng(0), preprocessing.size

    def texture(height: int, width: int) -> np.ndarray:
        return resize(rng.uniform(40, 240, (12, 12, 3)).astype(np.float32), (height, width))

    rotated = Image.Exif()
    rotated[ExifTags.Base.Orientation] = 6
    other = (3 * size[0] // 2 + 1, size[1] + 3)
    low, high = preprocessing.intensity if isinstance(preprocessing.intensity, tuple) else (0, 65535)
    deep = np.clip(low + texture(*other)[..., 0] * (high - low) / 255, 0, 65535)
    kinds: list[tuple[Any, str, dict[str, Any]]] = [
        (np.uint8(texture(*size)), "PNG", {}),
        (np.uint8(texture(*other)), "JPEG", {"exif": rotated}),
        (np.uint8(texture(*size)[..., 0]), "JPEG", {}),
        (np.uint16(deep), "PNG", {}),
    ]
    files = []
    for pixels, kind, options in kinds:
        Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
        files.append(content.getvalue())
    return files


def check_export(folder: Path, served: Served) -> float:
    """The largest difference in probability between the reloaded export and `predict`. An error if too large."""
    files, images = read_samples(served.preprocessing)
    raw = served.predictor.predict_read(images)
    policy, signatures = served.policy, tf.saved_model.load(str(folder)).signatures
    # One is asked twice: under a global seed, a model's own noise can be the same at every first call.
    differences = [
        _difference(signatures, SIGNATURES[takes][0], {takes: request}, for_lone_images(policy), raw)
        for takes, request in (("image_bytes", files), ("pixels", images), ("pixels", images))
    ]
    if (name := whole_policy_signature(policy, "pixels")) and policy.goals is not None:
        group = policy.groups[0].name if policy.groups else "one"
        columns = {column: [group] * len(raw) for column in (policy.goals.per, policy.goals.within) if column}
        cases = prepared(policy, dataclasses.replace(raw, columns=columns))
        request = {"pixels": images} | ({"group": [group] * len(cases)} if policy.groups else {})
        differences.append(_difference(signatures, name, request, policy, cases))
    return max(differences)


def _difference(signatures: Any, name: str, request: dict[str, Any], policy: Policy, raw: Predictions) -> float:
    answer = signatures[name](**{key: tf.constant(value) for key, value in request.items()})
    arrays = {key: value.numpy() for key, value in answer.items()}
    return difference_from_predict(arrays, f"`{name}` signature", policy, raw)


def difference_from_predict(answer: dict[str, np.ndarray], what: str, policy: Policy, raw: Predictions) -> float:
    local = policy.apply(raw)
    difference = float(np.abs(answer["probabilities"] - local.probabilities).max())
    refer = True if local.refer is None else local.refer
    same = (answer["prediction_index"] == local.task.indices(local.prediction)).reshape(len(raw), -1).all(axis=1)
    same &= answer["refer"] == refer
    if local.prediction_set is not None:
        same &= (answer["prediction_set"] == local.prediction_set).all(axis=1)
    if not (difference <= TOLERANCE and same[is_settled(policy, raw, 10 * TOLERANCE, 10 * TOLERANCE)].all()):
        raise InputError(
            f"The export was discarded: its {what} does not answer as `predict` does (probabilities "
            f"differ by {difference:.2g}). Is the model random outside tfp-uq's layers, or in mixed precision?"
        )
    return difference


def read_samples(preprocessing: Preprocessing) -> tuple[list[bytes], np.ndarray]:
    """The sample files that pass the gate, and their pixels. The first, being plain, always does."""
    images = {}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore", category=InputWarning):
        for content in sample_files(preprocessing):
            (path := Path(scratch, "sample")).write_bytes(content)
            with contextlib.suppress(UnreadableImage):
                images[content] = preprocessing.read(path)
    return list(images), np.stack(list(images.values()))
