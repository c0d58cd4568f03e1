"""The commands, from a folder of images to a report."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, lesions, python, read_csv, save, write_patients


@pytest.fixture(scope="module")
def study(patients_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "study"
    options = [
        "--epochs",
        "6",
        "--batch-size",
        "16",
        "--width",
        "0.25",
        "--max-error",
        "0.001",
        "--folds",
        "1",
        "--out",
        out,
    ]
    done = subprocess.run(
        [sys.executable, "-m", "tfp_uq", "train", patients_folder, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (
        done.stderr.startswith("Images:")
        and "0000 " not in done.stderr
        and "Model: compact-cnn, because" in done.stderr
    )
    assert "The lowest target that can be certified" in done.stdout and done.stdout.strip().endswith("index.html")
    return out


def test_a_study_holds_its_split_and_reports_its_test_patients(study):
    assert {path.name for path in study.iterdir()} - {".lock"} == {
        "study.json",
        "model.keras",
        "split.csv",
        "arrays.npz",
        "report",
    }
    split, reported = read_csv(study / "split.csv"), read_csv(study / "report" / "predictions.csv")
    assert split.groupby("part").patient.nunique().to_dict() == {
        "train": 24,
        "validation": 4,
        "calibration": 6,
        "test": 6,
    }
    assert reported.file.tolist() == split.file[split.part == "test"].tolist()
    assert list(reported) == [
        "file", "prediction", "p_lesion", "p_normal", "aleatoric", "epistemic", "unfamiliarity", "unfamiliar", "refer",
        "refer_reason", "prediction_set", "label", "patient",
    ]  # fmt: skip
    assert (reported.prediction == reported.label).mean() > 0.9 and set(reported.refer) == {"true"}
    figures = {path.stem for path in (study / "report" / "figures").glob("*.pdf")}
    assert figures >= {
        "training",
        "posterior",
        "confusion",
        "curves",
        "reliability",
        "referral",
        "tsne",
        "gallery_outcomes",
    }


def test_predict_agrees_with_the_report_and_goes_on_past_a_bad_file(study, patients_folder, tmp_path, cli):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    status, printed = cli("predict", study, tmp_path / "cut.png", patients_folder, "--out", tmp_path / "all.csv")
    table, reported = read_csv(tmp_path / "all.csv").set_index("file"), read_csv(study / "report" / "predictions.csv")
    assert status == 3 and "cut.png" in printed and len(table) == 321
    bad = table.iloc[0]
    assert (bad.prediction, bad.p_lesion, bad.unfamiliar, bad.refer) == (
        "",
        "",
        "",
        "true",
    ) and "unreadable" in bad.refer_reason
    again = table.loc[[f"{patients_folder}/{file}" for file in reported.file]]
    np.testing.assert_allclose(again.p_lesion.astype(float), reported.p_lesion.astype(float), atol=1e-5)
    assert (
        again[["label", "patient", "prediction"]].to_numpy().tolist()
        == reported[["label", "patient", "prediction"]].to_numpy().tolist()
    )

    assert cli("predict", study, tmp_path / "cut.png", "--out", tmp_path / "bad.csv")[0] == 3
    assert read_csv(tmp_path / "bad.csv").refer.tolist() == ["true"]
    shards = []
    for shard in ("1/2", "2/2"):
        assert cli("predict", study, patients_folder, "--shard", shard, "--out", tmp_path / "part.csv")[0] == 0
        shards.append(read_csv(tmp_path / "part.csv").set_index("file"))
        np.testing.assert_allclose(
            shards[-1].p_lesion.astype(float), table.p_lesion[shards[-1].index].astype(float), atol=1e-5
        )
    assert sorted([*shards[0].index, *shards[1].index]) == sorted(table.index[1:])


def test_another_target_needs_no_training(study, tmp_path, cli):
    copy = shutil.copytree(study, tmp_path / "study")
    lowest = uq.Study.load(copy).policy.bound.lowest
    assert cli("policy", copy, "--max-error", lowest + 0.001)[0] == 0
    assert uq.Study.load(copy).policy.threshold is not None
    assert "false" in set(read_csv(copy / "report" / "predictions.csv").refer)
    assert (copy / "model.keras").read_bytes() == (study / "model.keras").read_bytes()


def test_an_outside_set_is_judged_by_the_stored_policy_without_what_it_has_seen(study, patients_folder, tmp_path, cli):
    outside = write_patients(tmp_path / "outside", patients=4, seed=5)
    trained_on = read_csv(study / "split.csv").query("part == 'train'").patient.iloc[0]
    shutil.copytree(patients_folder / trained_on, outside / trained_on)
    status, printed = cli("report", study, "--data", outside, "--anonymous", "--out", tmp_path / "out")
    found = json.loads((tmp_path / "out" / "metrics.json").read_bytes())
    assert status == 0 and "8 of its cases, or their patients" in printed
    assert found["cases"] == 32 and found["policy"] == uq.Study.load(study).policy.to_dict()
    assert not list((tmp_path / "out" / "figures").glob("gallery*"))
    assert not any(b"p5-" in path.read_bytes() for path in (tmp_path / "out").glob("*.*") if path.suffix != ".html")


def test_an_outside_sets_changed_images_get_the_intensity_rule_once(tmp_path):
    study = uq.Study.load(FIXTURE_STUDY)
    study.preprocessing = dataclasses.replace(study.preprocessing, intensity=(0, 4095))
    images, labels, _ = lesions(8)
    study.report(tmp_path, study.load_data(images.astype(np.uint16) * 16, labels), anonymous=True)
    unchanged = json.loads((tmp_path / "metrics.json").read_bytes())["shifts"]["None"]
    assert unchanged["aleatoric"] == pytest.approx(
        read_csv(tmp_path / "predictions.csv").aleatoric.astype(float).mean(), 1e-3
    )


@pytest.mark.parametrize("score", ["decision", "epistemic"])
def test_stopping_early_changes_no_decision(score, tmp_path, cli):
    copy = shutil.copytree(FIXTURE_STUDY, tmp_path / "study")
    uq.Study.load(copy).set_policy(keep=0.8, score=score)
    folder = write_patients(tmp_path / "new", patients=8, seed=3)
    (folder / "p3-00" / "lesion" / "cut.png").write_bytes(b"\x89PNG")
    for name, options in (("all.csv", []), ("early.csv", ["--stop-early"])):
        assert cli("predict", copy, folder, "--out", tmp_path / name, *options)[0] == 3
    full, early = read_csv(tmp_path / "all.csv"), read_csv(tmp_path / "early.csv")
    decisions = ["file", "prediction", "refer", "refer_reason", "prediction_set"]
    assert early[decisions].equals(full[decisions])
    stopped = (early.epistemic == "") & (full.epistemic != "")
    assert 0 < stopped.sum() < 64 if score == "decision" else not stopped.any()
    finished = early.epistemic != ""
    np.testing.assert_allclose(early.p_1[finished].astype(float), full.p_1[finished].astype(float), atol=1e-5)


def test_explain_draws_overlays_and_slides(study, tmp_path, cli, real_figures):
    for at, image in enumerate(lesions(24)[0]):
        save(tmp_path / "slide" / f"9_idx5_x{1 + 50 * (at % 6)}_y{1 + 50 * (at // 6)}_class{at % 2}.png", image)
    assert cli("explain", study, tmp_path / "slide", "--limit", 2, "--out", tmp_path / "out")[0] == 0
    names = sorted(path.name for path in (tmp_path / "out" / "figures").glob("*.png"))
    assert len(names) == 3 and names[-1] == "slide_9.png"


def test_bad_input_gets_a_short_message(study, patients_folder, tmp_path, cli):
    (tmp_path / "empty").mkdir()
    save(tmp_path / "one" / "only" / "a.png")
    (tmp_path / "broken" / "a").mkdir(parents=True)
    (tmp_path / "broken" / "a" / "x.png").write_text("text")
    out = tmp_path / "out"
    for arguments, cause in [
        (["train", tmp_path / "nowhere", "--out", out], "nowhere: no such file"),
        (["train", tmp_path / "empty", "--out", out], "empty: no images"),
        (["train", tmp_path / "one", "--out", out], "only one class"),
        (["train", tmp_path / "broken", "--out", out], "x.png is not a readable"),
        (["train", patients_folder, "--out", study], "--overwrite"),
        (["train", patients_folder, "--out", patients_folder / "run"], "inside the data folder"),
        (["train", patients_folder, "--out", out, "--epochs", 0], "--epochs"),
        (["train", patients_folder, "--out", out, "--size", 4], "at least 8x8"),
        (["train", patients_folder, "--out", out, "--size", "8x5000"], "to 4096"),
        (["train", patients_folder, "--out", out, "--model", "bayesian-cn"], "bayesian-cnn"),
        (["train", patients_folder, "--out", out, "--option", "depth=3"], "no option depth"),
        (["train", patients_folder, "--out", out, "--subgroup", "age"], "no column 'age'"),
        (["train", patients_folder, "--out", out, "--positive-class", "x"], "not one of the classes"),
        (["predict", tmp_path, patients_folder, "--out", out], "not a study"),
        (["predict", study, tmp_path / "nowhere", "--out", out], "nowhere: no such file"),
        (["predict", study, patients_folder, "--out", study / "model.keras"], ".csv"),
        (["report", study, "--max-error", 0.1, "--out", out], "tfp-uq policy"),
    ]:
        status, printed = cli(*arguments)
        assert status == 1 and cause in printed.splitlines()[-1] and not out.exists(), printed


def test_a_stored_study_of_format_1_still_opens_whole(tmp_path):
    study = uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path / "study"))
    images, labels, _ = lesions(320)
    stored = study.predictions("test")
    rows = stored.columns["file"].astype(int)
    again = study.predict(images[rows])
    np.testing.assert_allclose(again.logits, stored.logits, atol=1e-4)
    np.testing.assert_allclose(again.scores["unfamiliarity"], stored.scores["unfamiliarity"], atol=1e-2)
    assert stored.labels.tolist() == labels[rows].tolist()
    expected = read_csv(FIXTURE_STUDY.with_suffix(".csv"))
    study.policy.apply(again).to_csv(tmp_path / "now.csv")
    now = read_csv(tmp_path / "now.csv")
    assert now.prediction.equals(expected.prediction)
    np.testing.assert_allclose(now.p_1.astype(float), expected.p_1.astype(float), atol=1e-4)
    # Its bound claimed 9% from 12 patients, who cannot show under 22%. So it is certified again, and refers all.
    assert set(now.refer) == {"true"} and study.policy.bound.lowest == pytest.approx(1 - 0.05 ** (1 / 12), abs=0.01)
    assert (study.path / "study.json").read_bytes() == (FIXTURE_STUDY / "study.json").read_bytes()
    assert study.set_policy(max_error=0.4).threshold == uq.Study.load(study.path).policy.threshold is not None
    assert "none is shown" in " ".join(study.report(tmp_path / "report").warnings)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.json").write_text('{"format_version": 99}')
    with pytest.raises(uq.InputError, match="Upgrade tfp-uq"):
        uq.Study.load(tmp_path)


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    code = "import sys, tfp_uq.cli.parser as p; p.make_parser().format_help(); print('numpy' in sys.modules)"
    assert python(code) == "False"
