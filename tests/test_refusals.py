"""Where a promise is known not to hold, a case is referred or the command stops. And nothing leaks."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfp_uq as uq
from tests.helpers import read_csv, save
from tests.stored import cases_of
from tfp_uq.data.cases import Split


def reader():
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
    model.set_weights([np.eye(3)[:, :2] / 5, np.zeros(2)])
    return model


def written(folder, count, seed, tint=0):
    pixels, sheet = cases_of("plain", count, seed)
    for image, name in zip(pixels + np.array([0, 0, tint]), sheet.file, strict=True):
        save(folder / name, image.clip(0, 255).astype(np.uint8))
    sheet = sheet.assign(full_name=[f"Zarthquill {at}" for at in range(count)])
    sheet.to_csv(folder.with_suffix(".csv"), index=False)
    return folder, "--labels", folder.with_suffix(".csv")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, _, sheet = written(tmp_path_factory.mktemp("home") / "images", 1200, 0)
    cases = uq.data.load(folder, sheet)
    return uq.Study.from_model(reader(), cases, folder.parent / "study", unseen=True, max_error=0.1, max_missed=0.1)


def test_a_batch_that_has_drifted_is_referred_on_every_road(study, tmp_path, cli):
    for name, tint in (("usual", 0), ("tinted", 45)):
        assert (
            cli("predict", study.path, *written(tmp_path / name, 200, 1, tint), "--out", tmp_path / f"{name}-out.csv")[
                0
            ]
            == 0
        )
    usual, tinted = (read_csv(tmp_path / f"{name}-out.csv") for name in ("usual", "tinted"))
    assert (usual.refer == "false").mean() > 0.5 and "drift" not in set(usual.refer_reason)
    assert set(tinted.refer_reason) == {"drift", "unfamiliar"} and set(tinted.prediction_set) == {"normal|tumour"}
    cases = study.load_data(tmp_path / "tinted", tmp_path / "tinted.csv")
    assert study.decide(cases).refer_reason.tolist() == tinted.refer_reason.tolist()
    assert study.report(tmp_path / "report", cases).summary[-1].startswith("Nothing is promised about these cases")


def test_a_study_and_its_page_hold_no_more_than_they_need(study, tmp_path, cli):
    stored = [path.read_bytes() for path in study.path.rglob("*.*") if path.is_file()]
    stored += [array.astype(str).tobytes().replace(b"\0", b"") for array in study.arrays.values()]
    assert not any(b"Zarthquill" in content for content in stored)
    for more, is_shown in (((), False), (("--identifiers",), True)):
        assert cli("report", study.path, "--out", tmp_path, *more)[0] == 0
        assert [b"P0-" in (tmp_path / name).read_bytes() for name in ("index.html", "metrics.json")] == [is_shown] * 2
        assert read_csv(tmp_path / "predictions.csv").patient.str.startswith("P0-").all()
    status, printed = cli("policy", study.path, "--within", "site")
    assert status == 1 and "stores only the columns that it uses" in printed


@pytest.mark.parametrize("kept_rows", ["blank", "deleted", "only the files"])
def test_referred_cases_alone_certify_nothing(kept_rows, study, tmp_path, cli):
    folder, _, sheet = written(tmp_path / "local", 900, 2)
    assert cli("predict", study.path, folder, "--labels", sheet, "--out", tmp_path / "decided.csv")[0] == 0
    table = read_csv(tmp_path / "decided.csv")
    table = (
        table.assign(label=table.label.where(table.refer == "true", ""))
        if kept_rows == "blank"
        else table[table.refer == "true"]
    )
    (table[["file", "label"]] if kept_rows == "only the files" else table).to_csv(sheet, index=False)
    status, printed = cli("adapt", study.path, folder, "--labels", sheet, "--out", tmp_path / "new")
    assert status == 1 and "no random sample" in printed and not (tmp_path / "new").exists()
    if kept_rows != "only the files":
        with pytest.raises(uq.InputError, match="no random sample"):
            uq.report.report_csv(study.path / "report" / "predictions.csv", tmp_path / "out", calibration=sheet)


def textures(count, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 12, 12, 3), np.uint8)
    return [Image.fromarray(each).resize((48, 48), Image.Resampling.BICUBIC) for each in coarse]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM), "b.png"),
        (lambda image: image.transpose(Image.Transpose.ROTATE_90), "b.jpg"),
        (lambda image: image.resize((40, 40)), "b.png"),
    ],
)
def test_near_copies_stay_together_even_across_a_given_split(change, name, tmp_path):
    for at, image in enumerate(textures(60)):
        save(tmp_path / "train" / "ab"[at % 2] / f"{at}_a.png", np.asarray(image))
        save(tmp_path / ("test" if at < 10 else "train") / "ab"[at % 2] / f"{at}_{name}", np.asarray(change(image)))
    for at, image in enumerate(textures(10, 1)):
        save(tmp_path / "test" / "ab"[at % 2] / f"{100 + at}_a.png", np.asarray(image))
    cases = uq.data.load(tmp_path)
    table = pd.concat([part.table for part in cases.split()])
    assert len(cases.audit.near_copies) == 60 and (table.part == "test").sum() == 10
    assert table.groupby(table.file.str.extract(r"(\d+)_")[0]).part.nunique().max() == 1


def test_look_alikes_are_not_taken_for_copies(shared):
    cases = uq.data.load(shared / "idc-slides")
    assert len(cases) > 2000 and len(cases.audit.near_copies) <= 5


def test_a_split_that_was_made_by_hand_is_checked(tmp_path):
    images = np.stack(textures(80))
    split = uq.data.load(images, np.arange(80) % 2, patients=np.arange(80) // 2, size=8).split()
    with pytest.raises(uq.InputError, match="parts of this split overlap"):
        uq.Study.from_model(reader(), Split(*split[:3], split.train[:4]), tmp_path)
    mirrored = uq.data.load(images[:6, :, ::-1], np.arange(6) % 2, size=8)
    unseen = uq.data.load(images, np.arange(80) % 2, size=8)
    uq.Study.from_model(reader(), unseen, tmp_path, trained_on=mirrored, keep=1)
    flow = json.loads((tmp_path / "study.json").read_bytes())["flow"]
    assert sum(counts["images"] for part, counts in flow.items() if part != "train") == 74
