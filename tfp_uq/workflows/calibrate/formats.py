"""The formats of a saved model, told apart by their content and before Keras is imported."""

from __future__ import annotations

import json
import os
import pkgutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from tfp_uq.errors import InputError
from tfp_uq.io.onnx_runtime import check_extra, is_onnx
from tfp_uq.io.startup import require_tensorflow
from tfp_uq.io.storage import PathLike


class Format(NamedTuple):
    """`loader` names a function from a path to a Keras 3 model. `trust` is said before it is called."""

    loader: str
    trust: str
    needs_tensorflow: bool = False


KERAS_3 = Format(
    "tfp_uq.models.keras3:load", "It is a Keras 3 file, and is loaded in Keras's safe mode, which runs no code from it."
)
KERAS_2 = Format(
    f"{__package__}.keras2:load",
    "It is a Keras 2 file. Python code in a Lambda layer is refused, but Keras 2's loader was not made to withstand "
    "a harmful file, so loading it trusts its author as running their program would.",
    needs_tensorflow=True,
)
SAVED_MODEL = Format(
    f"{__package__}.graphs:load",
    "It is a SavedModel, which is a program: TensorFlow runs part of it while loading, and it could read or write "
    "your files. Loading it trusts its author as running their program would.",
    needs_tensorflow=True,
)
ONNX = Format(f"{__package__}.onnx_models:load", "It is an ONNX file, which holds arithmetic and no code.")


def load_user_model(given: Any) -> Any:
    """A Keras 3 model, from a saved model in any format or from a model of either version of Keras."""
    from tfp_uq.structure.steps import require_model

    if isinstance(given, str | os.PathLike):
        if (form := format_of(given)).needs_tensorflow:
            require_tensorflow("A Keras 2 file or SavedModel")
        return pkgutil.resolve_name(form.loader)(Path(given))
    if any(kind.__module__.startswith("tf_keras.") and kind.__name__ == "Model" for kind in type(given).__mro__):
        return pkgutil.resolve_name(f"{__package__}.keras2:converted")(given)
    return require_model(given)


def format_of(path: PathLike) -> Format:
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if (path / "saved_model.pb").is_file():
        return SAVED_MODEL
    if path.is_dir() or path.name == "saved_model.pb":
        inner = [path.parent] if path.is_file() else sorted(each.parent for each in path.glob("*/saved_model.pb"))
        advice = f"Give {inner[-1]}." if inner else "It holds no saved_model.pb."
        raise InputError(f"{path} is not the folder of a SavedModel. {advice}")
    if is_onnx(path):
        check_extra()
        return ONNX
    return KERAS_2 if stored_config(path)[0].startswith(("1.", "2.")) else KERAS_3


def stored_config(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote a file, and the model's layers as JSON. An early `.keras` file is HDF5."""
    try:
        if not h5py.is_hdf5(path):
            with zipfile.ZipFile(path) as archive:
                about, config = (json.loads(archive.read(name)) for name in ("metadata.json", "config.json"))
            return str(about["keras_version"]), config
        with h5py.File(path) as file:
            version, config = (file.attrs.get(name) for name in ("keras_version", "model_config"))
        if config is not None:
            return version.decode() if isinstance(version, bytes) else str(version), json.loads(config)
    except PermissionError:
        raise
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is damaged, or is not a saved model. Give a .keras, .h5 or .onnx file, or a SavedModel's folder."
        ) from None
    raise InputError(f"{path} holds no model, and at most its weights. Save the whole model with `model.save`.")
