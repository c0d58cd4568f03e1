"""From files and arrays to predictions, whatever runs the model. Imports no Keras."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfp_uq.data.unlabelled import Unlabelled
from tfp_uq.errors import InputError
from tfp_uq.inference.inputs import chunk_length, in_chunks, prefetched
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.predictions import Predictions


class NoImages(InputError):
    pass


class ChunkPredictor(abc.ABC):
    preprocessing: Preprocessing | None

    @abc.abstractmethod
    def predict_chunks(self, chunks: Iterable[np.ndarray], total: int | None) -> Predictions:
        """For batches of images that have passed the gate. Raises `NoImages` if there is none."""

    def predict_read(self, images: np.ndarray) -> Predictions:
        """For an array that has passed the gate."""
        return self.predict_chunks(in_chunks(images), len(images))

    def predict_files(self, files: Unlabelled) -> Predictions | None:
        """For those that can be read, if any."""
        assert self.preprocessing is not None
        chunks = prefetched(files.chunks(self.preprocessing, chunk_length(self.preprocessing.size)))
        try:
            predictions = self.predict_chunks(chunks, len(files.table))
        except NoImages:
            return None
        return with_table(predictions, {name: column.to_numpy() for name, column in files.readable.items()})


def with_table(predictions: Predictions, columns: dict[str, Any]) -> Predictions:
    """Not `with_columns`: a user's column may have the name of an argument."""
    return dataclasses.replace(predictions, columns=columns)
