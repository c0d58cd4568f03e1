"""The ONNX export, and `predict` and `slide` with it in place of a study."""

import dataclasses
import json
import os
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfp_uq as uq
from tests.exporting import answers
from tests.helpers import FIXTURE_STUDY, changed, lesions, python, read_csv, save
from tfp_uq.exports.contract import to_metadata
from tfp_uq.exports.runtime import ExportedStudy
from tfp_uq.io.storage import write_json
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.groups import Group
from tfp_uq.policy.steps.context import Context
from tfp_uq.policy.steps.units import Units
from tfp_uq.study.reference import drift_notice, reference_of

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")

SIDE = uq.Study.load(FIXTURE_STUDY).preprocessing.size[0]
IMAGES = lesions(40, side=SIDE, seed=3)[0]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    copy = uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path_factory.mktemp("stored") / "study"))
    copy.set_policy(keep=0.6, healthy_class="0")
    return copy


@pytest.fixture(scope="module")
def exported(study, tmp_path_factory):
    return uq.export(study, tmp_path_factory.mktemp("onnx"), format="onnx").path


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    for at, image in enumerate(IMAGES):
        save(folder / "images" / f"{at}.png", image)
    (folder / "images" / "0.png").write_bytes(b"\x89PNG broken")
    rows = [
        [f"{at}.png", f"L{at // 4}", "ABC"[at // 4 % 3], f"P{at // 20}", SIDE * (at % 5), SIDE * (at // 5 % 4)]
        for at in range(len(IMAGES))
    ]
    pd.DataFrame(rows, columns=["file", "lesion", "site", "patient", "x", "y"]).to_csv(folder / "s.csv", index=False)
    return [folder / "images", "--labels", folder / "s.csv"]


def assert_same_table(first, second):
    pd.testing.assert_frame_equal(pd.read_csv(first), pd.read_csv(second), atol=2e-4, rtol=1e-3)


def test_the_file_decides_as_the_study_does_and_refers_bad_pixels(study, exported):
    assert [path.name for path in exported.parent.glob("[!.]*")] == ["model.onnx"]
    onnx.checker.check_model(exported)
    answer, local = answers(exported, [*IMAGES, IMAGES[0] / 255, IMAGES[0] * np.nan]), study.decide(IMAGES).to_frame()
    assert 0 < local.refer.sum() < len(local)
    for name in ("prediction", "refer", "refer_reason", "unfamiliar"):
        assert answer[name][:-2].tolist() == local[name].tolist()
    for name in ("aleatoric", "epistemic", "unfamiliarity"):
        np.testing.assert_allclose(answer[name][:-2], local[name], atol=1e-4)
    assert answer["class_names"].tolist() == [list(study.class_names)] * 42
    assert answer["refer"][-2:].all() and np.isnan(answer["probabilities"][-2:]).all()
    assert "another scale" in answer["refer_reason"][-2] and "NaN" in answer["refer_reason"][-1]
    np.testing.assert_allclose(
        answers(exported, IMAGES[7:8])["probabilities"][0], answer["probabilities"][7], atol=1e-6
    )


@pytest.mark.parametrize("kind", ["plain", "per", "within", "context"])
def test_predict_writes_the_same_table_from_the_file(study, exported, images, tmp_path, cli, kind):
    policy, replace = study.policy, dataclasses.replace
    groups = (Group("A", policy.threshold), Group("B"))
    units = Units(column="lesion", pooling="mean", temperature=1.3)
    policy = changed(policy, unfamiliar_above=None) if kind == "per" else policy
    changes = {
        "plain": {},
        "per": {"policy": changed(policy, units=units, goals=replace(policy.goals, per="lesion"))},
        "within": {"policy": changed(policy, groups=groups, goals=Goals(within="site"))},
        "context": {
            "context": changed(policy, context=Context(SIDE, None, (0.5, 0.2, 0.2, 0.1), (0, 0), density=0.05))
        },
    }[kind]
    record, folder = replace(study.record, **changes), shutil.copytree(study.path, tmp_path / "study")
    write_json(folder / "study.json", record.to_dict())
    # `predict` reads the policies from the metadata alone, so the slow conversion need not be repeated.
    model = onnx.load(exported)
    onnx.helper.set_model_props(model, to_metadata(record, False, reference_of(study)[0]))
    onnx.save(model, tmp_path / "model.onnx")

    options = [*images, *["--context"] * (kind == "context")]
    for name, source in (("a.csv", folder), ("b.csv", tmp_path / "model.onnx")):
        status, printed = cli("predict", source, *options, "--out", tmp_path / name)
        assert status == 3, printed
    assert_same_table(tmp_path / "a.csv", tmp_path / "b.csv")
    assert len(read_csv(tmp_path / "b.csv")) == (10 if kind == "per" else 40)


def test_predict_and_slide_need_neither_tensorflow_nor_keras(study, exported, images, tmp_path, cli):
    mosaic = IMAGES[:36].reshape(6, 6, SIDE, SIDE, 3).swapaxes(1, 2).reshape(6 * SIDE, -1, 3).copy()
    mosaic[:SIDE, :SIDE] //= 150  # a tile so dark that the graph's own gate would turn it away
    Image.fromarray(mosaic).save(tmp_path / "slide.png")
    slide = [tmp_path / "slide.png", "--mpp", 1, "--study-mpp", 1, "--all-tiles", "--out"]
    commands = [
        ["predict", exported, images[0] / "1.png", "--out", tmp_path / "one.csv"],
        ["slide", exported, *slide, tmp_path / "b"],
    ]
    code = """
import json, sys
from tfp_uq.cli import main
predict, slide = json.loads(sys.argv[1])
assert main(predict) == 0
slow = {"matplotlib", "sklearn", "pydicom", "scipy.stats", "scipy.optimize"} & set(sys.modules)
assert not slow, slow
assert main(slide) == 0
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    python(code, json.dumps([list(map(str, command)) for command in commands]))
    assert cli("slide", study.path, *slide, tmp_path / "a")[0] == 0
    for table in ("slides.csv", "slide/tiles.csv"):
        assert_same_table(tmp_path / "a" / table, tmp_path / "b" / table)


def test_the_file_warns_of_drift_as_the_study_does_and_names_nobody(study, exported):
    inverted = study.predict(255 - IMAGES).with_columns(patient=np.arange(40).astype(str))
    opened = ExportedStudy(exported)
    assert drift_notice(opened, inverted) == drift_notice(study, inverted) is not None
    assert ".png" not in opened.session.get_modelmeta().custom_metadata_map["study"]
    own, carried = reference_of(study)[0].columns["patient"], reference_of(opened)[0].columns
    assert list(carried) == ["patient"] and set(carried["patient"]) == set(map(str, range(len(set(own)))))


def test_the_wrong_file_or_command_is_named(study, exported, images, tmp_path, cli):
    foreign = onnx.load(exported)
    foreign.producer_name = "a quantizer"
    onnx.save(foreign, tmp_path / "model.onnx")
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:5000])
    before, out = (tmp_path / "model.onnx").read_bytes(), ["--out", tmp_path / "p.csv"]
    for arguments, message in (
        (["export", study.path, "--format", "onnx", "--out", tmp_path], "no record of writing"),
        (["predict", tmp_path / "model.onnx", *images, *out], "a quantizer"),
        (["predict", tmp_path / "cut.onnx", *images, *out], "damaged"),
        (["predict", tmp_path / "absent.onnx", *images, *out], "no such file"),
        (["predict", exported, *images, "--stop-early", *out], "needs the study"),
        (["explain", exported, *images, "--out", tmp_path / "maps"], "Only predict, slide and serve"),
    ):
        status, printed = cli(*arguments)
        assert status == 1 and message in printed, printed
    assert (tmp_path / "model.onnx").read_bytes() == before


def bare_model(*layers):
    return keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), *layers])


def test_a_bare_model_replaces_only_our_own_export_and_refers_every_case(exported, tmp_path):
    shutil.copytree(exported.parent, tmp_path, dirs_exist_ok=True)
    model = bare_model(keras.layers.Flatten(), uq.layers.MonteCarloDropout(0.3), keras.layers.Dense(1, "sigmoid"))
    answer = answers(uq.export(model, tmp_path, format="onnx", draws=4).path, IMAGES[:5, :8, :8])
    expected = uq.predict(model, IMAGES[:5, :8, :8], draws=4)
    np.testing.assert_allclose(answer["probabilities"], expected.probabilities, atol=1e-5)
    assert answer["refer"].all() and (answer["epistemic"] > 0).all()


def test_a_layer_that_is_called_twice_is_stored_once():
    import onnxruntime
    import tensorflow as tf

    from tfp_uq.exports.converting import converted

    dense, given = keras.layers.Dense(128), np.random.default_rng(0).normal(size=(2, 128)).astype("float32")
    twice = keras.Model(x := keras.Input((128,)), dense(keras.ops.tanh(dense(x))))
    stored = converted(lambda x: {"y": twice(x)}, tf.TensorSpec((None, 128), name="x")).SerializeToString()
    assert len(stored) < 1.2 * dense.kernel.numpy().nbytes
    np.testing.assert_allclose(onnxruntime.InferenceSession(stored).run(None, {"x": given})[0], twice(given), atol=1e-5)
