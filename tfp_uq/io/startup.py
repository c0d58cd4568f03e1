"""Starting Keras's backend, once all that can be refused without it has been."""

from __future__ import annotations

import contextvars
import importlib
import logging
import os
import sys

from tfp_uq.errors import InputError

IS_COMMAND = contextvars.ContextVar("is_command", default=False)
# Otherwise the first process takes all or most of a GPU's memory, and a second one fails.
_MEMORY_AS_NEEDED = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def before_keras(*, prefer_tensorflow: bool = False) -> None:
    """A command runs on TensorFlow, unless KERAS_BACKEND is jax. A caller in Python keeps its backend and notices."""
    for name, value in _MEMORY_AS_NEEDED.items():
        os.environ.setdefault(name, value)
    if not IS_COMMAND.get() or "keras" in sys.modules:
        return
    asked_for_jax = os.environ.get("KERAS_BACKEND") == "jax"
    if (prefer_tensorflow or not asked_for_jax) and start("tensorflow"):
        return
    if not asked_for_jax:
        raise InputError("TensorFlow cannot be imported. Install it, or set KERAS_BACKEND=jax to run on JAX.")
    if not start("jax"):
        raise InputError("KERAS_BACKEND is jax, but JAX cannot be imported. Install it, or unset KERAS_BACKEND.")


def require_tensorflow(what: str) -> None:
    before_keras(prefer_tensorflow=True)
    if (backend := importlib.import_module("keras").backend.backend()) != "tensorflow":
        raise InputError(
            f"{what} needs TensorFlow, and Keras is running on {backend}. Run it where TensorFlow is installed, with "
            "KERAS_BACKEND=tensorflow. A study opens on either."
        )


def start(backend: str) -> bool:
    """Import Keras on it, without the start-up notices, some of which ignore every setting. False if it is absent."""
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    sys.stderr.flush()
    console = os.dup(2)
    try:
        if is_quiet:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        os.environ["KERAS_BACKEND"] = backend  # first, since importing TensorFlow imports Keras
        library = importlib.import_module(backend)
        if backend == "tensorflow":
            library.config.list_physical_devices()
        importlib.import_module("keras")  # which imports TensorFlow wherever it is installed
    except ImportError:
        return False
    finally:
        os.dup2(console, 2)
        os.close(console)
    for name in ("tensorflow", "absl", "huggingface_hub") if is_quiet else ():
        logging.getLogger(name).setLevel(logging.ERROR)
    return True
