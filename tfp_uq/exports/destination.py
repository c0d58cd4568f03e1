"""Whether an export can be written, known before TensorFlow is imported."""

from __future__ import annotations

from pathlib import Path

from tfp_uq.errors import InputError
from tfp_uq.io.manifest import Outputs
from tfp_uq.io.onnx_runtime import check_extra, is_onnx

FORMATS = ("savedmodel", "onnx")
ONNX_FILE = "model.onnx"


def check_export_request(out: Path, format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"The format must be {' or '.join(FORMATS)}, not '{format}'.")
    if blocking := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"{blocking} is a file. Give --out a folder.")
    if format != "onnx":
        return
    check_extra("tf2onnx")
    if is_onnx(out):
        raise InputError(f"Give --out a folder, such as {out.with_suffix('')}. The file in it is named {ONNX_FILE}.")
    Outputs(out, "export").check([ONNX_FILE])
