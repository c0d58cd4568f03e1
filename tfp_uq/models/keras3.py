"""Keras 3's own files, in safe mode."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

import h5py
import keras

import tfp_uq.layers  # noqa: F401 - registers them
from tfp_uq.errors import InputError, gist
from tfp_uq.io.storage import PathLike
from tfp_uq.layers.keras_private import safe_mode


def load(path: PathLike, failure: str | None = None) -> keras.Model:
    """Without its optimiser or loss."""
    failure, suffix = failure or f"{path} cannot be loaded", ".h5" if h5py.is_hdf5(path) else ".keras"
    try:
        with safe_mode(), tempfile.TemporaryDirectory() as scratch:
            named = path if Path(path).suffix == suffix else shutil.copy(path, Path(scratch, f"model{suffix}"))
            model = keras.saving.load_model(named, compile=False, safe_mode=True)
    except Exception as error:  # a damaged archive can raise any kind
        raise InputError(f"{failure}: {_cause(error)}") from error
    if not isinstance(model, keras.Model):
        raise InputError(f"{failure}: it holds a {type(model).__name__}, not a model.")
    return model


def stranger_in(error: Exception) -> str | None:
    """The custom layer or function that either Keras could not find."""
    pattern = r"(?:Could not (?:locate|deserialize) (?:class|function)|Unknown [a-z_ ]+:) '([^']+)'"
    return next(reversed(re.findall(pattern, str(error))), None)


def _cause(error: Exception) -> str:
    if re.search("arbitrary code|safe_mode=False", str(error)):
        return (
            "it holds code, such as a Lambda layer's, which Keras's safe mode refuses to run. Use Keras's own layers "
            "or ops there (`Rescaling` for `x / 255`), and save the model again."
        )
    if missing := stranger_in(error):
        return (
            f"it uses '{missing}', which is not part of Keras. In Python, define that under "
            "`@keras.saving.register_keras_serializable()`, and give the model to `Study.from_model`."
        )
    if refusal := re.search("The model does more than arithmetic.*", str(error)):
        return refusal[0]
    return f"it is damaged, or of another version of Keras ({gist(error)})."
