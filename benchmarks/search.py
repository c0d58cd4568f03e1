"""The search against random search, its memory over 30 trials, and two one-core workers against one."""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras_tuner
import numpy as np

import tfp_uq as uq
from benchmarks.measuring import processor
from tfp_uq.training.devices import Devices
from tfp_uq.training.recipes import Recipe
from tfp_uq.tuning.oracle import Oracle
from tfp_uq.tuning.search import run_trials
from tfp_uq.tuning.space import recipe_for
from tfp_uq.workflows.train import make_plan

WORKER = """
import json, numpy as np, tfp_uq as uq
from tfp_uq.training.devices import visible_devices
devices, seconds = visible_devices(), {}
rng = np.random.default_rng(0)
cases = uq.data.load(rng.integers(0, 256, (4096, 50, 50, 3), np.uint8), np.arange(4096) % 2)
from tfp_uq.training.members import prepare
from tfp_uq.training.loop import fit
from tfp_uq.training.recipes import Recipe
for size in (128, 512):
    recipe = Recipe("bayesian-cnn", epochs=5, batch_size=size)
    _, progress = fit(*prepare(recipe, cases, cases[:8], None), None, devices, 0)
    seconds[size] = np.median([logs["seconds"] for logs in progress.history[1:]] or [0])
print(json.dumps(seconds))
"""


def space_of(recipe: Recipe) -> keras_tuner.HyperParameters:
    recipe_for(space := keras_tuner.HyperParameters(), recipe, 10_000)
    return space


def against_random(trials: int = 20) -> None:
    """A noisy bowl over the Bayesian CNN's own space, whose bottom and steepness each seed places anew."""
    best = {"ours": [], "random": []}
    for seed in range(10):
        for name, found in best.items():
            rng, space = np.random.default_rng(seed), space_of(Recipe("bayesian-cnn"))
            bottom, steepness = rng.uniform(0.1, 0.9, len(space.space)), rng.dirichlet(np.ones(len(space.space)))
            oracle, losses = Oracle(space, "nll", trials, seed=seed), []
            if name == "random":  # which also starts from the defaults
                oracle.num_initial_points = trials
            while (trial := oracle.create_trial("only")).status == "RUNNING":
                point = [hp.value_to_prob(trial.hyperparameters[hp.name]) for hp in space.space]
                losses.append(float(steepness @ np.square(point - bottom)))
                oracle.update_trial(trial.trial_id, {"val_nll": losses[-1] + rng.normal(0, 0.002)})
                trial.status = "COMPLETED"
                oracle.end_trial(trial)
            found.append(losses[int(oracle.get_best_trials()[0].trial_id)])
    ours, random = np.array(list(best.values()))
    print(
        f"Loss after {trials} trials, mean of ten seeds: ours {ours.mean():.4f}, random {random.mean():.4f}; "
        f"ours lower in {(ours < random).sum()}"
    )


def memory() -> None:
    images = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 3), np.uint8)
    settings = {"epochs": 1, "options": {"filters": [4] * 6, "dense_units": 8}}
    plan = make_plan(uq.data.load(images, np.arange(80) % 2), None, "bayesian-cnn", (), False, settings)
    oracle, resident = Oracle(space_of(plan.recipe), "nll", 5), []
    for oracle.max_trials in (5, 30):
        run_trials(oracle, "only", plan, Devices(), None)
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
    print(f"After 5 trials {resident[0]:.0f} MB, after 30 {resident[1]:.0f} MB: {resident[1] / resident[0] - 1:+.0%}")


def epoch_seconds(count: int, connected: bool = True) -> dict[str, float]:
    """By batch size, on the first of `count` processes that have a core each."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        hosts = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)][:count]
    processes = []
    for index in range(count):
        cluster = {"cluster": {"worker": hosts}, "task": {"type": "worker", "index": index}}
        pinned = ["taskset", "-c", str(index), sys.executable, "-c", WORKER]
        environment = os.environ | ({"TF_CONFIG": json.dumps(cluster)} if connected else {})
        processes.append(subprocess.Popen(pinned, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
    printed = [process.communicate()[0] for process in processes]
    return json.loads(printed[0])


def workers() -> None:
    # Two unconnected jobs show how far the cores slow each other, and so the most that two workers could gain.
    one, two, apart = epoch_seconds(1, connected=False), epoch_seconds(2), epoch_seconds(2, connected=False)
    for size in one:
        print(
            f"Batch {size}: an epoch takes {one[size]:.1f} s on one worker and {two[size]:.1f} s on two: "
            f"{one[size] / two[size]:.2f} times, of the {2 * one[size] / apart[size]:.2f} that these cores allow"
        )


PARTS = {"random": against_random, "memory": memory, "workers": workers}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=PARTS)


def main(given: argparse.Namespace) -> None:
    print(processor())
    for name in [given.only] if given.only else PARTS:
        PARTS[name]()
