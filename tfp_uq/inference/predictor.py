"""The predictor: all that decides an image's answer, in one object."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from tfp_uq.data.cases import Cases
from tfp_uq.data.given import Given, as_cases
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.inference.chunked import ChunkPredictor, NoImages, labelled
from tfp_uq.inference.familiarity import Familiarity
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.sampler import DEFAULT_DRAWS, Sampler, sampler_for
from tfp_uq.inputs.feeding import as_model_input, input_shape_of
from tfp_uq.inputs.image.gate import check_finite, check_pixels
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.input import Input
from tfp_uq.io.progress import bar
from tfp_uq.predictions import Predictions, sample_rows
from tfp_uq.tasks import Task, task_for

_FAMILIARITY_SAMPLE = 4000


class Observed(NamedTuple):
    logits: np.ndarray
    statistics: np.ndarray | None  # of the pixels
    features: np.ndarray  # what the last layer reads


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor(ChunkPredictor):
    """A model under fixed draws, and what is known of its training. A bare model has only the first three.

    Attributes:
        frozen: The features of some cases, where the model is a frozen trunk and a head. They only save time.
    """

    model: keras.Model
    draws: int = DEFAULT_DRAWS
    seed: int = 0
    preprocessing: Input | None = None
    task: Task = dataclasses.field(default_factory=task_for)
    familiarity: Familiarity | None = None
    frozen: FrozenFeatures | None = None

    def predict(self, images: Any) -> Predictions:
        """For `Cases`, Keras's data, an array on the model's own scale, or `(array, labels)`."""
        given = as_cases(images, self.task, check=self.check)
        return labelled(self._gathered(self._observe_given(given)), given)

    def given(self, images: Any) -> Given:
        """As `predict` takes them, but `Cases` are read by this predictor's own rule, if it has one."""
        return as_cases(images, self.task, self.preprocessing, self.check)

    def predict_chunks(self, chunks: Iterable[np.ndarray], total: int | None) -> Predictions:
        """For batches of images that have passed the gate."""
        return self._gathered(self._observe(chunks, total))

    def familiar_with(self, training: Cases | np.ndarray) -> Predictor:
        """Having learned what training images look like, from a sample of them."""
        sample = training[sample_rows(len(training), _FAMILIARITY_SAMPLE)]
        observed = dataclasses.replace(self, familiarity=None).observe(sample)
        assert observed.statistics is not None
        own = observed.features[:, : -self.preprocessing.added or None] if self.preprocessing else observed.features
        return dataclasses.replace(self, familiarity=Familiarity.fit(observed.statistics, own))

    def observe(self, images: Cases | np.ndarray) -> Observed:
        """Logits, with what familiarity is judged by."""
        parts = self._observe_given(as_cases(images, check=self.check), in_full=True)
        logits, statistics, features = zip(*parts, strict=True)
        return Observed(np.concatenate(logits, axis=1), np.concatenate(statistics), np.concatenate(features))

    def _observe_given(self, given: Given, in_full: bool = False) -> Iterable[Observed]:
        if (cases := given.cases) is None or self.frozen is None or not self.frozen.covers(cases):
            return self._observe(given.chunks(), given.total, in_full)
        # Nested as in the whole model, since a source's place among the layers seeds its draws.
        nested = keras.Sequential([keras.Input(self.model.layers[-1].input_shape[1:]), self.model.layers[-1]])
        head = sampler_for(nested, self.draws, self.seed)
        logits, features = head(self.frozen.of(cases), with_features=True)
        return [Observed(logits, self.frozen.statistics_of(cases), features)]

    def _observe(self, chunks: Iterable[np.ndarray], total: int | None, in_full: bool = False) -> Iterator[Observed]:
        sampler: Sampler | None = None
        in_full = in_full or self.familiarity is not None
        with bar("Predicting", total) as progress:
            for chunk in chunks:
                images = as_model_input(self.model, chunk)
                if not self.model.built:
                    self.model(images[:1])
                sampler = sampler or sampler_for(self.model, self.draws, self.seed)
                logits, features = sampler(images, with_features=in_full)
                yield Observed(logits, self.statistics(images) if in_full else None, features)
                progress.update(len(images))

    def _gathered(self, parts: Iterable[Observed]) -> Predictions:
        logits, unfamiliarity = [], []
        for part in parts:
            logits.append(part.logits)
            if self.familiarity is not None:
                unfamiliarity.append(self.familiarity.score(part.statistics, part.features))
        if not logits:
            raise NoImages("There are no cases to predict.")
        scores = {"unfamiliarity": np.concatenate(unfamiliarity)} if unfamiliarity else {}
        return Predictions(np.concatenate(logits, axis=1), scores=scores, task=self.task)

    def statistics(self, images: Any, xp: Any = np) -> Any:
        """Those of the input that its familiarity is, or will be, judged by."""
        own = (self.preprocessing or Preprocessing()).statistics
        return (own if self.familiarity is None else self.familiarity.statistics(own))(images, xp)

    def check(self, images: np.ndarray) -> None:
        if images.shape == tuple(input_shape_of(self.model) or ()):
            raise InputError(f"Expected a batch, but got one case of shape {images.shape}. Pass `case[None]`.")
        check_finite(images)
        if self.preprocessing is not None:
            self.preprocessing.check(images)
        elif any(layer.name == "normalize" for layer in self.model.layers):  # ours, but perhaps for another scale
            try:
                check_pixels(images, None)
            except InputError as doubt:
                warnings.warn(str(doubt), InputWarning, stacklevel=2)
