"""These run on the JAX backend too."""

import math

import keras
import numpy as np
import pytest
from keras import ops
from scipy import integrate, stats

import tfp_uq as uq
from tfp_uq import layers
from tfp_uq.layers.posterior import GaussianPosterior
from tfp_uq.layers.randomness import find_layers

numpy = ops.convert_to_numpy
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
IMAGES = np.random.default_rng(0).normal(size=(8, 9, 10, 3)).astype("float32")
LABELS = np.arange(8) % 2
BAYESIAN = {
    "conv": lambda **options: layers.Convolution2DReparameterization(4, 3, **options),
    "conv-flipout": lambda **options: layers.Convolution2DFlipout(4, 3, **options),
    "dense": lambda **options: layers.DenseReparameterization(4, **options),
    "dense-flipout": lambda **options: layers.DenseFlipout(4, **options),
    "adaptive": lambda **options: layers.StochasticAdaptiveReLU(**options),
}
EVERY = {name: (lambda make=make: make(kl_weight=1e-3)) for name, make in BAYESIAN.items()} | {
    "dropout": lambda: layers.MonteCarloDropout(0.3),
    "swirl": layers.SwirlAttention,
    "feedback": layers.FeedbackAttention,
    "block": lambda: layers.AttentionResidualBlock(4, 2),
}


def classifier(layer):
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, dtype="float32")]
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), layer, *head])


def set_widths(posterior, stddev):
    posterior.rho.assign(np.broadcast_to(np.log(np.expm1(stddev)) / posterior.rho_scale, posterior.rho.shape))


def closed_form_kl(root):
    total = 0.0
    for posterior in find_layers(root, GaussianPosterior):
        mean, stddev, prior = numpy(posterior.mean()), numpy(posterior.stddev()), posterior.prior.scale
        total += np.sum(np.log(prior / stddev) + (stddev**2 + mean**2) / (2 * prior**2) - 0.5)
    return total


def kl_of(model, inputs):
    model(inputs, training=True)
    return float(sum(numpy(loss) for loss in model.losses))


@pytest.mark.parametrize("name", EVERY)
def test_every_layer_builds_trains_and_reloads(name, tmp_path):
    layer = EVERY[name]()
    assert layer(keras.KerasTensor(IMAGES.shape)).shape == tuple(layer(IMAGES).shape)
    assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
    model = classifier(layer)
    model.compile("adam", LOSS, run_eagerly=name in ("swirl", "feedback", "block"))  # tracing those takes seconds
    before = [numpy(weight) for weight in layer.trainable_weights]
    model.fit(IMAGES, LABELS, epochs=2, verbose=0)
    moved = [not np.array_equal(old, numpy(new)) for old, new in zip(before, layer.trainable_weights, strict=True)]
    assert all(moved) if name in BAYESIAN else name == "dropout" or any(moved)
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(IMAGES), model(IMAGES), atol=1e-6)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_mixed_precision_trains_and_keeps_the_kl_in_float32(policy):
    keras.config.set_dtype_policy(policy)
    try:
        stack = keras.Sequential([EVERY[name]() for name in ("conv", "conv-flipout", "adaptive", "dropout", "block")])
        model = classifier(stack)
        model.compile("adam", LOSS)
        assert np.isfinite(model.fit(IMAGES, LABELS, verbose=0).history["loss"][0])
        model(IMAGES, training=True)
        assert {keras.backend.standardize_dtype(loss.dtype) for loss in model.losses} == {"float32"}
        assert uq.predict(model, IMAGES, draws=2).logits.dtype == np.float32
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("kind", [layers.Convolution2DReparameterization, layers.Convolution2DFlipout])
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    "shape",
    [
        {"kernel_size": (2, 5)},
        {"kernel_size": 3, "strides": (2, 3)},
        {"kernel_size": 3, "dilation_rate": 2},
        {"kernel_size": 1, "strides": 2},
    ],
)
def test_with_its_means_a_convolution_is_keras_own(kind, padding, shape):
    ours, plain = (make(5, padding=padding, activation="tanh", **shape) for make in (kind, keras.layers.Conv2D))
    ours.build(IMAGES.shape)
    plain.build(IMAGES.shape)
    ours.bias.centre.assign(np.arange(5, dtype="float32"))
    plain.set_weights([numpy(ours.kernel.mean()), numpy(ours.bias.mean())])
    np.testing.assert_allclose(ours(IMAGES), plain(IMAGES), atol=1e-6)


@pytest.mark.parametrize("kind", [layers.Convolution3DReparameterization, layers.Convolution3DFlipout])
@pytest.mark.parametrize(
    "shape",
    [
        {"kernel_size": (2, 3, 4), "strides": (3, 1, 2), "padding": "same"},
        {"kernel_size": 2, "dilation_rate": (1, 2, 3)},
        {"kernel_size": 1, "strides": 2},
    ],
)
def test_with_its_means_a_reloaded_3d_convolution_is_keras_own(kind, shape, tmp_path):
    volumes = np.stack([IMAGES, -IMAGES])
    ours, plain = kind(5, activation="tanh", kl_weight=0.5, **shape), keras.layers.Conv3D(5, activation="tanh", **shape)
    keras.Sequential([keras.Input(volumes.shape[1:]), ours]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    plain.build(volumes.shape)
    plain.set_weights([numpy(ours.kernel.mean()), numpy(ours.bias.mean())])
    np.testing.assert_allclose(model(volumes), plain(volumes), atol=1e-6)
    assert model.output_shape[1:] == plain(volumes).shape[1:]
    assert kl_of(model, volumes) == pytest.approx(0.5 * closed_form_kl(ours), rel=1e-5)


@pytest.mark.parametrize("kind", [layers.DenseReparameterization, layers.DenseFlipout])
def test_output_moments_match_the_closed_form(kind):
    keras.utils.set_random_seed(0)
    inputs, layer = np.array([[1.0, -2.0, 0.5]] * 2, "float32"), kind(400, kl_weight=0.0)
    layer.build(inputs.shape)
    set_widths(layer.kernel, 0.3)
    set_widths(layer.bias, 0.2)
    noise = np.stack([numpy(layer(inputs, training=True)) for _ in range(40)]) - numpy(layer(inputs))
    assert abs(noise.mean()) < 0.02
    assert noise.var() == pytest.approx(0.3**2 * 5.25 + 0.2**2, rel=0.04)
    # Flipout's point: two examples share only the bias's noise.
    shared = np.corrcoef(noise[:, 0].ravel(), noise[:, 1].ravel())[0, 1]
    assert shared == pytest.approx(0.04 / 0.5125 if kind.flipout else 1, abs=0.04)


def test_adaptive_relu_scales_before_it_rectifies():
    for shared, size in ((False, 3), (True, 1)):
        layer = layers.StochasticAdaptiveReLU(shared=shared)
        np.testing.assert_array_equal(layer(IMAGES), np.maximum(IMAGES, 0))
        layer.alpha.centre.assign(np.full(size, -2, "float32"))
        np.testing.assert_allclose(layer(IMAGES), np.maximum(-2 * IMAGES, 0))


def test_the_kl_counts_each_posterior_once_at_any_batch_size():
    shared = layers.DenseFlipout(3, kl_weight=0.5)
    inner = keras.Sequential([keras.Input((3,)), layers.DenseReparameterization(3, kl_weight=0.5), shared])
    inputs = keras.Input((3,))
    model = keras.Model(inputs, shared(shared(inner(inputs))))
    for batch in (4, 128):
        assert kl_of(model, np.ones((batch, 3), "float32")) == pytest.approx(0.5 * closed_form_kl(model), rel=1e-5)
    model.compile(keras.optimizers.SGD(0.0), lambda truth, output: 0 * ops.sum(output, -1))
    logged = model.fit(np.ones((8, 3)), np.ones(8), batch_size=4, verbose=0).history["loss"][0]
    assert logged == pytest.approx(0.5 * closed_form_kl(model), rel=1e-5)
    shared.trainable = False
    assert kl_of(model, np.ones((4, 3), "float32")) == pytest.approx(0.5 * closed_form_kl(inner.layers[0]), rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (layers.GaussianPrior(0.7, loc=0.1), stats.norm(0.1, 0.7).pdf),
        (layers.LaplacePrior(0.4), stats.laplace(0, 0.4).pdf),
        (layers.ScaleMixturePrior(1.0, 0.2, 0.3), lambda w: 0.3 * stats.norm.pdf(w) + 0.7 * stats.norm.pdf(w, 0, 0.2)),
    ],
)
def test_the_kl_of_each_prior_matches_quadrature(prior, density):
    keras.utils.set_random_seed(0)
    layer = layers.DenseFlipout(400, kl_weight=1 / 160_000, prior=prior, use_bias=False)
    layer.build((None, 400))
    layer.kernel.centre.assign(np.full((400, 400), 0.3, "float32"))
    set_widths(layer.kernel, 0.25)
    q = stats.norm(0.3, 0.25)
    expected = integrate.quad(lambda w: q.pdf(w) * (q.logpdf(w) - math.log(density(w))), -2, 2.5)[0]
    assert kl_of(layer, np.ones((1, 400), "float32")) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("prior", ["gaussian", "laplace", "mixture"])
@pytest.mark.parametrize("rho_scale", [1.0, 20.0])
def test_loss_and_gradients_stay_finite_at_extremes(prior, rho_scale):
    means, rhos = np.meshgrid(np.float32([-100, 0, 1e-6, 100]), np.float32([-100, -20, -5, 0, 50]), indexing="ij")
    layer = layers.DenseFlipout(5, kl_weight=1e-3, prior=prior, rho_scale=rho_scale)
    model = keras.Sequential([keras.Input((4,)), layer])
    layer.kernel.centre.assign(means)
    layer.kernel.rho.assign(rhos)
    model.compile(keras.optimizers.SGD(1e-9), LOSS, run_eagerly=True)
    assert np.isfinite(model.train_on_batch(np.ones((2, 4)), np.array([0, 1])))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_training_without_a_kl_weight_names_the_fix():
    model = classifier(BAYESIAN["conv"]())
    model.compile("adam", LOSS)
    with pytest.raises((ValueError, RuntimeError), match="set_kl_weight"):
        model.fit(IMAGES, LABELS, verbose=0)
    if keras.backend.backend() == "jax":  # where a failed `fit` leaves the weights unusable
        model = classifier(BAYESIAN["conv"]())
        model.compile("adam", LOSS)
    uq.set_kl_weight(model, 0.25)
    model.fit(IMAGES, LABELS, verbose=0)
    assert kl_of(model, IMAGES) == pytest.approx(0.25 * closed_form_kl(model), rel=1e-4)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.convolve, self.decide = BAYESIAN["conv"](), layers.DenseFlipout(2)

    def call(self, images, training=False):
        return self.decide(ops.mean(self.convolve(images, training=training), axis=(1, 2)), training=training)


def test_a_call_without_a_training_argument_never_drops_the_kl_silently():
    class Forgetful(Subclassed):
        def call(self, images):
            return self.decide(ops.mean(self.convolve(images), axis=(1, 2)))

    model = Forgetful()
    uq.set_kl_weight(model, 0.5)
    if keras.backend.backend() != "tensorflow":
        with pytest.raises(ValueError, match="`training` argument"):
            model(IMAGES)
        return
    model(IMAGES)
    model.compile(keras.optimizers.SGD(0.0), LOSS)
    assert model.fit(IMAGES, LABELS, verbose=0).history["loss"][0] > 0.5 * closed_form_kl(model)


def test_a_subclassed_model_trains_saves_and_draws(tmp_path):
    model = Subclassed()
    uq.set_kl_weight(model, 0.5)
    model.compile("adam", LOSS)
    model.fit(IMAGES, LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert kl_of(loaded, IMAGES) == pytest.approx(0.5 * closed_form_kl(model), rel=1e-4)
    first, second = (uq.predict(each, IMAGES, draws=4) for each in (model, loaded))
    np.testing.assert_allclose(first.logits, second.logits, atol=1e-6)
    assert first.epistemic.min() > 0


def test_a_saved_model_resumes(tmp_path):
    model = classifier(BAYESIAN["conv"](kl_weight=0.125, prior=layers.LaplacePrior(0.3)))
    model.compile("adam", LOSS, run_eagerly=True)
    model.fit(IMAGES, LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    model.fit(IMAGES, LABELS, verbose=0)
    layer = model.layers[0]
    assert isinstance(layer.prior, layers.LaplacePrior) and (layer.prior.scale, layer.kl_weight) == (0.3, 0.125)
    assert int(numpy(model.optimizer.iterations)) == 2


def test_attention_follows_the_papers_equations():
    from scipy.special import expit

    swirl, feedback = layers.SwirlAttention(), layers.FeedbackAttention()
    swirled, fed = numpy(swirl(IMAGES)), numpy(feedback(IMAGES))
    assert [scale.kernel_size[0] for scale in swirl.scales] == [3, 5, 7, 9]
    joined = np.concatenate([numpy(scale(IMAGES)) for scale in swirl.scales], -1)
    np.testing.assert_allclose(swirled, IMAGES + joined @ swirl.mix.get_weights()[0][0, 0], atol=1e-4)

    def c(x):
        hidden = np.maximum(x.mean((1, 2)) @ feedback.squeeze.get_weights()[0], 0)
        return expit(hidden @ feedback.excite.get_weights()[0])[:, None, None]

    def s(x):
        return numpy(feedback.locate(np.stack([x.mean(-1), x.max(-1)], -1)))

    by_channel = IMAGES * c(IMAGES)
    gated = IMAGES * c(IMAGES * s(by_channel)) * s(by_channel)
    np.testing.assert_allclose(fed, IMAGES + gated @ feedback.mix.get_weights()[0][0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: layers.DenseFlipout(0), "units"),
        (lambda: layers.DenseFlipout(2, kl_weight=-1), "kl_weight"),
        (lambda: layers.DenseFlipout(2, prior="cauchy"), "prior"),
        (lambda: layers.Convolution2DFlipout(2, 3, 2, dilation_rate=2), "dilation_rate"),
        (lambda: layers.MonteCarloDropout(1), "rate"),
        (lambda: layers.AttentionResidualBlock(4, swirl="channel"), "swirl"),
    ],
)
def test_a_bad_argument_is_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()
