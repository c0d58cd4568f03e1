"""What an export must share with `predict`, and the check that it does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from keras import layers, ops

import tfp_uq as uq
from tests.exporting import without_decoder  # noqa: F401 - a fixture
from tfp_uq.data.units import forms_of
from tfp_uq.exports import answering, checking, savedmodel
from tfp_uq.exports.checking import unsaturated_cases
from tfp_uq.exports.destination import FORMATS
from tfp_uq.exports.groups import group_indices
from tfp_uq.exports.runtime import open_session
from tfp_uq.exports.writing import served_model
from tfp_uq.layers.resize import Resize

pytestmark = pytest.mark.usefixtures("without_decoder")
pytest.importorskip("tf2onnx")


def steep(bias=-200.0):
    """It is unsure only where red is 100 above green, give or take 1."""
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D(), layers.Dense(1)])
    model.set_weights([np.array([[2], [-2], [0]]), np.array([bias])])
    return model


def test_the_check_finds_images_of_which_a_steep_model_is_unsure():
    images = unsaturated_cases(served_model(steep(), None, None, 1, 0))
    assert abs(np.mean(images[0, ..., 0] - images[0, ..., 1]) - 100) < 1.1


@pytest.mark.parametrize("kind", FORMATS)
def test_a_wrong_logit_is_found_though_the_model_is_sure_of_every_image(kind, tmp_path, monkeypatch):
    observation = answering.Observation
    monkeypatch.setattr(answering, "Observation", lambda logits, *rest: observation(logits + np.float32([0, 2]), *rest))
    with pytest.raises(uq.InputError, match=r"discarded.*logits differ by 2\b"):
        uq.export(steep(-600), tmp_path, format=kind)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_fault_after_the_logits_is_found(tmp_path, monkeypatch):
    decide = savedmodel.decide
    monkeypatch.setattr(
        savedmodel, "decide", lambda policy, seen: decide(policy, seen._replace(logits=seen.logits * 2))
    )
    with pytest.raises(uq.InputError, match=r"discarded.*probabilities differ"):
        uq.export(steep(), tmp_path)


def test_a_model_with_noise_of_its_own_is_discarded(tmp_path):
    keras.utils.set_random_seed(0)
    noisy = layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), output_shape=(1,))
    with pytest.raises(uq.InputError, match="discarded"):
        uq.export(keras.Sequential([keras.Input((8, 8, 3)), steep(), noisy]), tmp_path)
    assert not list(tmp_path.iterdir())


def test_onnx_computes_the_ops_that_its_converter_lacks():
    from tfp_uq.exports.converting import converted

    steps = {
        "gelu": layers.Activation("gelu"),
        "celu": layers.Activation("celu"),
        "log1p": lambda x: ops.log1p(x * x),
        "grouped": layers.Conv2D(4, 3, groups=2, dilation_rate=2, activation="relu"),
    }
    for method in ("bilinear", "bicubic", "lanczos3", "area"):
        steps[method] = layers.Resizing(7, 23, method)
        steps[f"{method}_antialiased"] = layers.Resizing(23, 7, method, antialias=True)
    images = np.random.default_rng(0).normal(size=(2, 16, 12, 4)).astype("float32")
    expected = [step(images) for step in steps.values()]
    spec = tf.TensorSpec((None, *images.shape[1:]), name="x")
    model = converted(lambda x: {name: step(x) for name, step in steps.items()}, spec)
    found = open_session(model.SerializeToString()).run(list(steps), {"x": images})
    for name, ours, theirs in zip(steps, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=name)
    with pytest.raises(uq.InputError, match="op Digamma"):
        converted(lambda x: {"y": tf.math.digamma(x)}, spec)


def test_resizing_inside_a_model_is_keras_own_and_runs_under_xla():
    images = np.random.default_rng(0).uniform(0, 255, (2, 16, 40, 3)).astype("float32")
    expected = layers.Resizing(28, 15, antialias=True)(images)
    np.testing.assert_allclose(tf.function(Resize((28, 15)), jit_compile=True)(images), expected, atol=1e-3)


GROUPS = ["Gießen", "North Wing", "1", "120", "-3", "Việt", "서울", "ΟΔΟΣ", "1.5", "7.000", "ﬁve", "=a"]
SPELLINGS = [
    *("GIESSEN", "gieẞen", " north\u00a0\twing ", "NorthWing", "\ufeffnorth wing", "\uff11", "1.0", "1,00", "1.000"),
    *("01", "1.0000", "1.20E+02", "1.2e+02", "0.120e+03", "1e+00", "\u22123.0", "'-3", "'=A", "1.50", "7", "7.000"),
    *("VIE\u0302\u0323T", "Viet", "\u1109\u1165\u110b\u116e\u11af", "οδος", "οδοσ", "FIVE", "", "n/a", "北", "1北"),
]


@pytest.fixture(scope="module")
def find():
    traced = tf.function(lambda names: group_indices(GROUPS, names), autograph=False)
    return traced.get_concrete_function(tf.TensorSpec((None,), tf.string))


@given(st.lists(st.text("0127.,eE+- '\u22123", max_size=9), min_size=1))
@example(GROUPS + SPELLINGS)
@example([""])
def test_a_graph_finds_a_group_as_predict_does(find, names):
    known = list(forms_of(GROUPS))
    expected = [known.index(form) if form in known else len(known) for form in forms_of(names)]
    assert list(zip(names, find(tf.constant(names)).numpy(), strict=True)) == list(zip(names, expected, strict=True))


def test_draws_that_split_evenly_are_a_tie_that_rounding_may_decide():
    tied = uq.Predictions(np.array([[[40.0, 0, 0], [40, 0, 0]], [[0, 40, 0], [30, 0, 0]]]))
    assert checking.is_tied(tied.task, tied.probabilities).tolist() == [True, False]
