"""What a study holds, whether it was just made or is read from its folder."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfp_uq.data.given import Listed, as_listed
from tfp_uq.errors import InputError
from tfp_uq.inference.familiarity import Familiarity
from tfp_uq.io.names import PARTS
from tfp_uq.io.startup import before_keras
from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions
from tfp_uq.study import format as files
from tfp_uq.study.migrations import stand_in_column
from tfp_uq.study.record import Record

if TYPE_CHECKING:
    from tfp_uq.inference.predictor import Predictor


class StudyContents:
    """Its `arrays` and `model` are read from `path` when first needed, unless they were set."""

    has_keras_model = True

    def __init__(self, record: Record, path: Path = Path()) -> None:
        self.record, self.path = record, path
        self.preprocessing, self.class_names = record.preprocessing, record.policy.class_names
        self.policy: Policy = record.policy
        self.draws, self.seed = record.draws, record.seed
        self.one_member = False

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        arrays = files.read_arrays(self.path)
        self.check_not_replaced()
        return arrays

    @functools.cached_property
    def familiarity(self) -> Familiarity:
        try:
            return Familiarity.from_arrays(files.under("familiarity/", self.arrays))
        except KeyError as error:
            raise InputError(f"{self.path / files.ARRAYS} is damaged: it lacks {error}.") from None

    @functools.cached_property
    def model(self) -> Any:
        """The `keras.Model`, from pixels to logits."""
        before_keras()
        from tfp_uq.inference.prediction import remember  # which also registers the layers
        from tfp_uq.models.conversion import last_member

        model = files.read_model(self.path)
        self.check_not_replaced()
        if self.one_member and self.record.folds > 1:
            model = last_member(model)
        remember(self._predictor_for(model))
        return model

    @property
    def predictor(self) -> Predictor:
        return self._predictor_for(self.model)

    def listed(self, images: Any, **sheet: Any) -> Listed:
        """Files, `Cases` or an array, to be read as this study reads them."""
        return as_listed(images, self.policy.task, self.preprocessing, **sheet)

    def predictions(self, part: str = "test") -> Predictions:
        """The stored, uncalibrated predictions of a part of the split; of `"train"`, a sample.

        A cross-fitted study's `"calibration"` cases are all those that it pooled, each as its held-out member saw it.
        """
        if part not in PARTS:
            raise InputError(f"The part must be one of {', '.join(PARTS)}, not '{part}'.")
        return self.unpacked(part)

    def certifying(self) -> Predictions:
        """The calibration cases, without any that an earlier release left on two sides of a given split."""
        cases, validation = self.predictions("calibration"), self.predictions("validation")
        leaks, is_leaked = self.record.audit.get("leaks") or {}, np.zeros(len(cases), bool)
        known = {"patient": leaks.get("patients", ()), "file": leaks.get("images", ()), "digest": ()}
        for column in known.keys() & cases.columns.keys():
            shared = {*known[column], *(validation.columns.get(column, ()) if column != "file" else ())} - {""}
            is_leaked |= pd.Series(cases.columns[column]).isin(shared).to_numpy()
        if is_leaked.all():
            raise InputError(
                "All of this study's calibration patients lie in other parts of its split too. Train again."
            )
        return cases[~is_leaked]

    @property
    def context_policy(self) -> Policy:
        self.policy.task.check_one_class("Slide context")
        if self.record.context is None:
            raise InputError(
                "This study has no slide context. A study learns it from patches that have places: IDC's file names, "
                "or a sheet with the columns x, y and patient."
            )
        return self.record.context

    def unpacked(self, prefix: str) -> Predictions:
        if f"{prefix}/logits" not in self.arrays:
            raise InputError(f"{self.path / files.ARRAYS} is damaged: it lacks the '{prefix}' predictions.")
        cases = files.unpacked(prefix, self.arrays, self.policy.task)
        if (name := stand_in_column(self.record.audit)) and name not in cases.columns:
            return cases.with_columns(**{name: cases.columns.get("patient")})
        return cases

    def with_record(self, **changes: Any) -> StudyContents:
        changed = StudyContents(dataclasses.replace(self.record, **changes), self.path)
        shared = ("arrays", *([] if self.one_member else ["model"]))
        vars(changed).update({name: value for name, value in vars(self).items() if name in shared})
        return changed

    def check_not_replaced(self) -> None:
        if files.read_record(self.path).identity != self.record.identity:
            raise InputError(f"{self.path} has been replaced by another study since it was opened. Open it again.")

    def _predictor_for(self, model: Any) -> Predictor:
        from tfp_uq.inference.predictor import Predictor

        return Predictor(model, self.draws, self.seed, self.preprocessing, self.policy.task, self.familiarity)
