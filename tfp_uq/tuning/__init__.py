"""Bayesian search with Keras Tuner."""

from tfp_uq.tuning.hypermodel import HyperModel
from tfp_uq.tuning.search import tune

__all__ = ["HyperModel", "tune"]
