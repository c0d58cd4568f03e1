"""Networks from raw pixels (0 to 255) to logits. Each is an ordinary `keras.Model`."""

from tfp_uq.models.cnn import bayesian_cnn, modified_bayesian_cnn

__all__ = ["bayesian_cnn", "modified_bayesian_cnn"]
