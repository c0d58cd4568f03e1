import json

import keras
import numpy as np
import pytest
from sklearn.metrics import log_loss

import tfp_uq as uq
from tests.helpers import lesions, read_csv

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def hand_built():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((4,)),
            uq.layers.DenseFlipout(8),
            uq.layers.StochasticAdaptiveReLU(name="act"),
            uq.layers.DenseFlipout(2),
        ]
    )
    uq.set_kl_weight(model, 0.01)
    x = np.random.default_rng(0).normal(size=(400, 4))
    return model, x, (x[:, 0] > 0).astype(int)


def test_logs_serve_early_stopping_and_show_nll_and_kl_apart(tmp_path):
    model, x, y = hand_built()
    model.compile("adam", LOSS, metrics=[keras.metrics.SparseCategoricalCrossentropy("exact", from_logits=True)])
    held_out, trace = (x[300:], y[300:]), uq.callbacks.PosteriorTrace()
    report = uq.callbacks.UncertaintyReport(held_out, tmp_path, class_names=["no", "yes"])
    stop = keras.callbacks.EarlyStopping("val_ece", min_delta=1, patience=2, mode="min")
    logs = model.fit(
        x[:300],
        y[:300],
        epochs=9,
        verbose=0,
        callbacks=[uq.callbacks.UncertaintyMetrics(held_out), trace, report, stop],
    ).history

    assert len(logs["loss"]) == 3
    np.testing.assert_allclose(logs["nll"], logs["exact"], atol=0.06)
    assert logs["val_nll"][-1] == pytest.approx(log_loss(y[300:], uq.predict(model, x[300:], draws=4).probabilities))
    alpha = trace.to_frame().query("weight == 'alpha'")
    assert alpha.epoch.tolist() == [0, 1, 2, 3] and alpha["mean"].iloc[0] == 1
    assert alpha.stddev.iloc[-1] == pytest.approx(float(model.get_layer("act").posterior().stddev()[0]))
    assert report.policy.temperature == 1 and set(read_csv(tmp_path / "predictions.csv").prediction) == {"no", "yes"}


def test_the_report_is_of_the_weights_that_a_later_callback_restores(tmp_path):
    model, x, y = hand_built()
    model.compile(keras.optimizers.Adam(0.1), LOSS)
    held_out = x[300:], 1 - y[300:]  # so each epoch is worse than the last
    batches = ((held_out[0][at : at + 50], held_out[1][at : at + 50]) for at in (0, 50))
    report = uq.callbacks.UncertaintyReport(batches, tmp_path, draws=4)
    stop = keras.callbacks.EarlyStopping("val_loss", patience=2, restore_best_weights=True)
    logs = model.fit(x, y, epochs=9, validation_data=held_out, verbose=0, callbacks=[report, stop]).history
    assert report.report.metrics.value["nll"] == pytest.approx(logs["val_nll"][0], rel=1e-3)
    assert logs["val_nll"][-1] > 1.2 * logs["val_nll"][0]


def test_a_loss_that_is_not_finite_stops_the_run():
    model, x, y = hand_built()
    model.compile("adam", LOSS, run_eagerly=True)
    with pytest.raises(uq.InputError, match="no longer finite"):
        model.fit(x[:8] * np.inf, y[:8], verbose=0, callbacks=[uq.callbacks.PosteriorTrace()])


def test_a_report_from_stock_fit(tmp_path):
    split = uq.data.load(lesions(120)[:2]).split()
    first = [keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3)]
    model = keras.Sequential([*first, keras.layers.GlobalMaxPooling2D(), uq.layers.DenseFlipout(2, kl_weight=1e-3)])
    model.compile("adam", LOSS)
    given = {"whole": split, "part": split.validation}
    callbacks = [uq.callbacks.UncertaintyReport(cases, tmp_path / name, draws=4) for name, cases in given.items()]
    model.fit(split.train.batches(16), epochs=2, verbose=0, shuffle=False, callbacks=callbacks)
    for name, reported in (("whole", split.test), ("part", split.validation)):
        found = json.loads((tmp_path / name / "metrics.json").read_bytes())
        assert read_csv(tmp_path / name / "predictions.csv").file.tolist() == reported.table.file.tolist()
        assert bool(uq.Policy.from_dict(found["policy"]).bounds) == (name == "whole") and len(found["history"]) == 2
        assert (tmp_path / name / "figures" / "gallery_outcomes.png").exists()
