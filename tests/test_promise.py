"""No disease hides in the average, and the promise says what it covers."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

import tfp_uq as uq
from tests.helpers import simulated
from tfp_uq.policy.wording import promise

NAMES = ("normal", "polyp", "cancer")


def answered(rng, counts, mistaken, names=NAMES):
    """The last class is taken for the first at the rate `mistaken`, and no doubt gives that away."""
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    answers = np.where((labels == len(counts) - 1) & (rng.random(len(labels)) < mistaken), 0, labels)
    sureness = rng.uniform(0.9, 0.99, (len(labels), 1))
    probabilities = np.where(np.eye(len(counts))[answers], sureness, (1 - sureness) / (len(counts) - 1))
    return uq.Predictions.from_probabilities(probabilities, labels, class_names=names)


@pytest.mark.parametrize(
    ("names", "goals"),
    [
        (NAMES, {}),
        (("a", "b", "c"), {}),
        (("0", "1", "2"), {"grades": ["0", "1", "2"], "refer_from": "2"}),
    ],
)
def test_a_rare_disease_is_bounded_by_default_and_one_lifts_that(names, goals):
    rng = np.random.default_rng(0)
    population = answered(rng, (10, 10, 20_000), 0.8, names)

    def harmed(**more):
        policy = uq.Policy.fit(*(answered(rng, (1700, 240, 60), 0.8, names) for _ in "vc"), **goals, **more)
        decided = policy.apply(population)
        return (~decided.refer & decided.wrong)[population.labels == 2].mean()

    assert sum(harmed() > 0.05 for _ in range(60)) <= stats.binom.ppf(0.995, 60, 0.05) and harmed(max_missed=1) > 0.7


def test_a_disease_with_few_cases_may_have_none_cleared_and_earns_its_own_limit():
    rng = np.random.default_rng(0)
    policy = uq.Policy.fit(answered(rng, (500, 100, 4), 0), calibration := answered(rng, (1000, 200, 13), 0))
    assert (
        policy.missed_bound.limit == pytest.approx(1 - 0.05 ** (1 / 13)) and not policy.apply(calibration).refer.any()
    )
    assert "for 'polyp', at most 5% of its cases" in promise(policy) and "'cancer' (13 cases: at most 21%)" in promise(
        policy
    )
    calibration = answered(rng, (1000, 200, 13), 0.3)
    decided = uq.Policy.fit(answered(rng, (500, 100, 4), 0), calibration).apply(calibration)
    assert decided.wrong.any() and decided.refer[decided.wrong].all()
    absent = uq.Policy.fit(answered(rng, (500, 100, 4), 0), answered(rng, (1000, 200, 0), 0))
    assert "'cancer' (no cases: no limit)" in promise(absent)


def test_each_finding_is_a_disease():
    def findings(seed):
        rng = np.random.default_rng(seed)
        labels = rng.random((3000, 2)) < (0.4, 0.03)
        stated = np.c_[np.where(labels[:, 0], 0.99, 0.01), rng.uniform(0.001, 0.01, 3000)]  # the second is never found
        return uq.Predictions.from_probabilities(stated, labels.astype(int), multi_label=True)

    new = findings(3)
    kept = [~uq.Policy.fit(findings(1), findings(2), **goals).apply(new).refer for goals in ({}, {"max_missed": 1})]
    assert kept[0][new.labels[:, 1] == 1].mean() <= 0.05 and kept[1][new.labels[:, 1] == 1].mean() > 0.5


def test_the_walk_starts_where_both_limits_have_room():
    rng = np.random.default_rng(0)
    parts = ([answered(rng, (9 * count, count), 0.1, ("normal", "tumour")) for count in (200, 400)] for _ in range(30))
    assert sum(uq.Policy.fit(*pair).threshold is None for pair in parts) <= 4


def test_weighing_a_missed_disease_keeps_more_where_healthy_classes_are_confused():
    def cases(count, seed):
        rng = np.random.default_rng(seed)
        logits = rng.normal(0, 3, (1, count, 3)) + np.array([3, 3, -3])
        labels = (rng.random((count, 1)) > uq.Predictions(logits).probabilities.cumsum(axis=1)).sum(axis=1)
        return uq.Predictions(logits, ("nv", "bkl", "mel"), {"label": labels})

    parts, goals, new = (
        (cases(2000, 1), cases(6000, 2)),
        {"healthy_class": ["nv", "bkl"], "max_error": 0.2},
        cases(9000, 3),
    )
    weighted, plain = uq.Policy.fit(*parts, **goals), uq.Policy.fit(*parts, **goals, score="decision")
    decided = weighted.apply(new)
    assert decided.refer.mean() < plain.apply(new).refer.mean() - 0.1
    expected = (
        decided.score("decision")
        + (decided.prediction < 2) * weighted.referral.weights[2] * decided.probabilities[:, 2]
    )
    assert decided.score(weighted.score) == pytest.approx(expected)
    assert np.array_equal(decided.refer, expected > weighted.threshold)


def test_with_no_healthy_class_it_says_what_naming_one_would_keep():
    validation, calibration = simulated(1000, 1, classes=3, sharpness=4), simulated(3000, 2, classes=3, sharpness=4)
    policy = uq.Policy.fit(validation, calibration, max_error=0.2)
    shares = policy.referral.if_healthy
    named = uq.Policy.fit(validation, calibration, max_error=0.2, healthy_class=shares.commonest)
    assert [shares.now, shares.then] == pytest.approx(
        [1 - each.apply(calibration).refer.mean() for each in (policy, named)]
    )
    assert shares.now < shares.then <= shares.at_best and "more in every 100" in str(policy)


def test_copies_with_conflicting_labels_count_as_one_case_in_any_order():
    once = simulated(600, 2, sharpness=8).with_columns(digest=np.arange(600).astype(str))
    rows = np.r_[0:600, 0:600:20]
    twice = once[rows].with_columns(label=np.r_[once.labels, 1 - once.labels[::20]])
    policies = [
        uq.Policy.fit(simulated(300, 1, sharpness=8), cases, max_error=0.1, max_missed=0.1)
        for cases in (twice, twice[::-1])
    ]
    assert policies[0].threshold == policies[1].threshold is not None
    assert policies[0].bound.upper == pytest.approx(policies[1].bound.upper) and policies[0].bound.patients == 600
    assert "630 calibration cases, 600 without their copies" in promise(policies[0]), "no patient is known"


def test_a_set_holds_the_decided_class_and_for_an_unfamiliar_image_every_class():
    def scored(seed):
        return dataclasses.replace(simulated(1000, seed), scores={"unfamiliarity": np.arange(1000.0) % 100})

    decided = uq.Policy.fit(scored(1), scored(2), sensitivity=0.995).apply(scored(3))
    assert (decided.prediction != decided.probabilities.argmax(axis=1)).mean() > 0.1
    assert decided.prediction_set[np.arange(1000), decided.prediction].all()
    assert decided.unfamiliar.any() and decided.prediction_set[decided.unfamiliar].all()


def test_cases_that_break_the_promise_are_not_given_it(tmp_path):
    policy, new = (
        uq.Policy.fit(simulated(400, 1, sharpness=5), simulated(2000, 2, sharpness=5)),
        simulated(600, 3, sharpness=5),
    )
    elsewhere = new.with_columns(label=new.labels ^ (np.arange(600) % 4 == 0))
    written = uq.report.write_report(elsewhere, tmp_path, policy=policy)
    assert written.summary[-1].startswith("Nothing is promised about patients like these")
    assert promise(policy) not in written.summary
