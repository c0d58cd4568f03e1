"""No command replaces a file that it did not write, or damages a newer study."""

import errno
import json
import os
import shutil
from unittest import mock

import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, read_csv, save, simulated
from tfp_uq.report.folder import withdraw_report, writing_page
from tfp_uq.report.style import RenderedFigure, panels


@pytest.fixture
def study(tmp_path):
    return uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path / "study"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def write_page(out, name="gallery"):
    figure = RenderedFigure.of(name, panels(1, height=1)[0], "A patient's image.", "")
    with writing_page(out, "Uncertainty report", [], [], {"Cases": [figure]}) as stage:
        (stage / "predictions.csv").write_text("file\nSecret.png\n")


def test_a_stale_study_cannot_change_or_mix_with_a_newer_one(study):
    record = json.loads((study.path / "study.json").read_bytes())
    (study.path / "study.json").write_text(json.dumps(record | {"seed": 7}))
    before = contents(study.path)
    del study.arrays  # which opening it has read
    for use in (lambda: study.set_policy(keep=0.5), lambda: study.model, study.predictions):
        with pytest.raises(uq.InputError, match="replaced by another study"):
            use()
    assert contents(study.path) == before


def test_one_policy_change_does_not_undo_another(study):
    other = uq.Study.load(study.path)
    other.set_policy(keep=0.6, coverage=0.8)
    with pytest.raises(uq.InputError, match="changed since"):
        study.set_policy(keep=0.5)
    other.set_policy(keep=0.7)
    stored = uq.Study.load(study.path)
    assert (stored.policy.goals.keep, stored.policy.goals.coverage) == (0.7, 0.8)
    np.testing.assert_array_equal(stored.predictions().logits, study.predictions().logits)


@pytest.mark.parametrize("name", ["arrays.npz", "model.keras", "study.json"])
def test_a_damaged_file_is_named(name, study, tmp_path, cli):
    content = bytearray((study.path / name).read_bytes())
    content[100:400] = b"\xff" * 300
    (study.path / name).write_bytes(content)
    status, printed = cli("report", study.path, "--data", _two_images(tmp_path), "--out", tmp_path / "out")
    assert status == 1 and name in printed.splitlines()[-1] and "the split is by" not in printed


def _two_images(folder):
    for label in "01":
        save(folder / "images" / label / "a.png")
    return folder / "images"


def test_predict_replaces_only_its_own_table(study, tmp_path, cli):
    images, out = _two_images(tmp_path), tmp_path / "labels.csv"
    for theirs in ("file,label\na.png,1\n", "file,prediction,p_0,p_1\na.png,1,0.1,0.9\n"):
        out.write_text(theirs)
        status, printed = cli("predict", study.path, images, "--out", out)
        assert status == 1 and "labels.csv, which this command has no record" in printed and out.read_text() == theirs
    out.unlink()
    assert [cli("predict", study.path, given, "--out", out)[0] for given in (images, images / "0")] == [0, 0]
    assert len(read_csv(out)) == 1


def test_a_folder_with_someone_elses_study_json_is_not_a_study(tmp_path, patients_folder, cli):
    (tmp_path / "study.json").write_text('{"title": "my trial"}')
    status, printed = cli("train", patients_folder, "--out", tmp_path, "--overwrite")
    assert status == 1 and "not a study" in printed and "my trial" in (tmp_path / "study.json").read_text()


def test_a_page_leaves_the_users_figures_alone(tmp_path):
    write_page(tmp_path)
    (tmp_path / "figures" / "mine.png").write_text("drawn by hand")
    write_page(tmp_path, "other")
    assert sorted(path.name for path in tmp_path.glob("figures/*.png")) == ["mine.png", "other.png"]
    before = contents(tmp_path)
    with pytest.raises(uq.InputError, match=r"replace .*mine\.png"):
        write_page(tmp_path, "mine")
    assert contents(tmp_path) == before


def test_a_killed_anonymous_report_leaves_no_image_behind(tmp_path, monkeypatch):
    write_page(tmp_path)
    save(tmp_path / ".partial-killed" / "figures" / "gallery.png")
    monkeypatch.setattr("tfp_uq.report.writing.Statistics.of", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        uq.report.write_report(simulated(20), tmp_path, anonymous=True)
    assert not any(
        mark in content for content in contents(tmp_path).values() for mark in (b"PNG", b"PDF", b"image/png", b"Secret")
    )
    write_page(tmp_path)


def test_withdrawing_touches_no_page_of_the_users(tmp_path):
    for name in ("index.html", "predictions.csv"):
        (tmp_path / name).write_text("mine")
    withdraw_report(tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine", b"mine"]


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        (("predict", "images", "--out", "answers.csv"), "answers.csv"),
        (("select", "images", "--count", 2, "--out", "sheet.csv"), "sheet.csv"),
        (("predict", "images", "--out", "answers.csv", "--worklist", "page"), "page/index.html"),
        (("report", "--out", "page"), "page/predictions.csv"),
        (("explain", "images", "--out", "page"), "page/predictions.csv"),
    ],
)
def test_a_command_replaces_its_output_only_until_it_is_edited(command, edited, study, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(_two_images(tmp_path).parent)
    command = (command[0], study.path, *command[1:])
    assert [cli(*command)[0] for _ in range(2)] == [0, 0]
    with open(edited, "a") as file:
        file.write("seen by a reader")
    before = contents(tmp_path)
    status, printed = cli(*command)
    assert status == 1 and f"{edited}, which changed after" in printed and contents(tmp_path) == before


def test_a_page_of_an_earlier_release_is_replaced_unless_it_was_edited(tmp_path):
    write_page(tmp_path)
    (tmp_path / ".tfp-uq").unlink()
    (tmp_path / "figures" / ".figures").write_text("gallery.png\ngallery.pdf")
    written = (tmp_path / "index.html").stat().st_mtime
    os.utime(tmp_path / "predictions.csv", (written + 3600,) * 2)
    with pytest.raises(uq.InputError, match=r"predictions\.csv, which changed"):
        write_page(tmp_path, "other")
    os.utime(tmp_path / "predictions.csv", (written,) * 2)
    write_page(tmp_path, "other")
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == ["other.pdf", "other.png"]


def test_our_figures_are_never_read_as_images(tmp_path):
    images = _two_images(tmp_path)
    write_page(tmp_path / "page")
    shutil.move(tmp_path / "page", images / "first-try")
    save(images / "1" / "b.png")
    cases = uq.data.load(images)
    assert cases.class_names == ("0", "1") and len(cases) == 3


def test_a_field_that_a_policy_lacks_is_named(study):
    record = study.record.to_dict()
    record["policy"]["threshold"] = 0.5
    (study.path / "study.json").write_text(json.dumps(record))
    with pytest.raises(uq.InputError, match=r"study\.json.*no field threshold"):
        uq.Study.load(study.path)


def test_a_full_disk_names_the_file_and_leaves_the_earlier_one(study, tmp_path, cli, monkeypatch):
    command = ("select", study.path, _two_images(tmp_path), "--count", 2, "--out", tmp_path / "sheet.csv")
    assert cli(*command)[0] == 0
    before = contents(tmp_path)
    monkeypatch.setattr("pandas.DataFrame.to_csv", mock.Mock(side_effect=OSError(errno.ENOSPC, "full")))
    status, printed = cli(*command)
    assert status == 1 and printed.endswith(f"{tmp_path / 'sheet.csv'}: No space left on device.\n")
    assert contents(tmp_path) == before
    assert "--seed must be" in cli(*command, "--seed", -1)[1]
