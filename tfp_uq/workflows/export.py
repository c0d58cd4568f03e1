"""`export`: a checked, numbered SavedModel version, or a checked ONNX file."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfp_uq import evaluation
from tfp_uq.data.codings import coding_of
from tfp_uq.errors import InputError
from tfp_uq.exports.answering import Served
from tfp_uq.exports.checking import check_export, sample_files
from tfp_uq.exports.destination import ONNX_FILE, check_export_request
from tfp_uq.exports.savedmodel import SIGNATURES, build_archive, remove_xla, whole_policy_signature
from tfp_uq.inference.inputs import input_shape_of
from tfp_uq.inference.prediction import predictor_of
from tfp_uq.inference.sampler import DEFAULT_DRAWS
from tfp_uq.inputs.image.gate import accepted_sides
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.io.storage import PathLike
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import describe
from tfp_uq.study.describing import versions
from tfp_uq.workflows.study import Study


@dataclasses.dataclass(frozen=True)
class Export:
    """What was written: its folder or file, its size, and how far its probabilities lay from `predict`'s."""

    path: Path
    megabytes: float
    largest_difference: float

    def __str__(self) -> str:
        return (
            f"Exported {self.megabytes:.1f} MB to {self.path}\nReloaded and checked: its probabilities are "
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
    study = None if isinstance(source, keras.Model) else source if isinstance(source, Study) else Study.load(source)
    if study is None:
        served = _of_model(source, policy, preprocessing, draws or DEFAULT_DRAWS, seed or 0)
    elif (policy, preprocessing, draws, seed) != (None,) * 4:
        raise InputError("A study is exported as it is stored. Change its policy with `set_policy`.")
    else:
        served = Served(study.predictor, study.policy)

    if format == "onnx":
        from tfp_uq.exports.onnx import write_onnx

        difference = write_onnx(served, study, out, _model_card(served, study, _onnx_inputs(served)))
        return Export(out / ONNX_FILE, (out / ONNX_FILE).stat().st_size / 1e6, difference)

    out.mkdir(parents=True, exist_ok=True)
    # A server watching `out` ignores folders that are not numbers.
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        stage = Path(scratch, "version")
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                build_archive(served).write_out(str(stage))
            remove_xla(stage)
            _write_extras(stage / "assets.extra", served, study)
        except tf.errors.OpError as error:
            raise OSError(f"{out}: the export could not be written ({error.message}).") from error
        difference = check_export(stage, served)
        megabytes = sum(path.stat().st_size for path in stage.rglob("*") if path.is_file()) / 1e6
        return Export(_add_version(stage, out), megabytes, difference)


def _add_version(stage: Path, out: Path) -> Path:
    """Renaming a folder fails rather than replace a file, so a number that was just taken is passed over."""
    while True:
        version = out / str(max((int(path.name) for path in out.iterdir() if path.name.isdecimal()), default=0) + 1)
        try:
            return stage.rename(version)
        except OSError:
            if not version.exists():
                raise


def _of_model(
    model: keras.Model, policy: Policy | None, preprocessing: Preprocessing | None, draws: int, seed: int
) -> Served:
    predictor, shape = predictor_of(model, draws, seed), input_shape_of(model)
    preprocessing = preprocessing or predictor.preprocessing or Preprocessing()
    if shape is not None and (len(shape) != 3 or shape[-1] not in (1, 3)):
        raise InputError(f"Only a model of grey or colour images can be exported; this one takes {shape}.")
    if shape is not None and None not in shape:
        preprocessing = dataclasses.replace(preprocessing, size=shape[:2])
    if preprocessing.size is None:
        raise InputError("This model does not state its input size. Pass `preprocessing=data.Preprocessing(size)`.")
    classes = max(
        model(np.zeros((1, *preprocessing.size, 1 if shape and shape[-1] == 1 else 3), np.float32)).shape[-1], 2
    )
    policy = policy or Policy(coding_of(predictor.class_names).named(range(classes)))
    if policy.context is not None:
        raise InputError(
            "A policy with slide context needs a whole slide, so it cannot be served. Export the plain one."
        )
    if policy.unfamiliar_above is not None and predictor.familiarity is None:
        raise InputError("This policy refers unfamiliar images, which needs its study. Export the study.")
    return Served(dataclasses.replace(predictor, preprocessing=preprocessing, class_names=()), policy)


def _write_extras(folder: Path, served: Served, study: Study | None) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    folder.mkdir()
    (folder / "class_names.json").write_text(json.dumps(served.policy.class_names), encoding="utf-8")
    (folder / "MODEL_CARD.md").write_text(_model_card(served, study, _signature_inputs(served)), encoding="utf-8")
    batches = {
        "image_bytes": sample_files(served.preprocessing),
        "pixels": np.zeros((1, *served.preprocessing.size, 3), np.float32),
    }
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for takes, batch in batches.items():
            for signature in SIGNATURES[takes]:
                record = prediction_log_pb2.PredictionLog()
                record.predict_log.request.model_spec.signature_name = signature
                record.predict_log.request.inputs[takes].CopyFrom(tf.make_tensor_proto(batch))
                writer.write(record.SerializeToString())


def _model_card(served: Served, study: Study | None, inputs: str) -> str:
    facts = {"Classes": json.dumps(served.policy.class_names, ensure_ascii=False)}
    if study is None:
        facts |= {"Preprocessing": f"Images are {served.preprocessing}.", "Versions": versions()}
    else:
        test = study.policy.apply(study.predictions("test"))
        scores = evaluation.metrics(test)
        results = ", ".join(f"{name} {scores[name]:.3f}" for name in ("accuracy", "auc", "ece", "kept", "kept_error"))
        facts |= {**study.record.account.facts, f"On {len(test):,} test cases": results.replace("nan", "undefined")}
        if study.one_member and study.record.folds > 1:
            facts["Members"] = f"One of {study.record.folds} is served. The test figures are those of all together."
    facts["Sizes taken"] = (
        "Any."
        if served.preprocessing.source_sizes is None
        else "{:,} to {:,} pixels on the longer side. Other images are referred.".format(
            *accepted_sides(served.preprocessing)
        )
    )
    width = max(map(len, facts := facts | describe(served.policy)))
    # Indented as code, so that no class name is read as Markdown or HTML.
    lines = [f"    {topic:<{width}}  {' '.join(text.split())}" for topic, text in facts.items()]
    limits = (
        "For research only. This is not a medical device, and its figures hold only for patients and images like "
        "those it was trained and calibrated on. A case with `refer` true needs a person."
    )
    return "\n".join(["# Model card", "", limits, "", inputs, "", *lines, ""])


def _signature_inputs(served: Served) -> str:
    inputs = (
        "`serving_default` takes PNG or JPEG bytes as `image_bytes`; `pixels` takes float32 RGB from 0 to 255. "
        "`image_bytes_json` and `pixels_json` take the same, and give -1 in place of NaN."
    )
    if name := whole_policy_signature(served.policy, "image_bytes"):
        takes = "one unit's images" if served.policy.units else "images"
        inputs += f" These four refer every image. `{name}` and `{name}_pixels` apply the rule, to {takes}"
        inputs += " and a `group` for each case." if served.policy.groups else "."
    return inputs


def _onnx_inputs(served: Served) -> str:
    inputs = "`pixels` takes float32 RGB from 0 to 255, shaped [batch, {}, {}, 3].".format(*served.preprocessing.size)
    if served.policy.units or served.policy.groups:
        inputs += " The graph refers every image. `tfp-uq predict` applies the rule to units and groups."
    return inputs
