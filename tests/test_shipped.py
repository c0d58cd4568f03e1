"""The study in saved_models/idc, as a fresh clone has it."""

import json
import re

import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import ROOT, read_csv, write_patients
from tfp_uq.inference.probes import posterior_summaries
from tfp_uq.study.format import hashes

SHIPPED = ROOT / "saved_models" / "idc"


def test_it_is_small_and_names_no_patient_file_or_path():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) <= 5e6 and not (SHIPPED / "report").exists()
    with np.load(SHIPPED / "arrays.npz") as arrays:
        names = [arrays[name] for name in arrays if name.endswith(("/file", "/patient")) and "seen" not in name]
    assert len(names) == 8
    assert all(
        re.fullmatch("[0-9a-f]{16}", name)
        for name in [*np.concatenate(names), *read_csv(SHIPPED / "split.csv").patient]
    )
    record = (SHIPPED / "study.json").read_text("utf-8")
    assert json.loads(record)["data"] is None and "idx5" not in record


def test_its_posterior_was_learned():
    layers = posterior_summaries(uq.Study.load(SHIPPED).model)
    assert len(layers) == 2 and all(layer["stddev_quantiles"][1] > 2 * layer["initial_stddev"] for layer in layers)


@pytest.mark.slow
def test_every_command_accepts_it(tmp_path, cli):
    folder = write_patients(tmp_path / "images", patients=2, each=4)
    for path in list(folder.glob("*/*")):
        path.rename(path.with_name(str(int(path.name == "lesion"))))
    for command in (
        ["predict", SHIPPED, folder],
        ["explain", SHIPPED, folder, "--limit", 1],
        ["report", SHIPPED, "--data", folder],
        ["export", SHIPPED],
    ):
        status, printed = cli(*command, "--out", tmp_path / f"{command[0]}.csv")
        assert status == 0, printed
    reasons = set(read_csv(tmp_path / "predict.csv").refer_reason)
    assert "unfamiliar" in reasons and reasons <= {
        "unfamiliar",
        "uncertain",
        "drift",
    }  # pink noise is not tissue: none is kept


def test_it_is_certified_alone_and_in_context():
    study = uq.Study.load(SHIPPED)
    assert study.preprocessing.mpp == 8
    for policy in (study.policy, study.context_policy):
        scores = uq.evaluation.metrics(policy.apply(study.predictions("test")))
        assert [bound.upper <= 0.05 for bound in policy.bounds] == [True, True] and policy.bound.patients == 157
        assert scores["kept"] > 0.25 and max(scores["kept_error"], scores["missed"]) < 0.05


def test_it_still_gives_its_stored_answers_and_knows_its_patients(shared, tmp_path):
    study = uq.Study.load(SHIPPED)
    cases = study.load_data(next(path for path in sorted((shared / "idc").iterdir()) if is_validation(path.name)))
    stored = study.predictions("validation")
    rows = [list(stored.columns["file"]).index(digest) for digest in cases.table.digest]
    assert study.predict(cases).probabilities == pytest.approx(stored.probabilities[rows], abs=1e-3)  # float16
    with pytest.raises(uq.InputError, match="overlaps wholly with training"):
        study.report(tmp_path, cases)


def is_validation(patient):
    split = read_csv(SHIPPED / "split.csv")
    return f"{hashes([patient])[0]:016x}" in set(split.patient[split.part == "validation"])


def test_the_demo_refers_uncertain_cases_under_a_certified_rule(tmp_path, cli):
    status, printed = cli("demo", "--out", tmp_path / "demo")
    assert status == 0 and "With 95% confidence" in printed
    study = uq.Study.load(tmp_path / "demo")
    assert 0 < (study.policy.apply(study.predictions("test")).refer_reason == "uncertain").mean() < 0.5
