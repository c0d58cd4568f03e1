"""Last-layer Laplace. These run on the JAX backend too."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import optimize, special
from statsmodels.discrete.discrete_model import Logit

import tfp_uq as uq
from tests.helpers import lesions
from tfp_uq.inference.sampler import Sampler
from tfp_uq.layers import curvature
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.layers.randomness import find_layers
from tfp_uq.models.adapting import from_pixels
from tfp_uq.models.conversion import cross_fitted
from tfp_uq.models.transfer import feature_head, joined

numpy = ops.convert_to_numpy
FEATURES = (np.random.default_rng(0).normal(size=(600, 3)) @ np.triu(np.ones((3, 3)))).astype("float32")
DESIGN = np.c_[FEATURES, np.ones(600)]
IMAGES, LABELS, _ = lesions(24)
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def linear(units, *after, activation=None, width=3):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((width,)), layers.Dense(units, activation, bias_initializer="normal"), *after])


def posterior(model):
    (layer,) = find_layers(model, DenseLaplace)
    return layer.gaussian()


def precision(model):
    gaussian = posterior(model)
    units = np.eye(gaussian.mean.size).reshape(-1, *gaussian.mean.shape)
    return np.array([gaussian.precision_times(unit).ravel() for unit in units])


def hessian(weights, temperature=1.0):
    """Of the summed cross-entropy, by differences of its gradient."""

    def gradient(flat):
        return (DESIGN.T @ special.softmax(DESIGN @ flat.reshape(weights.shape) / temperature, axis=1)).ravel()

    steps, flat = 1e-5 * np.eye(weights.size), weights.ravel()
    return np.array([gradient(flat + step) - gradient(flat - step) for step in steps]) / 2e-5 / temperature


def test_the_precision_is_a_logistic_regressions_exact_hessian():
    labels = np.random.default_rng(1).random(600) < special.expit(FEATURES @ [1, -1, 0.5])
    fitted = Logit(labels, DESIGN).fit(disp=False)
    model = linear(1, activation="sigmoid")
    model.set_weights([fitted.params[:3, None], fitted.params[3:]])
    laplace = uq.models.to_laplace(model, (FEATURES, labels), prior_precision=1e-6)
    assert np.linalg.inv(precision(laplace)) == pytest.approx(fitted.cov_params(), abs=1e-6)
    assert posterior(laplace).mean[:, 0] == pytest.approx(fitted.params, abs=1e-6)


@pytest.mark.parametrize(
    ("units", "options", "temperature"), [(2, {}, 1), (3, {}, 1), (3, {}, 2), (2, {"structure": "full"}, 1)]
)
def test_the_precision_is_the_hessian_plus_the_prior(units, options, temperature):
    model = linear(units, layers.Rescaling(1 / temperature), layers.Softmax())
    laplace = uq.models.to_laplace(model, FEATURES, prior_precision=2, **options)
    exact = hessian(np.vstack(model.get_weights()).astype(float), temperature) + 2 * np.eye(4 * units)
    assert precision(laplace) == pytest.approx(exact, abs=1e-3)


def test_kronecker_factors_are_exact_where_all_cases_are_as_sure():
    model = linear(3)
    model.set_weights([np.zeros((3, 3)), np.array([1.0, 0.0, -2.0])])
    laplace = uq.models.to_laplace(model, FEATURES, prior_precision=2, structure="kronecker")
    assert posterior(laplace).curvature.rows.shape == (4, 4)
    assert precision(laplace) == pytest.approx(hessian(posterior(laplace).mean) + 2 * np.eye(12), abs=1e-3)


def test_fewer_cases_than_features_are_kept_exactly():
    features = np.random.default_rng(0).normal(size=(4, 9))[[0, 1, 2, 3, 3]]
    small, full = (uq.models.to_laplace(linear(2, width=9), features, structure=each) for each in (None, "full"))
    assert posterior(small).curvature.rows.shape == (10, 4)
    assert precision(small) == pytest.approx(precision(full), abs=1e-5)


def test_a_very_wide_layer_keeps_its_main_directions(monkeypatch):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(1500, 4)) @ rng.normal(size=(4, 40)) + rng.normal(0, 0.1, (1500, 40))) / 4
    model = linear(2, width=40)
    exact = uq.models.to_laplace(model, features)
    monkeypatch.setattr(curvature, "_MOST_EXACT_FEATURES", 20)
    monkeypatch.setattr(curvature, "_KEPT_DIRECTIONS", 6)
    small = uq.models.to_laplace(model, (features[at : at + 300] for at in range(0, 1500, 300)))
    assert posterior(small).curvature.rows.shape == (41, 6)
    assert posterior(small).prior_precision == pytest.approx(posterior(exact).prior_precision, rel=0.1)
    assert np.trace(precision(small)) == pytest.approx(np.trace(precision(exact)), rel=0.01)
    found, expected = (uq.predict(each, features[:50]).epistemic for each in (small, exact))
    assert np.median(np.abs(found / expected - 1)) < 0.1


def test_the_prior_has_the_greatest_marginal_likelihood():
    laplace = uq.models.to_laplace(linear(3), FEATURES)
    weights = posterior(laplace).mean
    exact = hessian(weights)

    def cost(prior):
        return prior * np.sum(weights**2) - 12 * np.log(prior) + np.linalg.slogdet(exact + prior * np.eye(12))[1]

    best = optimize.minimize_scalar(cost, bounds=(0.01, 100)).x
    assert posterior(laplace).prior_precision == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("structure", ["full", "kronecker"])
def test_draws_are_mirrored_and_have_the_posteriors_covariance(structure):
    model = linear(3)
    laplace = uq.models.to_laplace(model, FEATURES[:30], structure=structure)
    drawn = numpy(Sampler(laplace, 600, 0).stacked_draws()[0]).reshape(600, 12) - posterior(laplace).mean.ravel()
    assert drawn[::2] == pytest.approx(-drawn[1::2], abs=1e-5)
    white = drawn @ np.linalg.cholesky(precision(laplace))
    assert white.T @ white / 600 == pytest.approx(np.eye(12), abs=0.3)
    assert white.var() == pytest.approx(1, abs=0.08)


def test_less_data_leaves_more_epistemic_uncertainty():
    some, all_of_it = (uq.models.to_laplace(linear(2), FEATURES[:count]) for count in (60, 600))
    assert uq.predict(some, FEATURES).epistemic.mean() > 4 * uq.predict(all_of_it, FEATURES).epistemic.mean()


def cnn(*last):
    keras.utils.set_random_seed(0)
    first = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3, strides=2), layers.BatchNormalization()]
    return keras.Sequential([keras.Input((16, 16, 3)), *first, layers.GlobalAveragePooling2D(keepdims=True), *last])


MODELS = {
    "softmax": lambda: cnn(layers.Flatten(), layers.Dense(3, "softmax", use_bias=False)),
    "convolution": lambda: cnn(layers.Conv2D(2, 1, activation="log_softmax"), layers.Flatten()),
    "adapted": lambda: from_pixels(cnn(layers.Flatten(), layers.Dense(1, "sigmoid")), (16, 16, 3)),
    "flips": lambda: uq.models.compact_cnn((16, 16, 3), 2, num_examples=24, width=0.1, test_flips=True),
    "head": lambda: joined(cnn(layers.Flatten()), feature_head((4,), 3, num_examples=24, deterministic=True)),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_mean_changes_and_the_posterior_is_saved(name, tmp_path):
    model, images = MODELS[name](), IMAGES.astype("float32")
    before, outputs = model.get_weights(), numpy(model(images))
    laplace = uq.models.to_laplace(model, uq.data.load(IMAGES, LABELS))
    means = numpy(laplace(images, training=False))
    assert (special.softmax(means, axis=1) if name == "softmax" else means) == pytest.approx(outputs, abs=1e-5)
    assert all(map(np.array_equal, before, model.get_weights())) and not find_layers(model, DenseLaplace)
    assert not set(map(id, model.weights)) & set(map(id, laplace.weights))

    laplace.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    first = uq.predict(laplace, images, draws=4)
    assert first.epistemic.min() > 0
    assert uq.predict(again, images[3:4], draws=4).logits == pytest.approx(first.logits[:, 3:4], abs=1e-4)
    assert not Sampler(again, 2, 0).graph.draws_maps or name == "convolution"


def test_every_form_of_data_gives_one_posterior():
    model = MODELS["softmax"]()
    expected = precision(uq.models.to_laplace(model, IMAGES))
    batches = ({"image": IMAGES[at : at + 5], "label": LABELS[at : at + 5]} for at in range(0, 24, 5))
    for training in (uq.data.load(IMAGES, LABELS), (IMAGES, LABELS), batches):
        assert precision(uq.models.to_laplace(model, training)) == pytest.approx(expected, abs=1e-4)
    assert precision(uq.models.to_laplace(uq.models.to_laplace(model, IMAGES[:2]), IMAGES)) == pytest.approx(expected)


@pytest.mark.skipif(not ON_TENSORFLOW, reason="explaining needs TensorFlow")
def test_cross_fitted_heads_are_explained():
    trunk = cnn(layers.Flatten())
    features = numpy(trunk(IMAGES.astype("float32")))
    heads = [uq.models.to_laplace(linear(2, width=4), features[part::2]) for part in range(2)]
    model = joined(trunk, cross_fitted(heads))
    logits, read = Sampler(model, 4, 0)(IMAGES.astype("float32"), with_features=True)
    assert logits[2:].mean(axis=0) == pytest.approx(numpy(heads[1](features)), abs=1e-4)
    assert read == pytest.approx(features, abs=1e-6)
    assert uq.explain(model, IMAGES[:2], draws=4).spread.max() > 0


def test_what_has_no_last_layer_posterior_is_refused():
    maps = keras.Sequential([keras.Input((16, 16, 3)), layers.Conv2D(2, 1), layers.GlobalAveragePooling2D()])
    for model, training, options, cause in (
        (uq.models.ensemble([linear(2), linear(2)]), FEATURES, {}, "each member"),
        (linear(2, activation="tanh"), FEATURES, {}, "not linear"),
        (linear(2, activation="sigmoid"), FEATURES, {}, "sigmoid for each"),
        (maps, IMAGES, {}, "reads a map"),
        (linear(2), FEATURES[:0], {}, "no training images"),
        (linear(2), "images", {}, "data.load"),
        (linear(2), FEATURES[:, :2], {}, "shaped"),
        (linear(2), FEATURES * np.nan, {}, "NaN"),
        (linear(2), FEATURES, {"prior_precision": 0}, "positive"),
        (linear(2), FEATURES, {"structure": "diagonal"}, "kronecker"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            uq.models.to_laplace(model, training, **options)
