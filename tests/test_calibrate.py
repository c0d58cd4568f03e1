"""A model that the user trained becomes a study."""

import json
import re

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import lesions, read_csv, save, write_patients


def stock_model(images, labels, units, activation):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Rescaling(4, -3),
        keras.layers.Conv2D(4, 3, activation="tanh"),  # four ReLUs can all die at this rate
        keras.layers.GlobalMaxPooling2D(),
        keras.layers.Dense(units, activation),
    ]
    model = keras.Sequential([keras.Input(images.shape[1:]), *layers])
    model.compile(
        keras.optimizers.Adam(0.05), "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"
    )
    model.fit(images, labels, epochs=8, verbose=0)
    return model


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """It takes one channel from 0 to 1, and gives the probability of 'lesion': so its classes are normal, lesion."""
    images, labels, _ = lesions(320)
    path = tmp_path_factory.mktemp("model") / "mine.keras"
    stock_model(images.mean(-1, keepdims=True) / 255, labels, 1, "sigmoid").save(path)
    return path


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("unseen") / "images", seed=1)


def reported(study):
    return json.loads((study / "report" / "metrics.json").read_bytes())


def test_the_command_keeps_the_models_answers(mine, unseen, patients_folder, tmp_path, cli):
    options = ["--pixels", "0-1", "--classes", "normal,lesion", "--trained-on", patients_folder, "--max-error", 0.3]
    status, printed = cli("calibrate", mine, unseen, "--out", tmp_path / "study", *options)
    assert status == 0 and "In order: normal, lesion" in printed and "could not be checked" not in printed, printed
    study = uq.Study.load(tmp_path / "study")
    stored = study.predictions("test")
    pixels = np.stack([uq.data.read_image(unseen / file) for file in stored.columns["file"]])
    own = np.asarray(keras.saving.load_model(mine)(pixels.mean(-1, keepdims=True) / 255))[:, 0]
    assert study.predict(pixels).probabilities[:, 1] == pytest.approx(own, abs=0.01)
    assert [study.class_names[at] for at in stored.labels] == [file.split("/")[1] for file in stored.columns["file"]]
    assert study.policy.threshold is not None and reported(study.path)["metrics"]["accuracy"]["value"] > 0.9
    assert study.decide(np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3))).unfamiliar.all()


def test_nothing_is_certified_unless_the_cases_are_known_to_be_unseen_and_the_classes_in_order(
    mine, unseen, tmp_path, cli
):
    command = ("calibrate", mine, unseen, "--pixels", "0-1", "--out", tmp_path / "study")
    for more, advice in (((), r"--trained-on.*--unseen"), (("--unseen",), "`--classes normal,lesion`")):
        status, printed = cli(*command, *more)
        assert status == 1 and re.search(advice, printed) and not (tmp_path / "study").exists()
    assert "In order: lesion, normal. That order is assumed" in printed
    assert cli(*command, "--unseen", "--classes", "normal,lesion")[0] == 0
    assert "The user stated that the model never saw" in reported(tmp_path / "study")["methods"]
    status, printed = cli("train", unseen, "--model", mine, "--out", tmp_path / "further")
    assert status == 1 and "--unseen" in printed


def test_overlap_and_other_mistakes_are_refused_with_nothing_written(mine, unseen, patients_folder, tmp_path, cli):
    copied = write_patients(tmp_path / "copied", patients=3, seed=2)
    save(copied / "other" / "normal" / "renamed.png", lesions(320, seed=1)[0][0])
    same_patient = write_patients(tmp_path / "same", patients=12, seed=2)
    (same_patient / "p2-00").rename(same_patient / "P1-00")
    unsafe = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0, :2])])
    unsafe.save(tmp_path / "unsafe.keras")
    for arguments, cause in [
        ([mine, unseen, "--trained-on", copied], "overlaps with what the model was trained on, in 1 cases"),
        ([mine, unseen, "--trained-on", same_patient], "in 1 patients"),
        ([mine, unseen, "--classes", "normal,lesoin"], "Did you mean"),
        ([mine, unseen, "--classes", "normal,lesion,other"], "tells 2 classes apart"),
        ([tmp_path / "unsafe.keras", unseen], "safe mode"),
        ([tmp_path / "absent.keras", unseen], "no such file"),
    ]:
        status, printed = cli("calibrate", *arguments, "--unseen", "--out", tmp_path / "out")
        assert status == 1 and cause in printed.splitlines()[-1] and not (tmp_path / "out").exists(), printed


def test_a_fitted_model_and_its_split_become_a_study_with_a_laplace_posterior(tmp_path):
    split = uq.data.load(lesions(320)[:2]).split()
    model = stock_model(split.train.images() / 255, split.train.labels, 2, "softmax")
    before = model.get_weights()
    study = uq.Study.from_model(model, split, tmp_path, pixels="0-1", posterior="laplace", max_error=0.2)
    assert all(map(np.array_equal, before, model.get_weights()))
    pixels = split.test.images()
    assert np.asarray(keras.ops.softmax(study.model(pixels))) == pytest.approx(
        np.asarray(model(pixels / 255)), abs=1e-4
    )
    assert study.predict(split.test).epistemic.min() > 0
    assert [logs["loss"] for logs in reported(tmp_path)["history"]] == pytest.approx(model.history.history["loss"])
    assert read_csv(tmp_path / "report" / "predictions.csv").file.tolist() == split.test.table.file.tolist()
    assert (tmp_path / "report" / "figures" / "gallery_outcomes.png").exists()


def test_keras_numbers_class_folders_as_text(tmp_path):
    images, labels, _ = lesions(160)
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(tmp_path / "images" / ("10", "2")[label] / f"{at}.png", image)
    model = stock_model(lesions(320, seed=4)[0] / 255, lesions(320)[1], 2, "softmax")
    study = uq.Study.from_model(model, tmp_path / "images", tmp_path / "study", pixels="0-1", keep=1)
    assert study.class_names == ("10", "2") and uq.evaluation.metrics(study.predictions())["accuracy"] > 0.9
    dataset = keras.utils.image_dataset_from_directory(tmp_path / "images", image_size=(16, 16), verbose=False)
    assert uq.evaluation.metrics(study.predict(dataset))["accuracy"] > 0.9
