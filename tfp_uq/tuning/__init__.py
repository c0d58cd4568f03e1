"""Bayesian search with Keras Tuner."""

from tfp_uq.tuning.hypermodel import HyperModel
from tfp_uq.workflows.tune import tune

__all__ = ["HyperModel", "tune"]
