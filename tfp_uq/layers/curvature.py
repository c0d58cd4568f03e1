"""The Gaussian algebra of a last-layer Laplace approximation (MacKay, 1992; Daxberger et al., 2021).

The weights are a matrix `[feature, unit]`, with any bias as its last row. Their posterior precision is the prior's
plus the curvature of the loss: the sum over cases of `outer(features, features) (x) H`, where `H` is the likelihood's
curvature in the units. The units are linear in the weights, so this Gauss-Newton matrix is the exact Hessian.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy

from tfp_uq.formulas import Array

Block = tuple[np.ndarray, np.ndarray]  # features `[case, feature]`, and `H` for each: `[case, unit, unit]`

_MOST_EXACT_FEATURES = 2600  # past this the features' factor would take over 27 MB, so its main directions are kept
_KEPT_DIRECTIONS = 512
_ROUNDING = 1e-10  # an eigenvalue under this share of the largest is taken for zero
_PRIOR_PRECISIONS = (1e-6, 1e8)


class Curvature(NamedTuple):
    """By its eigenvectors, each the outer product of a column of `rows` and one of `columns`.

    A full matrix has a row for each weight, and a single column.

    Attributes:
        values: The eigenvalues, `[row direction, column direction]`.
        rest: For each column direction, the eigenvalue of whatever `rows` does not span.
    """

    rows: Array
    columns: Array
    values: Array
    rest: Array

    def times(self, weights: Array, of_eigenvalue: Callable[[Array], Array], xp: Any = np) -> Array:
        """The product with the matrix that has these eigenvectors, and a function of these eigenvalues."""
        size, rank = self.rows.shape
        turned = xp.matmul(xp.reshape(weights, (size, -1)), self.columns)
        along = xp.transpose(xp.matmul(xp.transpose(turned), self.rows))
        elsewhere = of_eigenvalue(self.rest) if rank < size else 0.0
        product = elsewhere * turned + xp.matmul(self.rows, along * (of_eigenvalue(self.values) - elsewhere))
        return xp.reshape(xp.matmul(product, xp.transpose(self.columns)), weights.shape)


class Gaussian(NamedTuple):
    mean: Array
    curvature: Curvature
    prior_precision: float

    def precision_times(self, weights: Array, xp: Any = np) -> Array:
        return self.curvature.times(weights, lambda value: value + self.prior_precision, xp)

    def deviation(self, noise: Array, xp: Any = np) -> Array:
        """From standard normal noise in the shape of the weights, a draw less the mean."""
        return self.curvature.times(noise, lambda value: 1 / xp.sqrt(value + self.prior_precision), xp)


def full_curvature(blocks: Iterable[Block], shape: tuple[int, int]) -> Curvature:
    total, of_units = np.zeros((*shape, *shape)), np.zeros((shape[1], shape[1]))
    for features, hessians in blocks:
        of_units += hessians.sum(axis=0)
        for one, other in itertools.combinations_with_replacement(range(shape[1]), 2):
            part = features.T @ (features * hessians[:, one, other, None])
            total[:, one, :, other] += part
            if one != other:
                total[:, other, :, one] += part
    # A softmax ignores what all units share. Leaving that direction out halves the work for five classes.
    sizes, directions = _eigen(of_units)
    directions = directions[:, sizes >= _ROUNDING * sizes[-1]]
    within = np.einsum("fugv,ua,vb->fagb", total, directions, directions, optimize=True)
    values, vectors = _eigen(within.reshape(shape[0] * directions.shape[1], -1))
    rows = (directions @ vectors.reshape(shape[0], directions.shape[1], -1)).reshape(-1, len(values))
    return Curvature(rows, np.ones((1, 1)), values[:, None], np.zeros(1))


def kronecker_curvature(blocks: Iterable[Block], shape: tuple[int, int]) -> Curvature:
    """A factor for the features times one for the units (Ritter et al., 2018).

    Each case's features are weighted by the trace of its `H`, so a sure case counts for little. With two classes
    all the `H` are multiples of one matrix, and the product is then exact.
    """
    of_features, of_units = _OuterProducts(shape[0]), np.zeros((shape[1], shape[1]))
    for features, hessians in blocks:
        of_features.add(features * np.sqrt(np.einsum("cuu->c", hessians).clip(0))[:, None])
        of_units += hessians.sum(axis=0)
    values, rows = of_features.eigen()
    rest = max(of_features.trace - values.sum(), 0) / (shape[0] - len(values)) if len(values) < shape[0] else 0.0
    shares, columns = _eigen(of_units / (np.trace(of_units) or 1))
    return Curvature(rows, columns, np.outer(values, shares), rest * shares)


def likeliest_prior_precision(mean: np.ndarray, curvature: Curvature) -> float:
    """That of the zero-mean prior with the greatest marginal likelihood, the weights being fixed.

    There the precision times the weights' squared length is the number of directions that the data decide.
    """
    unspanned, length = curvature.rows.shape[0] - curvature.rows.shape[1], np.vdot(mean, mean)

    def slope(log_precision: float) -> float:
        precision = np.exp(log_precision)
        spanned, each = (np.sum(value / (value + precision)) for value in (curvature.values, curvature.rest))
        return spanned + unspanned * each - precision * length

    low, high = np.log(_PRIOR_PRECISIONS)
    return float(
        np.exp(low if slope(low) <= 0 else high if slope(high) >= 0 else scipy.optimize.brentq(slope, low, high))
    )


def _eigen(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(symmetric)
    return values.clip(0), vectors


class _OuterProducts:
    """The sum of each row's outer product with itself. While the rows are few, or if too long, it is kept as rows."""

    def __init__(self, length: int) -> None:
        self.trace = 0.0
        self._is_long = length > _MOST_EXACT_FEATURES
        self._rows = np.zeros((0, length))
        self._square: np.ndarray | None = None

    def add(self, rows: np.ndarray) -> None:
        self.trace += float(np.vdot(rows, rows))
        if self._square is not None:
            self._square += rows.T @ rows
            return
        self._rows = np.vstack([self._rows, rows])
        if self._is_long and len(self._rows) > 2 * _KEPT_DIRECTIONS:
            self._rows = self._main_rows()
        elif not self._is_long and len(self._rows) >= self._rows.shape[1]:
            self._square = self._rows.T @ self._rows

    def eigen(self) -> tuple[np.ndarray, np.ndarray]:
        if self._square is not None:
            return _eigen(self._square)
        rows = self._main_rows()
        values = np.einsum("rf,rf->r", rows, rows)
        return values, rows.T / np.sqrt(np.where(values > 0, values, 1))

    def _main_rows(self) -> np.ndarray:
        """Orthogonal rows with the same sum, or with the nearest sum that few enough rows have."""
        values, mixes = _eigen(self._rows @ self._rows.T)
        count = int(np.sum(values >= _ROUNDING * values[-1]))
        return mixes[:, -(min(count, _KEPT_DIRECTIONS) if self._is_long else count) :].T @ self._rows
