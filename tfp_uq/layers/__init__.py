"""Keras 3 layers. Importing this package registers them for `keras.saving.load_model`."""

from tfp_uq.layers import ensemble, flips, laplace, logits, resize, transformer, views  # noqa: F401 - `models` builds these
from tfp_uq.layers.activation import StochasticAdaptiveReLU
from tfp_uq.layers.attention import AttentionResidualBlock, FeedbackAttention, SwirlAttention
from tfp_uq.layers.base import BayesianLayer
from tfp_uq.layers.convolution import (
    Convolution2DFlipout,
    Convolution2DReparameterization,
    Convolution3DFlipout,
    Convolution3DReparameterization,
)
from tfp_uq.layers.dense import DenseFlipout, DenseReparameterization
from tfp_uq.layers.dropout import MonteCarloDropout
from tfp_uq.layers.pooling import GatedAttentionPooling, MaxPooling, MeanPooling
from tfp_uq.layers.priors import GaussianPrior, LaplacePrior, ScaleMixturePrior

__all__ = [
    "AttentionResidualBlock",
    "BayesianLayer",
    "Convolution2DFlipout",
    "Convolution2DReparameterization",
    "Convolution3DFlipout",
    "Convolution3DReparameterization",
    "DenseFlipout",
    "DenseReparameterization",
    "FeedbackAttention",
    "GatedAttentionPooling",
    "GaussianPrior",
    "LaplacePrior",
    "MaxPooling",
    "MeanPooling",
    "MonteCarloDropout",
    "ScaleMixturePrior",
    "StochasticAdaptiveReLU",
    "SwirlAttention",
]
