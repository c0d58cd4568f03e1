"""Slide context: a patch's logits, corrected by those of its neighbours."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from tfp_uq.data.units import SLIDE_NAMES, forms_of
from tfp_uq.errors import InputError
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import key
from tfp_uq.policy.recalibration import are_unfamiliar, familiar_limit, fit_linear
from tfp_uq.policy.step import Step
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

TILE_SIDE = "tile_side"  # a column that gives the grid's pitch, in the unit of x and y
_WIDTHS = (4.0, 1.5)  # of the Gaussian weights, in patches
_FALLBACK_WEIGHT = 0.25  # of the next wider mean, which is all that a patch with no near neighbour has
_FEWEST_PATCHES, _FEWEST_ON_A_SLIDE, _MOST_CELLS = 100, 5, 25_000_000
_OTHER_DENSITY = 3


class TooSparse(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Context(Step):
    """A logistic model over a patch's logits and the mean logits of its slide and of two rings of neighbours.

    Attributes:
        pitch: The distance between adjacent patches, in the unit of `x` and `y`.
        density: The share of the places around a typical validation patch that held a patch.
        unfamiliar_above: A patch that is more unfamiliar tells its neighbours nothing.
    """

    name = "context"
    pitch: float
    unfamiliar_above: float | None
    weights: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    density: float = 1.0

    @classmethod
    def learned(cls, validation: Predictions, task: Task) -> Context:
        """It leads a second policy, so `fit` leaves it out. An `InputError` says why these cases cannot teach it."""
        task.check_one_class("It")
        slides = list(_slides(validation))
        if len(validation) < _FEWEST_PATCHES or np.median([len(rows) for rows, _ in slides]) < _FEWEST_ON_A_SLIDE:
            raise InputError("There are too few patches on the validation slides to learn context from.")
        gaps = [scipy.spatial.KDTree(places).query(places, [2], p=np.inf)[0].ravel() for _, places in slides]
        blank = cls(float(np.quantile(np.concatenate(gaps), 0.1, method="lower")), familiar_limit(validation))
        terms, density = blank._neighbourhood(validation, task)
        weights, offsets, _ = fit_linear(terms, validation.labels, task)
        return dataclasses.replace(blank, weights=weights, offsets=offsets, density=density)

    def prepare(self, raw: Predictions, task: Task) -> Predictions:
        """A rule holds at the density that it was certified at, so only a share of far denser patches is heard."""
        terms, density = self._neighbourhood(raw, task)
        if density > self.density * _OTHER_DENSITY:
            terms = self._neighbourhood(raw, task, self.density / density)[0]
        elif density < self.density / _OTHER_DENSITY:
            raise TooSparse(
                f"These patches lie over {_OTHER_DENSITY} times more sparsely than those that the rule for context was "
                "certified on. Give more of each slide's patches, or leave out --context."
            )
        neighbours = np.tensordot(self.weights[1:], terms[1:], 1)
        return dataclasses.replace(raw, logits=self.weights[0] * raw.logits + neighbours + self.offsets)

    def describe(self, policy: Policy) -> dict[str, str]:
        return {"Context": "Each patch's logits are corrected by its neighbours', as validation cases taught."}

    def _neighbourhood(self, raw: Predictions, task: Task, heard: float = 1) -> tuple[np.ndarray, float]:
        """`[term, case, class]`: the patch's own logits, then ever nearer means of others'. And the density."""
        own, counts = task.link.logits_of(raw.probabilities), 1.0 - are_unfamiliar(raw, self.unfamiliar_above)
        terms, filled = np.stack([own] * (2 + len(_WIDTHS))), np.zeros(len(raw))
        for rows, places in _slides(raw):
            pitch = float(raw.columns[TILE_SIDE][rows[0]]) if TILE_SIDE in raw.columns else self.pitch
            cells = np.round((places - places.min(axis=0)) / pitch).astype(int)
            if np.prod(cells.max(axis=0) + 1.0) > _MOST_CELLS:
                raise InputError(
                    f"`x` and `y` span over {_MOST_CELLS:,} patches of side {pitch:g}. Is that their unit?"
                )
            if heard < 1:  # by place, so that the order of the patches decides nothing
                counts[rows] *= np.random.default_rng(0).random(cells.max(axis=0) + 1)[tuple(cells.T)] < heard
            told = np.column_stack([own[rows] * counts[rows, None], counts[rows], np.ones(len(rows))])
            sums = [told.sum(axis=0) - told, *(_around(told, cells, width) for width in _WIDTHS)]
            for term, near in enumerate(sums, start=1):
                wider = _FALLBACK_WEIGHT * terms[term - 1, rows]
                terms[term, rows] = (near[:, :-2] + wider) / (near[:, -2:-1] + _FALLBACK_WEIGHT)
            filled[rows] = sums[1][:, -1] / (2 * np.pi * _WIDTHS[0] ** 2 - 1)
        return terms, float(np.median(filled))


def has_places(raw: Predictions) -> bool:
    return {"x", "y", "patient"} <= set(map(key, raw.columns))


def _around(values: np.ndarray, cells: np.ndarray, width: float) -> np.ndarray:
    """For each patch, the others' values, summed with Gaussian weights."""
    weights = np.exp(-0.5 * (np.arange(-round(3 * width), round(3 * width) + 1) / width) ** 2)
    at, sums = tuple(cells.T), []
    for column in values.T:
        grid = np.zeros(cells.max(axis=0) + 1)
        np.add.at(grid, at, column)
        for axis in (0, 1):
            grid = scipy.ndimage.correlate1d(grid, weights, axis, mode="constant")
        sums.append(grid[at] - column)
    return np.transpose(sums)


def _slides(raw: Predictions) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of each slide, and their places."""
    named = {key(name): values for name, values in raw.columns.items()}
    if not has_places(raw):
        raise InputError(
            "Context needs each patch's place: IDC's file names, or a sheet (--labels) with x, y and patient."
        )
    places = np.transpose([read_numbers(named[axis], axis, named[other]) for axis, other in ("xy", "yx")])
    owners = pd.DataFrame({name: forms_of(named[name]) for name in ("patient", *SLIDE_NAMES) if name in named})
    if lacking := int((~np.isfinite(places).all(axis=1) | (owners.patient == "")).sum()):
        raise InputError(f"Context needs a patient and numbers for x and y, which {lacking:,} patches lack.")
    if owners.assign(x=places[:, 0], y=places[:, 1]).duplicated().mean() > 0.05:
        raise InputError(
            "Many patches of one patient lie at the same x and y. Tell their slides apart in a column `slide`."
        )
    for rows in owners.groupby(list(owners)).indices.values():
        yield rows, places[rows]
