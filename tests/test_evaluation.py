import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from statsmodels.stats.contingency_tables import mcnemar

import tfp_uq as uq
from tests.helpers import simulated
from tfp_uq import evaluation
from tfp_uq.decisions import as_decisions
from tfp_uq.evaluation.scoring import Scorer
from tfp_uq.tasks import Roles


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_are_scikit_learns(classes, weighted):
    p = simulated(400, classes=classes, sharpness=1.5)
    p = dataclasses.replace(p, logits=p.logits.round())  # for ties
    cases = dataclasses.replace(as_decisions(p), roles=Roles((0,), tuple(range(len(p.class_names)))))
    weights = np.random.default_rng(0).integers(0, 3, 400).astype(float) if weighted else np.ones(400)
    y, decided, probabilities, hot = p.labels, cases.prediction, p.probabilities, np.eye(classes)[p.labels]
    w, judged = {"sample_weight": weights}, slice(classes == 2, None)
    average = w | {"average": "binary" if classes == 2 else "macro"}
    screening = y > 0, decided > 0
    expected = {
        "accuracy": sk.accuracy_score(y, decided, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, decided, **w),
        "sensitivity": sk.recall_score(*screening, **w),
        "specificity": sk.recall_score(*screening, pos_label=0, **w),
        "npv": sk.precision_score(*screening, pos_label=0, **w),
        "precision": sk.precision_score(*screening, **w),
        "precision" if classes == 2 else "macro_precision": sk.precision_score(y, decided, **average),
        "f1": sk.f1_score(y, decided, **average),
        "mcc": sk.matthews_corrcoef(y, decided, **w),
        "kappa": sk.cohen_kappa_score(y, decided, **w),
        "quadratic_kappa": sk.cohen_kappa_score(y, decided, weights="quadratic", **w),
        "auc": sk.roc_auc_score(hot[:, judged], probabilities[:, judged], **w),
        "average_precision": sk.average_precision_score(hot[:, judged], probabilities[:, judged], **w),
        "nll": sk.log_loss(y, probabilities, **w),
        "brier": sk.brier_score_loss(y, probabilities, scale_by_half=False, **w),
    }
    found = Scorer(cases)(weights)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_no_metric_depends_on_the_order_of_rows():
    p = simulated(200, classes=3, draws=3)
    assert evaluation.metrics(p[::-1]) == pytest.approx(evaluation.metrics(p), nan_ok=True)


def test_a_missing_class_is_undefined_not_zero():
    p = uq.Predictions.from_probabilities([0.1, 0.2, 0.7], [0, 0, 0])
    found = evaluation.intervals(p, resamples=20)
    assert found.loc[["auc", "sensitivity", "f1", "mcc", "kappa", "balanced_accuracy"]].isna().all(axis=None)
    assert found.value["specificity"] == pytest.approx(2 / 3)


def test_ece_puts_certainty_in_the_last_bin_and_states_its_noise():
    error = evaluation.calibration_error(uq.Predictions(np.array([[[0.0, 99], [0, 99]]]), columns={"label": [1, 0]}))
    assert error.counts[-1] == 2 and error.value == 0.5
    errors = [evaluation.calibration_error(simulated(100, seed, sharpness=1)) for seed in range(100)]
    assert np.mean([e.noise_floor for e in errors]) == pytest.approx(np.mean([e.value for e in errors]), rel=0.08)
    assert all(part in str(errors[0]) for part in ("top-label", "15", "n = 100", "noise"))


def test_tied_scores_form_one_threshold():
    curve = evaluation.risk_coverage(uq.Predictions.from_probabilities([0.9, 0.9, 0.4, 0.4], [1, 0, 1, 1]))
    assert curve.coverage.tolist() == [0.5, 1] and curve.risk.tolist() == [0.5, 0.75]
    assert curve.false_negatives.tolist() == [0, 2] and curve.false_positives.tolist() == [1, 1]
    assert curve.aurc == 0.625


def test_augrc_has_its_closed_form():
    p = simulated(500)
    wrong = p.probabilities.argmax(1) != p.labels
    separation, error = sk.roc_auc_score(wrong, p.score("top_probability")), wrong.mean()
    assert evaluation.risk_coverage(p).augrc == pytest.approx((1 - separation) * error * (1 - error) + error**2 / 2)


def test_net_benefit_by_hand():
    p = uq.Predictions.from_probabilities([0.9, 0.6, 0.3, 0.1], [1, 0, 1, 0])
    assert evaluation.net_benefit(p, [0.2]).iloc[0].tolist() == pytest.approx([(2 - 0.25) / 4, (2 - 0.5) / 4])


def test_intervals_resample_patients_not_images():
    p = simulated(60, sharpness=1)
    repeated = p[np.repeat(range(60), 20)]

    def width(results):
        return np.ptp(evaluation.intervals(results, resamples=400).loc["accuracy", ["low", "high"]])

    accuracy = evaluation.metrics(p)["accuracy"]
    by_patient = width(repeated.with_columns(patient=np.repeat(range(60), 20)))
    assert by_patient == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 60), rel=0.15)
    assert width(repeated) < by_patient / 3


def test_two_models_compare_on_the_same_cases():
    good = simulated(400, patients=40)
    poor = dataclasses.replace(good, logits=good.logits + np.random.default_rng(1).normal(0, 3, good.logits.shape))
    table = sk.confusion_matrix(*(p.probabilities.argmax(1) == p.labels for p in (good, poor)))
    found = evaluation.mcnemar(good, poor)
    assert found["p_value"] == pytest.approx(mcnemar(table).pvalue) and "ignores patients" in found["note"]
    assert evaluation.paired_bootstrap(good, poor, resamples=200).low["auc"] > 0
    assert evaluation.paired_bootstrap(good, good, resamples=20).loc["auc"].tolist() == [0, 0, 0, 1]
    with pytest.raises(uq.InputError, match="same cases"):
        evaluation.mcnemar(good, poor[::-1])
    assert evaluation.by_group(good, "patient").cases.sum() == 400


def test_with_no_known_disease_only_the_metrics_that_need_none_are_defined():
    p = simulated(200)
    known, unknown = (
        pd.Series(evaluation.metrics(dataclasses.replace(as_decisions(p), roles=roles)))
        for roles in (Roles((1,)), Roles())
    )
    undefined = ["sensitivity", "specificity", "precision", "npv", "f1", "average_precision"]
    assert unknown.index[unknown.isna()].tolist() == undefined
    assert unknown.dropna().to_dict() == pytest.approx(known.drop(undefined).to_dict())


def test_one_healthy_class_taken_for_another_is_no_missed_disease():
    p = uq.Predictions.from_probabilities(np.eye(3)[[1, 0, 1, 2, 2]], [0, 1, 2, 2, 1])
    cases = dataclasses.replace(as_decisions(p), roles=Roles((0, 1)), reason=np.zeros(5, int))
    curve = evaluation.risk_coverage(cases)
    assert evaluation.metrics(cases)["missed"] == 0.5
    assert (curve.false_negatives[-1], curve.false_positives[-1]) == (1, 1)
    assert evaluation.net_benefit(cases, [0.2]).iloc[0].tolist() == pytest.approx([(1 - 0.25) / 5, (2 - 0.75) / 5])
