"""A frozen trunk's features, computed once for training, prediction and every fold."""

from __future__ import annotations

import copy
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, read_ahead, source_of, without_columns
from tfp_uq.inference.feature_cache import FeatureCache
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.feeding import chunk_length
from tfp_uq.io.progress import bar
from tfp_uq.io.storage import staged
from tfp_uq.layers.views import views_of


class Encoder:
    """A frozen trunk, as a function from prepared cases to their features. Each of its views is cached by itself."""

    def __init__(self, trunk: keras.Model) -> None:
        self._views = [_View(view) for view in views_of(trunk)]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return np.mean([view(images) for view in self._views], axis=0)

    def cached(self, images: np.ndarray) -> np.ndarray:
        return self.by_view(images).mean(axis=1)

    def by_view(self, images: np.ndarray) -> np.ndarray:
        """`[case, view, feature]`, through the cache."""
        return np.stack([view.cached(images) for view in self._views], axis=1)


class _View:
    def __init__(self, trunk: keras.Model) -> None:
        self.trunk, self._sampler = trunk, Sampler(trunk, 1, 0)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """A batch's length decides the order of sums, so all have one: the last bits must not depend on the cache."""
        length = max(chunk_length(self.trunk.input_shape[1:]) // 5, 4)
        filled = np.concatenate([images, np.zeros_like(images, shape=(-len(images) % length, *images.shape[1:]))])
        return np.concatenate([self._run(batch) for batch in np.split(filled, len(filled) // length)])[: len(images)]

    def cached(self, images: np.ndarray) -> np.ndarray:
        return images.reshape(len(images), -1) if _is_empty(self.trunk) else self._cache.features(images, self)

    @functools.cached_property
    def _cache(self) -> FeatureCache:
        """Known by the weights, and the answer to one made-up image, which shows settings such as the normalisation."""
        probe = np.random.default_rng(0).uniform(0, 255, (1, *self.trunk.input_shape[1:])).astype(np.float32)
        known = (str(probe.shape).encode(), self._run(probe).tobytes(), weights_digest(self.trunk).encode())
        return FeatureCache(hashlib.sha256(b"".join(known)).digest())

    def _run(self, images: np.ndarray) -> np.ndarray:
        return self._sampler(images)[0][0]


class FrozenFeatures:
    """The features of some cases, and so of any subset. `saved` is a file that keeps them for a resumed run."""

    def __init__(self, trunk: keras.Model, cases: Cases | Sequence[Cases], saved: Path | None = None) -> None:
        self.trunk = trunk
        self.facts: dict[str, str] = {}  # for a report
        # Holding them keeps their ids their own.
        self._parts = [without_columns(part) for part in ([cases] if isinstance(cases, Cases) else cases)]
        self._rows = pd.Index([key for part in self._parts for key in _keys(part)], tupleize_cols=False)
        if saved is not None and saved.exists():
            with np.load(saved) as stored:
                self._features, self._statistics = stored["features"], stored["statistics"]
        else:
            self._features, self._statistics = self._computed()
            if saved is not None and not _is_empty(trunk):
                with staged(saved) as partial:
                    np.savez(partial, features=self._features, statistics=self._statistics)
        if not (first := ~self._rows.duplicated()).all():
            self._rows, self._features = self._rows[first], self._features[first]
            self._statistics = self._statistics[first]

    def plain(self) -> FrozenFeatures:
        """Those of the trunk's first view alone."""
        plain = copy.copy(self)
        vars(plain).update(trunk=views_of(self.trunk)[0], _features=self._features[:, :1])
        return plain

    def covers(self, cases: Cases) -> bool:
        return bool((self._positions(cases) >= 0).all())

    def of(self, cases: Cases) -> np.ndarray:
        """With any covariates, as the head takes them."""
        own = self._features[self._positions(cases)].mean(axis=1)
        return source_of(cases).joined(own, cases.table.index, cases.preprocessing)

    def statistics_of(self, cases: Cases) -> np.ndarray:
        """Of the pixels, for a familiarity that is fitted now."""
        return self._statistics[self._positions(cases)]

    def _positions(self, cases: Cases) -> np.ndarray:
        return self._rows.get_indexer(pd.Index(_keys(cases), tupleize_cols=False))

    def _computed(self) -> tuple[np.ndarray, np.ndarray]:
        encoder, statistics, done = Encoder(self.trunk), [], 0
        features = np.empty((len(self._rows), len(views_of(self.trunk)), self.trunk.output_shape[-1]), np.float32)
        with bar("Computing features", len(self._rows)) as progress:
            for images in (chunk for part in self._parts for chunk in read_ahead(part)):
                features[done : (done := done + len(images))] = encoder.by_view(images)
                statistics.append(self._parts[0].preprocessing.statistics(images))
                progress.update(len(images))
        return features, np.concatenate(statistics)


def weights_digest(trunk: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in trunk.get_weights():
        digest.update(np.ascontiguousarray(weight).data)
    return digest.hexdigest()


def _is_empty(trunk: keras.Model) -> bool:
    return isinstance(trunk.layers[-1], keras.layers.Flatten) and trunk.layers[-1].input is trunk.inputs[0]


def _keys(cases: Cases) -> list[tuple[int, int, int]]:
    source, rule = id(source_of(cases)), hash(cases.preprocessing.alone)
    return [(source, rule, row) for row in cases.table.index]
