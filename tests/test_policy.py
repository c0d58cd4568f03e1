import dataclasses
import json

import numpy as np
import pytest
from scipy import optimize, special
from statsmodels.stats.proportion import proportion_confint

import tfp_uq as uq
from tests.helpers import simulated, with_patient_effects
from tfp_uq import evaluation
from tfp_uq.decisions import Roles
from tfp_uq.policy.bounds import exact_upper, patient_upper
from tfp_uq.policy.referral import certify
from tfp_uq.policy.wording import shortfall

POPULATION = simulated(100_000, seed=99)


def test_the_exact_bound_is_clopper_and_pearsons():
    assert exact_upper(np.array(3), np.array(80), 0.95) == pytest.approx(proportion_confint(3, 80, 0.1, "beta")[1])
    assert exact_upper(np.array(0), np.array(58), 0.95) > 0.05 > exact_upper(np.array(0), np.array(59), 0.95)


@pytest.mark.parametrize("patients", [30, 60, 200])
@pytest.mark.parametrize("effect", [0.5, 1.0, 1.5])
def test_the_patient_bound_fails_in_at_most_7_percent_of_2000(patients, effect):
    rng = np.random.default_rng(0)
    grid = rng.normal(size=200_000)
    centre = optimize.brentq(lambda mean: special.expit(mean + effect * grid).mean() - 0.05, -10, 0)
    sizes = np.ceil(rng.lognormal(4, 0.8, (patients, 2000)))
    errors = rng.binomial(sizes.astype(int), special.expit(centre + effect * rng.normal(size=sizes.shape)))
    assert (patient_upper(errors, sizes, 0.95) < 0.05).mean() <= 0.07
    assert (exact_upper(errors.sum(0), sizes.sum(0), 0.95) < 0.05).mean() > 0.1  # what ignoring patients costs


def test_the_whole_procedure_holds_on_new_patients():
    rng, plain = np.random.default_rng(0), uq.Policy(("0", "1"), Roles(0))
    population = plain.apply(with_patient_effects(8000, rng))
    truth, risks = evaluation.risk_coverage(population, "decision"), []
    for _ in range(300):
        parts = (plain.apply(with_patient_effects(count, rng)) for count in (20, 30))
        threshold, bound = certify(*parts, "decision", "max_error", 0.05, 0.95)
        risks += [] if threshold is None else [np.interp(threshold, truth.thresholds, truth.risk)]
    assert not bound.exact and len(risks) > 100 and np.sum(np.array(risks) > 0.05) <= 0.07 * 300


@pytest.mark.parametrize(("goals", "risk"), [({"sensitivity": 0.97}, "kept_error"), ({"max_missed": 0.05}, "missed")])
def test_the_bound_is_on_the_decisions_really_made(goals, risk):
    outcomes = []
    for seed in range(60):
        policy = uq.Policy.fit(simulated(400, 2 * seed), simulated(1000, 2 * seed + 1), **goals)
        outcomes.append(evaluation.metrics(policy.apply(POPULATION[:30_000])))
    assert policy.bound.exact
    assert sum(outcome[risk] > 0.05 for outcome in outcomes) <= 6
    assert np.median([outcome[risk] for outcome in outcomes]) > 0.03  # and it is not needlessly strict


def test_a_target_out_of_reach_refers_all_and_names_one_within_reach():
    validation, calibration = simulated(200, 1, sharpness=0.7), simulated(200, 2, sharpness=0.7)
    policy = uq.Policy.fit(validation, calibration, max_error=0.01)
    assert set(policy.apply(validation).refer_reason) == {"no certified threshold"}
    suggested = float(shortfall(policy).split("--max-error ")[1].split("`")[0])
    assert uq.Policy.fit(validation, calibration, max_error=suggested).threshold is not None
    assert uq.Policy.fit(validation, calibration, max_error=suggested - 0.002).threshold is None


def test_choices_come_from_validation_cases_alone():
    overconfident = dataclasses.replace(POPULATION[:20_000], logits=3 * POPULATION[:20_000].logits)
    first, second = (uq.Policy.fit(overconfident, simulated(500, seed), sensitivity=0.9) for seed in (1, 2))
    assert first.temperature == second.temperature == pytest.approx(3, rel=0.05)
    assert (first.operating_point, first.score) == (second.operating_point, second.score)
    assert evaluation.metrics(first.apply(overconfident))["sensitivity"] == pytest.approx(0.9, abs=0.001)


def test_targets_that_promise_nothing():
    validation = simulated(1000, draws=4)
    assert uq.Policy.fit(validation, keep=0.77).apply(validation).refer.mean() == pytest.approx(0.23)
    decided = uq.Policy.fit(validation, normalised=0.6).apply(validation)
    scaled = (decided.aleatoric - decided.aleatoric.min()) / np.ptp(decided.aleatoric)
    np.testing.assert_array_equal(decided.refer, scaled > 0.6)
    assert uq.Policy.fit(validation).apply(validation).refer is None


def test_unfamiliar_cases_are_always_referred():
    def scored(seed, shift=0):
        return dataclasses.replace(
            simulated(2000, seed), scores={"unfamiliarity": np.random.default_rng(seed).normal(shift, 1, 2000)}
        )

    policy = uq.Policy.fit(scored(1), scored(2), max_error=0.5)
    assert policy.apply(scored(3)).unfamiliar.mean() == pytest.approx(0.02, abs=0.01)
    assert set(policy.apply(scored(3, shift=20)).refer_reason) == {"unfamiliar"}
    with pytest.warns(UserWarning, match="no `unfamiliarity`"):
        assert policy.apply(simulated(5)).unfamiliar is None


@pytest.mark.parametrize("per_class", [False, True])
def test_prediction_sets_cover(per_class):
    def skewed(count, seed):
        p = simulated(count, seed, classes=3, sharpness=1)
        return p[(p.labels != 2) | (np.arange(count) % 4 == 0)]

    population, covered = skewed(5000, 999), []
    for seed in range(60):
        sets = (
            uq.Policy.fit(skewed(100, 2 * seed), skewed(300, 2 * seed + 1), per_class_sets=per_class)
            .apply(population)
            .prediction_set
        )
        hits = sets[np.arange(len(population)), population.labels]
        covered.append([hits[population.labels == at].mean() for at in range(3)] if per_class else [hits.mean()])
        assert sets.any(axis=1).all()
    assert np.mean(covered, axis=0).min() > 0.89 and np.mean(covered, axis=0).max() < 0.94


def test_prediction_sets_cover_new_patients():
    rng = np.random.default_rng(0)
    population = with_patient_effects(1000, rng, effect=2)
    policies = (
        uq.Policy.fit(with_patient_effects(20, rng, 2, "v"), with_patient_effects(30, rng, 2), coverage=0.93)
        for _ in range(40)
    )
    assert np.mean([evaluation.metrics(policy.apply(population))["set_coverage"] for policy in policies]) >= 0.93


def test_a_policy_is_plain_data():
    policy = uq.Policy.fit(simulated(300, 1, patients=20), simulated(900, 2, patients=40), max_error=0.2)
    assert uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict(), allow_nan=False))) == policy
    assert "approximate patient-level" in str(policy)


def test_class_roles():
    assert Roles.of(("cancer", "normal")).healthy == 1 and Roles.of(("0", "1")).healthy == 0
    assert Roles.of(("0", "1"), positive_class="0").healthy == 1 and Roles.of(("a", "b", "c")).healthy is None


@pytest.mark.parametrize(
    ("goals", "cause"),
    [
        ({"max_error": 5}, "between 0 and 1"),
        ({"keep": 0.5, "max_error": 0.1}, "one referral target"),
        ({"positive_class": "x"}, "not one of"),
    ],
)
def test_bad_goals_are_named(goals, cause):
    with pytest.raises(uq.InputError, match=cause):
        uq.Policy.fit(simulated(50), simulated(50, 1), **goals)


def test_calibration_cases_must_be_apart():
    cases = simulated(100, patients=10)
    with pytest.raises(uq.InputError, match="share a patient"):
        uq.Policy.fit(cases[:50], cases[50:])
