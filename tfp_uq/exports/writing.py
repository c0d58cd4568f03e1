"""Writing either kind of export, with its model card."""

import contextlib
import dataclasses
import io
import json
import tempfile
from pathlib import Path
from typing import cast

import keras
import numpy as np
import tensorflow as tf

from tfp_uq import evaluation
from tfp_uq.errors import InputError
from tfp_uq.exports.answering import Served
from tfp_uq.exports.checking import check_saved_model
from tfp_uq.exports.columns import categories_of, describe_columns, input_names
from tfp_uq.exports.savedmodel import build_archive, free_of_xla, signatures_of
from tfp_uq.inference.prediction import predictor_of
from tfp_uq.inputs.feeding import input_shape_of
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.layers.randomness import find_layers
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import describe
from tfp_uq.structure.onnx_network import OnnxNetwork
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.describing import versions


def write_saved_model(served: Served, study: StudyContents | None, out: Path) -> tuple[Path, float]:
    """Returns the new version's folder, and the largest difference in probability from `predict`."""
    if find_layers(served.predictor.model, OnnxNetwork):
        raise InputError("A SavedModel cannot hold this model's ONNX network. Export it with --format onnx.")
    out.mkdir(parents=True, exist_ok=True)
    # A server watching `out` ignores folders that are not numbers.
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        stage = Path(scratch, "version")
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                build_archive(served).write_out(str(stage))
            free_of_xla(stage)
            _write_extras(stage / "assets.extra", served, study)
        except tf.errors.OpError as error:
            raise OSError(f"{out}: the export could not be written ({error.message}).") from error
        difference = check_saved_model(stage, served)
        return _add_version(stage, out), difference


def _add_version(stage: Path, out: Path) -> Path:
    """Renaming a folder fails rather than replace a file, so a number that was just taken is passed over."""
    while True:
        version = out / str(max((int(path.name) for path in out.iterdir() if path.name.isdecimal()), default=0) + 1)
        try:
            return stage.rename(version)
        except OSError:
            if not version.exists():
                raise


def served_model(
    model: keras.Model, policy: Policy | None, preprocessing: Preprocessing | None, draws: int, seed: int
) -> Served:
    predictor, shape = predictor_of(model, draws, seed), input_shape_of(model)
    preprocessing = preprocessing or cast(Preprocessing | None, predictor.preprocessing) or Preprocessing()
    if preprocessing.covariates:
        raise InputError("This model reads covariates, so export its study.")
    if shape is not None and (len(shape) != 3 or shape[-1] not in (1, 3)):
        raise InputError(f"A bare model must take grey or colour images, not {shape}. Export its study.")
    if shape is not None and None not in shape:
        preprocessing = dataclasses.replace(preprocessing, size=shape[:2])
    if preprocessing.size is None:
        raise InputError("This model does not state its input size. Pass `preprocessing=data.Preprocessing(size)`.")
    classes = max(
        model(np.zeros((1, *preprocessing.size, 1 if shape and shape[-1] == 1 else 3), np.float32)).shape[-1], 2
    )
    policy = policy or Policy.of(predictor.task.named(range(classes)))
    if policy.context is not None:
        raise InputError(
            "A policy with slide context needs a whole slide, so it cannot be served. Export the plain one."
        )
    if policy.unfamiliar_above is not None and predictor.familiarity is None:
        raise InputError("This policy refers unfamiliar cases, which needs its study. Export the study.")
    return Served(dataclasses.replace(predictor, preprocessing=preprocessing, task=policy.task), policy)


def _write_extras(folder: Path, served: Served, study: StudyContents | None) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    rule = served.preprocessing
    columns = dict(zip(input_names(rule), rule.cells(rule.serving.samples()), strict=True))
    folder.mkdir()
    (folder / "class_names.json").write_text(json.dumps(served.policy.task.coding.choices), encoding="utf-8")
    (folder / "MODEL_CARD.md").write_text(model_card(served, study, signatures=True), encoding="utf-8")
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for request, signature, _ in signatures_of(served):
            record = prediction_log_pb2.PredictionLog()
            record.predict_log.request.model_spec.signature_name = signature
            for name, values in (columns | {request.spec.name: request.sample}).items():
                record.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(record.SerializeToString())


def model_card(served: Served, study: StudyContents | None, *, signatures: bool) -> str:
    choices = served.policy.task.coding.choices
    facts = {"Classes": json.dumps(choices, ensure_ascii=False)} if choices else {}
    if study is None:
        facts |= {
            "Preprocessing": f"Each {served.preprocessing.noun} is {served.preprocessing}.",
            "Versions": versions(),
        }
    else:
        test = study.policy.apply(study.predictions("test"))
        scores = evaluation.metrics(test)
        results = ", ".join(f"{name} {scores[name]:.3f}" for name in test.task.metrics.on_a_card if name in scores)
        facts |= {**study.record.account.facts, f"On {len(test):,} test cases": results.replace("nan", "undefined")}
        if study.one_member and study.record.folds > 1:
            facts["Members"] = f"One of {study.record.folds} is served. The test figures are those of all together."
    inputs, policy = served.preprocessing.serving.describe(signatures), served.policy
    inputs += describe_columns(served.preprocessing)
    if policy.units or policy.groups:
        whole = " and ".join(f"`{name}`" for *_, name in signatures_of(served)) if signatures else "`tfp-uq predict`"
        takes = ("one unit's cases" if policy.units else "cases") + " and a `group` for each case" * bool(policy.groups)
        inputs += f" Asked so, it refers every case. The rule is applied by {whole}, to {takes}."
    width = max(map(len, facts := facts | categories_of(served.preprocessing) | describe(served.policy)))
    # Indented as code, so that no class name is read as Markdown or HTML.
    lines = [f"    {topic:<{width}}  {' '.join(text.split())}" for topic, text in facts.items()]
    limits = (
        "For research only. This is not a medical device, and its figures hold only for patients and cases like "
        "those it was trained and calibrated on. A case with `refer` true needs a person."
    )
    return "\n".join(["# Model card", "", limits, "", inputs, "", *lines, ""])
