"""The drift test's statistics, on made-up patients."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_uq as uq
from tfp_uq.decisions import as_decisions
from tfp_uq.drift.comparing import compare
from tfp_uq.drift.dates import read_days
from tfp_uq.drift.martingale import trace_evidence
from tfp_uq.drift.result import conclude
from tfp_uq.errors import InputError
from tfp_uq.predictions import Predictions, concatenated

DAY = np.datetime64("2025-01-01")


def clinic(rng, patients, each=1, *, ill=0.3, shift=0.0, between=0.7, named=True, first=0):
    """Calibrated predictions of patients with about `each` images, who explain `between` of the variance."""
    sizes = np.ceil(each * rng.lognormal(-0.5, 1, patients)).astype(int) if each > 1 else np.ones(patients, int)
    owners = np.repeat(np.arange(patients), sizes)
    label = (rng.random(patients) < ill)[owners]

    def noise():
        return between**0.5 * rng.normal(size=patients)[owners] + (1 - between) ** 0.5 * rng.normal(size=len(owners))

    margin = 3 * (3 * (label - 0.5) + noise()) + np.log(0.3 / 0.7)
    logits = np.stack([np.zeros_like(margin), margin], -1)[None]
    columns = {"patient": (first + owners).astype(str) if named else None}
    return Predictions(logits, columns=columns, scores={"unfamiliarity": noise() + label + shift})


def outcome(reference, new, days=None):
    return conclude(compare(as_decisions(reference), as_decisions(new), days), 0.05, new.class_names)


def p_value(reference, new, days=None):
    return compare(as_decisions(reference), as_decisions(new), days).p_value


def days_of(predictions, patients_a_day):
    return DAY + predictions.columns["patient"].astype(int) // patients_a_day


def test_the_evidence_is_a_ratio_of_beta_binomials():
    trace = trace_evidence(np.array([[3.0, 48.0]]), np.array([[[2.0, 5.0]], [[4.0, 1.0]]]), may_start_late=False)
    expected = [stats.betabinom.pmf(k, n, 1, 1) / stats.betabinom.pmf(k, n, 3, 48) for k, n in ((2, 7), (6, 12))]
    np.testing.assert_allclose(np.exp(trace.log_evidence), expected)


@pytest.mark.parametrize("late", [False, True])
def test_the_evidence_has_a_mean_of_its_stakes_over_every_path_of_the_urn(late):
    mean = 0
    for path in itertools.product([0, 1], repeat=6):
        votes = np.array([[[above, 1.0 - above]] for above in path])
        chance = stats.betabinom.pmf(sum(path), 6, 2, 5) / stats.binom.pmf(sum(path), 6, 0.5) / 2**6
        mean += chance * np.exp(trace_evidence(np.array([[2.0, 5.0]]), votes, may_start_late=late).log_evidence[-1])
    assert mean == pytest.approx(1 - 0.5 / (1 + np.log(6)) if late else 1)


@pytest.mark.parametrize(("each", "between"), [(1, 1.0), (6, 0.99), (6, 0.5)])
def test_false_alarms_do_not_add_up_over_a_stream_far_longer_than_the_reference(each, between):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(100):
        reference, new = (clinic(rng, count, each, between=between) for count in (50, 1500))
        alarms.append(p_value(reference, new, days_of(new, 100)) <= 0.05)
    assert np.mean(alarms) <= 0.05


def test_nor_over_runs_without_dates_as_each_patients_images_trickle_in():
    rng, alarms = np.random.default_rng(1), []
    for _ in range(100):
        reference, new = as_decisions(clinic(rng, 50, 10)), clinic(rng, 80, 10)
        new = as_decisions(new[rng.permutation(len(new))])
        alarms.append(any(compare(reference, new[:count]).p_value <= 0.05 for count in 3 ** np.arange(2, 7)))
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize("named", [True, False])
def test_one_ordinary_patients_patches_are_not_drift(named):
    rng = np.random.default_rng(2)
    pairs = ((clinic(rng, 80, 40, between=0.9), clinic(rng, 1, 500, between=0.9, named=named)) for _ in range(200))
    assert np.mean([p_value(*pair) <= 0.05 for pair in pairs]) <= (0 if named else 0.05)


def test_unnamed_images_raise_no_false_alarm_though_their_patients_have_many():
    rng = np.random.default_rng(3)
    pairs = ((clinic(rng, 300, 1), clinic(rng, 20, 15, between=0.99, named=False)) for _ in range(100))
    assert np.mean([p_value(*pair) <= 0.05 for pair in pairs]) <= 0.05
    found = outcome(clinic(rng, 300, 2), clinic(rng, 200, 2, shift=1.5, named=False))
    assert found.drift and found.patients is None and "were counted as one patient's" in found.warnings[0]
    gross = outcome(clinic(rng, 80, 40), clinic(rng, 1, 100, shift=10, named=False))
    assert gross.drift and "one patient's" in gross.warnings[0]


def test_the_order_of_files_changes_nothing_with_or_without_dates():
    rng = np.random.default_rng(4)
    reference, new = clinic(rng, 200, 3), clinic(rng, 200, 3, shift=0.6)
    order, days = np.argsort(new.probabilities[:, 1]), days_of(new, 20)
    assert p_value(reference, new) < 1
    assert np.log(p_value(reference, new[order])) == pytest.approx(np.log(p_value(reference, new)))
    assert np.log(p_value(reference, new[order], days[order])) == pytest.approx(np.log(p_value(reference, new, days)))


def test_a_change_after_a_long_quiet_time_is_noticed_and_dated():
    rng = np.random.default_rng(5)
    reference = clinic(rng, 50)
    new = concatenated([clinic(rng, 3000), clinic(rng, 100, shift=1.5, first=3000)])
    days = days_of(new, 10)
    found = outcome(reference, new, days)
    assert found.drift and found.moved == ("unfamiliarity",) and not outcome(reference, new).drift
    assert abs(np.datetime64(found.since) - (DAY + 300)) <= 2 and np.datetime64(found.alarm_on) >= DAY + 300
    until = days <= np.datetime64(found.alarm_on)  # later days do not rewrite earlier ones
    assert outcome(reference, new[until], days[until]).alarm_on == found.alarm_on


def test_a_patient_who_returns_counts_once():
    rng = np.random.default_rng(6)
    reference, new = clinic(rng, 200), clinic(rng, 400, shift=4).with_columns(patient=["a"] * 400)
    found = outcome(reference, new, DAY + np.arange(400))
    assert not found.drift and found.patients == 1 and "left out 399 later cases" in found.warnings[0]


def test_a_change_of_mix_is_told_from_a_change_of_images():
    rng = np.random.default_rng(7)
    for change, cause in (({"ill": 0.8}, "mix"), ({"shift": 1.0}, "images"), ({"ill": 0.8, "shift": 1.5}, "images")):
        causes = [outcome(clinic(rng, 500), clinic(rng, 200, **change)).cause for _ in range(20)]
        assert causes.count(cause) >= 18


def test_too_few_patients_are_not_called_free_of_drift():
    rng = np.random.default_rng(8)
    few, enough = (outcome(clinic(rng, 50), clinic(rng, count)) for count in (1, 30))
    assert not few.could_alarm and str(few).startswith("Too few patients")
    assert enough.could_alarm and str(enough).startswith("No drift was found in 30 cases of 30 patients")


def test_a_model_that_is_always_sure_raises_no_alarm():
    def sure(count):
        return Predictions(np.tile([40.0, 0], (1, count, 1)), scores={"unfamiliarity": np.zeros(count)})

    assert p_value(sure(50), sure(5000)) == 1


@pytest.mark.parametrize(
    "cell",
    [
        *("2025-03-04", "2025/3/4", "2025.03.04", "20250304", "20250304.0", "2025-03-04T23:30:00-08:00"),
        *("2025:03:04 10:00:00", "4 March 2025", "Mar 4, 2025", "04-Mar-25", "45720", "45720,5", "20250304101500"),
        *(1741089600, "1741089600123", pd.Timestamp("2025-03-04 10:00"), np.datetime64("2025-03-04")),
    ],
)
def test_dates_in_plain_forms(cell):
    assert read_days([cell, "", "NA"], "date").astype(str).tolist() == ["2025-03-04", "NaT", "NaT"]


def test_day_and_month_are_asked_about_unless_the_column_settles_them():
    with pytest.raises(InputError, match=r"could be 2025-04-03 \(--date-order day-first\) or 2025-03-04"):
        read_days(["01/01/2025", "03/04/2025"], "date")
    with pytest.raises(InputError, match="year-first"):
        read_days(["25/03/04"], "date")
    assert str(read_days(["03/04/2025"], "date", "month-first")[0]) == "2025-03-04"
    assert str(read_days(["03.04.2025 10:00", "13.04.2025"], "date")[0]) == "2025-04-03"
    assert str(read_days(["3/4/25", "4/13/25"], "date")[0]) == "2025-03-04"
    for cells in (["13/04/2025", "04/13/2025"], ["soon"], ["7"], ["March 4"], ["2025-13-04"], ["03042025"], ["today"]):
        with pytest.raises(InputError, match="in the column 'date' is not a"):
            read_days(cells, "date")


def test_a_change_in_each_patients_mix_of_classes_shows_in_ten_patients():
    rng, plain = np.random.default_rng(0), uq.Policy(("0", "1"))

    def patients(count, prevalence, each=12):
        margins = np.where(rng.random(count * each) < prevalence, 1, -1) * rng.uniform(2, 6, count * each)
        return plain.apply(
            uq.Predictions(np.c_[0 * margins, margins][None], columns={"patient": np.arange(count * each) // each})
        )

    def alarms(prevalence, each=12):
        return sum(compare(patients(200, 0.87), patients(10, prevalence, each)).p_value <= 0.05 for _ in range(20))

    assert alarms(0.45) >= 18 and alarms(0.87) + alarms(0.87, 4) + alarms(0.87, 60) <= 3
