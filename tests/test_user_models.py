"""Models that were built and trained without this package."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras.applications.imagenet_utils import preprocess_input
from scipy.special import softmax

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY
from tfp_uq.inference.sampler import Sampler
from tfp_uq.models.adapting import check_reloads, from_pixels, input_size, save_checked
from tfp_uq.workflows.calibrate.formats import load_user_model

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing stochastic")
SHAPE = (8, 8, 3)
PIXELS = np.random.default_rng(0).uniform(0, 255, (4, *SHAPE)).astype("float32")


@keras.saving.register_keras_serializable("user")
class Subclassed(keras.Model):
    def __init__(self, units, activation, **kwargs):
        super().__init__(**kwargs)
        self.settings = {"units": units, "activation": activation}
        self.decide = layers.Dense(units, activation)

    def get_config(self):
        return {**super().get_config(), **self.settings}

    def build(self, input_shape):
        self.decide.build((None, input_shape[-1]))

    def call(self, x):
        return self.decide(ops.tanh(ops.mean(x, axis=(1, 2)) / 255))


def subclassed(units, activation):
    model = Subclassed(units, activation)
    model(PIXELS)
    return model


def network(last, first=None, shape=SHAPE, seed=0):
    keras.utils.set_random_seed(seed)
    pixels = keras.Input(shape)
    x = layers.Conv2D(4, 3, activation="tanh")((first or layers.Rescaling(1 / 255))(pixels))
    return keras.Model(pixels, last(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))))


def chain(*steps):
    return lambda x: chain(*steps[1:])(steps[0](x)) if steps else x


def with_other_class(p):
    return ops.concatenate([1 - p, p], axis=-1)


def by_hand(x):
    return ops.exp(x) / ops.sum(ops.exp(x), axis=-1, keepdims=True)


ENDINGS = {
    "dense": lambda: layers.Dense(3, "softmax"),
    "sigmoid": lambda: layers.Dense(1, "sigmoid"),
    "layer": lambda: chain(layers.Dense(3), layers.Softmax(), layers.Dropout(0.5), layers.Identity()),
    "raw": lambda: chain(layers.Dense(2), ops.softmax, lambda x: ops.cast(x, "float32")),
    "squeezed": lambda: chain(layers.Dense(1), ops.sigmoid, lambda x: x[:, 0]),
    "lambda": lambda: chain(layers.Dense(2), layers.Lambda(keras.activations.softmax)),
    "nested": lambda: keras.Sequential([keras.Sequential([layers.Dense(3), layers.Activation("softmax")])]),
    "conv": lambda: chain(layers.Reshape((1, 1, 4)), layers.Conv2D(3, 1, activation="softmax"), layers.Flatten()),
    "twice": lambda: chain(layers.Dense(3, "softmax"), layers.Softmax()),
    "averaged": lambda: lambda x: layers.Average()([layers.Dense(1, "sigmoid")(x) for _ in range(2)]),
    "paired": lambda: chain(layers.Dense(1, "sigmoid"), with_other_class),
    "by hand": lambda: chain(layers.Dense(3), by_hand),
}


def own_probabilities(model, pixels=PIXELS):
    p = np.reshape(model(pixels), (len(pixels), -1))
    return np.hstack([1 - p, p]) if p.shape[1] == 1 else p


def answers(model, **options):
    return uq.predict(model, PIXELS, **options).probabilities


@pytest.mark.parametrize("name", ENDINGS)
def test_a_last_softmax_or_sigmoid_is_applied_once(name, tmp_path):
    model = network(ENDINGS[name]())
    expected, config = pytest.approx(own_probabilities(model), abs=1e-4), model.to_json()
    assert answers(model) == expected
    assert answers(uq.models.to_bayesian(model, num_examples=8, delta=1e-5), draws=2) == expected
    dropping = from_pixels(uq.models.to_mc_dropout(model), SHAPE)
    assert softmax(dropping(PIXELS), axis=1) == expected

    adapted = from_pixels(model, SHAPE)
    assert list(map(id, adapted.weights)) == list(map(id, model.weights))
    adapted.save(tmp_path / "model.keras")
    again = load_user_model(tmp_path / "model.keras")
    assert softmax(again(PIXELS), axis=1) == expected and answers(again) == expected
    assert own_probabilities(model) == expected and model.to_json() == config


def test_logits_are_left_as_they_are():
    small = {"kernel_initializer": keras.initializers.Constant(0.01), "bias_initializer": "ones"}
    model = network(chain(layers.Dense(1, **small), lambda x: x / 2))  # always between 0 and 1
    assert uq.predict(model, PIXELS).logits[0, :, 1:] == pytest.approx(np.array(model(PIXELS)))
    model = network(layers.Dense(3, "log_softmax"))
    assert answers(from_pixels(model, SHAPE)) == pytest.approx(np.exp(model(PIXELS)), abs=1e-6)


@pytest.mark.parametrize(("units", "activation"), [(3, "softmax"), (1, "sigmoid"), (1, None)])
def test_a_subclassed_model_is_judged_by_its_outputs(units, activation, tmp_path):
    model = subclassed(units, activation)
    if activation is None:
        model.set_weights([np.full((3, 1), 0.1), np.full(1, 0.5)])  # a logit that looks like a probability
    expected = own_probabilities(model if activation else lambda x: ops.sigmoid(model(x)))
    adapted = from_pixels(model, SHAPE)
    with pytest.warns(UserWarning, match="your own Subclassed"):
        save_checked(adapted, tmp_path / "model.keras")
    assert input_size(model) == (8, 8)
    for each in (model, adapted):
        assert answers(each) == pytest.approx(expected, abs=1e-6)


def test_outputs_that_are_not_one_class_among_several_are_refused():
    several = network(layers.Dense(3, "sigmoid"))
    for model in (several, subclassed(3, "sigmoid")):
        for road in (answers, lambda model: from_pixels(model, SHAPE), lambda model: uq.models.ensemble([model] * 2)):
            with pytest.raises(uq.InputError, match="sigmoid for each of its 3"):
                road(model)
    with pytest.warns(UserWarning, match="train the converted"):
        converted = uq.models.to_bayesian(several, num_examples=8)
    assert np.array(ops.sigmoid(converted(PIXELS))) == pytest.approx(np.array(several(PIXELS)), abs=1e-6)
    with pytest.raises(uq.InputError, match="always gives 1"):
        answers(network(layers.Dense(1, "softmax")))


def test_an_old_studys_model_answers_as_its_policy_expects():
    pixels = keras.Input(SHAPE, name="pixels")
    model = keras.Model(pixels, network(ENDINGS["lambda"]())(pixels), name="converted")
    assert uq.predict(model, PIXELS).logits[0] == pytest.approx(np.array(model(PIXELS)))


def test_an_ensemble_averages_the_members_probabilities():
    members = [network(ENDINGS["dense"]()), network(ENDINGS["by hand"](), seed=1), subclassed(3, "softmax")]
    expected = pytest.approx(np.mean([member(PIXELS) for member in members], axis=0), abs=1e-5)
    assert answers(uq.models.ensemble(members)) == expected


def test_maps_and_features_come_from_behind_a_saturated_sigmoid():
    def saturated(*after):
        return network(chain(layers.Dense(1, kernel_initializer=keras.initializers.Constant(-500.0)), *after))

    plain = saturated()
    expected = uq.explain(plain, PIXELS).mean
    assert expected.max() == pytest.approx(1) and np.abs(plain(PIXELS)).min() > 20
    features = Sampler(plain, 1, 0)(PIXELS, with_features=True)[1]
    hidden = saturated(layers.Lambda(lambda x: ops.sigmoid(2 * x)))
    for model in (saturated(layers.Activation("sigmoid")), from_pixels(saturated(ops.sigmoid), SHAPE), hidden):
        assert uq.explain(model, PIXELS).mean == pytest.approx(expected, abs=1e-4)
        assert Sampler(model, 1, 0)(PIXELS, with_features=True)[1] == pytest.approx(features)


@pytest.mark.parametrize("pixels", ["0-255", "0-1", "signed", "caffe", "torch"])
def test_pixels_reach_the_model_on_its_scale(pixels, tmp_path):
    model = network(layers.Dense(2), layers.Rescaling(0.01), (None, None, 3))
    plain = {"0-255": PIXELS, "0-1": PIXELS / 255}
    given = plain[pixels] if pixels in plain else preprocess_input(PIXELS.copy(), mode=pixels.replace("signed", "tf"))
    from_pixels(model, SHAPE, pixels).save(tmp_path / "model.keras")
    assert np.array(load_user_model(tmp_path / "model.keras")(PIXELS)) == pytest.approx(
        np.array(model(given)), abs=1e-5
    )
    assert input_size(model) is None


def test_grey_named_and_fixed_batch_inputs_are_fed():
    for shape in ((8, 8), (8, 8, 1)):
        model = keras.Sequential([keras.Input(shape, batch_size=4), layers.Flatten(), layers.Dense(2, "softmax")])
        expected = np.array(model(PIXELS.mean(axis=-1).reshape(4, *shape) / 255))
        adapted = from_pixels(model, SHAPE, "0-1")
        assert uq.predict(adapted, PIXELS[:3]).probabilities == pytest.approx(expected[:3], abs=1e-5)
    with pytest.raises(uq.InputError, match="grey"):
        from_pixels(model, SHAPE, "caffe")
    inner, image = network(ENDINGS["dense"]()), keras.Input(SHAPE, name="image")
    named = keras.Model({"image": image}, {"label": inner(image)})
    assert softmax(from_pixels(named, SHAPE)(PIXELS), axis=1) == pytest.approx(np.array(inner(PIXELS)), abs=1e-6)


def test_what_is_no_image_classifier_is_refused():
    model, image = network(layers.Dense(2)), keras.Input(SHAPE)
    for given, cause in (
        ((model, (9, 8, 3)), "--size"),
        ((model, SHAPE, "Torch"), "Did you mean 'torch'"),
        ((keras.Sequential([layers.Dense(2)]), SHAPE), "does not know its input"),
        ((keras.Sequential([keras.Input((3, 8, 8)), layers.Flatten()]), SHAPE), "1 or 3 channels"),
        ((keras.Model(image, layers.Conv2D(2, 1)(image)), SHAPE), r"It gives \(8, 8, 2\)"),
        ((keras.Model(image, [model(image), model(image)]), SHAPE), "one output"),
        ((keras.Model([image, keras.Input((1,))], model(image)), SHAPE), "one input"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            from_pixels(*given)


def test_a_study_in_place_of_a_model_is_answered_with_the_way_out():
    study, models = uq.Study.load(FIXTURE_STUDY), uq.models
    for use in (uq.explain, uq.predict, models.to_laplace, lambda model, _: models.to_mc_dropout(model)):
        with pytest.raises(uq.InputError, match=r"pass `study\.model`"):
            use(study, PIXELS)


def test_a_fitted_model_leaves_its_loss_and_optimiser_behind(tmp_path):
    def own_loss(truth, logits):
        return ops.mean(logits**2, axis=-1)

    model = network(layers.Dense(2), first=keras.applications.resnet.preprocess_input)
    model.compile("adam", own_loss)
    model.save(tmp_path / "mine.keras")
    for each in (model, load_user_model(tmp_path / "mine.keras")):
        adapted = from_pixels(each, SHAPE)
        adapted.save(tmp_path / "model.keras")
        check_reloads(adapted, tmp_path / "model.keras")
        assert b"own_loss" not in zipfile.ZipFile(tmp_path / "model.keras").read("config.json")
    with pytest.raises(uq.InputError, match="answers differently"):
        check_reloads(from_pixels(network(layers.Dense(2), seed=1), SHAPE), tmp_path / "model.keras")


def test_a_file_that_cannot_be_loaded_safely_names_its_cause(tmp_path):
    class Unregistered(layers.Layer):
        def call(self, x):
            return x

    def saved(name, first=None):
        network(layers.Dense(2), first).save(tmp_path / name)
        return tmp_path / name

    (tmp_path / "cut.keras").write_bytes(saved("whole.keras").read_bytes()[:2000])
    with zipfile.ZipFile(tmp_path / "empty.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({}))
    with_code = saved("code.keras", layers.Lambda(lambda x: x / 255))
    for path, cause in (
        (tmp_path / "none.keras", "no such file"),
        (tmp_path / "cut.keras", "damaged"),
        (tmp_path / "empty.keras", "damaged|not a model"),
        (tmp_path, "not the folder of a SavedModel"),
        (with_code, "Lambda layer's"),
        (saved("custom.keras", Unregistered()), "uses 'Unregistered'"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            load_user_model(path)

    class Unsavable(Unregistered):
        def __init__(self, table):
            super().__init__()

    with pytest.raises(uq.InputError, match=r"get_config.*Unsavable\)"):
        save_checked(network(layers.Dense(2), Unsavable(np.ones(2))), tmp_path / "model.keras")


def test_conversion_keeps_raw_ops_and_what_was_frozen():
    base = keras.Sequential([keras.Input(SHAPE), layers.Conv2D(3, 1), layers.BatchNormalization()], name="base")
    base.trainable = False
    first = chain(keras.applications.resnet.preprocess_input, layers.Lambda(lambda x: x / 99), lambda x: x + base(x))
    model = network(layers.Dense(2), first)
    for convert, trained in (
        (lambda model: uq.models.to_bayesian(model, num_examples=8), 8),
        (lambda model: uq.models.to_bayesian(model, num_examples=8, layers="last"), 4),
        (uq.models.to_mc_dropout, 4),
    ):
        converted = convert(model)
        assert np.array(converted(PIXELS)) == pytest.approx(np.array(model(PIXELS)), abs=1e-5)
        assert len(converted.trainable_weights) == trained and not converted.get_layer("base").trainable
        assert not set(map(id, converted.weights)) & set(map(id, model.weights))
    assert len(model.trainable_weights) == 4
