"""The forms that a metric takes: how each is computed from weights, and how its interval is made.

A unit is a patient, or a case that has none. A resample is one weight for each unit, so `weights` is
`[unit, resample]`, and all sorting and summing within units is done once.

Resampling cannot show a kind of patient that the cases lack: after ten right of ten, every resample is right.
So each end of an interval is resampled with one imagined unit more, who is as bad, or as good, as can be, and
has as many cases as the patient of a typical case. With exponential weights (Rubin's Bayesian bootstrap), a
share of independent cases then has exactly Clopper and Pearson's interval.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable

import numpy as np
import scipy

from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError

TAIL = 0.025
Limits = tuple[float, float]
Ends = tuple[np.ndarray, np.ndarray]
Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Units:
    """Which unit each case belongs to, as a number from 0."""

    def __init__(self, numbers: np.ndarray, count: int | None = None) -> None:
        self.numbers, self.count = numbers, count or int(numbers.max()) + 1

    @functools.cached_property
    def _members(self) -> scipy.sparse.csr_array:
        return self.tally(np.arange(len(self.numbers)), len(self.numbers)).T.tocsr()

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`[part, unit]`, from `[case]` or `[case, part]`."""
        return (self._members @ values.reshape(len(self.numbers), -1).astype(float)).T

    def tally(self, cells: np.ndarray, count: int, values: np.ndarray | None = None) -> scipy.sparse.csr_array:
        """`[cell, unit]`: the number of cases, or the sum of their values."""
        values = np.ones(len(cells)) if values is None else values
        return scipy.sparse.csr_array((values, (cells, self.numbers)), (count, self.count))


class Sample(Units):
    """Labelled cases in their units, with what many metrics need. `truth` and `decided` are `[case, class]`."""

    def __init__(self, cases: Decisions, units: np.ndarray) -> None:
        if not len(cases):
            raise InputError("There are no cases to evaluate.")
        super().__init__(units)
        self.cases, self.task, self.probabilities, self.wrong = cases, cases.task, cases.probabilities, cases.wrong
        self.classes, self.is_exact = len(cases.class_names), self.task.coding.is_exact(cases.prediction, cases.labels)
        self.truth, self.decided = map(self.task.coding.present, (cases.labels, cases.prediction))


class Measure(abc.ABC):
    imagined_units = 1

    @abc.abstractmethod
    def value(self, weights: np.ndarray) -> np.ndarray:
        """`[resample]`."""

    @abc.abstractmethod
    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        """Resamples for the low end and for the high end, given the imagined units' weights, `[unit, resample]`."""

    def binomial_trials(self) -> int:
        """The number of trials, if this is a plain count of independent events among them; otherwise 0."""
        return 0


class Undefined(Measure):
    def value(self, weights: np.ndarray) -> np.ndarray:
        return np.full(weights.shape[1], np.nan)

    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        return self.value(weights), self.value(weights)


class _Average(Measure):
    """The plain mean of some parts, such as classes, each of which is a mean over the cases `among` it.

    The parts share one imagined unit, most of which goes where real ones are fewest. Parts that stand `apart`,
    on a class's own few cases, get one each: their errors would otherwise add up to more than one allows for.
    """

    def __init__(
        self, units: Units, among: np.ndarray, apart: bool, most: float | None = None, least: float | None = None
    ) -> None:
        self.among, self.most, self.least = units.sums(among), most, least
        self.sizes = typical_size(self.among)
        scarcity = 1 / np.maximum(self.among.sum(axis=1) / self.sizes, 1)
        self.imagined_cases = np.array([self.sizes * (1 if apart else scarcity / scarcity.sum())] * 2)  # [end, part]
        self.imagined_units = len(self.among) if apart else 1

    @abc.abstractmethod
    def parts(self, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`[part, resample]`, given the weight of the cases among each."""

    def parts_for_ends(self, weights: np.ndarray, counts: np.ndarray) -> Ends:
        parts = self.parts(weights, counts)
        return parts, parts

    def combine(self, parts: np.ndarray) -> np.ndarray:
        return parts.mean(axis=0)

    def value(self, weights: np.ndarray) -> np.ndarray:
        return self.combine(self.parts(weights, self.among @ weights))

    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        counts, added = self.among @ weights, self.imagined_cases[..., None] * imagined
        (low, high), pull = self.parts_for_ends(weights, counts), added / (counts + added)
        least, most = limits[0] if self.least is None else self.least, limits[1] if self.most is None else self.most
        return self.combine(low + pull[0] * (least - low)), self.combine(high + pull[1] * (most - high))


class Mean(_Average):
    """The mean of `values` over all cases, or those `among`. Of `[case, class]` arrays, the macro average.

    Args:
        apart: Whether each class's mean rests on its own cases, rather than on the other classes'.
        most, least: What a case of the imagined unit may score, where the metric's range has no such end.
        empty: The value of a class with no case among it.
        then: A rising function to apply to each class's mean.
    """

    def __init__(
        self,
        units: Units,
        values: np.ndarray,
        among: np.ndarray | None = None,
        *,
        apart: bool = True,
        most: float | None = None,
        least: float | None = None,
        empty: float = np.nan,
        then: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        among = np.ones(values.shape, bool) if among is None else among
        super().__init__(units, among, apart, most, least)
        self.imagined_cases[1] = self.sizes  # a case is wrong about few classes, but can be right about all
        self.totals, self.empty, self.then = units.sums(values * among), empty, then
        self.counts_events = values.dtype == bool and then is None

    def parts(self, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.where(counts > 0, self.totals @ weights / counts, self.empty)

    def combine(self, parts: np.ndarray) -> np.ndarray:
        return super().combine(parts if self.then is None else self.then(parts))

    def binomial_trials(self) -> int:
        return int(self.among.sum()) if self.counts_events and len(self.among) == 1 and self.among.max() == 1 else 0


class Ranked(_Average):
    """A function of the counts of other cases, and of events, at each rising score: `[score, resample]` arrays.

    `scores`, `events` and `among` are `[case, part]`. The function must be a mean over the cases `among`.
    Only the cases that are `known`, by default all, are counted.
    """

    def __init__(
        self,
        units: Units,
        formula: Formula,
        scores: np.ndarray,
        events: np.ndarray,
        among: np.ndarray,
        apart: bool = False,
        known: np.ndarray | None = None,
    ) -> None:
        super().__init__(units, among, apart)
        self.formula, self.tallies = formula, []
        counted = np.ones(events.shape) if known is None else known.astype(float)
        for score, event, counts in zip(scores.T, events.T, counted.T, strict=True):
            distinct, rank = np.unique(score, return_inverse=True)
            self.tallies.append(units.tally(rank + len(distinct) * event, 2 * len(distinct), counts))

    def counts(self, weights: np.ndarray) -> list[np.ndarray]:
        return [(tally @ weights).reshape(2, -1, weights.shape[1]) for tally in self.tallies]

    def parts(self, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.array([self.formula(others, events) for others, events in self.counts(weights)])


class AreaUnderRoc(Ranked):
    """The imagined unit is half an ordinary one, as in Jeffreys's prior, and the classes share it equally.

    At worst it is 0.5 lower than the rest, which for a good model is chance.
    A large one whose every case is ranked backwards would make the interval twice as wide as patients vary.
    """

    def __init__(
        self, units: Units, scores: np.ndarray, events: np.ndarray, among: np.ndarray, known: np.ndarray | None = None
    ) -> None:
        super().__init__(units, self._area, scores, events, among, known=known)
        ordinary = self.among.sum(axis=1) / np.maximum((self.among > 0).sum(axis=1), 1)
        self.imagined_cases[:] = ordinary / (2 * len(self.among))

    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        observed = self.value(np.ones((len(weights), 1)))[0]
        return super().ends(weights, imagined, (max(observed - 0.5, 0), min(observed + 0.5, 1)))

    @staticmethod
    def _area(others: np.ndarray, events: np.ndarray) -> np.ndarray:
        earlier = events.cumsum(axis=0)
        return (others * (earlier - events / 2)).sum(axis=0) / (earlier[-1] * others.sum(axis=0))


class MeanPrecision(Ranked):
    """The mean, over events, of the share of events among the cases that score no higher.

    Each event counts toward its own precision, so few events give too high a mean. The low end leaves it out.
    """

    def __init__(self, units: Units, scores: np.ndarray, events: np.ndarray, known: np.ndarray | None = None) -> None:
        super().__init__(units, self._precision, scores, events, events, apart=True, known=known)

    def parts_for_ends(self, weights: np.ndarray, counts: np.ndarray) -> Ends:
        ends = [
            (self._precision(others, events, events * own), self._precision(others, events))
            for (others, events), own in zip(self.counts(weights), self._own_shares, strict=True)
        ]
        low, high = np.swapaxes(ends, 0, 1)
        return low, high

    @functools.cached_property
    def _own_shares(self) -> list[np.ndarray]:
        """One typical unit's events, over the number of events at each score."""
        counts = self.counts(np.ones((self.among.shape[1], 1)))
        return [size / np.maximum(events, 1) for size, (_, events) in zip(self.sizes, counts, strict=True)]

    @staticmethod
    def _precision(others: np.ndarray, events: np.ndarray, left_out: np.ndarray | float = 0) -> np.ndarray:
        true, false = np.maximum(events.cumsum(axis=0) - left_out, 0), others.cumsum(axis=0)
        return (events * np.where(false > 0, true / (true + false), 1)).sum(axis=0) / events.sum(axis=0)


class OfConfusion(Measure):
    """A function of `[resample, true, decided]` counts. The imagined unit falls in the cell that moves it most."""

    def __init__(self, sample: Sample, formula: Callable[[np.ndarray], np.ndarray]) -> None:
        self.sample, self.formula, self.classes = sample, formula, sample.classes
        self.cells = sample.tally(sample.cases.labels * self.classes + sample.cases.prediction, self.classes**2)

    def value(self, weights: np.ndarray) -> np.ndarray:
        return self.formula(self._confusion(weights))

    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        confusion = self._confusion(weights)
        low, high = (self.formula(confusion + imagined[0, :, None, None] * unit) for unit in self._extreme_units)
        return low, high

    def _confusion(self, weights: np.ndarray) -> np.ndarray:
        return (self.cells @ weights).T.reshape(-1, self.classes, self.classes)

    @functools.cached_property
    def _extreme_units(self) -> np.ndarray:
        confusion, distances = self._confusion(np.ones((self.sample.count, 1))), self.sample.task.distances
        # Only the rarest, the commonest and the outermost classes are worth trying.
        outermost = [] if distances is None else np.unravel_index(distances.argmax(), distances.shape)
        tried = np.eye(self.classes)[np.unique([*np.argsort(confusion[0].sum(axis=1))[[0, 1, -1]], *outermost])]
        size = typical_size(self.sample.sums(np.ones(len(self.sample.cases))))
        units = size * np.einsum("at,bd->abtd", tried, tried).reshape(-1, self.classes, self.classes)
        moved = self.formula(confusion - np.log(TAIL) * units)  # at the weight that sets an interval's end
        return units[[moved.argmin(), moved.argmax()]]


class BinnedGap(Measure):
    """The sum over bins of the size of their mean gap, each weighed by its share of the cases.

    Noise only ever adds to such a sum, so resamples of it lean high. By the triangle inequality, the true sum is
    at least the observed one less the sum of each bin's noise: that is the low end, and it can reach 0.
    The high end resamples the gaps with the signs that they were seen to have.
    """

    def __init__(self, units: Units, bins: np.ndarray, gaps: np.ndarray) -> None:
        self.gaps, self.sizes = units.tally(bins, bins.max() + 1, gaps), units.sums(np.ones(len(gaps)))

    def value(self, weights: np.ndarray) -> np.ndarray:
        return np.abs(self.gaps @ weights).sum(axis=0) / (self.sizes[0] @ weights)

    def ends(self, weights: np.ndarray, imagined: np.ndarray, limits: Limits) -> Ends:
        counts, added = self.sizes[0] @ weights, typical_size(self.sizes) * imagined[0]
        seen, drawn = self.gaps.sum(axis=1)[:, None] / self.sizes.sum(), self.gaps @ weights / counts
        low = np.abs(seen).sum() - np.abs(drawn - seen).sum(axis=0)
        high = (np.where(seen < 0, -1, 1) * drawn).sum(axis=0)
        pull = added / (counts + added)  # the imagined unit's gap is 1, against the others' or with them
        return low + pull * (-1 - low), high + pull * (1 - high)


def typical_size(sizes: np.ndarray) -> np.ndarray:
    """`[part]`, from `[part, unit]`: the mean over cases of their unit's size, and at least 1."""
    return np.maximum(np.square(sizes).sum(axis=1), 1) / np.maximum(sizes.sum(axis=1), 1)
