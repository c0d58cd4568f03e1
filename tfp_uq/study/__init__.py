"""A study: a folder with a trained model, its split, its policy and its report."""

from tfp_uq.study.study import Study

__all__ = ["Study"]
