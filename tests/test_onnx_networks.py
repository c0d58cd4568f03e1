"""A user's ONNX network, as a trunk and as a classifier. Each is held to the same arithmetic in NumPy."""

import os
import re
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from scipy.special import softmax

import tfp_uq as uq
from tests.helpers import ROOT, lesions, python, read_csv, write_patients
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.io.onnx_runtime import open_session
from tfp_uq.models.transfer import pretrained_trunk
from tfp_uq.workflows.calibrate.formats import load_user_model

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx.parser")
IMAGES = lesions(5)[0].astype(np.float32)
WEIGHTS = {
    "kernel": np.float32([[-1, -1, -1], [1, 0, -1], [0.5, 0.2, 0.1], [0, 1, 1]]).reshape(4, 3, 1, 1) * 4,
    "bias": np.float32([6.5, 0, 0, -5]),
    "dense": np.float32([[4, 0, 0, 0], [-4, 0.1, 0, 0], [-9, -9, -9, -9]]),
    "offsets": np.float32([-3, 3, -5]),
    "most": np.float32(255),
}
MAPS = "c = Conv(x, kernel, bias) maps = Relu(c)"
POOLED = f"{MAPS} p = GlobalMaxPool(maps) pooled = Flatten(p)"
LOGITS = f"{POOLED} logits = Gemm<transB=1>(pooled, dense, offsets)"


def maps_of(images):
    return np.maximum(images / 255 @ WEIGHTS["kernel"][:, :, 0, 0].T + WEIGHTS["bias"], 0)


def logits_of(images):
    return maps_of(images).max(axis=(1, 2)) @ WEIGHTS["dense"].T + WEIGHTS["offsets"]


def write(path, body=POOLED, takes="float[N,3,16,16] x", gives="float[N,4] pooled", opset=17, **saving):
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} network ({takes}) => ({gives}) {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in WEIGHTS.items())
    onnx.save(model, path, **saving)
    return path


def features(path, pixels="0-1", images=IMAGES):
    return keras.ops.convert_to_numpy(pretrained_trunk(images.shape[1:], str(path), None, pixels)(images))


@pytest.mark.parametrize(
    "form",
    [
        {"takes": "float[2,3,16,16] x", "gives": "float[2,4] pooled"},
        {"takes": "float[N,C,H,W] x"},
        {"takes": "float[N,H,W,C] last", "body": f"x = Transpose<perm=[0,3,1,2]>(last) {POOLED}"},
        {"takes": "double[N,3,16,16] wide", "body": f"x = Cast<to=1>(wide) {POOLED}"},
        {"body": f"{POOLED} one = Constant<value_ints=[1,4]>() y = Reshape(pooled, one)", "gives": "float[N,4] y"},
        {"body": LOGITS, "gives": "float[N,3] logits, float[N,4] pooled"},
        {"gives": "float[N,4,1,1] p"},
        {"save_as_external_data": True, "size_threshold": 0},
    ],
)
def test_what_a_network_takes_is_read_from_its_file(form, tmp_path):
    images = lesions(5, 64)[0].astype(np.float32) if "H,W" in form.get("takes", "") else IMAGES
    found = features(write(tmp_path / "a.onnx", **form), "0-1", images)
    assert found == pytest.approx(maps_of(images).max(axis=(1, 2)), abs=1e-5)


def test_maps_and_tokens_are_pooled(tmp_path):
    maps, last = maps_of(IMAGES), f"{MAPS} y = Transpose<perm=[0,2,3,1]>(maps)"
    for form in ({"gives": "float[N,4,16,16] maps"}, {"body": last, "gives": "float[N,16,16,4] y"}):
        assert features(write(tmp_path / "a.onnx", **form)) == pytest.approx(maps.mean(axis=(1, 2)), abs=1e-5)
    tokens = f"""{last} rows = Constant<value_ints=[0,-1,4]>() patches = Reshape(y, rows)
        p = GlobalMaxPool(maps) first = Reshape(p, rows) tokens = Concat<axis=1>(first, patches)"""
    expected = np.hstack([maps.max(axis=(1, 2)), maps.mean(axis=(1, 2))])
    assert features(write(tmp_path / "a.onnx", tokens, gives="float[N,257,4] tokens")) == pytest.approx(expected, 1e-4)


def test_grad_cam_works_on_a_networks_map(tmp_path):
    path, (images, _, corners) = write(tmp_path / "a.onnx", gives="float[N,4,16,16] maps"), lesions(2)
    model = uq.models.pretrained((16, 16, 3), 2, num_examples=9, backbone=str(path), normalization=(0, 255))
    kernel = model.get_layer("head").get_layer("logits").kernel.centre
    kernel.assign(np.outer([1, 0, 0, 0], [-1, 1]))
    found = uq.explain(model, images[1:], classes=1, draws=2).mean[0]
    top, left = corners[1]
    assert found[top : top + 4, left : left + 4].mean() > 10 * np.median(found) + 0.3


def test_embed_writes_the_networks_own_output(tmp_path, cli):
    folder, trunk = write_patients(tmp_path / "images", 1, 2), write(tmp_path / "a.onnx")
    status, printed = cli("embed", folder, "--model", trunk, "--pixels", "0-1", "--out", tmp_path / "vectors")
    assert status == 0, printed
    expected = maps_of(uq.data.load(folder).images()).max(axis=(1, 2))
    assert uq.data.load(tmp_path / "vectors").images() == pytest.approx(expected, abs=1e-5)


def test_the_scale_is_never_assumed(tmp_path):
    plain = write(tmp_path / "plain.onnx")
    with pytest.raises(InputError, match="Give --pixels"):
        features(plain, None)
    with pytest.warns(InputWarning, match="most take 'torch'"):
        features(plain, "0-255")
    assert features(plain, (0, 255)) == pytest.approx(features(plain))
    for kind in ("float", "uint8"):
        body = f"f = Cast<to=1>(raw) x = Div(f, most) {POOLED}"
        own = write(tmp_path / "own.onnx", body, f"{kind}[N,3,16,16] raw")
        assert features(own, None) == pytest.approx(features(plain), abs=1e-5)
        with pytest.raises(InputError, match="scale them twice"):
            features(own, "torch")


@pytest.mark.parametrize(
    ("ending", "output"),
    [
        ("", "logits"),
        ("y = Softmax(logits)", "y"),
        ("d = Transpose(dense) m = MatMul(pooled, d) a = Add(offsets, m) y = Softmax(a)", "y"),
    ],
)
def test_a_classifiers_softmax_is_applied_once(ending, output, tmp_path):
    model = load_user_model(write(tmp_path / "a.onnx", f"{LOGITS} {ending}", gives=f"float[N,3] {output}"))
    assert uq.predict(model, IMAGES / 255).probabilities == pytest.approx(softmax(logits_of(IMAGES), 1), abs=1e-5)


def test_a_trunk_goes_to_a_study_and_an_export_that_need_no_other_file(patients_folder, tmp_path, cli):
    (own := tmp_path / "own").mkdir()
    form = {"takes": "float[3,3,16,16] x", "gives": "float[3,4] pooled", "opset": 20}
    trunk = write(own / "trunk.onnx", **form, save_as_external_data=True, size_threshold=0)
    options = ["--model", trunk, "--pixels", "0-1", "--folds", 1, "--epochs", 8, "--learning-rate", 0.05]
    status, printed = cli(
        "train", patients_folder, *options, "--max-error", 0.5, "--max-missed", 1, "--out", tmp_path / "study"
    )
    assert status == 0 and "16x16, channels first, 3 at a time, with pixels as '0-1'" in printed, printed
    shutil.rmtree(own)
    study = uq.Study.load(tmp_path / "study")
    assert "takes pixels as '0-1'" in study.record.account.facts["Model"]
    assert study.policy.threshold is not None and uq.evaluation.metrics(study.predictions())["auc"] > 0.95

    status, printed = cli("export", study.path, "--out", tmp_path / "saved")
    assert status == 1 and "--format onnx" in printed and not (tmp_path / "saved").exists()
    status, printed = cli("explain", study.path, next(patients_folder.rglob("*.png")), "--out", tmp_path / "maps")
    assert status == 1 and "Grad-CAM" in printed
    session = open_session(uq.export(study, tmp_path / "out", format="onnx").path)
    for count in (1, 5):
        served = session.run(["probabilities"], {session.get_inputs()[0].name: IMAGES[:count]})[0]
        assert served == pytest.approx(study.decide(IMAGES).probabilities[:count], abs=1e-5)


def test_a_classifier_keeps_its_answers_and_a_wrong_scale_is_named(patients_folder, tmp_path, cli):
    model = write(tmp_path / "model.onnx", LOGITS, gives="float[N,3] logits", opset=13)
    command = ["calibrate", model, patients_folder, "--unseen", "--classes", "lesion,normal,other"]
    command += ["--out", tmp_path / "study"]
    for more, advice in (((), "Give --pixels"), (("--pixels", "0-255"), "with `--pixels 0-1`")):
        status, printed = cli(*command, *more)
        assert status == 1 and advice in printed and not (tmp_path / "study").exists(), printed
    status, printed = cli(*command, "--pixels", "0-1", "--posterior", "laplace")
    assert status == 0, printed
    study = uq.Study.load(tmp_path / "study")
    assert np.asarray(study.model(IMAGES)) == pytest.approx(logits_of(IMAGES), abs=1e-4)
    assert study.predict(IMAGES).epistemic.min() > 0
    assert uq.export(study, tmp_path / "out", format="onnx").largest_difference < 1e-4


def test_files_that_cannot_work_are_refused_with_the_cause(patients_folder, tmp_path, cli):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    write(tmp_path / "apart.onnx", save_as_external_data=True, size_threshold=0, location="apart.data")
    (tmp_path / "apart.data").unlink()
    mixed = f"{POOLED} mean = ReduceMean<axes=[0]>(pooled) y = Sub(pooled, mean)"
    noisy = f"{POOLED} noise = RandomNormalLike(pooled) y = Mul(pooled, noise)"
    for path, cause in [
        (tmp_path / "absent.onnx", "no such file"),
        (tmp_path / "text.onnx", "not an ONNX file"),
        (tmp_path / "apart.onnx", "apart.data"),
        (write(tmp_path / "volumes.onnx", takes="float[N,1,8,8,8] x"), "a batch of images"),
        (write(tmp_path / "two.onnx", takes="float[N,3,16,16] x, float[N] age"), "one input"),
        (write(tmp_path / "mixed.onnx", mixed, gives="float[N,4] y"), "model.eval()"),
        (write(tmp_path / "noisy.onnx", noisy, gives="float[N,4] y"), "model.eval()"),
        (write(tmp_path / "odd.onnx", "pooled = Unheard(x)"), "Unheard"),
    ]:
        status, printed = cli("train", patients_folder, "--model", path, "--pixels", "0-1", "--out", tmp_path / "out")
        assert status == 1 and cause in printed.splitlines()[-1] and not (tmp_path / "out").exists(), printed
    for options in (["--model", write(tmp_path / "a.onnx"), "--fine-tune"], ["--model", "bucan", "--pixels", "0-1"]):
        status, printed = cli("train", patients_folder, *options, "--out", tmp_path / "out")
        assert status == 1 and options[2] in printed


def test_a_graph_in_a_study_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(Exception, match=r"(?i)external|exist"):
        open_session((tmp_path / "a.onnx").read_bytes(), {})


def test_a_gpu_is_asked_for_in_full_precision(tmp_path, monkeypatch):
    asked, real = [], (runtime := pytest.importorskip("onnxruntime")).InferenceSession
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])

    def recorded(model, options, providers, **more):
        asked.append(providers[0])
        return real(model, options, providers[-1:], **more)

    monkeypatch.setattr(runtime, "InferenceSession", recorded)
    features(write(tmp_path / "a.onnx"))
    assert asked[0] == ("CUDAExecutionProvider", {"use_tf32": "0"})


@pytest.mark.slow
def test_a_trunk_runs_in_stock_predict_on_jax(tmp_path):
    path = write(tmp_path / "a.onnx", takes="float[2,3,16,16] x", gives="float[2,4] pooled")
    code = """import sys, numpy; from tfp_uq.models.transfer import pretrained_trunk
trunk = pretrained_trunk((16, 16, 3), sys.argv[1], None, "0-1")
print(*trunk.predict(numpy.zeros((3, 16, 16, 3)), verbose=0)[2])"""
    assert python(code, path, KERAS_BACKEND="jax").split() == ["6.5", "0.0", "0.0", "0.0"]


@pytest.mark.slow
def test_tune_and_compare_take_a_trunk(patients_folder, tmp_path, cli):
    trunk, shared = write(tmp_path / "a.onnx"), ["--pixels", "0-1", "--epochs", 2, "--folds", 2]
    for command in (["tune", "--model", trunk, "--trials", 2], ["compare", "--models", f"linear,{trunk}"]):
        status, printed = cli(command[0], patients_folder, *command[1:], *shared, "--out", tmp_path / command[0])
        assert status == 0, printed
    assert str(trunk) in read_csv(next((tmp_path / "compare").glob("*.csv"))).to_string()


@pytest.mark.slow
def test_the_manuals_lines_export_a_timm_model_that_answers_as_in_pytorch(tmp_path):
    """TFP_UQ_TIMM_PYTHON names an interpreter that has timm and onnxscript, if this one has not."""
    other = os.environ.get("TFP_UQ_TIMM_PYTHON") or (pytest.importorskip("timm") and sys.executable)
    page = (ROOT / "docs" / "embeddings.md").read_text("utf-8")
    lines = next(block for block in re.findall(r"```py\w*\n(.*?)```", page, re.S) if "timm" in block)
    images = lesions(3, 224)[0].astype(np.float32)
    np.save(tmp_path / "images.npy", images)
    answer = """import numpy
pixels = torch.tensor(numpy.load("images.npy")).permute(0, 3, 1, 2) / 255
pixels = (pixels - torch.tensor([[[0.485]], [[0.456]], [[0.406]]])) / torch.tensor([[[0.229]], [[0.224]], [[0.225]]])
numpy.save("own.npy", network.forward(pixels).detach().numpy())  # which runs no hook"""

    def exported(code):
        subprocess.run([other, "-c", f"{code}\n{answer}"], cwd=tmp_path, check=True)
        return tmp_path / "trunk.onnx", np.load(tmp_path / "own.npy")

    path, own = exported(lines)
    assert features(path, None, images) == pytest.approx(own, abs=1e-4)
    path, own = exported(lines.replace("num_classes=0", "num_classes=2"))
    study = uq.Study.from_model(path, write_patients(tmp_path / "new", 12, 2), tmp_path / "study", unseen=True)
    assert np.asarray(study.model(images)) == pytest.approx(own, abs=1e-4)
    assert uq.export(study, tmp_path / "out", format="onnx").largest_difference < 1e-4
