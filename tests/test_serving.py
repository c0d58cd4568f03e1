import io
import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, ROOT, lesions, python
from tests.test_images import png_claiming
from tests.test_inference import everything_random
from tfp_uq.data import Preprocessing
from tfp_uq.serving import signatures
from tfp_uq.serving.decoding import read_encoded

IMAGES = lesions(12, side=37, seed=3)[0]


def encoded(pixels, kind="PNG", mode=None, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    Image.fromarray(pixels).convert(mode).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def on_disk(folder, contents):
    for number, content in enumerate(contents):
        (folder / f"{number}.png").write_bytes(content)
    return [folder / f"{number}.png" for number in range(len(contents))]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    copy = uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path_factory.mktemp("stored") / "study"))
    copy.set_policy(keep=0.6)
    return copy


@pytest.fixture(scope="module")
def exported(study, tmp_path_factory):
    return uq.export(study, tmp_path_factory.mktemp("served") / "model").path


@pytest.fixture(scope="module")
def serve(exported):
    loaded = tf.saved_model.load(str(exported))
    return lambda files: {
        k: v.numpy() for k, v in loaded.signatures["serving_default"](tf.constant(files, tf.string)).items()
    }


@pytest.mark.parametrize("intensity", ["window", (1000, 40_000), "stretch"])
def test_the_graph_reads_files_as_read_image_does(intensity, tmp_path):
    image, rule = IMAGES[1, :, :29], Preprocessing((16, 20), intensity)
    deep = np.random.default_rng(0).integers(0, 65536, (9, 50, 4), np.uint16)
    files = [
        *(encoded(image, kind, orientation=turn) for kind in ("PNG", "JPEG") for turn in range(9)),
        *(encoded(image, mode=mode) for mode in ("1", "L", "LA", "P", "RGBA")),
        encoded(image, "JPEG", "L"),
        encoded(image, "JPEG", progressive=True, subsampling=0),
        encoded(image[:1, :1]),
        encoded(np.tile(image, (30, 40, 1)), "JPEG"),
        *(imagecodecs.png_encode(deep[..., :channels].copy()) for channels in (1, 2, 3, 4)),
    ]
    read = tf.function(
        lambda content: read_encoded(content, rule), input_signature=[tf.TensorSpec((), tf.string)], autograph=False
    )
    for content, path in zip(files, on_disk(tmp_path, files), strict=True):
        np.testing.assert_allclose(read(content), rule.read(path), atol=1e-3, err_msg=path.name)


def test_real_png_and_jpeg_files_are_read_alike(shared):
    rule = Preprocessing(20)
    read = tf.function(
        lambda content: read_encoded(content, rule), input_signature=[tf.TensorSpec((), tf.string)], autograph=False
    )
    paths = [
        path for path in (shared / "formats").glob("*/*") if path.suffix in (".png", ".jpg") and "cmyk" not in path.name
    ]
    for path in paths:
        np.testing.assert_allclose(read(path.read_bytes()), rule.read(path), atol=1e-3, err_msg=path.name)


def test_served_answers_are_the_studys_from_any_thread(study, serve, tmp_path):
    files = [encoded(image) for image in lesions(8, seed=4)[0]] + [
        encoded(image, "JPEG") for image in [*IMAGES[:3], 255 - IMAGES[3]]
    ]
    local, answer = study.decide(on_disk(tmp_path, files)), serve(files)
    assert all(len(values) == 12 for values in answer.values()) and len(set(local.refer_reason)) == 3
    for name in ("probabilities", "aleatoric", "epistemic"):
        np.testing.assert_allclose(answer[name], getattr(local, name), atol=1e-4)
    for name in ("refer", "unfamiliar", "prediction_set"):
        np.testing.assert_array_equal(answer[name], getattr(local, name))
    assert [name.decode() for name in answer["prediction"]] == local.to_frame().prediction.tolist()
    with ThreadPoolExecutor(8) as pool:
        alone = list(pool.map(lambda content: serve([content])["probabilities"][0], files * 8))
    np.testing.assert_allclose(alone, np.tile(answer["probabilities"], (8, 1)), atol=1e-5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "Not a PNG or JPEG"),
        (encoded(IMAGES[0], "TIFF"), "Not a PNG or JPEG"),
        (encoded(IMAGES[0])[:300], "PNG"),
        (encoded(IMAGES[0], "JPEG")[:800], "(?i)jpeg"),
        (b"\xff\xd8\xff", "damaged"),
        (encoded(IMAGES[0], "JPEG", "CMYK"), "CMYK"),
        (encoded(IMAGES[0], save_all=True, append_images=[Image.fromarray(IMAGES[1])]), "several frames"),
        (png_claiming(20_000, 20_000), "100 megapixels"),
    ],
    ids=range(8),
)
def test_bad_bytes_never_get_a_diagnosis(serve, content, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        serve([encoded(IMAGES[0]), content])


def test_the_session_loader_answers_the_warm_up_requests_without_this_package(exported, serve):
    code = """
import json, sys, tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2
records = list(tf.data.TFRecordDataset(sys.argv[1] + "/assets.extra/tf_serving_warmup_requests").as_numpy_iterator())
answers = {}
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    for record in records:
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        signature = signatures[request.model_spec.signature_name]
        tensors = [*signature.inputs.values(), *signature.outputs.values()]
        assert all(info.tensor_shape.dim[0].size == -1 for info in tensors)
        feeds = {signature.inputs[name].name: tf.make_ndarray(value) for name, value in request.inputs.items()}
        response = predict_pb2.PredictResponse()
        for name, value in session.run({name: info.name for name, info in signature.outputs.items()}, feeds).items():
            response.outputs[name].CopyFrom(tf.make_tensor_proto(value))
        answers[request.model_spec.signature_name] = tf.make_ndarray(response.outputs["probabilities"]).tolist()
assert "tfp_uq" not in sys.modules
print(json.dumps(answers))
"""
    from tfp_uq.serving.checking import sample_files

    answers = json.loads(python(code, exported))
    assert set(answers) == {"serving_default", "pixels"}
    np.testing.assert_allclose(answers["serving_default"], serve(sample_files((16, 16)))["probabilities"], atol=1e-5)
    assert "not a medical device" in (exported / "assets.extra" / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize("stored_draws", [True, False])
def test_a_users_model_with_augmentation_exports_with_no_mutable_state(stored_draws, tmp_path, monkeypatch):
    from tensorflow.core.protobuf import saved_model_pb2

    if not stored_draws:
        monkeypatch.setattr(signatures, "_LARGEST_EXPORT", 0)
    (tmp_path / "7").mkdir()
    model = everything_random()
    version = uq.export(model, tmp_path).path
    loaded = tf.saved_model.load(str(version))
    answer = loaded.signatures["pixels"](tf.constant(IMAGES, tf.float32))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["7", "8"] and answer["refer"].numpy().all()
    np.testing.assert_allclose(answer["epistemic"], uq.predict(model, IMAGES).epistemic, atol=1e-6)
    functions = (
        saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
        .meta_graphs[0]
        .graph_def.library.function
    )
    operations = {
        node.op
        for function in functions
        if "traced_restore" not in function.signature.name
        for node in function.node_def
    }
    assert not [name for name in operations if name.startswith(("Assign", "Random"))]


def test_an_export_that_disagrees_is_discarded(tmp_path):
    noisy = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), output_shape=(3,))
    with pytest.raises(uq.InputError, match="discarded"):
        uq.export(keras.Sequential([*everything_random().layers, noisy]), tmp_path, preprocessing=Preprocessing(16))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on the PATH")
def test_the_real_server_answers_both_example_clients(exported, serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = {"grpc": first.getsockname()[1], "rest": second.getsockname()[1]}
    batching = ["--enable_batching", f"--batching_parameters_file={ROOT / 'examples' / 'batching.config'}"]
    options = [
        f"--port={ports['grpc']}",
        f"--rest_api_port={ports['rest']}",
        "--model_name=uq",
        f"--model_base_path={exported.parent}",
    ]
    (path,) = on_disk(tmp_path, [encoded(IMAGES[0])])
    with subprocess.Popen(["tensorflow_model_server", *options, *batching]) as server:
        try:
            for _ in range(120):
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{ports['rest']}/v1/models/uq/metadata")
                    break
                except urllib.error.URLError:
                    time.sleep(0.5)
            for kind, port in ports.items():
                printed = subprocess.check_output(
                    [sys.executable, ROOT / "examples" / f"{kind}_client.py", f"127.0.0.1:{port}", path]
                )
                np.testing.assert_allclose(
                    json.loads(printed)["probabilities"], serve([path.read_bytes()])["probabilities"][0], atol=1e-5
                )
        finally:
            server.kill()
