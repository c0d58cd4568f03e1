import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_uq as uq
from tests.helpers import simulated
from tfp_uq import layers

tfd = tfp.distributions


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("DenseFlipout", (60,), (2, 5)),
        ("DenseReparameterization", (60,), (2, 5)),
        ("Convolution2DFlipout", (60, 3), (2, 4, 4, 2)),
        ("Convolution2DReparameterization", (60, 3), (2, 4, 4, 2)),
        ("Convolution3DFlipout", (60, (2, 3, 2), (1, 1, 2)), (2, 3, 3, 4, 2)),
        ("Convolution3DReparameterization", (60, (2, 3, 2), (1, 1, 2)), (2, 3, 3, 4, 2)),
    ],
)
def test_kl_and_moments_match_tfps_layer(name, arguments, shape):
    tf.random.set_seed(0)
    inputs = np.random.default_rng(0).normal(size=shape).astype("float32")
    theirs = getattr(tfp.layers, name)(*arguments, bias_posterior_fn=None)
    ours = getattr(layers, name)(*arguments, use_bias=False, kl_weight=1.0, prior=tfd.Normal(0.0, 1.0))
    theirs(inputs)
    ours.build(shape)
    mean, rho = theirs.get_weights()
    ours.kernel.centre.assign(mean)
    ours.kernel.rho.assign(rho / ours.rho_scale)

    ours(inputs, training=True)
    assert float(ours.losses[0]) == pytest.approx(float(sum(theirs.losses)), rel=1e-4)
    assert float(tfd.kl_divergence(ours.posterior(), theirs.kernel_prior)) == pytest.approx(float(ours.losses[0]), 1e-4)
    calls = (tf.function(lambda: ours(inputs, training=True)), tf.function(lambda: theirs(inputs)))
    our_draws, their_draws = (np.stack([call() for _ in range(400)]) for call in calls)
    np.testing.assert_allclose(our_draws.mean(0), their_draws.mean(0), atol=0.08)
    np.testing.assert_allclose(our_draws.var(0).mean(-1), their_draws.var(0).mean(-1), rtol=0.08)


def test_tfp_distributions_serve_as_priors():
    choice, mixture = tfd.Categorical(probs=[0.25, 0.75]), layers.ScaleMixturePrior(2.0, 0.25, 0.25)
    for given, expected in [
        (tfd.Laplace(0.0, 0.5), layers.LaplacePrior(0.5)),
        (tfd.MixtureSameFamily(choice, tfd.Normal(0.0, [2.0, 0.5])), mixture),
        (tfd.Mixture(choice, [tfd.Normal(0.0, 2.0), tfd.Normal(0.0, 0.5)]), mixture),
    ]:
        assert layers.DenseFlipout(2, prior=given).prior == expected
    with pytest.raises(ValueError, match="must be a Normal"):
        layers.DenseFlipout(2, prior=tfd.Cauchy(0.0, 1.0))


def test_predictions_and_ece_agree_with_tfp():
    p = simulated(500, classes=3, draws=5)
    np.testing.assert_allclose(p.to_distribution().prob(p.labels), p.probabilities[range(500), p.labels], atol=1e-6)
    expected = tfp.stats.expected_calibration_error(15, np.log(p.probabilities).astype("float32"), p.labels)
    assert uq.evaluation.calibration_error(p).value == pytest.approx(float(expected), abs=1e-5)
