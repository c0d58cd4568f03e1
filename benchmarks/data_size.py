"""`audit`, `train` and `predict` on as many generated files as the full IDC has, and on a tenth of them.

Targets: ten times the files take at most 12 times as long, memory stays under 4 GB, and after the first
epoch reading files adds under 10% to training from memory. It needs 3 GB of temporary disk.
"""

import argparse
import io
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measuring import command, processor

FULL, PATIENTS = 277_524, 279


def generate(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    tissue = [
        rng.normal(tint, 20, (1000, 1000, 3)).clip(0, 255).astype(np.uint8)
        for tint in ((210, 150, 185), (205, 145, 185))
    ]
    for at, corner in enumerate(rng.choice(950 * 950, count, replace=False)):
        patient, label, (top, left) = at % PATIENTS, int(rng.random() < 0.28), divmod(corner, 950)
        path = folder / str(patient) / str(label) / f"{patient}_idx5_x{at}_y0_class{label}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tissue[label][top : top + 50, left : left + 50]).save(
            content := io.BytesIO(), "PNG", compress_level=0
        )
        path.write_bytes(content.getvalue())


def cost_of_reading(folder: Path) -> float:
    """The time of the Bayesian CNN's training steps from files over that from memory, interleaved."""
    import keras

    import tfp_uq as uq

    files = uq.data.load(folder)[:1024]
    model = uq.models.bayesian_cnn(files.input_shape, 2, num_examples=len(files))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    sources = {
        "files": files.batches(128),
        "memory": uq.data.load(files.images().astype("uint8"), files.labels).batches(128, augment="flips"),
    }
    seconds = {name: [] for name in sources}
    for _, (name, batches) in itertools.product(range(7), sources.items()):
        started = time.perf_counter()
        model.fit(batches, verbose=0, shuffle=False)
        seconds[name].append(time.perf_counter() - started)
    return statistics.median(seconds["files"][1:]) / statistics.median(seconds["memory"][1:])


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", type=int, default=FULL)


def main(given: argparse.Namespace) -> None:
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        full, tenth, study = (Path(scratch, name) for name in ("full", "tenth", "study"))
        generate(full, given.files)
        for patient in range(0, PATIENTS, 10):
            shutil.copytree(full / str(patient), tenth / str(patient))
        # A narrow network, so that the handling of files is what is measured.
        light = ["--model", "compact-cnn", "--width", 0.125, "--batch-size", 256, "--epochs", 1, "--draws", 2]
        print(
            "train, one epoch: {:.0f} s, {:.2f} GB".format(*command("train", full, *light, "--out", study)), flush=True
        )
        for before, after in ((["audit"], []), (["predict", study], ["--out", Path(scratch, "out.csv")])):
            (small, _), (large, memory) = (command(*before, folder, *after) for folder in (tenth, full))
            print(
                f"{before[0]}: {small:.0f} s and {large:.0f} s, {large / small:.1f} times; {memory:.2f} GB", flush=True
            )
        print(f"training from files over training from memory: {cost_of_reading(full / '0'):.3f}")
