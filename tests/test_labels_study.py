"""Several labels, through every command."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit

import tfp_uq as uq
from tests.helpers import TINY, read_csv, save
from tfp_uq.cli import main
from tfp_uq.errors import InputError
from tfp_uq.tasks import task_for

NAMES = ("red", "green", "blue")
TASK = task_for(NAMES, "findings")


def marked(count, seed=0):
    """Each finding brightens its own channel, and a patient's two images share them."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.random((count // 2, 3)) < (0.5, 0.4, 0.1), 2, axis=0).astype(int)
    images = rng.normal(100, 8, (count, 16, 16, 3)) + (25 * labels + rng.normal(0, 5, labels.shape))[:, None, None]
    return images.clip(0, 255).astype(np.uint8), labels


def written(folder, count, seed):
    images, labels = marked(count, seed)
    sheet = pd.DataFrame(labels, columns=NAMES).assign(file=[f"{at}.png" for at in range(count)])
    sheet.loc[::7, "green"] = -1
    for name, image in zip(sheet.file, images, strict=True):
        save(folder / "images" / name, image)
    sheet.assign(patient=[f"{seed}-{at // 2}" for at in range(count)]).to_csv(folder / "sheet.csv", index=False)
    return [folder / "images", "--labels", folder / "sheet.csv"]


def own_model(ending="sigmoid"):
    """It reads each channel's mean, as `marked` sets it."""
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            keras.layers.Conv2D(3, 1),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3, ending),
        ]
    )
    model.set_weights([np.eye(3)[None, None], np.full(3, -112.5), 0.5 * np.eye(3), np.zeros(3)])
    return model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return written(tmp_path_factory.mktemp("labels"), 400, 0)


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    own_model().save(folder / "own.keras")
    options = ["--multi-label", "--posterior", "laplace", "--draws", "4", "--unseen"]
    options += ["--max-error", "0.3", "--max-missed", "0.3", "--rule-out", "0.2"]
    assert main(list(map(str, ["calibrate", folder / "own.keras", *data, *options, "--out", folder / "study"]))) == 0
    return uq.Study.load(folder / "study")


def test_the_loss_leaves_unknown_labels_out_and_has_the_stated_gradient_and_curvature():
    labels, logits = np.array([[1, 0, -1], [-1, 1, 1]]), tf.constant([[0.3, -2.0, 4.0], [1.0, 0.5, -1.0]])
    with tf.GradientTape() as outer:
        outer.watch(logits)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = TASK.link.loss(labels, logits, keras.ops)
        gradient = tape.gradient(losses, logits)
    each = keras.ops.binary_crossentropy(np.float32(labels.clip(0)), logits, from_logits=True).numpy()
    assert losses.numpy() == pytest.approx((each * (labels >= 0)).sum(axis=1))
    assert np.allclose(TASK.link.likelihood(logits.numpy(), labels)[1], gradient)
    assert np.allclose(TASK.link.curvature(logits.numpy(), labels), outer.batch_jacobian(gradient, logits), atol=1e-6)


def test_class_weights_leave_the_best_logits_at_the_true_odds():
    labels, logits = marked(400)[1], tf.Variable(np.zeros((1, 3), np.float32))
    logits.assign(np.log(labels.mean(axis=0) / (1 - labels.mean(axis=0)))[None])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(
            TASK.link.balanced_loss(labels, 3, keras.ops)(labels, logits + np.zeros((400, 1), np.float32))
        )
    assert np.abs(tape.gradient(loss, logits)).max() < 1e-5


def test_a_users_sigmoids_are_applied_once_and_get_the_exact_laplace_posterior():
    (images, labels), model = marked(60), own_model()
    cases = uq.data.load(images, labels, class_names=NAMES)
    stated = model(images.astype("float32")).numpy()
    with pytest.warns(UserWarning, match="nothing stochastic"):
        assert np.allclose(uq.predict(model, cases).probabilities, stated, atol=1e-5)
    with pytest.raises(InputError, match="--multi-label"):
        uq.predict(model, images)
    with pytest.raises(InputError, match="gives one class"):
        uq.predict(own_model("softmax"), cases)
    posterior = uq.models.to_laplace(model, cases, prior_precision=2.0).layers[-1].gaussian()
    features = np.column_stack([images.mean(axis=(1, 2)) - 112.5, np.ones(60)])
    direction = np.random.default_rng(0).normal(size=(4, 3))
    expected = features.T @ (stated * (1 - stated) * (features @ direction)) + 2 * direction
    assert np.allclose(posterior.precision_times(direction), expected, rtol=1e-3, atol=1e-2)
    assert np.allclose(expit(features @ posterior.mean), stated, atol=1e-4)


def test_predict_explain_and_monitor(study, data, tmp_path, cli):
    new = written(tmp_path, 60, 1)
    (tmp_path / "images" / "0.png").write_bytes(b"broken")
    assert cli("predict", study.path, *new, "--out", tmp_path / "p.csv", "--worklist", tmp_path / "w")[0] == 3
    broken, table = (rows for _, rows in read_csv(tmp_path / "p.csv").groupby(lambda row: row > 0))
    assert broken[["prediction", "ruled_out", "refer"]].to_numpy().tolist() == [["", "", "true"]]
    assert (table.prediction == table.label.replace("No Finding", "")).mean() > 0.7
    assert table.ruled_out.str.contains("red").any() and not table.ruled_out.str.contains("blue").any()
    assert ((table.in_doubt != "") == (table.refer == "true")).all()
    by_label = table[[f"epistemic_{name}" for name in NAMES]].astype(float).sum(axis=1)
    assert by_label.tolist() == pytest.approx(table.epistemic.astype(float).tolist(), abs=1e-4)

    for arrivals in (new, [tmp_path / "p.csv"]):
        status, printed = cli("monitor", study.path, *arrivals, "--out", tmp_path / "m")
        assert status == 0 and "No drift" in printed
    assert study.monitor(marked(200, 2)[0] // 2).drift

    both = table.file[table.prediction == "red|green"].iloc[0]
    assert cli("explain", study.path, both, "--out", tmp_path / "e")[0] == 0
    assert len(list((tmp_path / "e" / "figures").glob("*.png"))) == 2
    assert "several labels" in cli("predict", study.path, *data, "--context", "--out", tmp_path / "c.csv")[1]


def test_a_map_shows_its_own_labels_evidence():
    images = np.full((1, 16, 16, 3), 113, np.uint8)
    images[0, :8, :, 0], images[0, 8:, :, 1] = 200, 200
    cases = uq.data.load(images, np.array([[1, 1, 0]]))
    red, green = (uq.explain(own_model(), cases, classes=at).mean[0] for at in (0, 1))
    assert red[:7].min() > 0.9 > 0.1 > red[9:].max() and green[9:].min() > 0.9 > 0.1 > green[:7].max()


def test_a_wrong_order_of_outputs_is_pointed_out(tmp_path):
    cases = uq.data.load(*marked(200), class_names=NAMES)
    with pytest.raises(uq.InputError, match="--classes red,green,blue"):
        uq.Study.from_model(own_model(), cases, tmp_path, classes=["green", "red", "blue"], unseen=True)


def test_the_savedmodel_answers_as_the_study_does(study, tmp_path):
    images = marked(40, 4)[0].astype("float32")
    local, signatures = study.decide(images), tf.saved_model.load(str(uq.export(study, tmp_path).path)).signatures
    images[-1] = np.nan
    answer = {name: value.numpy() for name, value in signatures["pixels"](pixels=images).items()}
    assert ["|".join(filter(None, row)) for row in answer["prediction"].astype(str)] == [
        *local.to_frame().prediction[:-1],
        "",
    ]
    assert np.array_equal(answer["ruled_out"][:-1], ~local.prediction_set[:-1]) and answer["ruled_out"].any()
    assert np.array_equal(answer["in_doubt"][:-1], local.in_doubt[:-1])
    assert np.allclose(answer["aleatoric_by_label"][:-1].sum(axis=1), local.aleatoric[:-1], atol=1e-4)
    assert (
        answer["in_doubt"][-1].all() and not answer["ruled_out"][-1].any() and answer["aleatoric_by_label"][-1, 0] == -1
    )


@pytest.mark.slow
def test_training_folds_of_units(data, preset, tmp_path, cli):
    options = ["--model", preset, "--folds", 2, "--per", "patient", "--epochs", 8, "--batch-size", 16, "--draws", 4]
    status, printed = cli("train", *data, "--multi-label", *options, "--learning-rate", 0.01, "--out", tmp_path / "s")
    assert status == 0 and "58 labels are unknown" in printed, printed
    reported = json.loads((tmp_path / "s" / "report" / "metrics.json").read_text())
    assert reported["metrics"]["auc"]["value"] > 0.85 and reported["by_class"]["blue"]["too_few"]
    assert cli("predict", tmp_path / "s", *data, "--out", tmp_path / "p.csv")[0] == 0
    assert len(read_csv(tmp_path / "p.csv")) == 200
    assert cli("policy", tmp_path / "s", "--rule-out", "20%")[0] == 0


@pytest.mark.slow
def test_compare_and_tune(preset, tmp_path):
    cases, small = uq.data.load(*marked(120)), {"epochs": 1, "draws": 2, "max_error": 0.3}
    table = uq.compare(cases, [f"{preset}:laplace"], tmp_path / "c", folds=2, **small).table
    assert 0 < table.auc.item() <= 1 and "p_2" in read_csv(next((tmp_path / "c" / "predictions").iterdir()))
    study = uq.tuning.tune(
        cases, tmp_path / "t", model="bayesian-cnn", options=TINY, trials=1, folds=1, objective="auc", **small
    )
    assert study.decide(cases[:5]).prediction.shape == (5, 3)
