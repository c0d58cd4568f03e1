"""DINOv2 from its published weights, in our own layers, which are faster than KerasHub's and need nothing else."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_uq.errors import gist
from tfp_uq.layers.randomness import Tensor
from tfp_uq.layers.transformer import EPSILON, PatchTokens, TransformerBlock
from tfp_uq.models.backbones.base import AnySize, Backbone, BackboneUnavailable
from tfp_uq.models.parts import IMAGENET, Normalization, normalizer


def is_dinov2(folder: str) -> bool:
    """In the format of Transformers. KerasHub reads the other variants, and names the fault of a damaged folder."""
    try:
        config = json.loads(Path(folder, "config.json").read_bytes())
    except (OSError, ValueError):
        return False
    return config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn")


def from_dinov2(name: str, folder: str, size: tuple[int, int], normalization: Normalization | None) -> Backbone:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    config = json.loads(Path(folder, "config.json").read_bytes())
    try:
        layers = _layers(config, load_file(Path(folder, "model.safetensors")))
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise BackboneUnavailable(
            f"The model '{name}' could not be loaded from {folder} ({gist(error).rstrip('.')}). "
            "That folder must hold its config.json and its whole model.safetensors. Give another with --weights."
        ) from None

    def stages(images: Tensor) -> list[Tensor]:
        maps = list(itertools.accumulate(layers, lambda tokens, layer: layer(tokens), initial=images))
        # Earlier stages are less particular to everyday photographs, and medical images gain from them.
        return [*maps[1:-1][-9:-1:2], maps[-1]]

    patch = config["patch_size"]
    images = keras.Input((side := math.ceil(max(size) / patch) * patch, side, 3))
    network = keras.Model(images, stages(images)[-3:], name="backbone")
    return Backbone(network, normalizer(normalization or IMAGENET), 1, AnySize(stages, patch))


def _layers(config: dict[str, Any], weights: Mapping[str, np.ndarray]) -> list[keras.Layer]:
    width, patch = config["hidden_size"], config["patch_size"]
    positions = weights["embeddings.position_embeddings"][0]
    grid = math.isqrt(len(positions) - 1)
    tokens = PatchTokens(width, patch, grid, name="tokens")
    tokens.build((None, None, None, 3))
    tokens.kernel.assign(weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0))
    tokens.class_token.assign(weights["embeddings.cls_token"][0, 0] + positions[0])
    # Interpolation keeps a constant, so the projection's bias can ride with the positions.
    bias = weights["embeddings.patch_embeddings.projection.bias"]
    tokens.positions.assign(positions[1:].reshape(grid, grid, width) + bias)

    def fill(layer: keras.Layer, *names: str) -> None:
        layer.set_weights(
            [np.concatenate([weights[f"{name}.{part}"].T for name in names], axis=-1) for part in ("weight", "bias")]
        )

    blocks = []
    for at in range(config["num_hidden_layers"]):
        own = f"encoder.layer.{at}"
        block = TransformerBlock(
            width, config["num_attention_heads"], len(weights[f"{own}.mlp.fc1.bias"]), name=f"block{at + 1}"
        )
        block.build((None, None, width))
        fill(block.norm1, f"{own}.norm1")
        fill(block.project, *(f"{own}.attention.attention.{part}" for part in ("query", "key", "value")))
        fill(block.merge, f"{own}.attention.output.dense")
        fill(block.norm2, f"{own}.norm2")
        fill(block.widen, f"{own}.mlp.fc1")
        fill(block.narrow, f"{own}.mlp.fc2")
        block.scale1.assign(weights[f"{own}.layer_scale1.lambda1"])
        block.scale2.assign(weights[f"{own}.layer_scale2.lambda1"])
        blocks.append(block)
    last = keras.layers.LayerNormalization(epsilon=EPSILON, name="last_norm")
    last.build((None, None, width))
    fill(last, "layernorm")
    return [tokens, *blocks, last]
