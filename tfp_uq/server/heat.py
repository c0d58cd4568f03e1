"""The heat map of a judged case: where the evidence for the model's answer lies."""

from __future__ import annotations

import contextlib
import json
import threading

import numpy as np
import pandas as pd
import scipy

from tfp_uq.errors import InputError
from tfp_uq.plots import planes
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions
from tfp_uq.server.reading import encoded_picture
from tfp_uq.server.service import Service
from tfp_uq.server.store import unpacked
from tfp_uq.study.contents import StudyContents

_CELLS = 36  # about so many are covered in turn
_ONE_AT_A_TIME = threading.Lock()


def heat_map(service: Service, number: int, position: int) -> bytes | None:
    from matplotlib import colormaps

    study, rule = service.study, service.study.preprocessing
    query = """SELECT columns, prepared FROM members JOIN cases ON id = case_id
        WHERE id = ? AND position = ? AND study = ? AND NOT waiting AND prepared IS NOT NULL"""
    if not rule.has_pictures or not (found := service.store.rows(query, number, position, service.watch.name)):
        return None
    own = unpacked(found[0]["prepared"])
    encoded = rule.encoded(pd.DataFrame([json.loads(found[0]["columns"])]).add_prefix("sheet_"))
    with _ONE_AT_A_TIME:
        heat = _evidence(study, own, encoded)[..., None]
    if planes.has_depth(own):
        point = planes.crossing(own, heat[..., 0])
        own, heat = (np.nan_to_num(planes.as_one(each, point)) for each in (own, heat))
    grey = own.mean(axis=-1, keepdims=True)
    return encoded_picture(0.45 * grey + 0.55 * 255 * colormaps["inferno"](heat[..., 0])[..., :3])


def _evidence(study: StudyContents, own: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """From 0 to 1: Grad-CAM or, where the model gives no gradients, what is lost by covering each part in turn."""
    rule, task = study.preprocessing, study.policy.task

    def predicted(cases: np.ndarray) -> Predictions:
        return study.predictor.predict_read(rule.joined(cases, encoded.repeat(len(cases), axis=0)))

    decided = for_lone_images(study.policy).apply(raw := predicted(own[None]))
    explained = task.explained(decided.probabilities, decided.prediction)
    if study.has_keras_model:
        from tfp_uq.inference.gradcam import explain_read

        with contextlib.suppress(InputError):
            joined = rule.joined(own[None], encoded)
            return explain_read(study.model, joined, task, classes=explained, draws=study.draws, seed=study.seed).mean[
                0
            ]
    sides = own.shape[:-1]
    count = round(_CELLS ** (1 / len(sides)))
    cells = np.ravel_multi_index(np.ix_(*(np.arange(side) * count // side for side in sides)), [count] * len(sides))
    is_covered = cells == np.arange(cells.max() + 1).reshape(-1, *[1] * len(sides))
    covered = predicted(np.where(is_covered[..., None], own.mean(axis=tuple(range(len(sides)))), own))
    before, after = (task.link.evidence(each.logits.mean(axis=0))[:, explained[0]] for each in (raw, covered))
    lost = scipy.ndimage.gaussian_filter(np.maximum(before - after, 0)[cells], np.array(sides) / count / 2)
    return lost / (lost.max() or 1)
