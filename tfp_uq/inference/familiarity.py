"""How far a case lies from the training cases, in two views: statistics of its input, and the network's features."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tfp_uq.formulas import FOREIGN, Array
from tfp_uq.inputs.image.statistics import first_statistics
from tfp_uq.io.threads import one_blas_thread

_AXES = 64
_SAMPLES_PER_COMPONENT = 50
_LEAST_SPREAD = 0.01  # of a pixel statistic; one that never varied must not magnify rounding errors


@dataclasses.dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian with a few principal axes and one variance for all other directions."""

    mean: np.ndarray
    axes: np.ndarray  # [dimension, axis]
    variances: np.ndarray  # of each axis, then of the other directions
    typical: np.ndarray  # the log distances that score 0 and 1

    @classmethod
    def fit(cls, samples: np.ndarray) -> Gaussian:
        from sklearn.utils.extmath import randomized_svd

        mean = samples.mean(axis=0)
        centred = (samples - mean).astype(float)
        count = max(min(_AXES, samples.shape[1], len(samples) // 4), 1)
        _, singular, axes = randomized_svd(centred, count, random_state=0)
        total = np.square(centred).sum()
        rest = max(total - np.square(singular).sum(), 0) / max(samples.shape[1] - count, 1)
        variances = (np.append(np.square(singular), rest) + 1e-4 * total / samples.shape[1]) / len(samples) + 1e-8
        return cls(*(np.asarray(part, np.float32) for part in (mean, axes.T, variances, [0, 1])))

    def score(self, samples: Array, xp: Any = np) -> Array:
        """The log Mahalanobis distance, on the scale of `typical`."""
        centred = samples - self.mean
        along = xp.matmul(centred, self.axes)
        across = centred - xp.matmul(along, self.axes.T)
        distance = xp.sum(xp.square(along) / self.variances[:-1], axis=-1)
        distance = distance + xp.sum(xp.square(across), axis=-1) / self.variances[-1]
        return _scaled(distance, self.typical, xp)


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture:
    """A few Gaussians, so that rare images such as near-blank ones do not stretch the Gaussian of the usual ones."""

    mean: np.ndarray
    whitening: np.ndarray  # [statistic, component * axis]
    centres: np.ndarray  # [component, axis], whitened
    penalties: np.ndarray  # added to each component's squared distance: more for a broad or a rare one
    typical: np.ndarray  # the log distances that score 0 and 1

    @classmethod
    def fit(cls, samples: np.ndarray, most_components: int = 16) -> Mixture:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import BayesianGaussianMixture

        mean, spread = samples.mean(axis=0, dtype=float), np.hypot(samples.std(axis=0, dtype=float), _LEAST_SPREAD)
        scaled = (samples - mean) / spread
        count, width = scaled.shape
        # The prior gives each component the shape of all the samples, until it has enough of its own. The fewer the
        # samples, the less their correlations are trusted.
        floor = 0.001 + 0.1 * (width / count) ** 2 + np.square(_LEAST_SPREAD / 4 / spread)
        mixture = BayesianGaussianMixture(
            n_components=min(max(count // _SAMPLES_PER_COMPONENT, 1), most_components),
            covariance_prior=width / 2 * (scaled.T @ scaled / count + np.diag(floor)),
            weight_concentration_prior_type="dirichlet_distribution",
            reg_covar=0.003,
            max_iter=10,
            random_state=0,
        )
        with one_blas_thread(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a few steps describe the samples well enough
            mixture.fit(scaled if count > 1 else scaled.repeat(2, axis=0))
        factors = mixture.precisions_cholesky_
        heights = np.log(mixture.weights_) + np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        centres = np.einsum("ci,cij->cj", mixture.means_, factors)
        parts = mean, np.hstack(factors / spread[:, None]), centres, 2 * (heights.max() - heights), [0, 1]
        return cls(*(np.asarray(part, np.float32) for part in parts))

    def score(self, samples: Array, xp: Any = np) -> Array:
        """The log of the penalized distance to the likeliest component, on the scale of `typical`."""
        whitened = xp.reshape(xp.matmul(samples - self.mean, self.whitening), (-1, *self.centres.shape))
        distances = xp.sum(xp.square(whitened - self.centres), axis=-1) + self.penalties
        return _scaled(xp.min(distances, axis=-1), self.typical, xp)


def _scaled(distance: Array, typical: np.ndarray, xp: Any) -> Array:
    return (xp.log(distance + 1) - typical[0]) / (typical[1] - typical[0])


View = TypeVar("View", bound=Gaussian | Mixture)

# The views share one allowance of false flags. The pixels get most of it: an image in the right colours is only a
# little way out there, while what the features do notice is usually far out.
_FEATURES_WEIGHT = 0.65
_SCALING_SAMPLE = 500


@dataclasses.dataclass(frozen=True, eq=False)
class Familiarity:
    """Where training images lie, in pixel statistics and in the network's last features."""

    pixels: Mixture | Gaussian  # a Gaussian in studies from the first release
    features: Gaussian

    @classmethod
    def fit(cls, statistics: np.ndarray, features: np.ndarray) -> Familiarity:
        """From the `pixel_statistics` of training images, and the input of the network's last dense layer."""
        # Distances are scaled on images that did not shape the fit, as a new image will not have.
        rows = np.arange(len(statistics))
        apart = np.s_[:: max(len(rows) // _SCALING_SAMPLE, 4)]
        shaping, scaling = (rows, rows) if len(rows) < 8 else (np.delete(rows, apart), rows[apart])
        pixels = _weighted(Mixture.fit(statistics[shaping]), statistics[scaling], 1)
        network = _weighted(Gaussian.fit(features[shaping]), features[scaling], _FEATURES_WEIGHT)
        median, high = _landmarks(cls(pixels, network).score(statistics[scaling], features[scaling]), 0.95)
        return cls(_rescaled(pixels, median, high), _rescaled(network, median, high))

    def statistics(self, of_the_input: Callable[..., Array]) -> Callable[..., Array]:
        """The function whose statistics this object was fitted on, and so scores."""
        return of_the_input if isinstance(self.pixels, Mixture) else first_statistics

    def score(self, statistics: Array, features: Array, xp: Any = np) -> Array:
        """The higher of the views' scores: about 0 at the training median and 1 at its 95th percentile.

        Features past those that it was fitted on are covariates, whose last says that some value is foreign.
        """
        own = len(self.features.mean)
        score = xp.maximum(self.pixels.score(statistics, xp), self.features.score(features[:, :own], xp))
        return score if features.shape[-1] == own else xp.where(features[:, -1] > 0, FOREIGN, score)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{view}_{name}": array
            for view, fitted in dataclasses.asdict(self).items()
            for name, array in fitted.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Any) -> Familiarity:
        def stored(view: str, kind: type[View]) -> View:
            return kind(*(arrays[f"{view}_{field.name}"] for field in dataclasses.fields(kind)))

        pixels = stored("pixels", Gaussian) if "pixels_axes" in arrays else stored("pixels", Mixture)
        return cls(pixels, stored("features", Gaussian))


def _weighted(view: View, samples: np.ndarray, weight: float) -> View:
    """The view that scores 0 at the samples' median, and `weight` at their 98th percentile."""
    median, high = _landmarks(view.score(samples), 0.98)
    return _rescaled(view, median, median + (high - median) / weight)


def _landmarks(scores: np.ndarray, level: float) -> tuple[float, float]:
    median, high = np.quantile(scores, [0.5, level])
    return median, max(high, median + 0.25)


def _rescaled(view: View, zero: float, one: float) -> View:
    """The view that scores 0 and 1 where this one scores `zero` and `one`."""
    start, end = view.typical
    return dataclasses.replace(view, typical=(start + (end - start) * np.array([zero, one])).astype(np.float32))
