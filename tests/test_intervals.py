import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import top_k_accuracy_score

import tfp_uq as uq
from benchmarks.interval_coverage import POPULATIONS, coverage
from tests.helpers import simulated
from tfp_uq import evaluation
from tfp_uq.decisions import as_decisions
from tfp_uq.evaluation.measures import Mean
from tfp_uq.evaluation.resampling import share_interval
from tfp_uq.evaluation.table import METRICS, Metric
from tfp_uq.predictions import patient_numbers
from tfp_uq.report import page
from tfp_uq.tasks import Roles


def right_in(count, of, **options):
    labels = np.arange(of) % 2
    return uq.Predictions.from_probabilities(0.1 + 0.8 * (labels ^ (np.arange(of) >= count)), labels, **options)


def clopper_pearson(count, of):
    return tuple(stats.binomtest(count, of).proportion_ci())


def test_every_metric_has_an_interval_that_covers():
    """A quick look at the hardest populations. A metric that none of them defines fails here."""
    plans = {
        "patients, good, a few all wrong": {10: 40, 50: 40, 500: 10},
        "middling, overconfident": {10: 40, 50: 40, 500: 10},
        "twelve classes, weak": {50: 40},
        "five grades, screened": {10: 15, 50: 15, 500: 10},
    }
    cells = pd.concat(coverage(POPULATIONS[name], runs, paired_runs=12, units=10_000) for name, runs in plans.items())
    cells = cells.assign(missed=cells.too_low + cells.too_high)
    pooled = cells.groupby(["kind", "metric"])[["defined", "missed"]].sum()
    assert set(pooled.index[pooled.defined >= 30]) == {
        (kind, at)
        for kind in ("value", "difference")
        for at in METRICS
        if METRICS[at].measure is not Metric._field_defaults["measure"]
    }
    for counts in (cells, pooled):
        assert counts[counts.missed > stats.binom.ppf(0.999, counts.defined, 0.05)].empty
    assert cells.query("kind == 'value'").widening.groupby("metric").min().max() < 1.7


def test_one_entry_adds_a_metric(monkeypatch):
    def top_two(sample):
        return Mean(sample, (sample.probabilities > sample.probabilities[sample.truth][:, None]).sum(axis=1) < 2)

    monkeypatch.setitem(METRICS, "top_two", Metric("Top-2 accuracy", True, True, (0, 1), top_two))
    p = simulated(200, classes=4, sharpness=1)
    expected = top_k_accuracy_score(p.labels, p.probabilities)
    row = evaluation.intervals(p, resamples=20).loc["top_two"]
    assert row.tolist() == pytest.approx([expected, *clopper_pearson(round(200 * expected), 200)])
    assert page.number("top_two", row.value) == f"{expected:.1%}"
    assert evaluation.paired_bootstrap(p, p, resamples=20).value["top_two"] == 0
    assert coverage(POPULATIONS["five classes, two rare"], {10: 2}, units=100).defined[10, "value", "top_two"] == 2


def test_each_direction_favours_the_better_model():
    better, worse = (
        pd.Series(
            evaluation.metrics(
                dataclasses.replace(as_decisions(p), roles=Roles((0,), tuple(range(len(p.class_names)))))
            )
        )
        for p in (simulated(4000, sharpness=3), right_in(2400, 4000))
    )
    assert (better > worse).to_dict() == {name: METRICS[name].higher_is_better for name in better.index}


@pytest.mark.parametrize("count", [0, 7, 10])
def test_a_share_has_clopper_and_pearsons_interval_however_often_each_image_is_copied(count):
    expected, p = clopper_pearson(count, 10), right_in(count, 10, patients=range(10))
    assert evaluation.intervals(p, resamples=20).loc["accuracy"].tolist()[1:] == pytest.approx(expected)
    copied = evaluation.intervals(p[np.repeat(range(10), 5)], resamples=20_000)
    assert copied.loc["accuracy"].tolist()[1:] == pytest.approx(expected, abs=0.01)


def test_a_paired_accuracy_of_independent_cases_has_mcnemars_exact_p_value():
    pair = right_in(40, 50), right_in(35, 50)
    p_value = evaluation.paired_bootstrap(*pair, resamples=20_000).p_value["accuracy"]
    assert p_value == pytest.approx(evaluation.mcnemar(*pair)["p_value"], abs=0.01)
    # Two models that agree on ten cases may yet differ.
    agreed = evaluation.paired_bootstrap(right_in(10, 10), right_in(10, 10)).loc["accuracy"]
    assert agreed.low < -0.25 and agreed.high > 0.25 and agreed.p_value == 1


def test_the_ece_interval_reaches_zero_only_for_a_calibrated_model():
    p = simulated(3000, sharpness=1)
    assert evaluation.intervals(p, resamples=200).low["ece"] == 0
    assert evaluation.intervals(dataclasses.replace(p, logits=3 * p.logits), resamples=200).low["ece"] > 0.1


@pytest.mark.parametrize("seed", range(40))
def test_an_interval_holds_its_value_stays_in_range_and_is_never_a_point(seed):
    rng = np.random.default_rng(seed)
    count, classes = rng.choice([2, 3, 8, 40]), rng.choice([2, 3, 5])
    p = simulated(count, seed, classes=classes).with_columns(patient=np.arange(count) % rng.choice([2, 5, 40]))
    p = dataclasses.replace(p, logits=(p.logits * rng.choice([0, 1, -1, 100])).round())
    referral = {
        "reason": (rng.random(count) < rng.choice([0, 0.5, 1])).astype(int),
        "roles": Roles((0,), tuple(range(len(p.class_names)))),
    }
    table = evaluation.intervals(dataclasses.replace(as_decisions(p), **referral), resamples=50)
    assert table.low.isna().equals(table.value.isna()) and table.high.isna().equals(table.value.isna())
    for name, (value, low, high) in table.dropna().iterrows():
        least, most = METRICS[name].limits
        assert least - 1e-12 <= low <= value <= high <= most + 1e-12, name
        assert low < high or (name == "nll" and not p.logits.any()), name  # all-zero logits have one loss


def test_with_many_patients_each_interval_is_about_that_of_a_plain_bootstrap():
    p, rng = simulated(1200).with_columns(patient=np.arange(1200) // 2), np.random.default_rng(0)
    rows = (np.add.outer(2 * rng.integers(600, size=600), (0, 1)).ravel() for _ in range(200))
    again = pd.DataFrame([evaluation.metrics(p[each]) for each in rows])
    table, plain = evaluation.intervals(p), again.quantile(0.975) - again.quantile(0.025)
    ratios = ((table.high - table.low) / plain).dropna()
    assert len(ratios) > 10 and ratios.between(0.75, 1.6).all(), ratios


def test_share_interval_is_that_of_the_metrics_table():
    p = simulated(300, patients=25)
    cases, patients = as_decisions(p), patient_numbers(p)
    expected = evaluation.intervals(p).loc["sensitivity"].tolist()[1:]
    assert share_interval(~cases.wrong, p.labels == 1, patients) == pytest.approx(expected)
    assert share_interval([True, False, True], [True, True, False]) == pytest.approx(clopper_pearson(1, 2))
    assert np.isnan([share_interval([]), share_interval([True] * 2, [False] * 2)]).all()


def test_one_patient_gives_no_interval():
    for table in (evaluation.intervals(p := right_in(7, 10, patients=[0] * 10)), evaluation.paired_bootstrap(p, p)):
        assert table.value.notna().all() and table.drop(columns="value").isna().all(axis=None)
