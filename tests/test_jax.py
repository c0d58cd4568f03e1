import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# JAX compiles for each shape, so CI takes one case of each thing that a backend could do otherwise.
QUICK = "(every_layer and (conv-flipout or dropout)) or counts_each or training_argument or saves_and_draws"


@pytest.mark.parametrize(
    "chosen", [QUICK, pytest.param(f"not ({QUICK})", marks=pytest.mark.slow)], ids=["quick", "rest"]
)
def test_the_layer_tests_pass_on_jax(chosen):
    files = ["tests/test_layers.py", "tests/test_laplace.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", *files, "-m", "", "-k", f"not flips and ({chosen})"],
        env=os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
