import inspect
import json
import os
import re
import socket
import subprocess
import sys
import time

import keras_tuner
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import TINY, lesions
from tfp_uq.errors import Diverged
from tfp_uq.training.building import build
from tfp_uq.training.recipes import Recipe
from tfp_uq.tuning import search
from tfp_uq.tuning.keras_tuner_private import OpenOracle
from tfp_uq.tuning.oracle import Oracle
from tfp_uq.tuning.space import recipe_for

SPLIT = uq.data.load(lesions(160, side=8)[:2]).split()


@pytest.mark.parametrize("name", ["bayesian-cnn", "modified-bayesian-cnn", "bucan", "compact-cnn", "resnet18"])
def test_the_spaces_defaults_are_the_models_own(name):
    base, shape = Recipe(name), (8,) if name == "resnet18" else (8, 8, 3)
    tuned = recipe_for(space := keras_tuner.HyperParameters(), base, 5000)
    assert tuned.schedule(5000) == base.schedule(5000)
    assert {"learning_rate", "batch_size", "beta", "prior", "prior_scale", "initial_width", "dropout"} <= set(
        space.values
    )
    first, second = (build(recipe, shape, 2, 5000) for recipe in (base, tuned))
    assert first.count_params() == second.count_params()
    assert first.get_layer("logits").get_config() == second.get_layer("logits").get_config()


@pytest.mark.slow
def test_a_stock_tuner_searches_and_the_batch_size_takes_effect(tmp_path):
    import keras

    steps = []
    count = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.append(batch))
    hypermodel = uq.tuning.HyperModel("bayesian-cnn", (8, 8, 3), 2, num_examples=96, options=TINY)
    tuner = keras_tuner.BayesianOptimization(
        hypermodel, keras_tuner.Objective("val_nll", "min"), 2, seed=1, directory=tmp_path
    )
    tuner.search(SPLIT.train, validation_data=SPLIT.validation, epochs=1, callbacks=[count], verbose=0)
    trials = tuner.oracle.get_best_trials(2)
    assert len(steps) == sum(-(-96 // trial.hyperparameters["batch_size"]) for trial in trials)
    best = uq.predict(tuner.get_best_models()[0], SPLIT.validation, draws=4)
    assert uq.evaluation.metrics(best)["nll"] == pytest.approx(trials[0].score, rel=1e-5)


@pytest.mark.slow
def test_the_hypermodel_honours_the_seed_the_precision_and_class_weights():
    uneven = SPLIT.train[(SPLIT.train.labels == 0) | (np.arange(96) < 24)]

    def fitted(**fixed):
        hypermodel = uq.tuning.HyperModel("bayesian-cnn", (8, 8, 3), 2, num_examples=96, options=TINY, **fixed)
        model = hypermodel.build(settings := keras_tuner.HyperParameters())
        logs = hypermodel.fit(settings, model, uneven, validation_data=SPLIT.validation, epochs=1).history
        return model, logs["nll"][0]

    usual = fitted()[1]
    assert fitted()[1] == usual != fitted(seed=1)[1]
    assert fitted(class_weights=True)[1] != pytest.approx(usual, rel=0.01)
    assert "bfloat16" in {layer.compute_dtype for layer in fitted(precision="mixed_bfloat16")[0].layers}


@pytest.mark.parametrize("name", sorted(set(re.findall(r"(?:self\.|def )(_\w+)", inspect.getsource(OpenOracle)))))
def test_keras_tuner_still_has_the_private_part(name):
    assert hasattr(keras_tuner.oracles.BayesianOptimizationOracle("val_loss", 1), name)


def test_keras_tuner_still_has_its_private_protocol():
    from keras_tuner.src import protos
    from keras_tuner.src.distribute import oracle_chief, oracle_client

    assert oracle_chief.OracleServicer and oracle_client.OracleClient and oracle_client.TIMEOUT
    assert protos.get_service_grpc().OracleStub and protos.get_service_grpc().add_OracleServicer_to_server


@pytest.mark.slow
def test_a_killed_search_resumes_survives_divergence_and_ends_in_a_study(tmp_path, monkeypatch):
    seen = []

    def scored(build, recipe, examples, checkpoint, devices, seed, gives_up):
        assert examples.validation is SPLIT.validation and len(examples.labels) == len(SPLIT.train)
        seen.append(recipe)
        if len(seen) == 7:
            raise KeyboardInterrupt
        if len(seen) in (2, 3, 4):
            raise Diverged
        unsettled = {"nll": 1, "kl": 9, "val_nll": -1}  # the best epoch, but one that training would not keep
        gives_up([unsettled])
        gives_up([unsettled, {"nll": 1, "kl": 0, "val_nll": abs(np.log(recipe.learning_rate / 2e-3))}])

    monkeypatch.setattr(search, "fit", scored)
    settings = {"model": "bayesian-cnn", "trials": 12, "folds": 2, "epochs": 1, "draws": 2, "options": TINY}
    with pytest.raises(KeyboardInterrupt):
        uq.tuning.tune(SPLIT, tmp_path, **settings)
    with pytest.raises(uq.InputError, match="changed: objective"):
        uq.tuning.tune(SPLIT, tmp_path, objective="auc", **settings)
    uq.tuning.tune(SPLIT, tmp_path, **settings)

    assert len(seen) == 13 and seen[6] == seen[7] and len(set(map(repr, seen))) == 12
    record = json.loads((tmp_path / "study.json").read_bytes())
    trials = record["trials"]
    assert record["folds"] == 2
    assert [trial["source"] for trial in trials] == ["defaults", *["random"] * 3, *["Gaussian process"] * 8]
    assert [trial["status"] for trial in trials[1:4]] == ["failed"] * 3
    best = min((trial for trial in trials if trial["score"] is not None), key=lambda trial: trial["score"])
    assert best["status"] == "best" and record["recipe"]["learning_rate"] == best["settings"]["learning_rate"]
    assert best["score"] == pytest.approx(abs(np.log(best["settings"]["learning_rate"] / 2e-3)))
    assert (tmp_path / "report" / "figures" / "search.png").exists()


def test_hopeless_trials_stop_early_and_a_time_budget_ends_the_search():
    others = [[0.9, 0.5, 0.4], [0.8, 0.6, 0.3], [0.7, 0.4, 0.2]]
    assert search.is_hopeless([0.9, 0.55], others, 6) and not search.is_hopeless([0.9, 0.45], others, 6)
    assert not search.is_hopeless([5.0], others, 6) and not search.is_hopeless([5.0, 5.0], others[:2], 6)
    recipe_for(space := keras_tuner.HyperParameters(), Recipe("bucan"), 100)
    oracle = Oracle(space, "nll", None, seconds=0)
    assert [oracle.create_trial(name).status for name in "ab"] == ["RUNNING", "STOPPED"]


@pytest.mark.slow
def test_a_lost_worker_costs_only_its_trial(patients_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tfp_uq", "tune", patients_folder, "--out", tmp_path, "--trials", "3"]
    command += ["--model", "compact-cnn", "--width", "0.1", "--epochs", "1", "--draws", "2", "--folds", "1"]

    def start(name):
        variables = {"KERASTUNER_TUNER_ID": name, "KERASTUNER_ORACLE_PORT": str(port), "TFP_UQ_WORKER_TIMEOUT": "12"}
        return subprocess.Popen(
            command, env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    processes = chief, worker = start("chief"), start("worker0")
    try:
        state, deadline = tmp_path / "unfinished" / "search.json", time.monotonic() + 200
        while not state.exists() or len(json.loads(state.read_bytes())["trials"]) < 2:
            assert time.monotonic() < deadline and chief.poll() is None and worker.poll() is None
            time.sleep(0.05)
        worker.kill()
        printed = chief.communicate(timeout=300)[1]
    finally:
        for process in processes:
            process.kill()
    assert chief.returncode == 0 and f"on 127.0.0.1:{port}" in printed, printed
    first, second, third = json.loads((tmp_path / "study.json").read_bytes())["trials"]
    assert second["status"] == "lost" and first["score"] and third["score"]
