"""What a GPU would do otherwise, as far as a CPU can show it."""

import os

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY
from tfp_uq.inference.compiling import ON_JAX, compiled
from tfp_uq.layers.transformer import PatchTokens, TransformerBlock
from tfp_uq.models import transfer
from tfp_uq.models.backbones.base import AnySize, Backbone
from tfp_uq.models.parts import IMAGENET, normalizer


def test_products_are_in_full_precision():
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), uq.layers.DenseFlipout(2)])
    images = np.zeros((1, 8, 8, 3), "float32")
    if ON_JAX:
        import jax

        assert "Precision.HIGHEST" in str(jax.make_jaxpr(compiled(model, [], model.weights))(images))
        return
    from tensorflow.config import experimental

    experimental.enable_tensor_float_32_execution(True)
    uq.predict(model, images, draws=2)  # as an export's check does first
    assert not experimental.tensor_float_32_execution_enabled()


def test_memory_is_taken_as_needed_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    assert uq.Study.load(FIXTURE_STUDY).model
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "true"


def test_the_default_model_trains_under_the_xla_that_fit_turns_on(monkeypatch):
    tokens, block = PatchTokens(8, 14, 3), TransformerBlock(8, 2, 8)

    def stages(images):
        return [block(tokens(images))]

    network = keras.Model(images := keras.Input((28, 28, 3)), stages(images), name="backbone")
    network.set_weights([np.random.default_rng(0).normal(0, 0.1, weight.shape) for weight in network.weights])
    backbone = Backbone(network, normalizer(IMAGENET), 1, AnySize(stages, 14))
    monkeypatch.setattr(transfer, "load_backbone", lambda *_: backbone)
    trunk = transfer.pretrained_trunk((20, 20, 3), "dinov2-small", views=True)
    model = transfer.joined(trunk, transfer.feature_head(trunk.output_shape[1:], 2, num_examples=4))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=True)
    pixels, before = np.random.default_rng(0).uniform(0, 255, (4, 20, 20, 3)), tokens.kernel.numpy()
    assert np.isfinite(model.fit(pixels, np.arange(4) % 2, verbose=0).history["loss"]).all() and model.jit_compile
    assert not np.array_equal(tokens.kernel.numpy(), before)
    assert model.predict(pixels, verbose=0) == pytest.approx(np.array(model(pixels)), abs=1e-4)
