import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

import tfp_uq as uq
from tests.helpers import simulated


@given(arrays(np.float32, (4, 3, 3), elements=st.floats(-200, 200, width=32)))
def test_the_parts_of_uncertainty_are_not_negative_and_sum_to_the_total(logits):
    p = uq.Predictions(logits)
    assert min(p.aleatoric.min(), p.epistemic.min(), p.mutual_information.min()) >= 0
    np.testing.assert_allclose(p.aleatoric + p.epistemic, 1 - (p.probabilities**2).sum(1), atol=1e-9)
    np.testing.assert_allclose(
        p.expected_entropy + p.mutual_information, stats.entropy(p.probabilities, axis=1), atol=1e-9
    )


def test_the_matrices_are_the_papers():
    p = simulated(3, classes=4, draws=6)
    draws = special.softmax(p.logits[:, 1], axis=-1)
    np.testing.assert_allclose(p.epistemic_matrix[1], np.cov(draws.T, bias=True))
    np.testing.assert_allclose(p.aleatoric_matrix[1], np.mean([np.diag(one) - np.outer(one, one) for one in draws], 0))
    np.testing.assert_allclose(np.trace(p.aleatoric_matrix, axis1=1, axis2=2), p.aleatoric)
    np.testing.assert_allclose(np.trace(p.epistemic_matrix, axis1=1, axis2=2), p.epistemic)


def test_binary_probabilities_in_any_shape_agree_and_logits_are_refused():
    second = np.array([0.0, 0.2, 1.0])
    for shaped in (second, second[:, None], np.stack([1 - second, second], 1)):
        np.testing.assert_allclose(uq.Predictions.from_probabilities(shaped).probabilities[:, 1], second, atol=1e-9)
    for logits in ([-1.0, 2.0], [[0.9, 0.8]], [np.nan]):
        with pytest.raises(uq.InputError, match="logits"):
            uq.Predictions.from_probabilities(logits)


def test_the_record_is_frozen_and_takes_labels_by_name():
    p = uq.Predictions(np.zeros((1, 2, 2)), ["<b>", "x"], {"label": ["x", "<b>"]})
    assert p.labels.tolist() == [1, 0] and pickle.loads(pickle.dumps(p))[1:].labels.tolist() == [0]
    assert "<b>" not in p._repr_html_()
    with pytest.raises(ValueError, match="read-only"):
        p.logits[0] = 1
    with pytest.raises(uq.InputError, match="not one of the classes"):
        p.with_columns(label=[0, 2])
