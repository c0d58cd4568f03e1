import errno

import keras
import numpy as np
import pytest
from scipy import optimize, special

import tfp_uq as uq
from tests.helpers import TINY, lesions, read_csv
from tfp_uq.data.folds import cross_validation_splits
from tfp_uq.inference.prediction import knowing_it_may_be_plain
from tfp_uq.io.storage import staged
from tfp_uq.models.posteriors import POSTERIORS, Posterior
from tfp_uq.models.registry import ARCHITECTURES, Architecture, Schedule
from tfp_uq.tasks import task_for
from tfp_uq.training import loop
from tfp_uq.training.building import build
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import account_of, started_head, train_model
from tfp_uq.training.recipes import Recipe, parse_model, sort_settings

SPLIT = uq.data.load(lesions(200)[:2], augment="flips").split()


def trained(work, split=SPLIT, model="bayesian-cnn", **settings):
    settings = {"epochs": 3, "batch_size": 16, "options": TINY if model == "bayesian-cnn" else {}, **settings}
    return train_model(Recipe(model, **settings), split, work, Devices(), None)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    whole, epochs, run_epoch = trained(tmp_path / "whole"), [], loop._run_epoch

    def interrupted(*arguments):
        epochs.append(arguments[2])
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    monkeypatch.setattr(loop, "_run_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "broken")
    resumed = trained(tmp_path / "broken")
    assert epochs == ["Epoch 1/3", "Epoch 2/3", "Epoch 2/3", "Epoch 3/3"]
    assert [logs["loss"] for logs in resumed.progress.history] == [logs["loss"] for logs in whole.progress.history]
    assert all(map(np.array_equal, resumed.model.get_weights(), whole.model.get_weights()))
    last = whole.progress.history[-1]
    assert last["loss"] == pytest.approx(last["nll"] + last["kl"])


def test_resuming_is_refused_if_data_or_settings_changed(tmp_path, monkeypatch):
    def disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tfp_uq.workflows.fitting.make_study", disk_full)
    settings = {"model": "bayesian-cnn", "epochs": 1, "folds": 1, "options": TINY}
    with pytest.raises(OSError, match="No space"):
        uq.train(SPLIT, tmp_path, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["unfinished"]
    with pytest.raises(uq.InputError, match="unfinished study"):
        uq.Study.load(tmp_path)
    with pytest.raises(uq.InputError, match="changed: epochs"):
        uq.train(SPLIT, tmp_path, **settings | {"epochs": 2})
    with pytest.raises(uq.InputError, match="changed: data"):
        uq.train(SPLIT._replace(train=SPLIT.train[1:]), tmp_path, **settings)


def test_an_epoch_whose_posterior_has_not_settled_is_not_kept():
    history = [{"nll": 0.4, "kl": kl, "val_nll": nll} for kl, nll in ((9, 0.1), (0.3, 0.3), (0.2, 0.4), (0.2, 0.5))]
    assert loop.Progress(history).best_epoch == 2 and loop.Progress(history[:1] * 3).best_epoch == 3


def test_the_modified_networks_widths_learn_faster_only_in_a_short_run():
    built = (build(Recipe("modified-bayesian-cnn", options=TINY), (8, 8, 3), 2, count) for count in (11_725, 1_200))
    assert [model.get_layer("hidden").rho_scale for model in built] == pytest.approx([20, 60], rel=0.02)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_class_weights_weigh_classes_alike_and_leave_the_best_logits_calibrated():
    labels = (np.arange(400) < 40).astype("int32")
    loss = task_for().link.balanced_loss(labels, 2, keras.ops)

    def losses(log_odds):
        return np.asarray(loss(labels, np.tile(np.float32([0, log_odds]), (400, 1))), float)

    # With no evidence, the calibrated answer is the prevalence.
    best = optimize.minimize_scalar(lambda log_odds: losses(log_odds).mean(), bounds=(-5, 5), method="bounded").x
    assert special.expit(best) == pytest.approx(0.1, abs=0.002)
    assert losses(best)[:40].sum() == pytest.approx(losses(best)[40:].sum(), rel=0.02)


def test_class_weights_reach_the_training_loop(tmp_path):
    images, labels, _ = lesions(200, side=8)
    split = uq.data.load((images, labels * (np.arange(200) < 60))).split()
    still = {"posterior": "none", "learning_rate": 1e-12, "epochs": 1}
    weighted = trained(tmp_path, split, class_weights=True, **still)
    counts, logits = np.bincount(split.train.labels), np.asarray(weighted.model(split.train.images()))
    weights = counts.mean() / counts
    each = -special.log_softmax(logits + np.log(weights), axis=1)[np.arange(len(logits)), split.train.labels]
    logs = weighted.progress.history[0]
    assert logs["loss"] == pytest.approx(np.mean(weights[split.train.labels] * each), rel=0.02)
    assert logs["loss"] != pytest.approx(logs["nll"], rel=0.1)


@pytest.mark.parametrize(
    ("settings", "draws"),
    [
        ({"posterior": "dropout"}, 6),
        ({"posterior": "ensemble", "members": 2}, 2),
        ({"posterior": "none"}, 1),
        ({"posterior": "laplace"}, 6),
        ({"precision": "mixed_float16"}, 6),
        pytest.param({"model": "bucan", "options": {"width": 0.25}}, 6, marks=pytest.mark.slow),
    ],
)
def test_every_route_ends_in_predictions_and_an_export(settings, draws, tmp_path):
    model = trained(tmp_path, epochs=1, **settings).model
    with knowing_it_may_be_plain():
        p = uq.predict(model, SPLIT.test, draws=6)
    assert len(p.logits) == draws and (p.epistemic.max() > 0 if draws > 1 else np.isnan(p.epistemic).all())
    assert uq.export(model, tmp_path / "served", draws=6).largest_difference < 1e-4


def test_a_trained_keras_file_is_converted(tmp_path):
    head = [keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(1, "sigmoid")]
    plain = keras.Sequential(
        [keras.Input((16, 16, 1)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(2, 3), *head]
    )
    plain.save(tmp_path / "mine.keras")
    model = trained(
        tmp_path, model=str(tmp_path / "mine.keras"), posterior="last-layer", learning_rate=1e-9, epochs=1
    ).model
    images = SPLIT.test.images()
    np.testing.assert_allclose(
        uq.predict(model, images).probabilities[:, 1:], plain(images.mean(-1, keepdims=True)), atol=0.01
    )


@pytest.mark.parametrize("posterior", ["variational", "none"])
def test_a_head_on_frozen_features_learns_how_rare_a_class_is(posterior):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 1500, p=[0.9, 0.07, 0.03])
    features, recipe = (
        (rng.normal(size=(1500, 16)) + np.eye(3, 16)[labels]).astype("float32"),
        Recipe("resnet18", posterior),
    )
    examples = loop.Examples(features.__getitem__, labels, "none", None, task := task_for(list("abc")))
    head, _ = loop.fit(
        lambda: started_head(build(recipe, (16,), 3, 1500), features, labels, task),
        recipe,
        examples,
        None,
        Devices(),
        0,
    )
    assert special.softmax(head(features), axis=1).mean(axis=0) == pytest.approx([0.9, 0.07, 0.03], abs=0.02)


def test_divergence_stops_with_a_message(tmp_path):
    with pytest.raises(uq.InputError, match="no longer finite"):
        trained(tmp_path, learning_rate=1e30)


def test_a_model_name_can_carry_settings():
    assert parse_model("hf://a/b:dropout:fine-tune:width=0.5:epochs=2", {}) == (
        "hf://a/b",
        {"posterior": "dropout", "fine_tune": True, "epochs": 2, "options": {"width": 0.5}},
    )


@pytest.mark.parametrize("setting", ["epochs=abc", "epochs=1.5", "learning_rate=fast", "draws=null", "class_weights=3"])
def test_a_setting_of_the_wrong_kind_is_named(setting):
    with pytest.raises(uq.InputError, match=setting.split("=")[0].replace("_", ".")):
        sort_settings(*parse_model(f"bucan:{setting}", {}))


def test_a_model_and_a_posterior_are_each_one_entry(tmp_path, monkeypatch):
    def linear(input_shape, num_classes, *, num_examples, noise=0.0):
        layers = [keras.layers.Flatten(), uq.layers.MonteCarloDropout(noise), keras.layers.Dense(num_classes)]
        return keras.Sequential([keras.Input(input_shape), keras.layers.Rescaling(1 / 255), *layers])

    monkeypatch.setitem(ARCHITECTURES, "linear", Architecture(linear, Schedule(1e-3, 32, 1)))
    monkeypatch.setitem(POSTERIORS, "noisy", Posterior(lambda *_: "Noise on the pixels.", {"noise": 0.5}))
    recipe = Recipe("linear", "noisy", epochs=1)
    result = train_model(recipe, SPLIT, tmp_path, Devices(), None)
    assert uq.predict(result.model, SPLIT.test, draws=4).epistemic.min() > 0
    assert account_of(recipe, result).facts["Posterior"] == "Noise on the pixels."


def test_compare_uses_the_same_patient_folds_and_resumes(patients_folder, tmp_path, cli, monkeypatch, real_figures):
    from tfp_uq.training import cross_validation as comparison

    for split in cross_validation_splits(uq.data.load(patients_folder), 3, 0):
        assert len(set(split.train.patients)) + len(set(split.test.patients)) == 40
        assert len(split.train) + len(split.test) == 320
    calls, train = [], comparison.train_model

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(comparison, "train_model", interrupted)
    options = ["--folds", 2, "--epochs", 2, "--width", 0.25, "--draws", 4, "--out", tmp_path]
    command = ["compare", patients_folder, "--models", "compact-cnn,compact-cnn:none", *options]
    assert [cli(*command)[0] for _ in range(3)] == [130, 0, 1] and len(calls) == 5
    table = read_csv(tmp_path / "comparison.csv")
    first, second = map(read_csv, sorted((tmp_path / "predictions").iterdir()))
    assert first.file.is_unique and len(first) == 320 and first[["file", "fold"]].equals(second[["file", "fold"]])
    right = first.label == first.prediction
    assert float(table.accuracy[0]) == pytest.approx(right.mean())
    assert float(table.accuracy_std[0]) == pytest.approx(right.groupby(first.fold).mean().std(), abs=1e-6)
    assert "McNemar" in (tmp_path / "index.html").read_text("utf-8")
