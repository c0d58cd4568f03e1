"""Grades that have an order."""

import dataclasses
import json

import keras
import numpy as np
import pytest
from scipy import special
from sklearn.metrics import cohen_kappa_score, recall_score

import tfp_uq as uq

ORDER = ["none", "mild", "moderate", "severe", "proliferative"]
NAMES = sorted(ORDER)
RANKS = np.array([ORDER.index(name) for name in NAMES])


def graded(count, seed):
    """True probabilities, which sometimes have two peaks. The classes are in alphabetical order, as when loaded."""
    rng = np.random.default_rng(seed)
    logits = -np.square(RANKS - rng.uniform(-1, 4, (count, 1))) / rng.uniform(0.3, 3, (count, 1))
    probabilities = special.softmax(logits + rng.normal(0, 0.7, logits.shape), axis=1)
    labels = (rng.random((count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return uq.Predictions.from_probabilities(probabilities, labels, class_names=NAMES)


NEW = graded(20_000, 0)


def fitted(**goals):
    return uq.Policy.fit(graded(1000, 1), graded(3000, 2), **goals)


def test_the_decision_is_the_rounded_expected_grade_and_raises_kappa():
    decided, plain = fitted(grades=ORDER).apply(NEW), fitted().apply(NEW)
    assert (RANKS[decided.prediction] == np.round(decided.probabilities @ RANKS)).all()
    assert (plain.prediction == plain.probabilities.argmax(axis=1)).all()
    kappas = [
        cohen_kappa_score(RANKS[NEW.labels], RANKS[cases.prediction], weights="quadratic") for cases in (decided, plain)
    ]
    assert uq.evaluation.metrics(decided)["quadratic_kappa"] == pytest.approx(kappas[0]) and kappas[0] > kappas[1]


def test_numbers_alone_give_no_order():
    numbered = dataclasses.replace(graded(300, 1), class_names=list("01234"))
    assert "quadratic_kappa" not in uq.evaluation.metrics(uq.Policy.fit(numbered, keep=1).apply(numbered))


@pytest.mark.parametrize("per_class", [False, True])
def test_sets_are_runs_of_grades_that_cover(per_class):
    decided = fitted(grades=ORDER, per_class_sets=per_class).apply(NEW)
    in_order = decided.prediction_set[:, np.argsort(RANKS)].astype(int)
    assert ((np.diff(in_order, prepend=0) == 1).sum(axis=1) == 1).all()
    assert decided.prediction_set[np.arange(len(NEW)), decided.prediction].all()
    assert 0.885 < uq.evaluation.metrics(decided)["set_coverage"] < 0.93


def test_a_tolerance_certifies_at_most_one_grade_off():
    policy = fitted(grades=ORDER, tolerance=1, max_error=0.02, max_missed=1)
    decided = policy.apply(NEW)
    off, scores = np.abs(RANKS[decided.prediction] - RANKS[NEW.labels]), uq.evaluation.metrics(decided)
    assert (
        0.008 < scores["kept_error"] == pytest.approx((off > 1)[~decided.refer].mean()) and scores["kept_error"] < 0.02
    )
    assert scores["kept"] > 0.7 and scores["accuracy"] == pytest.approx((off == 0).mean())
    assert (
        "more than 1 grade off" in str(policy)
        and uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict()))) == policy
    )
    served = policy.decide(keras.ops.array(NEW.logits[:, :200], "float32"), {}, keras.ops)
    for name, expected in (("reason", decided.reason), ("prediction_set", decided.prediction_set)):
        assert np.array_equal(served[name], expected[:200])


def test_the_screening_question_has_its_own_figures_and_bound(tmp_path):
    policy = fitted(grades=ORDER, refer_from="moderate", tolerance=1)
    decided = policy.apply(NEW)
    ill, called_ill, scores = RANKS[NEW.labels] >= 2, RANKS[decided.prediction] >= 2, uq.evaluation.metrics(decided)
    assert scores["sensitivity"] == pytest.approx(recall_score(ill, called_ill))
    assert scores["specificity"] == pytest.approx(recall_score(~ill, ~called_ill))
    assert (
        0.02 < scores["missed"] == pytest.approx((~called_ill & ~decided.refer)[ill].mean()) and scores["missed"] < 0.05
    )
    assert "Taking 'moderate' or worse as the disease" in " ".join(
        uq.report.write_report(NEW[:300], tmp_path, policy=policy).summary
    )


@pytest.mark.parametrize(
    ("goals", "cause"),
    [
        ({"tolerance": 1}, "give --grades"),
        ({"grades": ORDER[:4]}, "each class once"),
        ({"grades": ORDER, "tolerance": 4}, "from 0 to 3"),
        ({"grades": ORDER, "refer_from": "none"}, "lowest grade"),
        ({"grades": ORDER, "refer_from": "modrate"}, "Did you mean 'moderate'"),
    ],
)
def test_bad_grade_options_are_named(goals, cause):
    with pytest.raises(uq.InputError, match=cause):
        uq.Policy.fit(graded(50, 1), **goals)
