"""Several labels, without a model: reading them, and the statistics."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

import tfp_uq as uq
from tests.helpers import read_csv, save
from tfp_uq import evaluation
from tfp_uq.data.given import as_listed
from tfp_uq.errors import InputError
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.step import Parts
from tfp_uq.policy.steps.sets import RuleOut
from tfp_uq.policy.wording import caveat
from tfp_uq.tasks import task_for

NAMES = ("Effusion", "Mass", "Hernia")
TRUTH = [[1, 1, 0], [0, 0, 0], [0, -1, 1], [-1, 0, 0]]


def findings(count, seed=0, *, rates=(-2, -4, -6), each=1, unknown=0.0, spread=3.0):
    """Calibrated predictions. A patient's `each` images share their findings, and most of their logits."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(rates, spread, (count, len(rates)))
    labels = np.where(rng.random(logits.shape) < unknown, -1, rng.random(logits.shape) < expit(logits))
    labels[:, 0] = np.where((labels < 0).all(axis=1), 0, labels[:, 0])
    rows = np.repeat(np.arange(count), rng.integers(1, each + 1, count))
    logits = logits[rows] + rng.normal(0, 0.3 * (each > 1), (len(rows), len(rates)))
    patients = np.char.add(f"{seed}-", rows.astype(str))
    return uq.Predictions.from_probabilities(
        expit(logits), labels[rows], patients=patients, class_names=NAMES, multi_label=True
    )


def loaded(tmp_path, sheet, **options):
    for name in "abcde":
        save(tmp_path / "images" / f"{name}.png")
    (tmp_path / "sheet.csv").write_text(sheet)
    return uq.data.load(tmp_path / "images", tmp_path / "sheet.csv", **options)


@pytest.mark.parametrize(
    ("sheet", "options"),
    [
        ("file,Effusion,Mass,Hernia\na,1,1,0\nb,0,0,0\nc,0,,1\nd,-1,0,0\ne,,,\n", {}),
        (
            "file;Effusion;Mass;Hernia\na;1.0;Yes;0\nb;0;no;0.0\nc;0;NA;1\nd;-1.0;0;0\n",
            {"label_column": "effusion, mass,Hernia"},
        ),
        ("file,No Finding,Effusion,Mass,Hernia\na,,1,1,0\nb,1,,,\nc,,0,,1\nd,0,-1,0,0\n", {}),
        ("file,N,Effusion,Mass,Hernia\na,0,1,1,0\nb,1,0,0,0\nc,0,0,,1\nd,0,-1,0,0\n", {"healthy_class": "n"}),
        (
            "file,Finding Labels\na,Mass | Effusion\nb,No Finding\nc,?mass|Hernia\nd,?Effusion\ne,\n",
            {"class_names": NAMES},
        ),
        ("file,label\na,Mass;Effusion\nb,\nc,?Mass|Hernia\nd,?Effusion\ne,NA\n", {"class_names": NAMES}),
    ],
)
def test_each_way_of_writing_findings_gives_one_matrix(tmp_path, sheet, options):
    cases = loaded(tmp_path, sheet, multi_label=True, **options)
    assert cases.class_names == NAMES and cases.labels.tolist() == TRUTH
    assert cases.audit.classes == dict.fromkeys(NAMES, 1) and "2 labels are unknown" in str(cases.audit)
    files = as_listed(
        [tmp_path / "images"], task_for(cases.class_names), uq.data.Preprocessing(), labels=tmp_path / "sheet.csv"
    )
    assert files.table.label.tolist()[:4] == cases.table.label.tolist()


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        ("file,A,B\na,1,1\nb,0,1\n", {"label_column": "A,B", "multi_label": False}, "--multi-label"),
        ("file,A,B\na,1,2\nb,0,1\n", {"label_column": "A,B"}, "row 2: '2' in 'B'"),
        ("file,A,B\na,1,1\nb,0,1\n", {"label_column": "A"}, "two columns or more"),
        ("file,A,B,notes\na,1,1,x y\nb,0,1,z\n", {}, "give them all: A,B"),
        ("file,A,B\na,1,1\nb,0,1\n", {"healthy_class": "N"}, "'N' is not among"),
        ("file,label\na,A|B\nb,C\n", {"class_names": ["A", "B"]}, "the model does not: C"),
    ],
)
def test_a_doubtful_sheet_is_refused_by_its_cause(tmp_path, sheet, options, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, sheet, **{"multi_label": True, **options})


def test_a_matrix_of_many_labels_is_split_with_rare_ones_in_every_part():
    rng = np.random.default_rng(0)
    matrix = np.repeat(rng.random((300, 70)) < 0.15, 2, axis=0).astype(int)
    matrix[:, 69] = np.arange(600) < 8
    cases = uq.data.load(rng.integers(0, 256, (600, 8, 8), np.uint8), matrix, patients=np.arange(600) // 2)
    assert np.array_equal(cases.labels, matrix)
    split = cases.split()
    assert all(part.labels.any(axis=0).all() for part in split)
    assert sum(len(set(part.patients)) for part in split) == 300


def test_metrics_are_scikit_learns_over_the_known_labels():
    p = findings(600, unknown=0.2)
    known = [(p.labels[own, at], p.probabilities[own, at]) for at, own in enumerate(p.labels.T >= 0)]
    expected = {
        "auc": [sk.roc_auc_score(*each) for each in known],
        "average_precision": [sk.average_precision_score(*each) for each in known],
        "sensitivity": [sk.recall_score(truth, stated >= 0.5) for truth, stated in known],
        "specificity": [sk.recall_score(truth, stated >= 0.5, pos_label=0) for truth, stated in known],
    }
    scores, by_label = evaluation.metrics(p), evaluation.by_label(p, resamples=10).value
    for name, values in expected.items():
        assert by_label[:, name].tolist() == pytest.approx(values)
    assert [scores["auc"], scores["average_precision"]] == pytest.approx(np.mean(list(expected.values())[:2], axis=1))
    diseased, flagged = (p.labels == 1).any(axis=1), (p.probabilities >= 0.5).any(axis=1)
    assert scores["sensitivity"] == pytest.approx(flagged[diseased].mean())
    assert scores["specificity"] == pytest.approx(1 - flagged[(p.labels == 0).all(axis=1)].mean())
    assert scores["f1"] == pytest.approx(np.mean([sk.f1_score(truth, stated >= 0.5) for truth, stated in known]))
    assert scores["nll"] == pytest.approx(sum(sk.log_loss(*each, normalize=False) for each in known) / 600)
    assert scores["brier"] == pytest.approx(sk.brier_score_loss(*map(np.concatenate, zip(*known, strict=True))))
    assert p.entropy == pytest.approx(stats.bernoulli(p.probabilities).entropy().sum(axis=1))


def test_validation_calibrates_each_label_and_a_referral_names_those_in_doubt():
    def distorted(p):
        return uq.Predictions(p.logits * [3, 1, 0.5] + [2, -1, 1], p.class_names, p.columns)

    policy = uq.Policy.fit(
        distorted(findings(4000, 1)), distorted(findings(4000, 2)), max_error=0.1, max_missed=0.1, score="decision"
    )
    policy = uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict())))
    truth = findings(20_000, 3)
    cases = policy.apply(distorted(truth))
    assert np.abs(cases.probabilities - truth.probabilities).mean() < 0.01
    kept, wrong = ~cases.refer, cases.prediction != truth.labels
    assert 0.2 < kept.mean() < 1 and wrong[kept].any(axis=1).mean() < 0.1
    missed = (wrong & (truth.labels == 1))[kept].sum() / (truth.labels == 1).sum()
    assert evaluation.metrics(cases)["missed"] == pytest.approx(missed) and missed < 0.1
    assert np.array_equal(cases.in_doubt, np.abs(cases.prediction - cases.probabilities) > policy.threshold)
    assert np.array_equal(cases.in_doubt.any(axis=1), cases.refer)


@pytest.mark.parametrize("each", [1, 4])
def test_rule_out_holds_for_all_labels_together(each):
    options = {"rates": (-1, -2, -3), "each": each}
    population, plain = findings(30_000, 1000, **options), uq.Policy(findings(2).class_names)
    true_cases = [population.probabilities[own, at] for at, own in enumerate(population.labels.T == 1)]
    runs, shares = 300 if each == 1 else 40, []
    for seed in range(runs):
        held_out = {"calibration": plain.apply(findings(600, seed, **options))}
        floors = RuleOut.fit(Parts(plain.task, Goals(rule_out=0.1, confidence=0.8), held_out.get)).floors
        shares.append([np.mean(own < floor) for own, floor in zip(true_cases, floors, strict=True)])
    assert (np.max(shares, axis=1) > 0.1).sum() <= stats.binom.ppf(0.99, runs, 0.2)
    assert np.mean(shares, axis=0).min() > 0.04


def test_a_rare_finding_and_an_unfamiliar_image_are_never_ruled_out():
    def scored(p):
        return uq.Predictions(p.logits, p.class_names, p.columns, {"unfamiliarity": np.arange(len(p)) % 100})

    policy = uq.Policy.fit(scored(findings(500, 1)), scored(findings(800, 2)))
    assert "never ruled out: 'Hernia'" in caveat(policy) and "'Effusion'" not in caveat(policy)
    cases = policy.apply(scored(findings(500, 3)))
    assert cases.prediction_set[:, 2].all() and not cases.prediction_set[:, 0].all()
    assert cases.unfamiliar.any() and cases.prediction_set[cases.unfamiliar].all()


def test_a_unit_has_a_finding_if_any_image_has_and_lacks_it_only_if_all_are_known_to():
    labels, conflicts = findings(2).task.unit_labels(np.array([[1, -1, 0], [-1, 0, 0], [0, 0, 1]]), np.array([0, 0, 1]))
    assert labels.tolist() == [[1, -1, 0], [0, 0, 1]] and not conflicts.any()


def test_every_interval_covers():
    options = {"rates": (-1, -3, -5), "each": 3, "unknown": 0.1}
    policy = uq.Policy.fit(findings(1000, 1001, **options), findings(3000, 1002, **options), max_error=0.2)

    def table(p, resamples):
        cases = policy.apply(uq.Predictions(1.5 * p.logits, p.class_names, p.columns))
        return pd.concat([each(cases, resamples=resamples) for each in (evaluation.intervals, evaluation.by_label)])

    truth = table(findings(40_000, 1003, **options), 1).value
    for patients in (40, 300):
        tables = [table(findings(patients, seed, **options), 100) for seed in range(40)]
        missed = sum((each.low > truth) | (each.high < truth) for each in tables)
        defined = sum(each.low.notna() for each in tables)
        assert defined.min() >= 20 and missed[missed > stats.binom.ppf(0.999, defined, 0.05)].empty


def test_a_table_of_predictions_is_read_back(tmp_path, cli):
    policy = uq.Policy.fit(findings(500, 1), findings(2000, 2), max_error=0.2, max_missed=1)
    cases = policy.apply(findings(300, 3, unknown=0.1))
    cases.to_csv(tmp_path / "ours.csv")
    report, expected = uq.report.report_csv(tmp_path / "ours.csv", tmp_path / "a"), evaluation.metrics(cases)
    assert report.metrics.value.to_dict() == pytest.approx(expected, abs=1e-3)
    columns = ["prediction", "in_doubt", "ruled_out", "label", "refer"]
    assert read_csv(tmp_path / "a" / "predictions.csv")[columns].equals(read_csv(tmp_path / "ours.csv")[columns])

    theirs = cases.to_frame().filter(regex="^p_").assign(**dict(zip(NAMES, cases.labels.T, strict=True)))
    theirs.to_csv(tmp_path / "theirs.csv", index=False)
    assert cli("report", "--predictions", tmp_path / "theirs.csv", "--multi-label", "--out", tmp_path / "b")[0] == 0
    assert json.loads((tmp_path / "b" / "metrics.json").read_text())["metrics"]["auc"]["value"] == pytest.approx(
        expected["auc"]
    )
