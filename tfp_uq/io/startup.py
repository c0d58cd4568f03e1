"""Starting TensorFlow for a command, once all that can be refused without it has been."""

from __future__ import annotations

import contextvars
import logging
import os
import sys

IS_COMMAND = contextvars.ContextVar("is_command", default=False)


def before_keras() -> None:
    """A caller in Python keeps its own backend and notices."""
    if IS_COMMAND.get():
        start_tensorflow()


def start_tensorflow() -> None:
    """Import it without its start-up notices, some of which ignore every setting."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    sys.stderr.flush()
    console = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(console, 2)
        os.close(console)
    for name in ("tensorflow", "absl", "huggingface_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)
