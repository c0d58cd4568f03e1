"""Studies of several members, each certified on the fold that it held out."""

import dataclasses
import json
import shutil
from unittest import mock

import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import ROOT, lesions, read_csv
from tfp_uq.data.folds import cross_validation_splits, member_splits
from tfp_uq.data.overlap import split_unseen
from tfp_uq.policy.goals import Goals
from tfp_uq.training import loop
from tfp_uq.training.cross_fitting import choose_folds
from tfp_uq.training.recipes import Recipe

QUICKLY = {"model": "compact-cnn", "epochs": 3, "batch_size": 16, "draws": 12, "options": {"width": 0.25}}


def split_of(patients, each=2):
    images, labels, _ = lesions(patients * each, side=8)
    return uq.data.load(images, labels, patients=np.arange(len(labels)) // each).split()


@pytest.fixture(scope="module")
def study(patients_folder, tmp_path_factory):
    """Its training was cut off in the second member."""
    out, epochs, run_epoch = tmp_path_factory.mktemp("runs") / "study", [], loop._run_epoch

    def interrupted(*arguments):
        epochs.append(arguments[2][6])
        if len(epochs) == 5:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_run_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            uq.train(patients_folder, out, folds=3, max_error=0.3, **QUICKLY)
        finished = uq.train(patients_folder, out, folds=3, max_error=0.3, **QUICKLY)
    assert "".join(epochs) == "123" + "12" + "23" + "123"
    return finished


def test_no_member_sees_the_patients_that_certify_it():
    split = split_of(60)
    splits = member_splits(split, 4, 0)
    pool = set(split.train.patients) | set(split.calibration.patients)
    assert sorted(patient for own in splits for patient in set(own.calibration.patients)) == sorted(pool)
    for own in splits:
        assert set(own.train.patients) == pool - set(own.calibration.patients)
        assert own.validation is split.validation and own.test is split.test


def test_cases_that_were_chosen_for_labelling_only_train():
    cases = uq.data.load(*lesions(200, side=8)[:2], patients=np.arange(200) // 2)
    cases = dataclasses.replace(
        cases, table=cases.table.assign(selected_as=["chosen", "random", "random", "random"] * 50)
    )
    splits = [
        *member_splits(cases.split(), 3, 0),
        *cross_validation_splits(cases, 3, 0),
        split_unseen(cases, None, 0)[0],
    ]
    for split in splits:
        assert (split.train.table.selected_as == "chosen").sum() == 50
        assert all(int(patient) % 2 for part in split[1:] for patient in part.patients)


def test_every_pooled_patient_certifies_as_seen_by_its_own_member(study, patients_folder):
    held_out, split = study.predictions("calibration"), read_csv(study.path / "split.csv")
    assert set(held_out.columns["file"]) == set(split.file[split.part.isin(["train", "calibration"])])
    assert (study.policy.bound.patients, study.policy.bound.folds, study.policy.bound.exact) == (30, 3, False)
    assert "approximate" in json.loads((study.path / "report" / "metrics.json").read_bytes())["summary"][-1]

    single = uq.Study.load(study.path, one_member=True)
    again = single.predict([patients_folder / file for file in held_out.columns["file"]])
    is_its_own = held_out.columns["held_out_by"] == 3
    gap = np.abs(again.probabilities - held_out.probabilities)[:, 0]
    assert gap[is_its_own].mean() < gap[~is_its_own].mean() / 3


def test_it_predicts_with_the_mean_of_its_members(study, patients_folder):
    stored = study.predictions("test")
    files = [patients_folder / file for file in stored.columns["file"]]
    np.testing.assert_allclose(study.predict(files).logits, stored.logits, atol=1e-4)
    pixels = np.stack([study.preprocessing.read(file) for file in files])
    members = [layer for layer in study.model.layers if hasattr(layer, "layers")]
    mean = np.mean([uq.predict(member, pixels, draws=40).probabilities for member in members], axis=0)
    assert len(members) == 3 and stored.probabilities == pytest.approx(mean, abs=0.03)


@pytest.mark.slow
def test_every_command_takes_it(study, patients_folder, tmp_path, cli):
    copy, images = shutil.copytree(study.path, tmp_path / "study"), patients_folder / "p0-00"
    for command in (
        ["predict", copy, images, "--stop-early", "--out", tmp_path / "mean.csv"],
        ["predict", copy, images, "--one-member", "--out", tmp_path / "one.csv"],
        ["explain", copy, images, "--limit", 1, "--out", tmp_path / "explained"],
        ["policy", copy, "--max-error", 0.4, "--max-missed", 0.3],
    ):
        status, printed = cli(*command)
        assert status == 0, printed
    assert not read_csv(tmp_path / "one.csv").p_lesion.equals(read_csv(tmp_path / "mean.csv").p_lesion)
    assert [bound.limit for bound in uq.Study.load(copy).policy.bounds] == [0.4, 0.3]


@pytest.mark.parametrize(
    ("patients", "model", "goals", "folds", "why"),
    [
        (200, "compact-cnn", {}, 5, "too few"),
        (200, "compact-cnn", {"max_error": 0.3, "max_missed": 0.3}, 1, "large enough"),
        (200, "compact-cnn", {"max_error": 0.3}, 5, "too few"),
        (200, "compact-cnn", {"keep": 0.5}, 1, "no bound"),
        (1500, "compact-cnn", {}, 1, "large enough"),
        (1500, "resnet18", {}, 5, "cheap"),
    ],
)
def test_five_folds_are_the_default_where_they_are_cheap_or_needed(patients, model, goals, folds, why):
    chosen = choose_folds(None, split_of(patients), Recipe(model), Goals(**goals))
    assert chosen.number == folds and why in str(chosen)


def test_a_target_out_of_any_models_reach_is_told_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("tfp_uq.workflows.fitting.train_model", mock.Mock(side_effect=KeyboardInterrupt))
    # 30 patients are pooled, and 1 - 0.05 ** (1 / 30) is 9.5%.
    with (
        pytest.warns(UserWarning, match=r"at least 59 patients.* 30 can.*--max-error 0.096"),
        pytest.raises(KeyboardInterrupt),
    ):
        uq.train(split_of(40), tmp_path, **QUICKLY)


def test_a_stored_study_of_format_2_still_opens_whole():
    study = uq.Study.load(ROOT / "tests" / "fixtures" / "study-v2")
    stored = study.predictions("test")
    again = study.predict(lesions(320)[0][stored.columns["file"].astype(int)])
    np.testing.assert_allclose(again.logits, stored.logits, atol=1e-4)
    np.testing.assert_allclose(again.scores["unfamiliarity"], stored.scores["unfamiliarity"], atol=1e-2)
    expected = read_csv(study.path.with_suffix(".csv"))
    assert study.policy.apply(again).refer_reason.tolist() == expected.refer_reason.tolist()
