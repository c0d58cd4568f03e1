import dataclasses
import json
import re

import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import simulated, with_patient_effects
from tfp_uq import evaluation
from tfp_uq.policy.certifier import Evidence, Trial
from tfp_uq.policy.wording import caveat
from tfp_uq.tasks import Roles

POPULATION = simulated(100_000, seed=99)


@pytest.mark.parametrize(("goals", "risk"), [({"sensitivity": 0.97}, "kept_error"), ({"max_error": 1}, "missed")])
def test_the_bound_is_on_the_decisions_really_made(goals, risk):
    outcomes = []
    for seed in range(60):
        policy = uq.Policy.fit(simulated(400, 2 * seed), simulated(1000, 2 * seed + 1), **goals)
        outcomes.append(evaluation.metrics(policy.apply(POPULATION[:30_000])))
    assert policy.bound.exact
    assert sum(outcome[risk] > 0.05 for outcome in outcomes) <= 6
    assert np.median([outcome[risk] for outcome in outcomes]) > 0.03  # and it is not needlessly strict


def test_both_targets_hold_together_with_several_healthy_classes():
    def cases(count, seed):
        return dataclasses.replace(
            simulated(count, seed, classes=4, sharpness=4), class_names=("nv", "bkl", "mel", "bcc")
        )

    population, goals, broken = cases(30_000, 999), {"healthy_class": ["nv", "bkl"], "max_error": 0.1}, 0
    for seed in range(40):
        parts = cases(400, 2 * seed), cases(2000, 2 * seed + 1)
        both = uq.Policy.fit(*parts, max_missed=0.02, **goals)
        decided = both.apply(population)
        cleared = ~decided.refer & (decided.prediction < 2)
        missed = max(cleared[decided.labels == at].mean() for at in (2, 3))
        broken += missed > 0.02 or (decided.prediction != decided.labels)[~decided.refer].mean() > 0.1
    assert broken <= 4 and missed > 0.005
    assert evaluation.metrics(decided)["missed"] == pytest.approx(cleared[decided.labels >= 2].mean())
    assert evaluation.metrics(uq.Policy.fit(*parts, max_missed=1, **goals).apply(population))["missed"] > 0.03
    assert "at most 10%, and for each of 'mel', 'bcc', at most 2% of its cases are cleared without" in str(both)


def test_the_bound_is_on_familiar_cases_alone():
    def scored(seed):
        # One case in a hundred is unfamiliar, surely decided, and wrong.
        sure = uq.Predictions.from_probabilities(np.tile([0.01, 0.99], 1500), np.tile([0, 1], 1500))
        odd = np.random.default_rng(seed).random(3000) < 0.01
        return dataclasses.replace(sure, columns={"label": sure.labels ^ odd}, scores={"unfamiliarity": 9.0 * odd})

    assert uq.Policy.fit(scored(1), scored(2), max_error=0.005).bound.upper < 0.0015


def test_copies_of_a_case_are_no_new_evidence():
    def cases(count, seed):
        return simulated(count, seed, sharpness=30).with_columns(digest=[f"{seed}-{at}" for at in range(count)])

    policy = uq.Policy.fit(cases(100, 1), cases(40, 2)[np.tile(np.arange(40), 25)])
    assert policy.bound.cases == 40 and policy.threshold is None


def test_testing_stops_at_the_first_threshold_that_fails():
    # The sure cases are right, the next are wrong, and the many doubtful ones are right again.
    sureness = np.repeat([0.99, 0.9, 0.6], [100, 20, 2000])
    cases = uq.Policy(("0", "1"), Roles((0,))).apply(uq.Predictions.from_probabilities(sureness, sureness != 0.9))
    evidence, risks = Evidence.of(cases), cases.task.risks()[:1]
    trial = Trial(evidence, risks, evidence.tallies(risks, 1 - sureness, np.array([0.05, 0.2, 0.5])), 0.95, 1)
    assert [trial.passed({"max_error": 0.05}, start) for start in range(3)] == [0, None, 2]


def test_a_higher_confidence_keeps_fewer():
    thresholds = [
        uq.Policy.fit(simulated(400, 1), simulated(1000, 2), confidence=level).threshold for level in (0.6, 0.99)
    ]
    assert thresholds[0] > thresholds[1]


def test_a_cross_fitted_bound_is_called_approximate_and_uses_a_score_of_the_mean():
    held_out = simulated(2000, 2, draws=4).with_columns(held_out_by=np.arange(2000) % 5)
    policy = uq.Policy.fit(simulated(400, 1, draws=4), held_out)
    assert not policy.bound.exact and "approximate" in str(policy) and "5 folds" in str(policy) and not caveat(policy)
    with pytest.raises(uq.InputError, match="another scale"):
        uq.Policy.fit(simulated(400, 1, draws=4), held_out, score="epistemic", max_error=0.3)


def test_a_target_out_of_reach_refers_all_and_names_one_within_reach():
    validation, calibration = simulated(200, 1, sharpness=0.7), simulated(200, 2, sharpness=0.7)
    policy = uq.Policy.fit(validation, calibration, max_error=0.01)
    assert set(policy.apply(validation).refer_reason) == {"no certified threshold"}
    suggested = {f"max_{name}": float(value) for name, value in re.findall(r"--max-(\w+) ([\d.]+)", caveat(policy))}
    assert 0.1 < suggested["max_error"] < 0.4
    assert uq.Policy.fit(validation, calibration, **suggested).threshold is not None


def test_choices_come_from_validation_cases_alone():
    overconfident = dataclasses.replace(POPULATION[:20_000], logits=3 * POPULATION[:20_000].logits)
    first, second = (uq.Policy.fit(overconfident, simulated(500, seed), sensitivity=0.9) for seed in (1, 2))
    assert first.temperature == second.temperature == pytest.approx(3, rel=0.05)
    assert first.operating_point == second.operating_point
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
    for scores in ({}, {"unfamiliarity": np.full(5, np.nan)}):
        unscored = policy.apply(dataclasses.replace(simulated(5, sharpness=30), scores=scores))
        assert set(unscored.refer_reason) == {"no unfamiliarity score"} and unscored.prediction_set.all()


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
    policy = uq.Policy.fit(
        simulated(300, 1, patients=20), simulated(900, 2, patients=40), max_error=0.3, max_missed=0.3
    )
    assert uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict(), allow_nan=False))) == policy
    assert "an approximate bound from 900 calibration cases of 40 patients" in str(policy)


@pytest.mark.parametrize(
    ("names", "healthy"),
    [
        (("cancer", "normal"), 1),
        (("0", "1"), 0),
        (("No_DR", "mild", "severe"), 0),
        (("melanoma", "nevus"), None),
        (("2", "10"), None),
        (("benign", "malignant", "normal"), None),
        (("carcinoid", "non-small cell"), None),
        (("non-tumour", "tumour"), 0),
    ],
)
def test_a_class_is_taken_as_healthy_only_where_one_reading_fits(names, healthy):
    assert Roles.of(names).healthy == (() if healthy is None else (healthy,))


def test_unknown_roles_leave_out_claims_about_disease_and_say_how_to_set_them():
    cases = dataclasses.replace(simulated(300), class_names=("melanoma", "nevus"))
    with pytest.warns(UserWarning, match="--positive-class"):
        scores = evaluation.metrics(uq.Policy.fit(cases, keep=0.9).apply(cases))
    assert np.isnan(scores["sensitivity"]) and "missed" not in scores and scores["auc"] > 0.8
    decided = uq.Policy.fit(cases, keep=0.9, positive_class="melanoma").apply(cases)
    assert evaluation.metrics(decided)["sensitivity"] == pytest.approx(
        (decided.prediction[cases.labels == 0] == 0).mean()
    )
    with pytest.raises(uq.InputError, match="Did you mean 'melanoma'"):
        uq.Policy.fit(cases, positive_class="melanomma")
    with pytest.raises(uq.InputError, match="--healthy-class"):
        uq.Policy.fit(cases, sensitivity=0.9)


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
    with pytest.raises(uq.InputError, match="share 10 patients"):
        uq.Policy.fit(cases[:50], cases[50:])


def test_the_threshold_is_one_that_the_validation_cases_listed():
    validation = simulated(300, 1)
    policy = uq.Policy.fit(validation, simulated(3000, 2), max_error=0.05)
    scores = np.unique(policy.apply(validation).score(policy.score))
    assert np.abs((scores[:-1] + scores[1:]) / 2 - policy.threshold).min() < 1e-12


def test_sets_for_each_class_cover_a_rare_one_that_pooled_sets_neglect():
    def cases(seed):
        rng = np.random.default_rng(seed)
        labels = (rng.random(20_000) < 0.05).astype(int)
        odds = 1.5 * (rng.normal(size=20_000) + 1.5 * (labels - 0.5)) + np.log(0.05 / 0.95)
        return uq.Predictions(np.stack([0 * odds, odds], axis=1)[None], columns={"label": labels})

    new = cases(3)
    pooled, each = (
        uq.Policy.fit(cases(1), cases(2), per_class_sets=apart, sensitivity=0.1).apply(new).prediction_set[:, 1]
        for apart in (False, True)
    )
    assert pooled[new.labels == 1].mean() < 0.7 and each[new.labels == 1].mean() == pytest.approx(0.9, abs=0.03)
