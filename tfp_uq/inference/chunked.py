"""From files and arrays to predictions, whatever runs the model. Imports no Keras."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable

import numpy as np

from tfp_uq.data.given import Given, Listed
from tfp_uq.errors import InputError
from tfp_uq.inputs.feeding import in_chunks
from tfp_uq.predictions import Predictions


class NoImages(InputError):
    pass


class ChunkPredictor(abc.ABC):
    @abc.abstractmethod
    def predict_chunks(self, chunks: Iterable[np.ndarray], total: int | None) -> Predictions:
        """For batches of images that have passed the gate. Raises `NoImages` if there is none."""

    def predict_read(self, images: np.ndarray) -> Predictions:
        """For an array that has passed the gate."""
        return self.predict_chunks(in_chunks(images), len(images))

    def predict_given(self, given: Given) -> Predictions:
        return labelled(self.predict_chunks(given.chunks(), given.total), given)

    def predict_files(self, files: Listed) -> Predictions | None:
        """For those that can be read, if any."""
        try:
            return self.predict_given(files)
        except NoImages:
            return None


def labelled(predictions: Predictions, given: Given) -> Predictions:
    """Not `with_columns`: a user's column may have the name of an argument."""
    return dataclasses.replace(predictions.with_task(given.task), columns=given.columns)
