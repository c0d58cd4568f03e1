"""`export`: a checked, numbered SavedModel version, or a checked ONNX file."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tfp_uq.errors import InputError
from tfp_uq.exports.destination import ONNX_FILE, check_export_request
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.io.startup import require_tensorflow
from tfp_uq.io.storage import PathLike
from tfp_uq.policy import Policy
from tfp_uq.workflows.study import Study

if TYPE_CHECKING:
    import keras


@dataclasses.dataclass(frozen=True)
class Export:
    """What was written: its folder or file, its size, and how far its probabilities lay from `predict`'s."""

    path: Path
    megabytes: float
    largest_difference: float

    def __str__(self) -> str:
        return (
            f"Exported {self.megabytes:.1f} MB to {self.path}\nReloaded and checked: its answers are "
            f"within {self.largest_difference:.1e} of predict's, and its decisions agree."
        )


def export(
    source: Study | keras.Model | PathLike,
    out: PathLike,
    *,
    format: str = "savedmodel",
    policy: Policy | None = None,
    preprocessing: Preprocessing | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> Export:
    """Add the next numbered version to the folder `out`, once it has been reloaded and compared with `predict`.

    With `format="onnx"`, write `model.onnx` there instead, which needs the `onnx` extra.

    A study brings its own policy, preprocessing and draws. For a Keras model from pixels to logits, pass the
    `draws` and `seed` that its `policy` was fitted with; without a policy, every case is referred.
    """
    out = Path(out)
    check_export_request(out, format)
    source = Study.load(source) if isinstance(source, str | os.PathLike) else source
    study = source if isinstance(source, Study) else None
    if study is not None and (policy, preprocessing, draws, seed) != (None,) * 4:
        raise InputError("A study is exported as it is stored. Change its policy with `set_policy`.")

    require_tensorflow("Exporting")
    from tfp_uq.exports.answering import Served
    from tfp_uq.exports.writing import model_card, served_model, write_saved_model
    from tfp_uq.inference.sampler import DEFAULT_DRAWS

    if study is None:
        served = served_model(source, policy, preprocessing, draws or DEFAULT_DRAWS, seed or 0)
    else:
        served = Served(study.predictor, study.policy)
    if format == "onnx":
        from tfp_uq.exports.onnx import write_onnx

        path, difference = out / ONNX_FILE, write_onnx(served, study, out, model_card(served, study, signatures=False))
    else:
        path, difference = write_saved_model(served, study, out)
    return Export(
        path, sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6, difference
    )
