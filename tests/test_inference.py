import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_uq as uq
from tests.helpers import TINY, lesions
from tfp_uq import layers
from tfp_uq.inference import sampler
from tfp_uq.inference.graph import Graph
from tfp_uq.inference.predictor import Predictor

IMAGES, LABELS, _ = lesions(300)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def everything_random():
    keras.utils.set_random_seed(0)
    wide = {"kl_weight": 1e-5, "initial_width": 0.3}
    return keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            keras.layers.RandomFlip(),
            keras.layers.Rescaling(1 / 64, -2),
            layers.Convolution2DFlipout(4, 3, **wide),
            keras.layers.BatchNormalization(),
            layers.MonteCarloDropout(0.2),
            keras.layers.GlobalAveragePooling2D(),
            layers.StochasticAdaptiveReLU(**wide),
            layers.DenseFlipout(3, **wide),
        ]
    )


def test_an_answer_is_the_same_alone_in_any_batch_and_after_reloading(tmp_path):
    model = everything_random()
    before = model.get_weights()
    together = uq.predict(model, IMAGES).logits
    assert together.shape == (30, 300, 3) and len(np.unique(together[:, 0, 0])) == 30
    np.testing.assert_allclose(uq.predict(model, IMAGES[7:8]).logits, together[:, 7:8], atol=1e-5)
    np.testing.assert_allclose(uq.predict(model, IMAGES[::-1]).logits, together[:, ::-1], atol=1e-5)
    assert all(map(np.array_equal, before, model.get_weights()))
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(
        uq.predict(keras.saving.load_model(tmp_path / "model.keras"), IMAGES).logits, together, atol=1e-5
    )
    assert not np.allclose(uq.predict(model, IMAGES, seed=1).logits, together)
    np.testing.assert_allclose(uq.predict(model, IMAGES, draws=4).logits, together[:4], atol=1e-5)


def test_draws_are_mirrored_pairs_with_the_posteriors_variance():
    layer = layers.DenseFlipout(500, initial_width=0.5)
    model, inputs = keras.Sequential([keras.Input((2,)), layer]), np.array([[3.0, 4.0]])
    noise = uq.predict(model, inputs, draws=100).logits - np.asarray(model(inputs))
    np.testing.assert_allclose(noise[::2], -noise[1::2], atol=1e-5)
    assert noise.var() == pytest.approx(layer.kernel.initial_stddev**2 * (9 + 16 + 1), rel=0.03)


def test_layers_of_one_shape_get_different_noise():
    inputs = keras.Input((3,))
    twins = [layers.DenseFlipout(500, kernel_initializer="zeros")(inputs) for _ in range(2)]
    logits = uq.predict(keras.Model(inputs, keras.ops.concatenate(twins, -1)), np.ones((1, 3))).logits
    assert abs(np.corrcoef(logits[..., :500].ravel(), logits[..., 500:].ravel())[0, 1]) < 0.05


def test_kept_draws_follow_the_weights():
    model = everything_random()
    first = uq.predict(model, IMAGES[:4]).logits
    kept = sampler.sampler_for(model, 30, 0)._kept
    uq.predict(model, IMAGES[:2])
    assert sampler.sampler_for(model, 30, 0)._kept is kept
    model.compile("adam", LOSS, run_eagerly=True)
    model.train_on_batch(IMAGES[:8], LABELS[:8])
    fresh = everything_random()
    fresh.set_weights(model.get_weights())
    second = uq.predict(model, IMAGES[:4]).logits
    assert not np.allclose(first, second)
    np.testing.assert_allclose(second, uq.predict(fresh, IMAGES[:4]).logits, atol=1e-6)
    model.layers[-1].bias.rho.assign_add([0, 0, 0.01])
    assert not np.array_equal(uq.predict(model, IMAGES[:4]).logits, second)


def test_draws_too_large_to_keep_are_made_again(monkeypatch):
    expected = uq.predict(everything_random(), IMAGES[:4]).logits
    monkeypatch.setattr(sampler, "KEPT_BYTES", 100)
    model = everything_random()
    np.testing.assert_allclose(uq.predict(model, IMAGES[:4]).logits, expected, atol=1e-5)
    assert not sampler.sampler_for(model, 30, 0)._kept


def test_kept_draws_are_freed_with_their_model():
    model = everything_random()
    uq.predict(model, IMAGES[:1])
    alive = weakref.ref(sampler.sampler_for(model, 30, 0))
    del model
    gc.collect()
    assert alive() is None


def test_only_what_is_random_is_drawn():
    inner = keras.Sequential([keras.layers.Dense(4, name="early"), layers.DenseFlipout(4, name="random")])
    inputs = keras.Input((4,))
    side = keras.layers.Dense(4, name="side")(inputs)
    model = keras.Model(inputs, keras.layers.Add(name="join")([inner(inputs), side]))
    graph = Graph(model)
    assert {step.operation.name for step in graph.trunk} == {"early", "side"}
    assert [step.operation.name for step in graph.tail] == ["random", "join"]
    x = np.ones((2, 4), "float32")
    np.testing.assert_allclose(uq.predict(model, x).logits.mean(axis=0), model(x), atol=1e-5)


def test_a_plain_network_says_that_it_has_no_epistemic_uncertainty():
    model = uq.models.bayesian_cnn((16, 16, 3), 2, num_examples=1, deterministic=True, **TINY)
    with pytest.warns(UserWarning, match="nothing stochastic"):
        p = uq.predict(model, IMAGES[:3])
    assert len(p.logits) == 1 and np.isnan(p.epistemic).all() and np.isnan(p.mutual_information).all()


def test_cases_arrays_and_datasets_give_one_answer():
    model, images, labels = everything_random(), IMAGES[:10], np.arange(10) % 3
    expected = uq.predict(model, images).logits
    dataset = tf.data.Dataset.from_tensor_slices((images, labels))
    for given in (uq.data.load((images, labels)), (images, labels), dataset, dataset.batch(3)):
        p = uq.predict(model, given)
        np.testing.assert_allclose(p.logits, expected, atol=1e-5)
        np.testing.assert_array_equal(p.labels, labels)


def test_what_cannot_be_predicted_is_refused():
    model = everything_random()
    for images, cause in ((IMAGES[0], r"case\[None\]"), (IMAGES[:0], "no cases"), (np.ones((2, 5)), "shaped")):
        with pytest.raises(uq.InputError, match=cause):
            uq.predict(model, images)


@pytest.fixture(scope="module")
def finder():
    keras.utils.set_random_seed(0)
    backbone = keras.Sequential([keras.layers.Conv2D(8, 3, padding="same", activation="relu", name="map")])
    head = [keras.layers.GlobalMaxPooling2D(), layers.DenseFlipout(2, kl_weight=1e-5)]
    model = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 64, -2.75), backbone, *head])
    model.compile(keras.optimizers.Adam(0.02), LOSS)
    model.fit(IMAGES, LABELS, epochs=8, verbose=0)
    return model


def test_gradcam_finds_a_planted_object_and_depends_on_the_weights(finder, tmp_path):
    images, _, corners = (part[1::2] for part in lesions(40, seed=1))

    def share_found(maps):
        peaks = np.array([np.unravel_index(one.argmax(), one.shape) for one in maps])
        return ((peaks >= corners - 1) & (peaks <= corners + 4)).all(axis=1).mean()

    finder.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    maps = uq.explain(model, images)
    assert share_found(maps.mean) >= 0.95 and (maps.classes == 1).all() and maps.spread.max() > 0
    np.testing.assert_allclose(uq.explain(model, images[:1], layer="map").mean, maps.mean[:1], atol=1e-5)
    rng = np.random.default_rng(0)
    model.set_weights([rng.permutation(weight.ravel()).reshape(weight.shape) for weight in model.get_weights()])
    assert np.abs(uq.explain(model, images, classes=1).mean - maps.mean).mean() > 0.05


def test_gradcam_places_an_unpadded_map_over_what_it_sees():
    centre_only = np.zeros((13, 13, 1, 1), "float32")
    centre_only[6, 6] = 1
    convolve, decide = keras.layers.Conv2D(1, 13, use_bias=False), keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((24, 24, 1)), convolve, keras.layers.GlobalAveragePooling2D(), decide])
    convolve.set_weights([centre_only])
    image = np.zeros((1, 24, 24, 1), "float32")
    image[0, 8, 15] = 1
    np.testing.assert_allclose(uq.explain(model, image, classes=1).mean, image[..., 0], atol=1e-6)


def test_unfamiliar_inputs_score_above_new_cases(finder):
    predictor = Predictor(finder, draws=2).familiar_with(IMAGES)
    new = lesions(100, seed=2)[0]

    def score(images):
        return predictor.predict(images).scores["unfamiliarity"]

    noise = np.random.default_rng(0).uniform(0, 255, new.shape)
    for wrong in (new[..., ::-1], noise, new * 0, new * 0 + 255):
        assert score(wrong).min() > score(new).max()
