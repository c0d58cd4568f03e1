import io
import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2

import tfp_uq as uq
from tests.exporting import answers, without_decoder  # noqa: F401 - a fixture
from tests.helpers import FIXTURE_STUDY, ROOT, lesions, python, save
from tests.test_images import png_claiming
from tests.test_inference import everything_random
from tfp_uq.data import Preprocessing
from tfp_uq.exports import savedmodel as signatures
from tfp_uq.exports import writing as exporting
from tfp_uq.exports.answering import SERVED_REASONS, Served, decide, observe
from tfp_uq.exports.outputs import without_nan
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.image.gate import accepted_sides
from tfp_uq.inputs.image.graph_decoding import read_encoded
from tfp_uq.inputs.image.serving import sample_files
from tfp_uq.inputs.serving import Fault

IMAGES = lesions(12, side=29, seed=3)[0]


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


def server_of(version):
    loaded = tf.saved_model.load(str(version))

    def serve(request, signature="serving_default"):
        tensor = tf.constant(request, tf.float32 if "pixels" in signature else tf.string)
        return {name: values.numpy() for name, values in loaded.signatures[signature](tensor).items()}

    return serve


@pytest.fixture(scope="module")
def serve(exported):
    return server_of(exported)


def assert_turned_away(answer, row, cause):
    assert answer["refer"][row] and cause in answer["refer_reason"][row].decode()
    assert answer["prediction"][row] == b"" and answer["prediction_index"][row] == len(answer["class_names"][row])
    assert (answer["probabilities"][row] == -1).all() and answer["prediction_set"][row].all()


def as_rest_reply(answer):
    """As TF Serving words it, which writes NaN as a bare word. A strict parser reads it back."""
    text = json.dumps({name: values.tolist() for name, values in answer.items()}, default=bytes.decode)
    return json.loads(text, parse_constant=int)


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
        *(encoded(np.dstack([image, image[..., 0]]), mode=mode) for mode in ("LA", "RGBA", "P")),
        encoded(image, transparency=tuple(image[0, 0].tolist())),
        encoded(image[..., 0], transparency=int(image[0, 0, 0])),
        encoded(image[..., 0] > 200, transparency=0),
        encoded(deep[..., 0], transparency=int(deep[0, 0, 0])),
    ]
    read = tf.function(
        lambda content: read_encoded(content, rule)[0], input_signature=[tf.TensorSpec((), tf.string)], autograph=False
    )
    for content, path in zip(files, on_disk(tmp_path, files), strict=True):
        np.testing.assert_allclose(read(content), rule.read(path), atol=1e-3, err_msg=path.name)


def test_real_png_and_jpeg_files_are_read_alike(shared):
    rule = Preprocessing(20)
    read = tf.function(
        lambda content: read_encoded(content, rule)[0], input_signature=[tf.TensorSpec((), tf.string)], autograph=False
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
        (encoded(IMAGES[0], "JPEG")[:-40], "(?i)jpeg"),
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


def test_a_slide_or_a_speck_is_referred_and_the_rest_of_the_batch_is_decided(study, serve, tmp_path):
    patches = lesions(8, seed=4)[0]
    least, greatest = accepted_sides(study.preprocessing)
    stitched = np.tile(patches[0], (20, 20, 1))
    files = [encoded(image) for image in patches] + [encoded(stitched), encoded(patches[0].astype("uint16")[..., 0])]
    files += [encoded(stitched[:2, :side]) for side in (least - 1, least, greatest, greatest + 1)]
    answer, alone = serve(files), serve(files[:8])
    assert not alone["refer"].all()
    for name in ("prediction", "refer_reason"):
        np.testing.assert_array_equal(answer[name][:8], alone[name])
    np.testing.assert_allclose(answer["probabilities"][:8], alone["probabilities"], atol=1e-5)
    causes = {8: "far larger", 9: "another scale", 10: "far smaller", 13: "far larger"}
    for row, path in enumerate(on_disk(tmp_path, files)):
        with pytest.raises(uq.InputError) if row in causes else warnings.catch_warnings(action="ignore"):
            study.preprocessing.read(path)
        if row in causes:
            assert_turned_away(answer, row, causes[row])
        else:
            assert answer["prediction"][row]
    assert_turned_away(serve(stitched[None], "pixels"), 0, "far larger")


def test_bad_pixels_are_referred_and_the_rest_of_the_batch_is_decided(study, serve):
    pixels = lesions(12, seed=4)[0].astype("float32")
    pixels[0, 3, 3, 1], pixels[1, 0, 0, 0] = np.nan, -np.inf
    pixels[2:5] = pixels[2] / 255, pixels[3] * 257, (pixels[4] - 170) / 40
    pixels[5, 0, 0] = 260  # as bicubic resizing leaves it
    answer, local = serve(pixels, "pixels"), study.decide(pixels[5:])
    for row, cause in enumerate(["NaN or infinite"] * 2 + ["another scale"] * 3):
        assert_turned_away(answer, row, cause)
    np.testing.assert_allclose(answer["probabilities"][5:], local.probabilities, atol=1e-4)
    np.testing.assert_array_equal(answer["refer"][5:], local.refer)


def test_deep_pixels_far_from_the_intensity_range_fail_as_they_do_locally(tmp_path):
    rule, ramp = Preprocessing(8, (1000, 2000)), np.arange(64).reshape(8, 8)
    files = [encoded(values.astype("uint16")) for values in (1000 + 10 * ramp, ramp, 3000 + ramp, 1000 * ramp)]
    assert [int(read_encoded(tf.constant(content), rule)[1]) for content in files] == [0, *[Fault.OFF_SCALE] * 3]
    for path in on_disk(tmp_path, files)[1:]:
        with pytest.raises(uq.InputError, match="far from the intensity range"):
            rule.read(path)


def test_strict_parsers_take_the_reply(serve):
    files = [encoded(IMAGES[0]), encoded(np.tile(IMAGES[0], (9, 9, 1)))]
    pixels = np.stack([IMAGES[0], IMAGES[1] * np.nan])
    for request, name in ((files, "serving_default"), (pixels, "pixels")):
        reply = as_rest_reply(serve(request, name))
        assert reply["has_prediction"] == reply["has_epistemic"] == reply["has_unfamiliarity"] == [True, False]
        assert reply["probabilities"][1] == [-1, -1] and reply["refer"][1]


def test_the_answer_needs_no_signature_and_refers_an_output_that_is_not_finite():
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.GlobalMaxPooling2D(), keras.layers.Lambda(tf.math.log)]
    )
    served = Served(Predictor(model, preprocessing=Preprocessing(4)), uq.Policy(("a", "b", "c")))
    pixels = tf.constant(np.ones((2, 4, 4, 3)) * np.reshape([[10, 30, 60], [0, 30, 60]], (2, 1, 1, 3)), tf.float32)
    outputs = decide(
        served.policy,
        observe(served.predictor, Sampler(model, 2, 0), None, *served.preprocessing.serving.screened(pixels)),
    )
    np.testing.assert_allclose(outputs["probabilities"], [[0.1, 0.3, 0.6], [np.nan] * 3], atol=1e-6)
    assert "model's output" in SERVED_REASONS[outputs["reason"][1]]
    strict = {name: values.numpy() for name, values in without_nan(outputs, keras.ops).items()}
    assert as_rest_reply(strict)["has_prediction"] == [True, False]
    assert not strict["has_epistemic"].any() and not strict["has_unfamiliarity"].any()


SESSION_LOADER = """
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


def test_the_session_loader_answers_the_warm_up_requests_without_this_package(study, exported, serve):
    replies = json.loads(python(SESSION_LOADER, exported))
    assert set(replies) == {"serving_default", "pixels"}
    expected = serve(sample_files(study.preprocessing))["probabilities"]
    np.testing.assert_allclose(replies["serving_default"], expected, atol=1e-5)
    assert "not a medical device" in (exported / "assets.extra" / "MODEL_CARD.md").read_text()


@pytest.mark.slow
def test_grouped_and_depthwise_convolutions_are_served_without_xla(tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Rescaling(1 / 64),
            layers.DepthwiseConv2D(3, depth_multiplier=2),
            layers.Conv2D(4, 3, groups=2, activation="relu", bias_initializer="ones"),
            layers.Conv2D(4, 3, groups=4, use_bias=False),
            layers.BatchNormalization(),
            uq.layers.MonteCarloDropout(0.2),
            layers.Conv2D(4, 3, groups=2, dilation_rate=2, bias_initializer="ones"),
            layers.SeparableConv2D(4, 3),
            layers.GlobalAveragePooling2D(),
            uq.layers.DenseFlipout(2),
        ]
    )
    version = uq.export(model, tmp_path, draws=2).path
    assert (version / "saved_model.pb").read_bytes().count(b"_XlaMustCompile") == 0
    expected = server_of(version)(sample_files(Preprocessing(16)))["probabilities"]
    # TensorFlow fuses and computes convolutions differently on processors where it does without oneDNN.
    replies = json.loads(python(SESSION_LOADER, version, TF_ENABLE_ONEDNN_OPTS="0"))
    np.testing.assert_allclose(replies["serving_default"], expected, atol=1e-5)


def test_a_version_replaces_nothing_even_if_its_number_is_taken_at_the_last_moment(tmp_path, monkeypatch):
    out, rename = tmp_path / "out", Path.rename
    save(out / "2" / "theirs.png")
    (out / "3").write_text("a file")

    def overtaken(stage, version):
        if version.name == "4":
            save(version / "theirs.png")
        return rename(stage, version)

    monkeypatch.setattr(Path, "rename", overtaken)
    assert exporting._add_version(save(tmp_path / "stage" / "ours.png").parent, out) == out / "5"
    files = sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file())
    assert files == ["2/theirs.png", "3", "4/theirs.png", "5/ours.png"]
    with pytest.raises(uq.InputError, match="is a file"):
        uq.export(FIXTURE_STUDY, out / "3")
    assert (out / "3").read_text() == "a file"


def operations_of(version):
    saved = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    functions = [
        each for each in saved.meta_graphs[0].graph_def.library.function if "restore" not in each.signature.name
    ]
    return {node.op for function in functions for node in function.node_def}


@pytest.mark.usefixtures("without_decoder")
def test_draws_too_large_to_store_are_made_again_and_no_export_has_a_mutable_state(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "_LARGEST_EXPORT", 0)
    (tmp_path / "7").mkdir()
    model, pixels = keras.Sequential([*everything_random().layers, keras.layers.Softmax()]), lesions(4)[0]
    expected = uq.predict(model, pixels)
    version = uq.export(model, tmp_path, preprocessing=Preprocessing(16)).path
    answer = answers(version, pixels)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["7", "8"] and answer["refer"].all()
    for name in ("probabilities", "epistemic"):
        np.testing.assert_allclose(answer[name], getattr(expected, name), atol=1e-6)
    assert not [op for op in operations_of(version) | operations_of(exported) if op.startswith(("Assign", "Random"))]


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
