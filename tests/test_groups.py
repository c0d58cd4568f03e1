"""A promise inside each group."""

import dataclasses
import json

import pytest
from statsmodels.stats.proportion import proportion_confint

import tfp_uq as uq
from tests.exporting import answers, without_decoder  # noqa: F401 - a fixture
from tests.helpers import FIXTURE_STUDY, changed, lesions, simulated
from tfp_uq.policy.certifier import KEEP_ALL, Bound
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.groups import Group
from tfp_uq.policy.wording import caveat
from tfp_uq.predictions import concatenated


def sites(seed, usual, overconfident, small=0):
    """At site B the model is far surer than it should be."""
    at_b = simulated(overconfident, 3 * seed, sharpness=2.5)
    parts = {"A": simulated(usual, 3 * seed + 1, sharpness=4), "B": dataclasses.replace(at_b, logits=4 * at_b.logits)}
    parts["C"] = simulated(small, 3 * seed + 2, sharpness=9)
    return concatenated([part.with_columns(Site=[name] * len(part)) for name, part in parts.items() if len(part)])


def errors_by_site(policy, cases):
    return uq.evaluation.by_group(policy.apply(cases), "Site").kept_error


def test_the_target_holds_in_every_group_at_once_where_the_pooled_rule_fails_one():
    population, broken = sites(999, 10_000, 10_000), 0
    for seed in range(12):
        parts = sites(2 * seed, 600, 200), sites(2 * seed + 1, 2400, 800)
        errors = errors_by_site(policy := uq.Policy.fit(*parts, within="site"), population)
        broken += (errors > 0.05).any()
    assert broken <= 2 and errors.min() > 0.02 and policy.groups[0].threshold > 10 * policy.groups[1].threshold
    assert errors_by_site(uq.Policy.fit(*parts), population)["B"] > 0.06
    assert uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict()))) == policy


def test_the_groups_that_are_tested_share_the_confidence():
    calibration = sites(1, 900, 900, 30)
    policy = uq.Policy.fit(sites(0, 300, 300), calibration, within="site")
    at_a = policy.apply(calibration[calibration.columns["Site"] == "A"])
    kept = at_a[~at_a.refer]
    assert policy.groups[0].bound.upper == pytest.approx(
        proportion_confint(kept.wrong.sum(), len(kept), 0.05, "beta")[1]
    )


def test_a_group_that_is_small_or_unseen_is_referred_with_that_reason(tmp_path):
    policy = uq.Policy.fit(sites(0, 300, 300), sites(1, 900, 900, 30), within="site")
    sure = uq.Predictions.from_probabilities([1 - 1e-9] * 4, [1] * 4)
    decided = policy.apply(sure.with_columns(site=[" a", "C", "D", ""]))
    assert decided.refer_reason.tolist() == ["", "group too small", "group never seen", "group never seen"]
    assert "'C', with too few patients" in caveat(policy) and "'A', 'B'. These are exact bounds" in str(policy)
    with pytest.raises(uq.InputError, match="no column 'site'"):
        policy.apply(sure)
    written = uq.report.write_report(sites(2, 100, 100, 20), tmp_path, policy=policy)
    by_site = json.loads((tmp_path / "metrics.json").read_bytes())["by_subgroup"]["Site"]
    assert (
        by_site["C"]["kept"]["value"] == 0 < by_site["A"]["kept"]["value"]
        and "each of these groups" in written.summary[-1]
    )


@pytest.mark.usefixtures("without_decoder")
def test_the_export_takes_each_images_group(tmp_path):
    study = uq.Study.load(FIXTURE_STUDY)
    tested = (Bound("max_error", "the error", "", 0.05, 100, 100, True, 0.04, 0.03),)
    groups = (Group("Köln", KEEP_ALL, tested), Group("B", 0.0, tested), Group("C"))
    study.policy = changed(study.policy, goals=Goals(within="site"), groups=groups, unfamiliar_above=None)
    version = uq.export(study.model, tmp_path, policy=study.policy, draws=2).path
    answer = answers(version, lesions(4)[0], "in_group", group=["KÖLN", "B", "C", "D"])
    assert answer["refer_reason"].tolist() == [b"", b"uncertain", b"group too small", b"group never seen"]
