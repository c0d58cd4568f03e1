"""Near copies: one image embedded twice. Another batch, machine or precision never gives quite the same numbers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import scipy

_SKETCHED, _SEARCHED = 48, 6  # directions that are kept of every vector, and those in which neighbours are sought
_NEIGHBOURS = 12
_STANDS_OUT = 0.2  # a copy's distance, over that of the vector's median neighbour
_BY_CHANCE = 1e-5
_AT_ONCE = 5000


def sketch(values: np.ndarray) -> np.ndarray:
    return values @ _directions(len(values))


def near_copies(sketches: np.ndarray, pictures: Sequence[str] = ()) -> np.ndarray:
    """`[pair, 2]`: rows that are nearly equal, or are of one picture, where `embed` has named it."""
    first: dict[str, int] = {}
    named = [(first[name], row) for row, name in enumerate(pictures) if name and first.setdefault(name, row) != row]
    return np.concatenate([np.array(named, int).reshape(-1, 2), _close_pairs(sketches)])


def _close_pairs(sketches: np.ndarray) -> np.ndarray:
    """Rows that lie far closer to each other than to their other neighbours."""
    if len(sketches) <= _NEIGHBOURS:
        return np.zeros((0, 2), int)
    # Whitened, since along one dominant direction many distinct cases lie close by chance.
    centred = sketches - sketches.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    used = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1]
    if not len(used):
        return np.zeros((0, 2), int)
    places = (centred @ (axes[:, used] / np.sqrt(variances[used]))).astype(np.float32)
    ratio = min(_STANDS_OUT, _BY_CHANCE ** (1 / len(used)))
    tree, pairs = scipy.spatial.KDTree(places[:, :_SEARCHED]), []
    for start in range(0, len(places), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(places)))
        nearest = tree.query(places[rows, :_SEARCHED], _NEIGHBOURS + 1, eps=1)[1]
        distances = np.linalg.norm(places[nearest] - places[rows, None], axis=-1)
        is_close = (distances < ratio * np.median(distances, axis=1, keepdims=True)) & (nearest != rows[:, None])
        pairs.append(np.stack([rows[np.nonzero(is_close)[0]], nearest[is_close]], axis=1))
    return np.concatenate(pairs)


@functools.lru_cache(maxsize=4)
def _directions(length: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((length, _SKETCHED), np.float32)
