"""Ensembles whose members share the draws."""

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tfp_uq.inference.sampler import Sampler, sampler_for
from tfp_uq.models.conversion import cross_fitted, last_member
from tfp_uq.models.transfer import joined

PIXELS = np.random.default_rng(0).uniform(0, 255, (3, 8, 8, 3)).astype("float32")


def trunk():
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])


def head(last=None):
    return keras.Sequential([keras.Input((4,)), last or uq.layers.DenseFlipout(2, initial_width=0.5)])


@pytest.mark.parametrize("shares_trunk", [False, True])
def test_members_take_mirrored_pairs_in_turn(shares_trunk, tmp_path):
    heads, shared = [head() for _ in range(3)], trunk()
    members = [joined(shared if shares_trunk else trunk(), each) for each in heads]
    model = joined(shared, cross_fitted(heads)) if shares_trunk else cross_fitted(members)
    sampler = sampler_for(model, 8, 0)
    logits, features = sampler(PIXELS, with_features=True)
    assert logits.shape == (12, 3, 2) and sampler.bytes == 4 * 12 * (4 * 2 + 2)
    for pair in range(6):  # a linear head's mirrored draws average to its mean
        assert logits[2 * pair : 2 * pair + 2].mean(0) == pytest.approx(np.array(members[pair % 3](PIXELS)), abs=1e-5)
    assert len(np.unique(logits[:, 0, 0])) == 12

    alone = last_member(model)
    assert {id(weight) for weight in alone.weights} == {id(weight) for weight in members[-1].weights}
    assert np.array_equal(Sampler(alone, 1, 0)(PIXELS, with_features=True)[1], features)
    assert last_member(alone) is None

    model.save(tmp_path / "m.keras")
    assert np.array_equal(uq.predict(keras.saving.load_model(tmp_path / "m.keras"), PIXELS, draws=8).logits, logits)
    assert uq.explain(model, PIXELS, draws=2).spread.max() > 0


def test_plain_members_give_one_draw_each_and_an_ensembles_maps():
    members = [joined(trunk(), head(keras.layers.Dense(2))) for _ in range(3)]
    model, plain = cross_fitted(members), uq.models.ensemble(members)
    assert uq.predict(model, PIXELS).logits == pytest.approx(np.stack([each(PIXELS) for each in members]), abs=1e-5)
    assert uq.explain(model, PIXELS).mean == pytest.approx(uq.explain(plain, PIXELS).mean, abs=1e-5)
