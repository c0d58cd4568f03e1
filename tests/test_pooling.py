import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from tfp_uq.layers import DenseFlipout
from tfp_uq.layers.pooling import GatedAttentionPooling, MaxPooling, MeanPooling


def attention_by_hand(layer, bag):
    kernel, bias, context, mean, stddev, direction = layer.get_weights()
    signal, gate = np.split((bag - mean) / stddev @ kernel + bias, 2, axis=1)
    return softmax((np.tanh(signal) * expit(gate)) @ context[:, 0] + (bag - mean) / stddev @ direction) @ bag


@pytest.mark.parametrize(
    ("kind", "by_hand"),
    [
        (MeanPooling, lambda layer, bag: bag.mean(axis=0)),
        (MaxPooling, lambda layer, bag: bag.max(axis=0)),
        (GatedAttentionPooling, attention_by_hand),
    ],
)
def test_pooling_follows_its_formula_whatever_the_order_and_the_padding(kind, by_hand):
    rng, layer = np.random.default_rng(0), kind()
    bag = rng.normal(-2, 1, (7, 5)).astype(np.float32)  # under zero, so that padding would be the maximum
    layer(bag[None])
    layer.set_weights([rng.uniform(0.2, 1, each.shape) * rng.choice([-1, 1], each.shape) for each in layer.weights])
    padded = np.pad(bag, ((0, 5), (0, 0)))
    batch = np.stack([padded, rng.permutation(padded), 0 * padded])
    expected = [by_hand(layer, bag)] * 2 + [np.zeros(5)]
    np.testing.assert_allclose(ops.convert_to_numpy(layer(batch)), expected, atol=1e-5)
    present = batch.any(axis=-1)
    masked = layer(np.where(present[..., None], batch, np.float32(9)), mask=present)
    np.testing.assert_allclose(ops.convert_to_numpy(masked), expected, atol=1e-5)
    shares = ops.convert_to_numpy(layer.shares(ops.convert_to_tensor(batch)))
    np.testing.assert_allclose(shares.sum(axis=1), [1, 1, 0], atol=1e-5)
    assert not shares[~present].any()


def test_attention_learns_in_stock_fit_which_members_matter_and_is_saved(tmp_path):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    bags, labels = rng.normal(size=(256, 12, 4)).astype(np.float32), np.arange(256) % 2
    bags[labels == 1, 0, 0] += 5
    bags[::3, 8:] = 0
    pooling = GatedAttentionPooling(8)
    head = DenseFlipout(2, kl_weight=1e-4, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((None, 4)), keras.layers.Masking(), pooling, head])
    model.compile(keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(bags, labels, epochs=12, verbose=0)
    shares = ops.convert_to_numpy(pooling.shares(ops.convert_to_tensor(bags[1::2])))
    assert roc_auc_score(np.tile(np.arange(8) == 0, len(shares)), shares[:, :8].ravel()) > 0.95
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(*(ops.convert_to_numpy(each(bags)) for each in (again, model)), atol=1e-6)
