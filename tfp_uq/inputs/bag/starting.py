"""Where attention starts. From nothing, it learns a hundred bags by heart before it finds what tells them apart."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

Each = Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray]  # a function's value for every bag, stacked

_SHARPNESS = 1.5  # the deviation of the members' scores


def first_attention(
    each: Each, means: np.ndarray, present: np.ndarray, sample: np.ndarray, stddev: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights that score the members, and each bag pooled under nearly those. `present` is `[bag, class]`.

    They point from the other bags' mean to that of each class that shows in only some of its members: along that line,
    its bags' members spread more than those of the others. `sample` has members of many bags.
    """
    present = present[:, present.any(axis=0) & ~present.all(axis=0)]
    contrasts = (present / present.sum(axis=0) - ~present / (~present).sum(axis=0)).T

    def scaled(weights: np.ndarray) -> np.ndarray:
        return (weights / ((sample @ weights).std(axis=0) + 1e-30)).astype(np.float32)

    def lines(pooled: np.ndarray) -> np.ndarray:
        return scaled((contrasts @ pooled / np.square(stddev)).T)

    of_means = lines(means)
    is_focal = np.diag(contrasts @ each(lambda bag: (bag @ of_means).var(axis=0))) > 0
    if not is_focal.any():
        return np.zeros_like(stddev), means
    first = _SHARPNESS * scaled(of_means[:, is_focal].sum(axis=1))
    pooled = each(lambda bag: softmax(bag @ first) @ bag)
    return _SHARPNESS * scaled(lines(pooled)[:, is_focal].sum(axis=1)), pooled
