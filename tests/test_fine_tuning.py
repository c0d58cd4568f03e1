import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import lesions
from tfp_uq.inputs.image.augmentation import STRONG, augment
from tfp_uq.training import loop
from tfp_uq.training.devices import Devices
from tfp_uq.training.fine_tuning import TuningAdam, averaged
from tfp_uq.training.members import prepare
from tfp_uq.training.recipes import Recipe


def test_rates_warm_up_and_fall_with_depth_and_weights_are_averaged():
    def layer():
        return keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")

    backbone = keras.Sequential([keras.Input((1,)), layer(), layer(), layer()], name="backbone")
    model = keras.Sequential([keras.Input((1,)), backbone, layer()])
    optimizer, path = TuningAdam(model, 0.01, 40), [np.zeros(4)]
    optimizer.build(model.trainable_variables)
    model.set_weights(np.ones((4, 1, 1)))
    with averaged(model, optimizer):
        assert np.ravel(model.get_weights()).all(), "there is no average before the first step"
    model.set_weights(np.zeros((4, 1, 1)))
    for _ in range(8):  # under a steady gradient, Adam's step is its rate
        optimizer.apply([keras.ops.full((1, 1), -0.1)] * 4, model.trainable_variables)
        path.append(np.ravel(model.get_weights()))
    expected = 0.01 * np.outer([0, 0.25, 0.5, 0.75, 1], [0.03, 0.03**0.5, 1, 3])
    np.testing.assert_allclose(np.diff(path, axis=0)[:5], expected, rtol=1e-3)
    with averaged(model, optimizer):
        np.testing.assert_allclose(np.ravel(model.get_weights()), 0.2 * 0.8 ** np.arange(8, -1, -1) @ path, rtol=1e-4)
    assert np.array_equal(np.ravel(model.get_weights()), path[-1])


@pytest.mark.parametrize(("name", "upright"), [("none", True), ("flips", False)])
def test_strong_augmentation_keeps_the_sides_unless_flips_are_allowed(name, upright):
    ramp = np.broadcast_to(np.linspace(60, 160, 20, dtype="float32")[:, None], (32, 16, 20, 3))
    varied = augment(ramp, name + STRONG, np.random.default_rng(0))
    assert varied.shape == ramp.shape and len(np.unique(varied, axis=0)) == 32
    assert np.ptp(varied, axis=-1).max() < 1e-3, "grey gained a colour"
    assert (np.diff(varied, axis=2) > 0).all() == (np.ptp(varied, axis=1).max() < 1e-3) == upright


@pytest.mark.slow
def test_fine_tuning_starts_from_a_trained_head_and_resumes_exactly(preset, tmp_path):
    split = uq.data.load(lesions(60)[:2]).split()
    prepared = prepare(Recipe(preset, fine_tune=True, epochs=2, batch_size=16), split.train, split.validation, None)
    start = prepared[0]()
    assert (np.argmax(start(split.train.images()), axis=1) == split.train.labels).mean() > 0.9
    whole, _ = loop.fit(*prepared, None, Devices(), 0)
    loop.fit(*prepared, tmp_path / "checkpoint.npz", Devices(), 0, gives_up=lambda _: True)
    resumed, _ = loop.fit(*prepared, tmp_path / "checkpoint.npz", Devices(), 0)
    assert all(map(np.array_equal, resumed.get_weights(), whole.get_weights()))
    assert not np.array_equal(whole.get_weights()[0], start.get_weights()[0])
