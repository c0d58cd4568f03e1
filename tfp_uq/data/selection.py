"""Which cases to label: a random sample that can certify, and those that a model would learn most from."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

_IMAGES_OF_A_PATIENT = 3  # on average. A bound gains far more from another patient than from another image.
_CANDIDATES_EACH = 5


def random_sample(
    patients: np.ndarray, count: int, most_share: float, rng: np.random.Generator, *, whole: bool = False
) -> np.ndarray:
    """`count` rows, patient by patient in a random order. Every image has the same chance.

    Where patients have many images, each gives the same share of them, unless they must stay `whole`. That share is
    large enough for the sample to use up only about `most_share` of the patients.
    """
    if not count or not len(patients):
        return np.zeros(0, int)
    rows_of = list(pd.Series(patients).groupby(patients).indices.values())
    share = 1 if whole else min(max(_IMAGES_OF_A_PATIENT * len(rows_of), count / most_share) / len(patients), 1)
    taken: list[int] = []
    for patient in rng.permutation(len(rows_of)):
        if len(taken) >= count:
            break
        taken += rng.permutation(rows_of[patient])[: int(share * len(rows_of[patient]) + rng.random())].tolist()
    return np.array(taken[:count], int)


def most_informative(
    information: np.ndarray, features: np.ndarray, patients: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """`count` rows with much `information`, unlike each other, and of as many patients as can be.

    The best candidates are clustered, weighted by their information, and each cluster gives the case nearest its
    centre (Zhdanov, 2019). The clusters that hold the most information come first.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(information) or not count:
        return np.argsort(-information, kind="stable")[:count]
    rows = _candidates(information, patients, max(min(_CANDIDATES_EACH * count, len(information) // 2), count))
    points = (features[rows] - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-6)
    weights = np.maximum(information[rows], 1e-12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of points that coincide
        clusters = KMeans(count, n_init=1, random_state=seed % 2**32).fit(points, sample_weight=weights)
    distances, owners = clusters.transform(points), patients[rows]
    turns, picked = np.zeros(len(rows)), []  # how many images each candidate's patient has given
    for cluster in np.argsort(-np.bincount(clusters.labels_, weights, count), kind="stable"):
        nearest = np.where(turns == turns.min(), distances[:, cluster], np.inf).argmin()
        picked.append(nearest)
        turns[owners == owners[nearest]] += 1
        turns[nearest] = np.inf
    return rows[picked]


def _candidates(information: np.ndarray, patients: np.ndarray, count: int) -> np.ndarray:
    """The most informative, but no patient gives over twice an equal share while others have any left."""
    order = np.argsort(-information, kind="stable")
    rank = pd.Series(order).groupby(patients[order]).cumcount().to_numpy()
    allowance = -(-2 * count // len(np.unique(patients)))
    return order[np.argsort(rank // allowance, kind="stable")][:count]
