"""Intervals and comparisons that resample patients, since one patient's images are not independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy import stats

from tfp_uq.decisions import Decisions, as_decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.scoring import Scorer, metrics
from tfp_uq.predictions import Predictions, patient_numbers
from tfp_uq.progress import bar
from tfp_uq.tables import as_text

RESAMPLES = 1000
_LEAST_DEFINED = 0.5  # an interval from fewer of the resamples than this would describe other data

Results = Predictions | Decisions


def intervals(results: Results, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """`metrics` with 95% percentile intervals from a bootstrap over patients (over cases, if none are known).

    One row for each metric, with the columns `value`, `low` and `high`.
    """
    cases = as_decisions(results)
    return _summary(pd.Series(metrics(cases)), _resample([cases], resamples, seed)[0])


def paired_bootstrap(first: Results, second: Results, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """Each metric of `first` minus that of `second`, on the same cases, resampling the same patients for both.

    The columns are `value`, `low`, `high` and the two-sided `p_value`.
    """
    pair = _paired(first, second)
    drawn = _resample(pair, resamples, seed)
    shared = [name for name in drawn[0] if name in drawn[1]]
    differences = drawn[0][shared] - drawn[1][shared]
    table = _summary((pd.Series(metrics(pair[0])) - pd.Series(metrics(pair[1])))[shared], differences)
    rarer_side = np.minimum((differences <= 0).sum(), (differences >= 0).sum())
    p_value = np.minimum(2 * (rarer_side + 1) / (differences.count() + 1), 1)
    return table.assign(p_value=p_value.where(table.low.notna()))


def mcnemar(first: Results, second: Results) -> dict[str, object]:
    """McNemar's exact test on the cases that only one model gets right. It ignores patients."""
    first_right, second_right = (cases.prediction == cases.labels for cases in _paired(first, second))
    only_first, only_second = (int((first_right & ~second_right).sum()), int((second_right & ~first_right).sum()))
    discordant = only_first + only_second
    return {
        "only_first_right": only_first,
        "only_second_right": only_second,
        "p_value": float(stats.binomtest(only_first, discordant).pvalue) if discordant else 1.0,
        "note": "McNemar's test ignores patients: where one has several images, its p-value is too small.",
    }


def by_group(results: Results, column: str) -> pd.DataFrame:
    """`metrics` for each value of a per-case column, such as `"patient"`, after its number of `cases`."""
    cases = as_decisions(results)
    if column not in cases.calibrated.columns:
        raise InputError(f"There is no column '{column}'. The cases have {', '.join(cases.calibrated.columns)}.")
    found = groups(cases.calibrated.columns[column])
    rows = {value: {"cases": len(members), **metrics(cases[members])} for value, members in found.items()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(column)


def groups(column: np.ndarray) -> dict[str, np.ndarray]:
    values = pd.Series(column, dtype=object).map(as_text)
    found = values.groupby(values).indices
    return {value: found[value] for value in natsorted(found)}


def _resample(models: Sequence[Decisions], resamples: int, seed: int) -> list[pd.DataFrame]:
    patients = patient_numbers(models[0].calibrated)
    count = patients.max() + 1
    scorers, rng = [Scorer(cases) for cases in models], np.random.default_rng(seed)
    rows = []
    with bar("Resampling patients", resamples, "resample") as progress:
        for _ in range(resamples):
            weights = np.bincount(rng.integers(count, size=count), minlength=count).astype(float)[patients]
            rows.append([scorer(weights) for scorer in scorers])
            progress.update()
    # One patient shows nothing of how patients vary.
    return [pd.DataFrame(list(column)) * (1 if count > 1 else np.nan) for column in zip(*rows, strict=True)]


def _summary(values: pd.Series, drawn: pd.DataFrame) -> pd.DataFrame:
    usable = (drawn.notna().mean() >= _LEAST_DEFINED) & values.notna()
    low, high = (drawn.quantile(level).where(usable) for level in (0.025, 0.975))
    return pd.DataFrame({"value": values, "low": low, "high": high})


def _paired(first: Results, second: Results) -> list[Decisions]:
    pair = [as_decisions(first), as_decisions(second)]
    one, other = (cases.calibrated.columns for cases in pair)
    same = (np.array_equal(one[name], other[name]) for name in ("label", "file") if name in one and name in other)
    if len(pair[0]) != len(pair[1]) or not all(same):
        raise InputError("Two models can be compared only on the same cases, in the same order.")
    return pair
