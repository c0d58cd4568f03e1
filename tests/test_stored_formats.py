"""Each kind of study that format 2 could hold opens whole, and keeps its rule."""

import shutil

import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import ROOT, read_csv, save
from tests.stored import NAMES, cases_of
from tfp_uq.policy.wording import caveat

STORED = ROOT / "tests" / "fixtures" / "format-2"


@pytest.mark.parametrize("kind", NAMES)
def test_it_answers_as_it_did_and_can_be_certified_again(kind, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels, sheet = cases_of(kind, 40, 1)
    for image, name in zip(pixels, sheet.file, strict=True):
        save(tmp_path / "new" / name, image)
    sheet.to_csv("new.csv", index=False)
    study = uq.Study.load(shutil.copytree(STORED / kind, tmp_path / "study"))
    assert cli("predict", study.path, "new", "--labels", "new.csv", "--out", "now.csv")[0] == 0
    now, then = (pd.read_csv(path, encoding="utf-8-sig") for path in ("now.csv", STORED / f"{kind}.csv"))
    pd.testing.assert_frame_equal(
        now.drop(columns="prediction_set"), then.drop(columns="prediction_set"), atol=1e-3, rtol=1e-3
    )
    sets = (read_csv(path).prediction_set.str.split("|").map(set) for path in ("now.csv", STORED / f"{kind}.csv"))
    assert all(new >= old - {""} for new, old in zip(*sets, strict=True))
    assert (
        uq.report.report_csv(STORED / f"{kind}.csv", tmp_path / "table").metrics.value["kept"] == 1 - then.refer.mean()
    )

    assert "An earlier release certified this rule" in caveat(study.policy)
    assert "An earlier release" in " ".join(study.report(tmp_path / "report").warnings)
    policy = study.set_policy(max_error=0.2, max_missed=0.3)
    assert "An earlier release" not in str(caveat(policy)) and uq.Study.load(study.path).policy == policy
    assert "of its cases are" in str(policy)


def test_a_kept_rule_says_what_it_leaves_unbounded():
    said = {kind: caveat(uq.Study.load(STORED / kind).policy) for kind in ("plain", "per")}
    assert "how many cases of 'tumour' are cleared" in said["per"] and "unfamiliar case in its unit" in said["per"]
    assert "cleared" not in said["plain"] and "rare patients with very many cases" in said["plain"]
