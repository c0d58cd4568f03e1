"""`monitor` as users call it, on studies stored by the first release."""

import dataclasses
import json

import numpy as np
import pytest

from tests.helpers import FIXTURE_STUDY, ROOT, lesions, python, read_csv, save
from tests.test_drift import clinic
from tfp_uq import InputError, Predictions, Study
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.reference import drift_notice, reference_of
from tfp_uq.workflows.monitor import monitor

SHIPPED = ROOT / "saved_models" / "idc"


@pytest.fixture(scope="module")
def shipped():
    return Study.load(SHIPPED)


def stranger(predictions, by=3.0):
    return dataclasses.replace(predictions, scores={"unfamiliarity": predictions.scores["unfamiliarity"] + by})


def write_log(study, predictions, path):
    """Each patient has a day of their own."""
    table = study.policy.apply(predictions).to_frame().drop(columns="label")
    days = np.datetime64("2025-01-01") + np.unique(table.patient, return_inverse=True)[1]
    table.assign(seen=days.astype(str)).to_csv(path, index=False)
    return path


@pytest.fixture
def log(shipped, tmp_path):
    return write_log(shipped, stranger(shipped.predictions("test")[::10], 1.0), tmp_path / "log.csv")


def made_up(folds=1, **parts):
    rng, stored = np.random.default_rng(0), Study.load(FIXTURE_STUDY).record
    study = StudyContents(dataclasses.replace(stored, folds=folds))
    parts = {
        part: clinic(rng, 200, first=1000 * at) for at, part in enumerate(("validation", "calibration", "test"))
    } | parts
    study.arrays = {name: array for part in parts for name, array in files.packed(part, parts[part]).items()}
    return study


def test_the_warning_is_for_changed_images_alone(shipped):
    test = shipped.predictions("test")
    assert drift_notice(shipped, test) is None
    assert "the rule decides none of them" in drift_notice(shipped, stranger(test))
    for patient in set(test.columns["patient"]):
        assert drift_notice(shipped, test[test.columns["patient"] == patient]) is None


def test_the_warning_takes_odd_input(shipped):
    logits = shipped.predictions("test").logits[:, :4]
    assert drift_notice(shipped, Predictions(logits[:, :0])) is None
    assert drift_notice(shipped, Predictions(logits[:, :1])) is None
    assert drift_notice(shipped, Predictions(np.zeros((1, 4, 3)))) is None
    odd = Predictions(logits, (), {"patient": [None, 7, "", np.nan]}, {"unfamiliarity": [np.nan, np.inf, 0, -np.inf]})
    assert drift_notice(shipped, odd) is None


def test_a_cross_fitted_study_compares_with_what_the_mean_of_its_members_predicted():
    rng = np.random.default_rng(1)
    assert reference_of(made_up())[1] == ("validation", "calibration")
    study = made_up(5, calibration=clinic(rng, 1000, shift=-1))
    assert reference_of(study)[1] == ("validation", "test")
    assert drift_notice(study, Predictions((new := clinic(rng, 300)).logits, (), new.columns, new.scores)) is None
    assert reference_of(made_up(5, test=clinic(rng, 200, shift=2)))[1] == ("validation",)


def test_a_log_gives_what_its_predictions_give_without_tensorflow(shipped, log, tmp_path):
    code = "import sys; from tfp_uq.cli import main; assert not main(sys.argv[1:]) and 'tensorflow' not in sys.modules"
    out = tmp_path / "page"
    printed = json.loads(python(code, "monitor", SHIPPED, log, "--out", out, "--json", "--date-column", "Seen"))
    assert printed == json.loads((out / "drift.json").read_text())
    assert printed["drift"] is True and printed["alarm_on"].startswith("2025-01") and printed["cause"] == "images"
    assert (out / "figures" / "evidence.png").exists()
    direct = monitor(shipped, stranger(shipped.predictions("test")[::10], 1.0))
    assert (direct.images, direct.patients) == (printed["images"], printed["patients"])
    assert np.log(monitor(shipped, log).p_value) == pytest.approx(np.log(direct.p_value))


def test_a_log_as_people_save_it(shipped, log):
    clean, table = monitor(shipped, log, date_column="seen"), read_csv(log)
    table["seen"] = table.seen.str.replace(r"(\d+)-(\d+)-(\d+)", r"\3.\2.\1", regex=True)
    for name in ("p_0", "p_1", "unfamiliarity"):
        table[name] = table[name].str.replace(".", ",")
    saved = table.iloc[[*range(len(table)), 0, 0]][::-1].drop(columns="p_0").rename(columns=str.upper)
    log.write_text("Weekly log\n\n" + saved.to_csv(sep=";", index=False), "utf-16")
    found = monitor(shipped, log, date_column="seen")
    assert (found.images, found.alarm_on) == (clean.images, clean.alarm_on)
    assert np.log(found.p_value) == pytest.approx(np.log(clean.p_value))
    assert "repeating an earlier case" in found.warnings[0]


def test_rows_that_cannot_be_used_are_left_out_and_told(shipped, log):
    table = read_csv(log)
    table.loc[0, ["p_0", "p_1", "unfamiliarity"]] = ""
    table.loc[1, "seen"] = ""
    table.to_csv(log, index=False)
    found = monitor(shipped, log, date_column="seen")
    assert found.images == len(table) - 2
    assert found.warnings[:2] == ("Left out for having no answer: line 2.", "Left out 1 case with no date.")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.rename(columns={"p_0": "p_cat", "p_1": "p_dog"}), {}, "this study's classes"),
        (lambda table: table.drop(columns="p_0").rename(columns={"p_1": "probability"}), {}, "this study's classes"),
        (lambda table: table.assign(p_0="0.9", p_1="0.9"), {}, "sum to 1.8"),
        (lambda table: table.drop(columns="file").assign(images="3"), {}, "--images-out"),
        (lambda table: table.assign(seen="03/04/2025"), {"date_column": "seen"}, "--date-order day-first"),
        (lambda table: table, {"date_column": "sen"}, "Did you mean 'seen'"),
        (lambda table: table, {"rate": 5}, "between 0 and 1"),
        (lambda table: table, {"patient_pattern": "(.)"}, "describe files"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(shipped, log, tmp_path, change, options, message):
    change(read_csv(log)).to_csv(log, index=False)
    with pytest.raises(InputError, match=message):
        monitor(shipped, log, tmp_path / "page", **options)
    assert not (tmp_path / "page").exists()


def test_the_page_replaces_only_itself_and_keeps_text_as_text(shipped, log, tmp_path):
    table = read_csv(log)
    table.assign(file="<b>" + table.file).to_csv(log, index=False)
    monitor(shipped, log, tmp_path / "page", date_column="seen")
    monitor(shipped, log, tmp_path / "page")
    page = (tmp_path / "page" / "index.html").read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page and not (tmp_path / "page" / "figures" / "evidence.png").exists()
    (tmp_path / "drift.json").write_text("mine")
    with pytest.raises(InputError, match=r"replace .*drift\.json"):
        monitor(shipped, log, tmp_path)


def test_files_with_a_sheet_cases_and_arrays(cli, tmp_path):
    study = Study.load(FIXTURE_STUDY)
    images = 255 - lesions(40, side=study.preprocessing.size[0])[0]
    for at, image in enumerate(images):
        save(tmp_path / "new" / f"{at}.png", image)
    (tmp_path / "new" / "40.png").write_bytes(b"\x89PNG cut short")
    rows = (f"{at}.png,n{at // 2},2025-02-{1 + at // 4:02},{study.class_names[at % 2]}" for at in range(41))
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(["file,patient,taken,label", *rows]))
    arguments = ("--labels", sheet, "--date-column", "taken", "--out", tmp_path / "page")
    status, printed = cli("monitor", FIXTURE_STUDY, tmp_path / "new", *arguments)
    assert status == 0 and "Drift was found in 40 cases of 20 patients" in printed and "Left out 1 case: " in printed
    assert (tmp_path / "page" / "figures" / "images.png").exists()

    of_cases = monitor(study, study.load_data(tmp_path / "new", sheet), date_column="taken")
    assert of_cases.p_value == pytest.approx(json.loads((tmp_path / "page" / "drift.json").read_text())["p_value"])
    assert monitor(study, images).p_value == pytest.approx(monitor(study, study.predict(images)).p_value)
