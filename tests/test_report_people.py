"""Whom a report is of, what it calls them, and a rule that is changed afterwards."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint

import tfp_uq as uq
from tests.helpers import python
from tfp_uq.data.characteristics import characteristics
from tfp_uq.data.units import unit_noun
from tfp_uq.report.nouns import Nouns

LESIONS = 900


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Lesions of two vectors each. On the rare device, melanomas look harmless."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("people")
    number = np.arange(LESIONS)
    is_ill, is_rare = number % 3 == 0, number % 50 == 0
    sheet = pd.DataFrame(
        {
            "label": np.where(is_ill, "mel", "benign"),
            "lesion_id": [f"L{at}" for at in number],
            "Patient Age": rng.integers(20, 90, LESIONS),
            "sex": rng.choice(["F", "f", "M", ""], LESIONS),
            "device": np.where(is_rare, "Rarecam", "Usual"),
            "surname": "Secret",
            "subject_no": number + 4711,
        }
    ).loc[number.repeat(2)]
    sheet["file"], sheet["sample"] = [f"{at}.npy" for at in range(len(sheet))], np.arange(len(sheet)) % 800
    vectors = rng.normal(size=(len(sheet), 4)) + 3 * (is_ill & ~is_rare).repeat(2)[:, None]
    (folder / "data").mkdir()
    for name, vector in zip(sheet.file, vectors, strict=True):
        np.save(folder / "data" / name, vector)
    options = {"epochs": 2, "learning_rate": 0.05, "folds": 2, "draws": 4, "max_error": 0.1, "max_missed": 0.1}
    cases = uq.data.load(folder / "data", sheet, patient_column="lesion_id")
    return uq.train(cases, folder / "study", subgroups=["device"], **options), sheet.set_index("file"), cases


def reported(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def test_lesions_are_not_called_patients(made):
    page = (made[0].path / "report" / "index.html").read_text("utf-8").split("Topic of TRIPOD")[0]
    assert "<h2>Lesions</h2>" in page and "calibration lesions come from" in page
    assert re.findall(r".{30}\bpatients?\b(?! Age).{30}", page, re.IGNORECASE) == []


def test_rewording_spares_what_the_user_wrote():
    nouns = Nouns("eye", "examination", ("Patient Sex",))
    said = "A patient's cases by Patient Sex: 'patient one' and --patient-column. Patients' `case`."
    assert (
        nouns.of_cases(said)
        == "An eye's examinations by Patient Sex: 'patient one' and --patient-column. Eyes' `case`."
    )
    headings = ("lesion_id", "LesionID", "lesionid", "StudyInstanceUID", "ID", "lesion_size")
    assert list(map(unit_noun, headings)) == ["lesion", "lesion", "lesion", "examination", None, None]


def test_who_was_studied_is_counted_by_lesion_and_nothing_else_of_them_is_kept(made, tmp_path):
    study, sheet, _ = made
    tested = sheet.loc[study.predictions().columns["file"]].drop_duplicates("lesion_id")
    found = reported(study.path / "report")["flow"]["test"]["characteristics"]
    assert found["Patient Age"]["quartiles"] == np.quantile(tested["Patient Age"], [0.25, 0.5, 0.75]).tolist()
    assert sorted(found["sex"]["counts"].values()) == sorted(tested.sex.str.upper().value_counts()[["F", "M"]])
    assert found["sex"]["missing"] == (tested.sex == "").sum() and set(found) == {"Patient Age", "sex", "device"}
    assert not {"surname", "subject_no", "sex", "Patient Age"} & set(study.predictions().columns)
    shared = study.report(tmp_path, anonymous=True).path.read_text("utf-8") + json.dumps(reported(tmp_path))
    assert "Patient Age" in shared and "Rarecam" not in shared
    assert characteristics({"hospital_no": np.arange(30), "age": np.array(["1,050", "2,500"] * 15)}) == {}


def test_out_of_fold_counts_show_the_device_that_the_promise_hides(made):
    study = made[0]
    found, cases = reported(study.path / "report"), study.policy.apply(study.predictions("calibration")).to_frame()
    cases["cleared"] = ~cases.refer & (cases.prediction == "benign")
    ill = cases[cases.label == "mel"]
    of_class = found["shares"]["out-of-fold"]["mel"]["Diseased and cleared"]
    of_device = found["missed_by_subgroup"]["device"]["out-of-fold"]["Rarecam"]["'mel'"]
    for share, rows in ((of_class, ill), (of_device, ill[ill.device == "Rarecam"])):
        assert (share["events"], share["cases"]) == (rows.cleared.sum(), len(rows))
    assert of_class["value"] < 0.1 < of_device["low"] and "in 'Rarecam'" in " ".join(found["warnings"])

    # A lesion's two vectors are right or wrong together, so the interval is that of half as many cases.
    right = found["shares"]["out-of-fold"]["mel"]["Accuracy"]
    of_vectors = proportion_confint(right["events"], right["cases"], method="beta")
    assert right["high"] - right["low"] > 1.2 * np.ptp(of_vectors)
    assert "The threshold was certified on those very cases" in (study.path / "report" / "index.html").read_text(
        "utf-8"
    )


def test_a_threshold_moves_with_neither_tensorflow_nor_the_model_and_keeps_the_other_figures(made, tmp_path):
    copy = shutil.copytree(made[0].path, tmp_path / "study")
    (copy / "model.keras").unlink()
    figures = copy / "report" / "figures"
    before = {path.name: path.read_bytes() for path in figures.glob("*.png")}
    code = "import sys, tfp_uq.cli as c; assert not c.main(sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    python(code, "policy", copy, "--keep", 0.5)
    after = {path.name: path.read_bytes() for path in figures.glob("*.png")}
    assert set(after) == set(before) and reported(copy / "report")["metrics"]["kept"]["value"] < 0.6
    assert {name for name in after if after[name] != before[name]} == {
        "risk_coverage.png",
        "confusion.png",
        "patients.png",
    }


def test_per_needs_no_training_unless_the_split_cuts_a_unit(made, tmp_path, cli):
    copy = shutil.copytree(made[0].path, tmp_path / "study")
    status, printed = cli("policy", copy, "--per", "lesion_id")
    assert status == 0 and re.search(
        r"calibration lesions. The earlier rule kept \d+% of the [\d,]+ calibration vec", printed
    )
    assert "whole report" in printed and len(uq.Study.load(copy).decide(made[2])) == LESIONS
    assert reported(copy / "report")["cases"] == len(made[0].predictions()) / 2
    assert cli("policy", copy, "--per", "none")[0] == 0 and uq.Study.load(copy).policy == made[0].policy
    for column, cause in (("sample", "belong to several"), ("surname", "that the study has stored")):
        status, printed = cli("policy", copy, "--per", column)
        assert status == 1 and cause in printed


def test_a_unit_in_two_parts_is_refused_where_no_patient_shows_it(made, tmp_path):
    study = uq.Study.load(shutil.copytree(made[0].path, tmp_path / "study"))
    study.arrays = {name: values for name, values in study.arrays.items() if not name.endswith("/patient")}
    with pytest.raises(uq.InputError, match="several parts or folds"):
        study.set_policy(per="sample")


def test_each_object_shows_a_short_table_in_which_text_stays_text(made):
    study, _, cases = made
    assert cases.to_frame().label[:3].tolist() == ["mel", "mel", "benign"]
    marked = uq.data.load(np.eye(4), ["<b>", "i", "<b>", "i"])
    for shown in (cases, marked, study, study.policy, uq.Policy(marked.class_names), study.predictions()):
        page = shown._repr_html_()
        assert 0 < page.count("<tr") < 14 and "<b>" not in page
