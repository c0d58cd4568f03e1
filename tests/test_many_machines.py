"""Folds trained by separate processes, and slides in shards."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, ROOT, lesions, read_csv, save
from tfp_uq.io.resuming import unfinished_work

QUICKLY = ["--model", "compact-cnn", "--width", 0.25, "--epochs", 2, "--draws", 4, "--folds", 2, "--max-error", 0.3]


@pytest.mark.slow
def test_folds_trained_at_once_by_two_processes_equal_a_single_run(patients_folder, tmp_path, cli):
    train = ["train", patients_folder, *QUICKLY, "--out"]
    command = [sys.executable, "-m", "tfp_uq", *map(str, [*train, tmp_path / "joined", "--fold", 2])]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as other:
        assert cli(*train, tmp_path / "single")[0] == 0
        status, printed = cli(*train, tmp_path / "joined", "--fold", 1)
        assert status == 0 and "without --fold" in printed
        printed = other.communicate()[0]
        assert other.returncode == 0, printed
    status, printed = cli(*train, tmp_path / "joined")
    assert status == 0 and printed.count("Resuming after epoch 2") == 2 and "Epoch 2/2" not in printed
    single, joined = (uq.Study.load(tmp_path / name) for name in ("single", "joined"))
    for part in ("calibration", "test"):
        np.testing.assert_allclose(joined.predictions(part).logits, single.predictions(part).logits, atol=1e-6)
    assert joined.policy.threshold == pytest.approx(single.policy.threshold)


def test_parts_share_a_folder_only_with_other_parts_of_the_same_run(tmp_path):
    def enter(settings, part, overwrite=False):
        with unfinished_work(tmp_path, settings, overwrite, part=part):
            pass

    with unfinished_work(tmp_path, {"seed": 0}, False, part=1) as work:
        (work / ".partial-being-written").mkdir()
        (work / "fold_0.npz").touch()
        enter({"seed": 0}, 2)
        for arguments in (({"seed": 0}, 1), ({"seed": 0}, None), ({"seed": 1}, 2), ({"seed": 1}, 2, True)):
            with pytest.raises(uq.InputError, match="Another process"):
                enter(*arguments)
        assert (work / ".partial-being-written").exists()
    with unfinished_work(tmp_path, {"seed": 0}, False):
        assert (work / "fold_0.npz").exists() and not (work / ".partial-being-written").exists()
        with pytest.raises(uq.InputError, match="Another process"):
            enter({"seed": 0}, 2)
    assert not work.exists()


def test_shards_of_slides_add_up_to_one_run_and_can_be_joined(tmp_path, cli):
    study = uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path / "study"))
    study.set_policy(keep=0.6, healthy_class="0")
    files = [tmp_path / name for name in ("a/scan.png", "b/scan.png", "other.png")]
    for file, image in zip(files, lesions(3, side=120)[0], strict=True):
        save(file, image)
    slide = ["slide", study.path, *files, "--mpp", 1, "--study-mpp", 1, "--all-tiles", "--out"]
    for number in (1, 2):
        assert cli(*slide, tmp_path / f"part{number}", "--shard", f"{number}/2")[0] == 0
        for folder in (path for path in (tmp_path / f"part{number}").iterdir() if (path / "tiles.csv").exists()):
            shutil.copytree(folder, tmp_path / "joined" / folder.name)
    status, printed = cli(*slide, tmp_path / "part1", "--shard", "2/2")
    assert status == 1 and "holds other slides" in printed
    assert cli(*slide, tmp_path / "none", "--shard", "4/4")[0] == 0 and not (tmp_path / "none").exists()

    before = (tmp_path / "joined" / "scan-2" / "tiles.csv").stat().st_mtime_ns
    assert cli(*slide, tmp_path / "joined")[0] == cli(*slide, tmp_path / "single")[0] == 0
    assert (tmp_path / "joined" / "scan-2" / "tiles.csv").stat().st_mtime_ns == before
    *parts, joined, single = (
        read_csv(tmp_path / name / "slides.csv").set_index("slide").sort_index()
        for name in ("part1", "part2", "joined", "single")
    )
    assert [len(part) for part in parts] == [2, 1]
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), single)
    pd.testing.assert_frame_equal(joined, single)
