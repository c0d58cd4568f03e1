"""The tables that tfp-uq writes go back into the commands that take them."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import read_csv, save
from tfp_uq.data import load
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.drift.log import read_log
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions_csv.reading import read_predictions
from tfp_uq.study.reference import side_by_side
from tfp_uq.tasks import task_for


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lesions(folder, count):
    """Two images of each. A melanoma's tend to be brighter."""
    rng, rows = np.random.default_rng(count), []
    for at in range(2 * count):
        pixels = rng.normal(rng.normal(116 + 24 * (at // 2 % 2), 12), 12, (16, 16, 3))
        save(folder / f"{at}.png", pixels.clip(0, 255).astype(np.uint8))
        rows.append((f"{at}.png", ("benign", "melanoma")[at // 2 % 2], f"{folder.name}{at // 2}"))
    return folder, pd.DataFrame(rows, columns=["file", "label", "lesion_id"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lesions")
    model = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
    model.set_weights([np.tile([0, 1 / 32], (3, 1)), np.array([0, -12.0])])
    return uq.Study.from_model(model, load(*lesions(folder / "known", 80)), folder / "study", keep=1.0, per="lesion_id")


def test_the_tables_of_a_study_of_units_are_read_as_its_own_cases_are(study, cli):
    folder, sheet = lesions(Path("new"), 12)
    sheet.to_csv("new.csv", index=False)
    assert cli("predict", study.path, folder, "--labels", "new.csv", "--out", "u.csv", "--images-out", "i.csv")[0] == 0
    raw, logged = study.predict(list(read_csv("i.csv").file)), read_log(Path("i.csv"), study.policy.task, Columns())
    known, new = side_by_side(study, raw, logged.calibrated, is_calibrated=True)
    np.testing.assert_allclose(new.probabilities, known.probabilities, atol=1e-5)
    assert load(folder, "i.csv").labels.tolist() == load(folder, sheet).labels.tolist()
    assert len(read_predictions("u.csv", Columns(), Goals()).predictions) == 12
    with pytest.raises(uq.InputError, match="names these files"):
        load(folder, "u.csv")
    with pytest.raises(uq.InputError, match="--images-out"):
        study.monitor("u.csv")


def test_a_studys_split_comes_back_as_it_was(study):
    written = read_csv(study.path / "split.csv")
    split = load(study.path.parent / "known", study.path / "split.csv").split(seed=7)
    assert [set(part.table.file) for part in split] == [
        set(written.file[written.part == name]) for name in split._fields
    ]


def test_rows_that_select_chose_judge_nothing(study, cli):
    folder, sheet = lesions(Path("new"), 10)
    sheet.assign(selected_as=["random"] * 12 + ["chosen"] * 8).to_csv("s.csv", index=False)
    assert cli("report", study.path, "--data", folder, "--labels", "s.csv", "--out", "local")[0] == 0
    assert json.loads(Path("local/metrics.json").read_bytes())["flow"]["outside set"]["images"] == 12
    assert cli("predict", study.path, folder, "--labels", "s.csv", "--out", "u.csv", "--images-out", "i.csv")[0] == 0
    assert study.monitor(folder, labels="s.csv").images == study.monitor("i.csv").images == 12
    assert len(read_predictions("u.csv", Columns(), Goals()).predictions) == 6
    sheet.assign(selected_as="random", label=sheet.label.mask(sheet.index < 2)).to_csv("s.csv", index=False)
    assert "no random sample" in cli("report", study.path, "--data", folder, "--labels", "s.csv", "--out", "few")[1]


def test_no_rule_depends_on_the_true_label(study, cli):
    assert "not known when a new case" in cli("policy", study.path, "--within", "Label", "--max-error", 0.6)[1]
    folder, sheet = lesions(Path("new"), 4)
    for goal in ({"within": "code"}, {"per": "label"}):
        with pytest.raises(uq.InputError, match="not known when a new case"):
            uq.train(folder, "out", labels=sheet.assign(code=sheet.label.str[0]), **goal)


def test_answers_that_a_table_only_carries_are_not_its_own():
    header = "file,label,p_a,p_b,alone_p_a,alone_p_b,sheet_p_a,sheet_p_b"
    Path("t.csv").write_text(f"{header}\n1.png,a,0.1,0.9,0.2,0.8,0.3,0.7\n2.png,b,0.6,0.4,0.7,0.3,0.8,0.2")
    assert read_predictions("t.csv", Columns(), Goals()).predictions.probabilities[0] == pytest.approx([0.1, 0.9])
    assert read_log(Path("t.csv"), task_for("ab"), Columns()).calibrated.probabilities[0] == pytest.approx([0.2, 0.8])


def test_a_table_of_findings_is_a_sheet_in_which_an_empty_label_is_unknown():
    labels, files = [[1, 1], [0, 1], [-1, -1]], [save(Path("new", f"{at}.png")).as_posix() for at in range(3)]
    raw = uq.Predictions.from_probabilities(np.full((3, 2), 0.4), labels, class_names="AB", multi_label=True)
    table = uq.Policy(raw.class_names).apply(raw.with_columns(file=files, patient=files)).to_frame()
    cases = load("new", table.assign(refer=[True, False, True], unfamiliar=False), multi_label=True)
    assert cases.labels.tolist() == labels[:2]


def test_a_services_verdicts_are_not_reported_as_a_sample(study, cli):
    rows = ["file,p_0,p_1,refer,audited,label"]
    rows += [f"{at}.png,0.4,0.6,{at < 20},{at == 20},{at % 2 if at <= 20 else ''}" for at in range(60)]
    Path("cases.csv").write_text("\n".join(rows))
    status, printed = cli("report", "--predictions", "cases.csv", "--out", "of-verdicts")
    assert status == 1 and "no random sample" in printed and not Path("of-verdicts").exists()
