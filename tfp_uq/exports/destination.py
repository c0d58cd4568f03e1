"""Whether an export can be written, known before TensorFlow is imported."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from tfp_uq.errors import InputError
from tfp_uq.exports.contract import PRODUCER
from tfp_uq.exports.runtime import NEEDS_EXTRA

FORMATS = ("savedmodel", "onnx")
ONNX_FILE = "model.onnx"


def check_export_request(out: Path, format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"The format must be {' or '.join(FORMATS)}, not '{format}'.")
    if blocking := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"{blocking} is a file. Give --out a folder.")
    if format != "onnx":
        return
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "tf2onnx"))):
        raise InputError(NEEDS_EXTRA)
    if out.suffix.lower() == ".onnx":
        raise InputError(f"Give --out a folder, such as {out.with_suffix('')}. The file in it is named {ONNX_FILE}.")
    if (out / ONNX_FILE).exists() and not _is_our_export(out / ONNX_FILE):
        raise InputError(f"{out} already holds a {ONNX_FILE} that tfp-uq did not write. Choose another folder.")


def _is_our_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return path.is_file() and onnx.load(path, load_external_data=False).producer_name == PRODUCER
    except DecodeError:
        return False
