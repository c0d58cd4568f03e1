"""A pretrained trunk under a Bayesian head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfp_uq.io.storage import PathLike
from tfp_uq.layers.priors import as_prior
from tfp_uq.layers.randomness import Tensor, find_layers
from tfp_uq.layers.resize import Resize
from tfp_uq.layers.views import VIEWS, HalfTurn
from tfp_uq.models.backbones import load_backbone
from tfp_uq.models.columns import beside
from tfp_uq.models.parts import Normalization, check_shapes, classify, posterior_options
from tfp_uq.models.volumes import slice_trunk

_ENLARGEMENT, _LARGEST_VIEW = 1.4, 224


def pretrained(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_examples: int,
    backbone: str = "resnet18",
    weights: PathLike | None = None,
    fine_tune: bool = False,
    normalization: Normalization | None = None,
    **head: Any,
) -> keras.Model:
    """A pretrained network's pooled features under a Bayesian dense layer: the layers `trunk` and `head`.

    Weights that cannot be had are an error; they are never replaced by random ones.

    Args:
        backbone: `"resnet18"`, `"resnet50"`, `"dinov2-small"`, `"dinov2-base"`, a KerasHub preset that reads one image
            (a name, `hf://...` or a folder), or the name of a `keras.applications` network such as `"vgg16"`.
        weights: A local copy of that backbone: a preset's folder, or an application's `.h5` file.
        fine_tune: Train the trunk too, except for its batch norm.
        normalization: `(mean, stddev)` of the pixels, for a preset that does not state its own.
        head: `beta`, `prior`, `initial_width`, `rho_scale`, `dropout` and `deterministic`, as for
            `bayesian_cnn`, and `prior_scale`, the prior's standard deviation.
    """
    check_shapes(input_shape[-3:], num_classes)
    trunk = pretrained_trunk(input_shape, backbone, weights, normalization)
    for layer in find_layers(trunk.get_layer("backbone"), keras.Layer):  # containers come before their layers
        layer.trainable = fine_tune and _can_be_tuned(layer)
    return joined(trunk, feature_head(trunk.output_shape[1:], num_classes, num_examples=num_examples, **head))


def pretrained_trunk(
    input_shape: Sequence[int],
    name: str,
    weights: PathLike | None = None,
    normalization: Normalization | str | None = None,
    views: bool = False,
) -> keras.Model:
    """With `views`, a backbone that takes any size gives more features, as their mean over two views of the image."""
    if len(input_shape) == 4:
        side = max(input_shape[:2])
        return slice_trunk(input_shape, load_backbone(name, (side, side), weights, normalization))
    backbone = load_backbone(name, (input_shape[0], input_shape[1]), weights, normalization)
    pixels = keras.Input(tuple(input_shape), name="pixels")
    images = backbone.normalize(ops.repeat(pixels, 3, axis=-1) if input_shape[-1] == 1 else pixels)
    size = backbone.network.input_shape[1:3]
    plain = images if size == tuple(input_shape[:2]) else Resize(size, name="enlarge")(images)

    if not views or backbone.any_size is None:
        stages = keras.tree.flatten(backbone.network(plain))
        pooled = [vector for stage in stages for vector in _pooled(stage, backbone.leading_tokens)]
        return keras.Model(pixels, ops.concatenate(pooled, axis=-1), name="trunk")
    (stages_of, patch), leading = backbone.any_size, backbone.leading_tokens
    side = max(round(min(size[0] * _ENLARGEMENT, _LARGEST_VIEW) / patch) * patch, size[0])
    turned = stages_of(Resize((side, side), name="enlarge_turned")(HalfTurn()(images)))
    upright = [HalfTurn(leading)(stage) for stage in turned]  # for Grad-CAM
    mean = keras.layers.Average(name=VIEWS)([_in_detail(each, leading) for each in (stages_of(plain), upright)])
    return keras.Model(pixels, mean, name="trunk")


def feature_head(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_examples: int,
    beta: float = 0.1,
    prior: Any = "gaussian",
    prior_scale: float = 0.025,
    initial_width: float = 0.3,
    rho_scale: float = 20.0,
    dropout: float = 0.0,
    deterministic: bool = False,
) -> keras.Model:
    prior = as_prior(prior).with_default_scale(prior_scale)
    posterior = posterior_options(num_examples, beta, prior=prior, initial_width=initial_width, rho_scale=rho_scale)
    # Over centred features the biases carry the classes' prevalences, which a narrow prior would forbid.
    posterior["bias_prior"] = {"family": "gaussian", "scale": 3.0}
    features = keras.Input(tuple(input_shape), name="features")
    flat = features if len(input_shape) == 1 else keras.layers.Flatten()(features)
    standard = keras.layers.BatchNormalization(center=False, scale=False, momentum=0.9, name="standardize")(flat)
    head = keras.Model(
        features, classify(standard, num_classes, dropout, None if deterministic else posterior), name="head"
    )
    if deterministic:  # the prior's pull on the weights, so that the twin is a fair one
        head.get_layer("logits").kernel.regularizer = keras.regularizers.L2(
            posterior["kl_weight"] / 2 / prior.stddev**2
        )
    return head


def joined(trunk: keras.Model, head: keras.Model, added: int = 0) -> keras.Model:
    """`added` numbers of each case are its covariates, which pass the trunk by."""
    if added:
        case, features = beside(trunk, added)
        return keras.Model(case, head(features), name="pretrained")
    pixels = keras.Input(trunk.input_shape[1:], name="pixels")
    return keras.Model(pixels, head(trunk(pixels)), name="pretrained")


def _can_be_tuned(layer: keras.Layer) -> bool:
    # KerasHub computes DINOv2's positions afresh whenever it loads them, so what they had learned would be lost.
    return not (
        isinstance(layer, keras.layers.BatchNormalization) or hasattr(layer, "interpolated_position_embeddings")
    )


def _pooled(stage: Tensor, leading_tokens: int) -> list[Tensor]:
    if len(stage.shape) == 3:  # a transformer's class token, if it has one, and the mean of its patches
        patches = ops.mean(stage[:, leading_tokens:], axis=1)
        return [stage[:, 0], patches] if leading_tokens else [patches]
    return [ops.mean(stage, axis=(1, 2)) if len(stage.shape) == 4 else stage]


def _in_detail(stages: Sequence[Tensor], leading_tokens: int) -> Tensor:
    """How much the patches differ shows a small lesion that their mean hides."""
    spreads = (ops.sqrt(ops.var(stage[:, leading_tokens:], axis=1) + 1e-12) for stage in stages)
    pairs = zip(stages, spreads, strict=True)
    return ops.concatenate([each for stage, spread in pairs for each in (*_pooled(stage, leading_tokens), spread)], -1)
