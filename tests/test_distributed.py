"""Real processes on loopback, and logical CPU devices."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.helpers import ROOT, python

TRAIN = """
import sys, keras, numpy as np, tensorflow as tf
from tfp_uq.training.devices import Devices, visible_devices
if sys.argv[2] == "mirrored":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    devices = Devices(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
else:
    devices = visible_devices()
import tfp_uq as uq
from tests.helpers import lesions
from tfp_uq.tasks import task_for
from tfp_uq.training.loop import Examples, fit
from tfp_uq.training.recipes import Recipe

with devices.strategy.scope():
    noisy = uq.layers.DenseFlipout(4, kl_weight=0.0)
    noisy.build((None, 4))
draw = lambda: noisy(tf.ones((1, 4)), training=True)
outputs = tf.function(lambda: devices.strategy.gather(devices.strategy.run(draw), 0))()
assert len(np.unique(outputs, axis=0)) == devices.replicas, "replicas drew the same noise"

keras.random.normal = lambda shape, **_: keras.ops.full(shape, 0.5)  # from here on, the noise is fixed
images, labels, _ = lesions(44, side=8)
read = []
def build():
    options = {"kl_weight": 1e-3, "activation": "tanh"}
    layers = [keras.layers.Rescaling(1 / 64, -3), uq.layers.Convolution2DReparameterization(2, 3, **options)]
    layers += [keras.layers.Flatten(), uq.layers.DenseReparameterization(2, kl_weight=1e-3)]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])
pixels = lambda rows: read.extend(rows) or images[rows].astype("float32")
examples = Examples(pixels, labels, "none", (images, labels), task_for(["0", "1"]))
model, progress = fit(build, Recipe("bayesian-cnn", epochs=2, batch_size=8), examples, None, devices, 0)
assert len(read) == 2 * 44 // devices.workers, "a worker read more than its share"
if devices.is_chief:
    kl = [logs["kl"] for logs in progress.history]
    np.save(sys.argv[1], np.concatenate([*map(np.ravel, model.get_weights()), kl]))
devices.wait_for_all()
"""


def start_workers(arguments_of):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        hosts = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]
    configs = ({"cluster": {"worker": hosts}, "task": {"type": "worker", "index": index}} for index in range(2))
    return [
        subprocess.Popen(
            [sys.executable, *map(str, arguments_of(index))],
            env=os.environ | {"TF_CONFIG": json.dumps(config), "no_proxy": "127.0.0.1"},
            cwd=ROOT,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, config in enumerate(configs)
    ]


def finished(workers):
    try:
        printed = [worker.communicate(timeout=300)[1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], printed
    return printed


def test_two_replicas_and_two_workers_reach_one_workers_weights(tmp_path):
    for kind in ("alone", "mirrored"):
        python(TRAIN, tmp_path / f"{kind}.npy", kind)
    finished(start_workers(lambda index: ["-c", TRAIN, tmp_path / "workers.npy", "workers"]))
    for kind in ("mirrored", "workers"):
        np.testing.assert_allclose(np.load(tmp_path / f"{kind}.npy"), np.load(tmp_path / "alone.npy"), atol=1e-5)


@pytest.mark.slow
def test_a_killed_job_resumes_and_only_the_chief_writes(patients_folder, tmp_path):
    def arguments(index):
        model = ["--model", "compact-cnn", "--width", 0.1, "--epochs", 20, "--batch-size", 32, "--draws", 2]
        return ["-m", "tfp_uq", "train", patients_folder, *model, "--folds", 1, "--out", tmp_path / str(index)]

    workers, deadline = start_workers(arguments), time.monotonic() + 200
    try:
        while not (tmp_path / "0" / "unfinished" / "checkpoint_0.npz").exists():
            assert time.monotonic() < deadline and workers[0].poll() is None
            time.sleep(0.02)
    finally:
        for worker in reversed(workers):
            worker.kill()
            worker.communicate()
    assert "Resuming after epoch" in finished(start_workers(arguments))[0]
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
    assert len(json.loads((tmp_path / "0" / "study.json").read_bytes())["history"]) == 20
