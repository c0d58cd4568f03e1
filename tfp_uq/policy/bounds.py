"""Upper confidence limits on a pooled rate, over patients none of whom counts for more than a cap."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import scipy

_EDGE = 1e-9
_HALVINGS = 32  # plain bisection, since a library's solver costs ten times as much to call


@dataclasses.dataclass(frozen=True, eq=False)
class Tally:
    """`[kind, rule]`: so many `patients` have `events` among `totals` cases each. `tally[rules]` takes some rules."""

    events: np.ndarray
    totals: np.ndarray
    patients: np.ndarray

    @classmethod
    def of(cls, patients: np.ndarray, event_from: np.ndarray, counted_from: np.ndarray, rules: int) -> Tally:
        """From each case's patient, and the first of ever more lenient rules that makes it an event, or counts it."""

        def running(owners: np.ndarray, count: int, first_rule: np.ndarray) -> np.ndarray:
            counts = np.bincount(owners * (rules + 1) + first_rule, minlength=count * (rules + 1))
            return counts.reshape(count, rules + 1)[:, :-1].cumsum(axis=1)

        # Patients with one case are of only two kinds, however many they are.
        is_lone = np.bincount(patients)[patients] == 1
        several, owners = np.unique(patients[~is_lone], return_inverse=True)
        events, totals = (running(owners, len(several), first[~is_lone]) for first in (event_from, counted_from))
        harmed, lone = (running(0 * patients[is_lone], 1, first[is_lone]) for first in (event_from, counted_from))
        one = np.ones_like(lone)
        return cls(
            np.vstack([events, one, 0 * one]),
            np.vstack([totals, one, one]),
            np.vstack([totals > 0, harmed, lone - harmed]),
        )

    def __getitem__(self, rules: Any) -> Tally:
        return Tally(self.events[:, rules], self.totals[:, rules], self.patients[:, rules])

    def capped(self, cap: float) -> Tally:
        """A patient with more cases counts as `cap` of them, with the same share of events."""
        weights = np.minimum(1, cap / np.maximum(self.totals, 1))
        return Tally(self.events * weights, self.totals * weights, self.patients)

    def times(self, factor: float) -> Tally:
        return dataclasses.replace(self, patients=self.patients * factor)

    def without_events(self) -> Tally:
        return dataclasses.replace(self, events=0 * self.events)

    def sum(self, values: np.ndarray | float) -> np.ndarray:
        """`[rule]`, over patients."""
        return (self.patients * values).sum(axis=0)


def exact_upper(events: Any, totals: Any, confidence: float) -> np.ndarray:
    """Clopper and Pearson's limit for independent cases."""
    with np.errstate(invalid="ignore"):
        return np.where(events < totals, scipy.special.betaincinv(events + 1, totals - events, confidence), 1.0)


def lowest_in_reach(patients: int, confidence: float) -> float:
    """The limit that this many patients give with no error at all. No honest bound is lower."""
    return float(exact_upper(0, patients, confidence))


def patients_needed(limit: float, confidence: float) -> int:
    """For a model that makes no error."""
    return int(np.ceil(np.log(1 - confidence) / np.log(1 - limit)))


def upper_limits(tally: Tally, confidence: float, cap: float) -> np.ndarray:
    """For each rule, the limit of the rate in which no patient counts for more than `cap` cases.

    It follows Gaffke (2005): add the worst patient that the cap allows, weigh the patients by a flat Dirichlet
    distribution, and take that quantile of the weighted rate. Where every patient is as large as the cap and wholly
    right or wrong, this is Clopper and Pearson's limit.
    """
    tally = tally.capped(cap)
    limits = exact_upper(tally.sum(tally.events) / cap, tally.sum(tally.totals) / cap, confidence)
    is_whole = np.isclose(tally.totals, cap) & (np.isclose(tally.events, cap) | (tally.events == 0))
    if (is_mixed := (tally.sum(~is_whole) > 0) & (limits < 1)).any():
        limits[is_mixed] = dirichlet_quantile(tally[is_mixed], confidence, cap)
    return limits


def dirichlet_quantile(tally: Tally, confidence: float, cap: float) -> np.ndarray:
    """The weighted rate is under `r` when a sum of exponentials, each times `events - r * totals`, is negative.

    The saddlepoint approximation gives that sum's distribution closely, and with no simulation noise.
    """
    from scipy.optimize import elementwise

    events, totals, counts = _kinds_of_patient(tally, cap)

    def shortfall(rate: np.ndarray, rules: np.ndarray) -> np.ndarray:
        excess = events[rules] - rate[:, None] * totals[rules]
        return _normal_score_of_zero(excess, counts[rules]) - scipy.special.ndtri(confidence)

    best_patient = np.where(counts > 0, events / np.maximum(totals, _EDGE), 1).min(axis=1)
    bracket = (best_patient + _EDGE, np.full(len(counts), 1 - _EDGE))
    root = elementwise.find_root(shortfall, bracket, args=(np.arange(len(counts)),), tolerances={"xrtol": 1e-5})
    return np.where(root.success, root.x, 1.0)


def _kinds_of_patient(tally: Tally, cap: float) -> np.ndarray:
    """`[events, totals or count, rule, kind]`: patients with like counts go together, the added one first."""
    rules = []
    for events, totals, patients in zip(tally.events.T, tally.totals.T, tally.patients.T, strict=True):
        kinds, which = np.unique((events + 1j * totals)[patients > 0], return_inverse=True)
        rules.append(
            np.column_stack([[cap, cap, 1], [kinds.real, kinds.imag, np.bincount(which, patients[patients > 0])]])
        )
    most = max(rule.shape[1] for rule in rules)
    return np.stack([np.pad(rule, ((0, 0), (0, most - rule.shape[1]))) for rule in rules], axis=1)


def _normal_score_of_zero(scales: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """For each row, where zero lies in the distribution of a sum of scaled gammas (Barndorff-Nielsen's r*)."""

    lowest, highest = scales.min(axis=1), scales.max(axis=1)
    position = np.zeros(len(scales))  # of the saddlepoint, between its poles at -1 and 1
    for step in 0.5 ** np.arange(1, _HALVINGS):
        tilted = (position / np.where(position > 0, highest, -lowest))[:, None] * scales
        position = position - step * np.sign((shapes * scales / (1 - tilted)).sum(axis=1))
    signed_root = np.sign(position) * np.sqrt(2 * np.abs((shapes * np.log1p(-tilted)).sum(axis=1)))
    curvature = np.sqrt((shapes * np.square(tilted / (1 - tilted))).sum(axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        correction = np.log(curvature / np.abs(signed_root)) / signed_root
    return signed_root + np.where(np.abs(signed_root) > 1e-3, correction, 0)
