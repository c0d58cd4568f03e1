"""Writing an .onnx file, once it has been run and compared with `predict`."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tfp_uq.errors import InputError
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.runtime.contract import PIXELS, to_metadata
from tfp_uq.runtime.exported import ExportedStudy
from tfp_uq.serving.answering import Served
from tfp_uq.serving.checking import TOLERANCE, difference_from_predict, read_samples
from tfp_uq.serving.destination import ONNX_FILE, check_export_request
from tfp_uq.serving.onnx_graph import to_onnx
from tfp_uq.storage import staged
from tfp_uq.study import Study
from tfp_uq.study.monitoring import reference_of
from tfp_uq.study.record import ModelAccount, Record


def write_onnx(served: Served, study: Study | None, out: Path, card: str) -> float:
    """Returns the largest difference in probability from `predict`."""
    model = to_onnx(served)
    model.doc_string = card
    onnx.helper.set_model_props(model, _metadata(served, study))
    with staged(out / ONNX_FILE) as partial:
        partial.write_bytes(model.SerializeToString())
        difference = _check(partial, served)
        check_export_request(out, "onnx")  # again, since converting takes a while
    return difference


def _metadata(served: Served, study: Study | None) -> dict[str, str]:
    predictor, policy = served.predictor, served.policy
    if study is None:
        settings = policy.class_names, served.preprocessing, policy, predictor.draws, predictor.seed
        return to_metadata(Record(*settings, None, [], {}, [], [], {}, ModelAccount({}, {})), False, None)
    reference = None
    with contextlib.suppress(InputError):  # a study without its stored predictions can still predict
        reference = reference_of(study)[0]
    record = dataclasses.replace(study.record, preprocessing=served.preprocessing, policy=policy)
    return to_metadata(record, study.one_member, reference)


def _check(path: Path, served: Served) -> float:
    """Both ways of using the file: its own decisions, and its raw outputs as `predict` reads them."""
    images, policy = read_samples(served.preprocessing)[1], for_lone_images(served.policy)
    raw = served.predictor.predict_read(images)
    try:
        exported = ExportedStudy(path)
        # With an image of NaN among them, which must be referred and leave the others as they were.
        answer = _answer(exported.session, np.concatenate([images, np.full_like(images[:1], np.nan)]))
        again = exported.predictor.predict_read(images)
    except Exception as error:
        cause = str(error).replace(str(path), "the file").splitlines()[0][:400]
        raise InputError(f"The export was discarded, since ONNX Runtime cannot run it: {cause}") from error
    difference = difference_from_predict({name: rows[:-1] for name, rows in answer.items()}, "ONNX file", policy, raw)
    redone = np.abs(policy.apply(again).probabilities - policy.apply(raw).probabilities).max()
    same_scores = all(np.allclose(again.scores[name], raw.scores[name], 1e-2, 1e-3) for name in raw.scores)
    if not (
        redone <= TOLERANCE and same_scores and answer["refer"][-1] and not any(np.ravel(answer["prediction"][-1]))
    ):
        raise InputError("The export was discarded: the ONNX file does not answer as `predict` does.")
    return max(difference, float(redone))


def _answer(session: Any, images: np.ndarray) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {PIXELS: images}), strict=True))
