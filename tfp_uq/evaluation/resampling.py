"""Intervals and comparisons that resample patients, since one patient's images are not independent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from natsort import natsorted

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.calibration_line import Intercept, Slope
from tfp_uq.evaluation.measures import TAIL, Limits, Mean, Measure, Sample, Units
from tfp_uq.evaluation.scoring import Scorer, metrics
from tfp_uq.evaluation.selective import aurc
from tfp_uq.evaluation.table import METRICS, by_doubt
from tfp_uq.io.progress import bar
from tfp_uq.io.tables import as_text
from tfp_uq.predictions import Predictions, patient_numbers

RESAMPLES = 1000
_CELLS_AT_ONCE = 2**19  # cases times resamples

Results = Predictions | Decisions
Measures = Sequence[tuple[Measure, Limits]]


def intervals(results: Results, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """`metrics` with 95% intervals from a bootstrap over patients (over cases, if none are known).

    Each end allows for one more patient, as bad or as good as can be. One row for each metric, with the columns
    `value`, `low` and `high`.
    """
    cases = as_decisions(results)
    patients = patient_numbers(cases.calibrated)
    measures = Scorer(cases, patients).measures
    rows = _intervals(
        [(measure, METRICS[name].limits) for name, measure in measures.items()], patients, resamples, seed
    )
    return pd.DataFrame(rows, list(measures), ["value", "low", "high"])


def by_label(results: Results, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """With several labels, each one's figures over the cases where it is known, as `intervals` makes them.

    The rows are by label and then by figure: `auc`, `average_precision`, `ece`, `sensitivity`, `specificity` and,
    under a policy that rules findings out, the share of cases `ruled_out` and of true cases `missed` by that.
    """
    cases = as_decisions(results)
    patients = patient_numbers(cases.calibrated)
    sample = Sample(cases, patients)
    measures = {
        (label, name): measure
        for at, label in enumerate(cases.class_names)
        for name, measure in cases.task.metrics.of_one_label(sample, at).items()
    }
    rows = _intervals([(measure, (0, 1)) for measure in measures.values()], patients, resamples, seed)
    return pd.DataFrame(
        rows, pd.MultiIndex.from_tuples(list(measures), names=["label", "figure"]), ["value", "low", "high"]
    )


def share_interval(events: Any, among: Any = None, patients: Any = None) -> tuple[float, float]:
    """The 95% interval of the share of `events` in the cases `among`, as `intervals` makes it.

    Args:
        events, among: A boolean for each case.
        patients: Each case's, as `patient_numbers` gives them. By default, cases are independent.
    """
    events = np.asarray(events, bool)
    if not len(events):
        return np.nan, np.nan
    numbers = np.arange(len(events)) if patients is None else np.unique(patients, return_inverse=True)[1]
    share = Mean(Units(numbers), events, None if among is None else np.asarray(among, bool))
    _, low, high = _intervals([(share, (0, 1))], numbers, RESAMPLES, 0)[0]
    return float(low), float(high)


def aurc_intervals(cases: Decisions, scores: Sequence[str]) -> pd.DataFrame:
    """The AURC of each score, as `intervals` gives the top probability's."""
    patients = patient_numbers(cases.calibrated)
    sample = Sample(cases, patients)
    rows = _intervals([(by_doubt(sample, aurc, score), (0, 1)) for score in scores], patients, RESAMPLES, 0)
    return pd.DataFrame(rows, list(scores), ["value", "low", "high"])


def calibration_line(
    probabilities: np.ndarray, events: np.ndarray, patients: np.ndarray, resamples: int = RESAMPLES
) -> pd.DataFrame:
    """The `slope` and `intercept` of one stated risk, as `intervals` makes them."""
    units = Units(np.unique(patients, return_inverse=True)[1])
    measures = [(kind(units, probabilities, events), (-np.inf, np.inf)) for kind in (Slope, Intercept)]
    return pd.DataFrame(
        _intervals(measures, units.numbers, resamples, 0), ["slope", "intercept"], ["value", "low", "high"]
    )


def paired_bootstrap(first: Results, second: Results, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """Each metric of `first` minus that of `second`, on the same cases, resampling the same patients for both.

    Each end allows for one more patient, on whom one model is as good and the other as bad as can be.
    The columns are `value`, `low`, `high` and the two-sided `p_value`.
    """
    pair = _paired(first, second)
    patients = patient_numbers(pair[0].calibrated)
    one, other = (Scorer(cases, patients).measures for cases in pair)
    shared = [name for name in one if name in other]
    measures = [(side[name], METRICS[name].limits) for side in (one, other) for name in shared]
    value = np.subtract(*np.split(_values(measures, patients), 2))
    ours, theirs = np.split(_resample(measures, patients, resamples, seed), 2)
    drawn = ours - theirs[:, ::-1]
    if first is second:  # no patient can tell a model from itself
        drawn *= 0
    span = np.array([np.ptp(METRICS[name].limits) for name in shared])
    low, high = _around(value, _quantiles(drawn), -span, span)
    against = np.minimum((drawn[:, 0] <= 0).sum(axis=1), (drawn[:, 1] >= 0).sum(axis=1))
    p_value = np.where(np.isnan(low), np.nan, np.minimum(2 * (against + 1) / (resamples + 1), 1))
    return pd.DataFrame({"value": value, "low": low, "high": high, "p_value": p_value}, shared)


def mcnemar(first: Results, second: Results) -> dict[str, object]:
    """McNemar's exact test on the cases that only one model gets right. It ignores patients."""
    first_right, second_right = (~cases.wrong for cases in _paired(first, second))
    only_first, only_second = (int((first_right & ~second_right).sum()), int((second_right & ~first_right).sum()))
    discordant = only_first + only_second
    return {
        "only_first_right": only_first,
        "only_second_right": only_second,
        "p_value": float(scipy.stats.binomtest(only_first, discordant).pvalue) if discordant else 1.0,
        "note": "McNemar's test ignores patients: where one has several cases, its p-value is too small.",
    }


def by_group(results: Results, column: str) -> pd.DataFrame:
    """`metrics` for each value of a per-case column, such as `"patient"`, after its number of `cases`."""
    cases = as_decisions(results)
    if column not in cases.calibrated.columns:
        raise InputError(f"There is no column '{column}'. The cases have {', '.join(cases.calibrated.columns)}.")
    by_value = groups(cases.calibrated.columns[column])
    rows = {value: {"cases": len(members), **metrics(cases[members])} for value, members in by_value.items()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(column)


def groups(column: np.ndarray) -> dict[str, np.ndarray]:
    values = pd.Series(column, dtype=object).map(as_text)
    rows = values.groupby(values).indices
    return {value: rows[value] for value in natsorted(rows)}


def _intervals(measures: Measures, patients: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """`[measure, 3]`: the value, the low end and the high end."""
    value = _values(measures, patients)
    trials = np.array([measure.binomial_trials() for measure, _ in measures])
    exact = trials > 0  # what endless resamples would give
    ends = np.empty((2, len(measures)))
    ends[:, exact] = _clopper_pearson(np.round(value * trials)[exact], trials[exact])
    if resampled := [measures[at] for at in np.flatnonzero(~exact).tolist()]:
        ends[:, ~exact] = _quantiles(_resample(resampled, patients, resamples, seed))
    return np.column_stack([value, *_around(value, ends, *np.transpose([limits for _, limits in measures]))])


def _clopper_pearson(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    low, high = (
        scipy.special.betaincinv(events, trials - events + 1, TAIL),
        scipy.special.betaincinv(events + 1, trials - events, 1 - TAIL),
    )
    return np.array([np.where(events > 0, low, 0), np.where(events < trials, high, 1)])


@np.errstate(invalid="ignore", divide="ignore")
def _values(measures: Measures, patients: np.ndarray) -> np.ndarray:
    return np.array([measure.value(np.ones((patients.max() + 1, 1)))[0] for measure, _ in measures])


@np.errstate(invalid="ignore", divide="ignore")
def _resample(measures: Measures, patients: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """`[measure, end, resample]`."""
    if resamples < 1:
        raise InputError(f"`resamples` must be at least 1. Received: {resamples}")
    count, (rng, imagined_rng) = patients.max() + 1, np.random.default_rng(seed).spawn(2)
    drawn = np.full((len(measures), 2, resamples), np.nan)
    if count == 1:  # one patient shows nothing of how patients vary
        return drawn
    imagined = imagined_rng.standard_exponential((max(measure.imagined_units for measure, _ in measures), resamples))
    step = max(_CELLS_AT_ONCE // len(patients), 8)
    with bar("Resampling patients", resamples, "resample") as progress:
        for start in range(0, resamples, step):
            weights = rng.standard_exponential((min(step, resamples - start), count)).T.copy()
            batch = slice(start, start + step)
            for at, (measure, limits) in enumerate(measures):
                drawn[at, :, batch] = measure.ends(weights, imagined[: measure.imagined_units, batch], limits)
            progress.update(weights.shape[1])
    return drawn


def _quantiles(drawn: np.ndarray) -> np.ndarray:
    """`[end, measure]`. Weibull's are the quantiles that leave the right tail however few the resamples are."""
    levels = (TAIL, 1 - TAIL)
    return np.array([np.quantile(drawn[:, end], level, axis=1, method="weibull") for end, level in enumerate(levels)])


def _around(value: np.ndarray, ends: np.ndarray, least: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ends that lie in the metric's range and hold its value. If either, or the value, is undefined, both are."""
    low, high = np.where(np.isnan(ends).any(axis=0), np.nan, np.clip(ends, least, most))
    return np.minimum(low, value), np.maximum(high, value)


def _paired(first: Results, second: Results) -> list[Decisions]:
    pair = [as_decisions(first), as_decisions(second)]
    one, other = (cases.calibrated.columns for cases in pair)
    same = (np.array_equal(one[name], other[name]) for name in ("label", "file") if name in one and name in other)
    if len(pair[0]) != len(pair[1]) or not all(same):
        raise InputError("Two models can be compared only on the same cases, in the same order.")
    return pair
