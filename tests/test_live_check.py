"""The live check, against a closed form and by simulation, and as `monitor` makes it on a table."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.live_check import alarms, clinic, rule
from tests.helpers import ROOT, read_csv
from tfp_uq import InputError, Study
from tfp_uq.drift.betting import patient_weights, strongest_evidence
from tfp_uq.drift.promise import broken, check_promise
from tfp_uq.policy.groups import Group

SHIPPED = ROOT / "saved_models" / "idc"


def test_the_evidence_is_a_mean_of_likelihood_ratios():
    wrong, limit = np.random.default_rng(0).random(60) < 0.3, 0.05
    rivals = limit + (1 - limit) * 0.5 ** np.arange(1, 7)[:, None]
    ratios = np.where(wrong, rivals / limit, (1 - rivals) / (1 - limit))
    stakes = [0.5, *(500 / (999 + at) - 500 / (1000 + at) for at in range(1, 60))]
    by_hand = [sum(stakes[at] * ratios[:, at:end].prod(axis=1).mean() for at in range(end)) for end in range(1, 61)]
    assert np.exp(strongest_evidence(wrong / limit - 1, np.arange(60))[0]) == pytest.approx(max(by_hand))


def test_a_sampled_patient_weighs_on_average_what_the_promise_gives_them():
    sizes, rng = np.array([1, 2, 5, 40]), np.random.default_rng(0)
    means = (rng.binomial(sizes, 0.1, (200_000, 4)) > 0).mean(axis=0) * patient_weights(sizes, 5, 0.1)
    np.testing.assert_allclose(means / means[0], [1, 2, 5, 5], rtol=0.03)


@pytest.mark.parametrize("design", [{}, {"cases_each": 8}, {"judged": 0.6}], ids=str)
def test_risks_at_their_very_limits_seldom_raise_an_alarm(design):
    raised = [len(broken(check_promise(rule(), clinic(seed, 600, **design)))) > 0 for seed in range(40)]
    assert sum(raised) <= 3


def test_an_error_that_goes_from_3_to_15_percent_is_caught_soon():
    delays = [alarms(clinic(seed, 700, error=0.03, changed=(200, 0.15), missed=0), step=50) - 200 for seed in range(9)]
    assert min(delays) > 0 and np.median(delays) <= 150


def test_a_missed_disease_is_caught_though_the_error_is_within_its_limit():
    error, missed = check_promise(rule(), clinic(0, 3000, error=0.03, missed=0.25, prevalence=0.07))
    assert error.p_value > 0.05 > missed.p_value and missed.harmed / missed.cases == pytest.approx(0.25, abs=0.07)


def test_verdicts_on_referred_cases_are_no_sample():
    cases = clinic(0, 500)
    cases = cases.assign(label=np.where(cases.kept, "", "lesion"), prediction="normal")
    assert [(risk.harmed, risk.p_value) for risk in check_promise(rule(), cases)] == [(0, 1), (0, 1)]


def test_a_missing_verdict_never_adds_evidence_and_a_backlog_takes_none_away():
    for seed in range(5):
        cases = clinic(seed, 300, error=0.2, missed=0.2, cases_each=1 + seed)
        errors_first = cases.assign(
            label=cases.label.where((cases.label != cases.prediction) | (cases.index % 2 > 0), "")
        )
        for whole, partial in zip(*(check_promise(rule(), each) for each in (cases, errors_first)), strict=True):
            assert whole.p_value <= partial.p_value
    cases = clinic(0, 1000, error=0.2)
    is_handed = cases.index % 5 == 0
    assert broken(
        check_promise(rule(), cases.assign(label=cases.label.where(is_handed, ""), turn=cases.turn[is_handed]))
    )


def test_one_patients_many_errors_are_no_alarm():
    cases = clinic(0, 300, error=0.01, missed=0)
    is_ill = (cases.index < len(cases) // 4) & cases.kept
    cases.loc[is_ill, ["label", "prediction"]] = "normal", "lesion"
    assert broken(check_promise(rule(), cases))
    assert not broken(check_promise(rule(), cases.assign(patient=cases.patient.mask(is_ill, "one"))))


def test_each_group_has_its_own_promise():
    policy = rule()
    groups = tuple(Group(name, 0.1, policy.bounds[:1]) for name in ("North", "South"))
    policy = policy.with_steps([dataclasses.replace(policy.referral, threshold=None, bounds=(), groups=groups)])
    sites = (
        clinic(0, 2000, error=0.01, missed=0).assign(group="north"),
        clinic(1, 150, error=0.25).assign(group="SOUTH"),
    )
    north, south = check_promise(policy, pd.concat(sites))
    assert north.p_value > 0.05 > south.p_value and south.promise.startswith("in 'South', the error")


@pytest.fixture(scope="module")
def audited():
    """The shipped study's test cases, in a random order and with no patients. A third of the kept ones are audited."""
    study, rng = Study.load(SHIPPED), np.random.default_rng(0)
    test = study.predictions("test")
    table = study.policy.apply(test[rng.permutation(len(test))]).to_frame().drop(columns=["patient", "x", "y"])
    table["audited"] = ~table.refer & (rng.random(len(table)) < 1 / 3)
    return study, table.assign(label=table.label.where(table.refer | table.audited, ""))


def spoiled(table, share):
    rows = table.index[table.audited][-150:]
    rows = rows[np.random.default_rng(0).random(150) < share]
    return table.assign(label=table.label.mask(table.index.isin(rows), table.prediction.map({"0": "1", "1": "0"})))


def test_monitor_checks_a_table_with_label_and_audited(audited, tmp_path, cli):
    study, table = audited
    table.to_csv(path := tmp_path / "log.csv", index=False)
    kept, calm = table[table.audited], study.monitor(path)
    assert (calm.drift, calm.promise_broken) == (False, False)
    assert (calm.risks[0]["cases"], calm.risks[0]["harmed"]) == (len(kept), (kept.label != kept.prediction).sum())

    typed = spoiled(table, 0.25).assign(audited=np.where(table.audited, "Yes", "")).rename(columns=str.upper)
    typed.to_csv(path, index=False, sep=";")
    status, printed = cli("monitor", SHIPPED, path, "--out", tmp_path / "page")
    assert status == 0 and "The promise is broken" in printed
    found = json.loads((tmp_path / "page" / "drift.json").read_text())
    assert found["drift"] and found["promise_broken"] and found["p_value"] > 0.05


def test_a_sorted_table_raises_no_false_alarm_and_a_bad_one_is_refused(audited, tmp_path):
    study, table = audited
    table.sort_values("aleatoric").to_csv(path := tmp_path / "log.csv", index=False)
    found = study.monitor(path)
    assert not found.promise_broken and any("seem sorted" in warning for warning in found.warnings)
    for change, message in [
        (lambda own: own.drop(columns="refer"), "also needs refer"),
        (lambda own: own.assign(audited="maybe"), "only true or false"),
        (lambda own: own.assign(label="cat"), "does not: cat"),
    ]:
        change(read_csv(path)[:300]).to_csv(tmp_path / "bad.csv", index=False)
        with pytest.raises(InputError, match=message):
            study.monitor(tmp_path / "bad.csv")
