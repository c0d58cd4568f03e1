"""Models that Keras 2 or TensorFlow saved. Each is held to the answers of the library that made it."""

import base64
import shutil

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as old

import tfp_uq as uq
from tests.exporting import without_decoder  # noqa: F401 - a fixture
from tests.helpers import lesions
from tfp_uq.structure.frozen_graph import INPUT, OUTPUT, FrozenGraph
from tfp_uq.workflows.calibrate.formats import format_of, load_user_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(nothing stochastic|HDF5 file)")
PIXELS = lesions(5)[0].astype("float32")


def network(first=None, units=3, activation="softmax", groups=1):
    old.utils.set_random_seed(0)
    images, layers = old.Input((16, 16, 3)), old.layers
    base = [layers.Conv2D(4, 3, activation="tanh"), layers.BatchNormalization(moving_mean_initializer="normal")]
    x = layers.DepthwiseConv2D(3)(old.Sequential(base)((first or layers.Rescaling(1 / 64, -2))(images)))
    x = layers.GlobalAveragePooling2D()(
        layers.Conv2D(4, 3, groups=groups, activation="relu", bias_initializer="ones")(x)
    )
    return old.Model(images, layers.Dense(units, activation, bias_initializer="normal")(layers.Dropout(0.3)(x)))


def saved_function(folder, function, *specs):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs or [tf.TensorSpec((None, 16, 16, 3))], autograph=False)
    tf.saved_model.save(module, str(folder), {"classify": module.serve})
    return folder


@pytest.mark.parametrize(("saved", "renamed"), [("a.h5", "a.h5"), ("a.keras", "a.keras"), ("a.h5", "early.keras")])
def test_a_keras_2_file_becomes_keras_3_layers(saved, renamed, tmp_path):
    (model := network()).save(tmp_path / saved)
    path = (tmp_path / saved).rename(tmp_path / renamed)
    loaded = load_user_model(path)
    assert np.array(loaded(PIXELS)) == pytest.approx(model(PIXELS).numpy(), abs=1e-5)
    assert uq.models.to_mc_dropout(loaded) and "trusts its author" in format_of(path).trust


def test_a_layer_that_keras_3_computes_otherwise_is_not_rebuilt_though_the_model_is_sure():
    def sure(layer, **options):
        images = old.Input((16, 16, 3))
        x = old.layers.GlobalAveragePooling2D()(layer(old.layers.Rescaling(1 / 64, -3)(images), **options))
        return old.Model(images, old.layers.Dense(2, "softmax", bias_initializer=lambda *_, **__: [0.0, 40.0])(x))

    for layer, is_rebuilt in ((old.layers.Activation("hard_sigmoid"), False), (old.layers.LeakyReLU(0.1), True)):
        loaded = load_user_model(model := sure(layer))
        assert (FrozenGraph not in map(type, loaded.layers)) == is_rebuilt
        assert np.log(np.array(loaded(PIXELS))) == pytest.approx(np.log(model(PIXELS).numpy()), abs=1e-4)
    assert uq.models.to_mc_dropout(load_user_model(sure(old.layers.Dropout(0.5), training=True)))


def test_keras_3s_own_hdf5_file_is_loaded_in_safe_mode(tmp_path):
    layers = [keras.Input((16, 16, 3)), keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(2)]
    (model := keras.Sequential(layers)).save(tmp_path / "a.h5")
    assert np.array_equal(load_user_model(tmp_path / "a.h5")(PIXELS), model(PIXELS))
    assert "safe mode" in format_of(tmp_path / "a.h5").trust


def test_raw_ops_of_keras_2_are_kept_as_a_graph_that_gives_the_same_maps(tmp_path):
    (model := network(lambda images: images / 64 - 2)).save(tmp_path / "a.h5")
    graph, layers = load_user_model(tmp_path / "a.h5"), load_user_model(network())
    assert [type(layer) for layer in graph.layers] == [FrozenGraph, FrozenGraph, keras.layers.Dense]
    assert np.array(graph(PIXELS)) == pytest.approx(model(PIXELS).numpy(), abs=1e-5)
    assert uq.explain(graph, PIXELS).mean == pytest.approx(uq.explain(layers, PIXELS).mean, abs=1e-4)


@pytest.mark.usefixtures("without_decoder")
def test_a_saved_model_becomes_a_study_that_stands_alone_and_exports(tmp_path, cli):
    model = network(old.layers.Lambda(lambda images: images / 64 - 2), 1, "sigmoid", groups=2)
    model.save(tmp_path / "mine")
    images, expected = lesions(120)[0], model(PIXELS).numpy()[:, 0]
    risks = model(images).numpy()[:, 0]
    np.savez(tmp_path / "cases.npz", images=images, labels=risks > np.median(risks))
    options = ["--posterior", "laplace", "--keep", 1, "--draws", 2, "--out", tmp_path / "study"]
    status, printed = cli("calibrate", tmp_path / "mine", tmp_path / "cases.npz", *options)
    assert status == 0 and "SavedModel, which is a program" in printed, printed
    shutil.rmtree(tmp_path / "mine")
    study = uq.Study.load(tmp_path / "study")
    assert np.array(keras.ops.softmax(study.model(PIXELS)))[:, 1] == pytest.approx(expected, abs=1e-5)
    assert study.predict(PIXELS).epistemic.min() > 0 and study.model.layers[1].layers[0].shape == (10, 10, 4)
    for kind in ("savedmodel", "onnx"):
        assert uq.export(study, tmp_path / kind, format=kind).largest_difference < 1e-4


@pytest.mark.parametrize(
    "spec",
    [tf.TensorSpec((None, None, None, 3)), tf.TensorSpec((1, 16, 16, 3)), tf.TensorSpec((None, 16, 16, 3), tf.uint8)],
    ids=["any size", "batches of one", "bytes"],
)
def test_any_graph_from_images_to_a_row_is_taken(spec, tmp_path):
    def classify(images):
        logits = tf.reduce_mean(tf.cast(images, tf.float32), (1, 2)) / 100
        return {"class": tf.argmax(logits, 1), "scores": tf.nn.softmax(logits)}

    model = load_user_model(saved_function(tmp_path, classify, spec))
    assert uq.predict(model, PIXELS).probabilities == pytest.approx(classify(PIXELS)["scores"].numpy(), abs=1e-5)


def test_a_saved_model_that_is_no_plain_classifier_is_refused(tmp_path):
    def pooled(images):
        return tf.reduce_mean(images, (1, 2))

    spec = tf.TensorSpec((1, 16, 16, 3))
    for number, (cause, *function) in enumerate(
        [
            ("RandomUniform", lambda images: pooled(images) + tf.random.uniform([3])),
            ("one output", lambda images: (pooled(images), pooled(-images))),
            ("one input", lambda images, age: pooled(images) + age, spec, tf.TensorSpec(())),
            ("as string", lambda files: tf.strings.length(files), tf.TensorSpec((None,), tf.string)),
            ("`None` for that length", lambda images: tf.reshape(pooled(images), (1, 3)), spec),
        ]
    ):
        with pytest.raises(uq.InputError, match=cause):
            load_user_model(saved_function(tmp_path / str(number), *function))
    (tmp_path / "0" / "saved_model.pb").write_bytes(b"cut")
    for path, cause in (
        (tmp_path / "0", "damaged"),
        (tmp_path, "Give .*4"),
        (tmp_path / "0" / "saved_model.pb", "Give"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            load_user_model(path)


def test_a_keras_2_file_that_cannot_be_used_names_its_cause(tmp_path):
    class Mine(old.layers.Layer):
        pass

    for suffix in (".h5", ".keras"):
        for first, cause in ((old.layers.Lambda(lambda x: x), "Lambda layer's code"), (Mine(), "uses 'Mine'")):
            old.Sequential([old.Input((16, 16, 3)), old.Sequential([first])]).save(path := tmp_path / f"a{suffix}")
            with pytest.raises(uq.InputError, match=f"{cause}.*save it as a SavedModel"):
                load_user_model(path)
    (model := network()).save_weights(tmp_path / "weights.h5")
    model.save(tmp_path / "whole.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "whole.h5").read_bytes()[:3000])
    with h5py.File(tmp_path / "whole.h5", "r+") as file:
        del file["model_weights"]
    for name, cause in (("weights.h5", "at most its weights"), ("cut.h5", "damaged"), ("whole.h5", "damaged")):
        with pytest.raises(uq.InputError, match=f"{name}.*{cause}"):
            load_user_model(tmp_path / name)


@pytest.mark.parametrize("op", ["ReadFile", "MatchingFiles", "ImmutableConst", "PyFuncStateless"])
def test_a_stored_graph_holds_only_arithmetic(op):
    graph = tf.compat.v1.GraphDef()
    graph.node.add(name=INPUT, op="Placeholder")
    graph.library.function.add().node_def.add(name=OUTPUT, op=op)
    with pytest.raises(uq.InputError, match=op):
        FrozenGraph(base64.b64encode(graph.SerializeToString()).decode(), [2])
