"""An .onnx file in place of a study, through ONNX Runtime. Imports neither TensorFlow nor Keras."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.exports.columns import named_inputs
from tfp_uq.exports.contract import PRODUCER, RAW_LOGITS, RAW_UNFAMILIARITY, from_metadata
from tfp_uq.inference.chunked import ChunkPredictor, NoImages
from tfp_uq.inputs.input import Input
from tfp_uq.io.onnx_runtime import open_session
from tfp_uq.io.progress import bar
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents
from tfp_uq.tasks import Task

_VALUES_IN_CACHE = 16 * 50 * 50 * 3


@dataclasses.dataclass(frozen=True, eq=False)
class OnnxPredictor(ChunkPredictor):
    session: Any
    preprocessing: Input
    task: Task

    def predict_chunks(self, chunks: Iterable[np.ndarray], total: int | None) -> Predictions:
        names = [each.name for each in self.session.get_outputs() if each.name in (RAW_LOGITS, RAW_UNFAMILIARITY)]
        length, parts = max(_VALUES_IN_CACHE // math.prod(filter(None, self.preprocessing.alone.shape)), 2), []
        own = self.session.get_inputs()[0].name
        with bar("Predicting", total) as progress:
            for chunk in chunks:
                images = np.asarray(chunk, np.float32)
                parts += [
                    self.session.run(names, named_inputs(self.preprocessing, own, images[at : at + length]))
                    for at in range(0, len(images), length)
                ]
                progress.update(len(images))
        if not parts:
            raise NoImages("There are no cases to predict.")
        raw = dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        scores = {"unfamiliarity": raw[RAW_UNFAMILIARITY]} if RAW_UNFAMILIARITY in raw else {}
        return Predictions(raw[RAW_LOGITS].swapaxes(0, 1), scores=scores, task=self.task)


class ExportedStudy(StudyContents):
    has_keras_model = False

    def __init__(self, path: Path, *, one_member: bool = False) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file.")
        try:
            self.session = open_session(path)
        except InputError:
            raise
        except Exception as error:
            cause = str(error).splitlines()[0][:300]
            raise InputError(f"{path} is damaged, or is not an ONNX file ({cause})") from None
        about = self.session.get_modelmeta()
        if about.producer_name != PRODUCER:
            raise InputError(
                f"{path} was written by '{about.producer_name}', so no referral rule is known to hold for it. "
                "Give a file as `tfp-uq export --format onnx` wrote it."
            )
        carried = from_metadata(about.custom_metadata_map, path)
        if one_member and not carried.one_member and carried.record.folds > 1:
            raise InputError(f"{path} holds the mean of all members. Export the study again with --one-member.")
        super().__init__(carried.record, path)
        self.one_member, self.arrays = carried.one_member, carried.arrays

    @property
    def predictor(self) -> Any:
        return OnnxPredictor(self.session, self.preprocessing, self.policy.task)
