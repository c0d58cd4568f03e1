"""Whatever a command does has one Python call."""

import operator

import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests import public_surface
from tests.helpers import FIXTURE_STUDY, ROOT, lesions, save, write_patients

CALLS = {
    "calibrate": "Study.from_model",
    "policy": "Study.set_policy",
    "predict": "Study.predict_files",
    "tune": "tuning.tune",
    **{name: f"Study.{name}" for name in ("adapt", "explain", "monitor", "report", "select", "serve", "slide")},
}


def test_every_command_has_its_call():
    for command in {flag.split()[0] for flag in public_surface.flags()}:
        assert operator.attrgetter(CALLS.get(command, command))(uq).__doc__, command


@pytest.mark.filterwarnings("ignore::tfp_uq.errors.InputWarning")
def test_predict_files_and_explain_write_what_the_commands_do(tmp_path, cli):
    folder, study = write_patients(tmp_path / "new", patients=2), uq.Study.load(FIXTURE_STUDY)
    (folder / "cut.png").write_bytes(b"\x89PNG")
    assert cli("predict", FIXTURE_STUDY, folder, "--out", tmp_path / "command.csv")[0] == 3
    table = study.predict_files(folder, tmp_path / "python.csv", worklist=tmp_path / "worklist", any_size=True)
    assert (tmp_path / "python.csv").read_bytes() == (tmp_path / "command.csv").read_bytes()
    assert table.file.tolist() == pd.read_csv(tmp_path / "command.csv").file.tolist()
    assert "cut.png" in (tmp_path / "worklist" / "index.html").read_text("utf-8")
    assert study.preprocessing == study.record.preprocessing
    assert study.explain(folder, tmp_path / "maps", limit=1).read_text("utf-8").count("<figure>") == 1


def test_slide_returns_a_row_for_each_slide(tmp_path, monkeypatch):
    monkeypatch.setattr("tfp_uq.slides.maps._SIDE", 360)
    study = uq.Study.load(ROOT / "tests" / "fixtures" / "study-v2")
    slide = save(tmp_path / "007.png", np.concatenate(lesions(6)[0], axis=1))
    table = study.slide(slide, tmp_path / "out", mpp=2, study_mpp=2, all_tiles=True)
    assert table[["slide", "tiles"]].to_numpy().tolist() == [["007", 6]]
    assert table.referred[0] == pd.read_csv(tmp_path / "out" / "007" / "tiles.csv").refer.sum()
    with pytest.raises(uq.InputError, match="Did you mean 'all_tiles'"):
        study.slide(slide, tmp_path / "out", alltiles=True)


@pytest.mark.slow
def test_an_onnx_file_opens_as_a_study(tmp_path):
    study, images = uq.Study.load(FIXTURE_STUDY), lesions(6)[0]
    uq.export(study, tmp_path, format="onnx")
    opened = uq.Study.load(tmp_path / "model.onnx")
    np.testing.assert_allclose(opened.decide(images).probabilities, study.decide(images).probabilities, atol=1e-4)
    assert len(opened.predict_files(images, tmp_path / "new.csv")) == 6
