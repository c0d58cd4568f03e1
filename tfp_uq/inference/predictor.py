"""The predictor: all that decides an image's answer, in one object."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from tfp_uq.data.cases import Cases, as_seen_by, columns_of
from tfp_uq.data.codings import coding_of
from tfp_uq.data.feeds import Feed, is_feed
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.inference.chunked import ChunkPredictor, NoImages, with_table
from tfp_uq.inference.familiarity import Familiarity
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.inputs import as_model_input, in_chunks, input_shape_of, read_ahead
from tfp_uq.inference.sampler import DEFAULT_DRAWS, Sampler, sampler_for
from tfp_uq.inputs.image.gate import check_finite, check_pixels
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.image.statistics import pixel_statistics
from tfp_uq.io.progress import bar
from tfp_uq.predictions import Predictions, sample_rows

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
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] = ()
    familiarity: Familiarity | None = None
    frozen: FrozenFeatures | None = None

    def predict(self, images: Any) -> Predictions:
        """For `Cases`, Keras's data, an array on the model's own scale, or `(array, labels)`."""
        if isinstance(images, Cases):
            return self._labelled(self._gathered(self._observe_cases(images)), images.class_names, columns_of(images))
        if is_feed(images):
            feed = Feed(images)
            unlabelled = self.predict_chunks(map(self.gated, feed), None)
            return self._labelled(unlabelled, feed.class_names, {"label": feed.labels})
        array, labels = images if isinstance(images, tuple) and len(images) == 2 else (images, None)
        return self.predict_chunks(self._array_chunks(array), len(array)).with_columns(label=labels)

    def predict_chunks(self, chunks: Iterable[np.ndarray], total: int | None) -> Predictions:
        """For batches of images that have passed the gate."""
        return self._gathered(self._observe(chunks, total))

    def familiar_with(self, training: Cases | np.ndarray) -> Predictor:
        """Having learned what training images look like, from a sample of them."""
        sample = training[sample_rows(len(training), _FAMILIARITY_SAMPLE)]
        observed = dataclasses.replace(self, familiarity=None).observe(sample)
        assert observed.statistics is not None
        return dataclasses.replace(self, familiarity=Familiarity.fit(observed.statistics, observed.features))

    def observe(self, images: Cases | np.ndarray) -> Observed:
        """Logits, with what familiarity is judged by."""
        if isinstance(images, Cases):
            parts = self._observe_cases(images, in_full=True)
        else:
            parts = self._observe(self._array_chunks(images), len(images), in_full=True)
        logits, statistics, features = zip(*parts, strict=True)
        return Observed(np.concatenate(logits, axis=1), np.concatenate(statistics), np.concatenate(features))

    def _observe_cases(self, cases: Cases, in_full: bool = False) -> Iterable[Observed]:
        if self.frozen is None or not self.frozen.covers(cases):
            return self._observe(read_ahead(cases), len(cases), in_full)
        # Nested as in the whole model, since a source's place among the layers seeds its draws.
        nested = keras.Sequential([keras.Input(self.frozen.trunk.output_shape[1:]), self.model.layers[-1]])
        head = sampler_for(nested, self.draws, self.seed)
        logits, features = head(self.frozen.of(cases), with_features=True)
        return [Observed(logits, self.frozen.statistics_of(cases), features)]

    def _observe(self, chunks: Iterable[np.ndarray], total: int | None, in_full: bool = False) -> Iterator[Observed]:
        sampler: Sampler | None = None
        in_full = in_full or self.familiarity is not None
        describe: Any = pixel_statistics if self.familiarity is None else self.familiarity.statistics
        with bar("Predicting", total) as progress:
            for chunk in chunks:
                images = as_model_input(self.model, chunk)
                if not self.model.built:
                    self.model(images[:1])
                sampler = sampler or sampler_for(self.model, self.draws, self.seed)
                logits, features = sampler(images, with_features=in_full)
                yield Observed(logits, describe(images) if in_full else None, features)
                progress.update(len(images))

    def _gathered(self, parts: Iterable[Observed]) -> Predictions:
        logits, unfamiliarity = [], []
        for part in parts:
            logits.append(part.logits)
            if self.familiarity is not None:
                unfamiliarity.append(self.familiarity.score(part.statistics, part.features))
        if not logits:
            raise NoImages("There are no images to predict.")
        scores = {"unfamiliarity": np.concatenate(unfamiliarity)} if unfamiliarity else {}
        return Predictions(np.concatenate(logits, axis=1), self.class_names, scores=scores)

    def _labelled(self, predictions: Predictions, names: Sequence[str], columns: dict[str, Any]) -> Predictions:
        """Labels that count through `names` are numbered again, where the model's own class order is known."""
        if names and not self.class_names:
            predictions = dataclasses.replace(predictions, class_names=names)
        elif names and columns["label"] is not None:
            columns = columns | {"label": coding_of(self.class_names).renumbered(columns["label"], names)}
        return with_table(predictions, columns)

    def _array_chunks(self, images: Any) -> Iterator[np.ndarray]:
        array = np.asarray(images)
        if array.dtype.kind not in "biuf" or array.ndim < 2:
            raise InputError(f"Expected an array of images, not {array.dtype} {array.shape}. `data.load` reads files.")
        if array.shape == tuple(input_shape_of(self.model) or ()):
            raise InputError(f"Expected a batch of images, but got one of shape {array.shape}. Pass `image[None]`.")
        return in_chunks(self.gated(array))

    def gated_cases(self, cases: Cases) -> Cases:
        """To be read by this predictor's own rule, and so through the gate, if it has one."""
        return cases if self.preprocessing is None else as_seen_by(cases, self.preprocessing, cases.class_names)

    def gated(self, images: np.ndarray) -> np.ndarray:
        check_finite(images)
        if self.preprocessing is not None:
            check_pixels(images, self.preprocessing)
        elif any(layer.name == "normalize" for layer in self.model.layers):  # ours, but perhaps for another scale
            try:
                check_pixels(images, None)
            except InputError as doubt:
                warnings.warn(str(doubt), InputWarning, stacklevel=2)
        return images
