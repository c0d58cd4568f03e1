"""Reaching the `onnx` extra, and opening a session of ONNX Runtime."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.errors import InputError

NEEDS_EXTRA = "ONNX needs an extra: install tfp-uq with it, as in `pip install '.[onnx]'`."
_FATAL_ONLY = 4  # errors are raised, and need not be logged too
# Those that can compute in full float32, so that an answer does not depend on the machine.
_GPU_PROVIDERS: dict[str, dict[str, str]] = {
    "CUDAExecutionProvider": {"use_tf32": "0"},
    "MIGraphXExecutionProvider": {},
    "ROCMExecutionProvider": {},
}


def is_onnx(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".onnx"


def check_extra(*more: str) -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", *more))):
        raise InputError(NEEDS_EXTRA)


def open_session(model: Path | bytes, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """`weights` are the model's external data. Raises ONNX Runtime's own errors, whose only base is `Exception`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its builds otherwise report their use to their maker
    try:
        import onnxruntime
    except ImportError:
        raise InputError(NEEDS_EXTRA) from None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # By default it takes all of the machine's cores, even those that a scheduler gave to other jobs.
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    options.add_session_config_entry("session.force_spinning_stop", "1")  # images are read between runs
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
    if weights is not None:
        options.add_external_initializers(list(weights), values)
        # A model in memory would otherwise look for any other external data in the working folder.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    providers = [each for each in _GPU_PROVIDERS.items() if each[0] in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(model, options, [*providers, "CPUExecutionProvider"], enable_fallback=False)
    session.weights = values  # it does not copy them all
    return session
