import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tfp_uq as uq
from tests.helpers import ROOT, TINY, python, read_csv
from tfp_uq.layers import philox
from tfp_uq.layers.randomness import FixedSeed, fixed_noise

ON_JAX = {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


@pytest.mark.slow
def test_the_layer_tests_pass_on_jax():
    files = ["tests/test_layers.py", "tests/test_laplace.py", "tests/test_gpu.py::test_products_are_in_full_precision"]
    files += ["tests/test_fine_tuning.py", "tests/test_training.py::test_a_resumed_run_equals_an_unbroken_one"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", *files, "-m", "", "-k", "not flips"],
        env=os.environ | ON_JAX,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]


WITHOUT_TENSORFLOW = """
import contextlib, sys
class Absent:
    def find_spec(name, *_):
        if name.partition(".")[0] == "tensorflow":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
from tfp_uq.cli import main
from tfp_uq.report.style import RenderedFigure
def undrawn(name, figure, caption, reading):
    print(*(text.get_text() for ax in figure.axes for text in ax.texts))
    return RenderedFigure(name, caption, DOT, b"%PDF", reading)
RenderedFigure.of = undrawn
with contextlib.redirect_stderr(sys.stdout):
    for command in COMMANDS:
        print("status", main(command))
"""


def on_jax(*commands):
    """What each command printed and its status, from a process in which TensorFlow cannot be imported."""
    Image.new("L", (1, 1)).save(dot := io.BytesIO(), "PNG")
    given = f"DOT, COMMANDS = {dot.getvalue()}, {[list(map(str, command)) for command in commands]}"
    said = re.split(r"status (\d+)", python(given + WITHOUT_TENSORFLOW, **ON_JAX))
    return list(zip(said[:-1:2], map(int, said[1::2]), strict=True))


CNN = ["bayesian-cnn", *(f"--option={name}={json.dumps(value)}" for name, value in TINY.items())]


@pytest.mark.parametrize("model", [["linear"], pytest.param(CNN, marks=pytest.mark.slow)], ids=lambda model: model[0])
def test_a_study_is_trained_on_jax_alone_and_answers_alike_on_tensorflow(model, patients_folder, tmp_path):
    study, schedule = tmp_path / "study", ["--epochs", 12, "--batch-size", 16, "--folds", 1, "--draws", 2]
    trained, predicted, exported = on_jax(
        ["train", patients_folder, "--model", *model, *schedule, "--out", study],
        ["predict", study, patients_folder, "--out", tmp_path / "answers.csv"],
        ["export", study, "--out", tmp_path / "served"],
    )
    assert (trained[1], predicted[1]) == (0, 0), (trained, predicted)
    assert exported[1] == 1 and "Exporting needs TensorFlow" in exported[0]
    assert "Grad-CAM" in trained[0] or model is not CNN
    answers = read_csv(tmp_path / "answers.csv")
    assert (answers.prediction == answers.file.str.split("/").str[-2]).mean() > 0.8
    here = uq.Study.load(study).decide([patients_folder / file for file in answers.file])
    np.testing.assert_allclose(here.probabilities[:, 0], answers[f"p_{here.class_names[0]}"].astype(float), atol=1e-4)


@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_jax_computes_tensorflows_noise(kind):
    for seed in ((0, 0), (2**31 - 1, 70_014)):
        expected = fixed_noise(kind, (1001, 7), FixedSeed(*seed))
        np.testing.assert_allclose(philox.noise(kind, (1001, 7), np.uint32(seed)), expected, atol=5e-6)
