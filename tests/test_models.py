import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import TINY, lesions
from tfp_uq.layers.randomness import RandomSource, find_layers

IMAGES = lesions(6)[0].astype("float32")


def trainable(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def test_parameter_counts_are_the_papers():
    shape = (50, 50, 3)
    assert trainable(uq.models.bayesian_cnn(shape, 2, num_examples=1)) == 1_855_364
    assert trainable(uq.models.modified_bayesian_cnn(shape, 2, num_examples=1)) == 1_114_372 + 2 * 256
    assert trainable(uq.models.bayesian_cnn(shape, 2, num_examples=1, deterministic=True)) == 1_855_364 // 2
    bucan = uq.models.bucan((224, 224, 3), 5, num_examples=1)
    assert trainable(bucan) - trainable(bucan.get_layer("logits")) == 3_346_300


@pytest.mark.parametrize("size", [(8, 8), (28, 28), (35, 36), (36, 36), (51, 97), (224, 224), (8, 300)])
def test_any_size_works_without_more_parameters(size):
    model = uq.models.modified_bayesian_cnn((*size, 1), 7, num_examples=1, **TINY)
    assert model(np.zeros((1, *size, 1))).shape == (1, 7)
    assert trainable(model) <= trainable(uq.models.modified_bayesian_cnn((50, 50, 1), 7, num_examples=1, **TINY))


def test_the_kl_weight_is_beta_over_the_number_of_examples():
    model = uq.models.modified_bayesian_cnn((8, 8, 3), 2, num_examples=200, beta=0.5, **TINY)
    assert {layer.kl_weight for layer in find_layers(model, uq.layers.BayesianLayer)} == {0.0025}


@pytest.mark.parametrize(
    ("ablation", "has", "lacks"),
    [
        ({"swirl": "convolution"}, "FeedbackAttention", "SwirlAttention"),
        ({"swirl": "spatial"}, "SpatialAttention", "SwirlAttention"),
        ({"feedback": "convolution"}, "SwirlAttention", "FeedbackAttention"),
        ({"feedback": "channel"}, "ChannelAttention", "FeedbackAttention"),
        ({"deterministic": True}, "MonteCarloDropout", "DenseFlipout"),
    ],
)
def test_bucans_ablations(ablation, has, lacks):
    model = uq.models.bucan((16, 16, 3), 2, num_examples=1, width=0.1, **ablation)
    kinds = {type(layer).__name__ for layer in find_layers(model, keras.Layer)}
    assert has in kinds and lacks not in kinds
    assert model(IMAGES).shape == (6, 2)


def test_flips_at_test_average_the_mirrorings_and_are_saved(tmp_path):
    model = uq.models.compact_cnn((16, 12, 3), 2, num_examples=1, width=0.25, test_flips=True)
    images, flips = IMAGES[:, :, :12], model.get_layer("flips")
    views = [images, images[:, ::-1], images[:, :, ::-1], images[:, ::-1, ::-1]]
    pooled = np.mean([flips.network(view) for view in views], axis=(0, 2, 3))
    np.testing.assert_allclose(np.mean(flips(images), axis=(1, 2)), pooled, rtol=1e-4, atol=1e-4)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(uq.predict(again, views[1]).logits, uq.predict(model, images).logits, atol=1e-5)
    maps = uq.explain(again, np.concatenate([images[:1], views[1][:1]]), draws=2).mean
    np.testing.assert_allclose(maps[0], maps[1, ::-1], atol=1e-3)


def plain_network():
    inner = keras.Sequential([keras.layers.Conv2D(4, 3, strides=2), keras.layers.BatchNormalization()])
    pixels = keras.Input((16, 16, 3))
    x = keras.layers.GlobalAveragePooling2D()(inner(keras.layers.Normalization(mean=170, variance=900)(pixels)))
    return keras.Model(pixels, keras.layers.Dense(3, "softmax")(keras.layers.Dropout(0.5)(x)))


@pytest.mark.parametrize(("layers", "converted"), [("all", 2), ("last", 1)])
def test_conversion_centres_posterior_and_prior_on_the_trained_weights(layers, converted):
    plain = plain_network()
    model = uq.models.to_bayesian(plain, num_examples=10, layers=layers, delta=0.2)
    np.testing.assert_allclose(keras.ops.softmax(model(IMAGES)), plain(IMAGES), atol=1e-6)
    bayesian = find_layers(model, uq.layers.BayesianLayer)
    kernel = plain.layers[-1].get_weights()[0]
    assert len(bayesian) == converted and len(model.trainable_weights) == (10 if layers == "all" else 4)
    np.testing.assert_allclose(bayesian[-1].kernel.stddev(), 0.2 * np.abs(kernel), rtol=1e-3, atol=1e-4)

    before = plain.get_weights()
    model.compile(keras.optimizers.Adam(0.01), lambda truth, logits: 0 * keras.ops.sum(logits, -1), run_eagerly=True)
    model.fit(IMAGES, np.zeros(6), epochs=3, verbose=0)  # with no data term, only the prior pulls
    np.testing.assert_allclose(bayesian[-1].kernel.mean(), kernel, atol=1e-6)
    assert all(map(np.array_equal, before, plain.get_weights()))


def test_dropout_of_a_trained_model_can_be_drawn():
    plain = plain_network()
    model = uq.models.to_mc_dropout(plain)
    np.testing.assert_allclose(keras.ops.softmax(model(IMAGES)), plain(IMAGES), atol=1e-6)
    assert uq.predict(model, IMAGES).epistemic.min() > 0


def test_an_ensembles_draws_are_its_members(tmp_path):
    members = [uq.models.bayesian_cnn((16, 16, 3), 2, num_examples=1, deterministic=True, **TINY) for _ in range(3)]
    uq.models.ensemble(members).save(tmp_path / "model.keras")
    drawn = uq.predict(keras.saving.load_model(tmp_path / "model.keras"), IMAGES).logits
    np.testing.assert_allclose(drawn, [member(IMAGES) for member in members], atol=1e-6)


def test_a_twin_has_nothing_random():
    for build in (uq.models.modified_bayesian_cnn, uq.models.compact_cnn):
        assert not find_layers(build((16, 16, 3), 2, num_examples=1, deterministic=True), RandomSource)
