import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

import tfp_uq as uq
from benchmarks.populations import POPULATIONS, drawn, is_broken, predictions
from tfp_uq.policy.bounds import Tally, dirichlet_quantile, exact_upper, upper_limits


def tally_of(events, totals):
    return Tally(events, totals, np.ones(totals.shape))


def test_the_exact_bound_is_clopper_and_pearsons():
    assert exact_upper(np.array(3), np.array(80), 0.95) == pytest.approx(proportion_confint(3, 80, 0.1, "beta")[1])
    assert exact_upper(np.array(0), np.array(58), 0.95) > 0.05 > exact_upper(np.array(0), np.array(59), 0.95)


@pytest.mark.parametrize("wrong", [0, 1, 7])
@pytest.mark.parametrize(("each", "cap"), [(1, 1), (40, 40), (40, 3)])
def test_patients_who_are_wholly_right_or_wrong_get_clopper_and_pearsons(wrong, each, cap):
    totals, expected = np.full((80, 1), each), proportion_confint(wrong, 80, 0.1, "beta")[1]
    tally = tally_of(totals * (np.arange(80) < wrong)[:, None], totals)
    assert upper_limits(tally, 0.95, cap) == pytest.approx(expected)
    assert dirichlet_quantile(tally.capped(cap), 0.95, cap) == pytest.approx(expected, rel=0.01)


def test_the_patient_bound_is_the_quantile_that_drawing_the_weights_gives():
    rng = np.random.default_rng(0)
    totals, rates = POPULATIONS["Patient effects of 2.5 on the logit"](rng, (60, 5))
    events, capped, worst = rng.binomial(totals, rates), np.minimum(totals, 20), np.full((1, 5), 20)
    weights = rng.standard_exponential((100_000, 61))
    rates = weights @ np.vstack([events / totals * capped, worst]) / (weights @ np.vstack([capped, worst]))
    assert upper_limits(tally_of(events, totals), 0.95, 20) == pytest.approx(np.quantile(rates, 0.95, axis=0), rel=0.02)


def test_a_tally_counts_each_patient_under_each_rule():
    rng = np.random.default_rng(0)
    patients, counted_from = rng.integers(60, size=100), rng.integers(6, size=100)
    event_from = np.where(rng.random(100) < 0.3, counted_from, 5)
    tally = Tally.of(patients, event_from, counted_from, 5)
    for rule in range(5):
        events, totals = (np.bincount(patients, first <= rule) for first in (event_from, counted_from))
        expected = sorted(zip(events[totals > 0], totals[totals > 0], strict=True))
        found = np.repeat(np.c_[tally.events[:, rule], tally.totals[:, rule]], tally.patients[:, rule], axis=0)
        assert sorted(map(tuple, found)) == expected


@pytest.mark.parametrize("population", POPULATIONS)
def test_the_patient_bound_fails_no_more_often_than_it_may(population):
    rng, cap = np.random.default_rng(0), 30
    sizes, rates = POPULATIONS[population](rng, (80, 500))
    truth, events = np.average(rates, weights=np.minimum(sizes, cap)), rng.binomial(sizes, rates)
    assert np.mean(upper_limits(tally_of(events, sizes), 0.95, cap) < truth) <= 0.06


def test_the_whole_promise_holds_where_rare_patients_are_large_and_wrong():
    rng = np.random.default_rng(0)
    population = predictions(POPULATIONS["2% of patients are ten times as large, with 25% error"], rng, 2000)
    policies = [uq.Policy.fit(drawn(population, rng, 40, "v"), drawn(population, rng, 400, "c")) for _ in range(20)]
    certified = [policy for policy in policies if policy.threshold is not None]
    assert len(certified) >= 15 and sum(is_broken(policy, population) for policy in certified) <= 2
    assert f"No patient counts for more than {certified[0].referral.cap} case" in str(certified[0])
