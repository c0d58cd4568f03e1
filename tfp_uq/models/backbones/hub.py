"""KerasHub's presets, with those that it converts from timm and Transformers."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_uq.errors import gist
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.backbones.base import Backbone, BackboneUnavailable
from tfp_uq.models.backbones.dinov2 import from_dinov2, is_dinov2
from tfp_uq.models.backbones.downloading import SCHEME, download, fetched, true_cause
from tfp_uq.models.parts import Normalization, normalizer

_KNOWN_TO_SURVIVE = ("ResNetBackbone", "DINOV2Backbone")  # which spares the usual models the trial


def hub_names() -> list[str]:
    """The presets that KerasHub knows by name, if it is installed."""
    try:
        import keras_hub
    except ImportError:
        return []
    return list(keras_hub.models.Backbone.presets)


def from_hub(name: str, preset: str, size: tuple[int, int], normalization: Normalization | None) -> Backbone:
    address, preset = preset, fetched(name, preset)
    if is_dinov2(preset):
        return from_dinov2(name, preset, size, normalization)
    try:
        import keras_hub
    except ImportError:
        raise BackboneUnavailable(
            f"The model '{name}' needs KerasHub: install tfp-uq with its extra, as in `pip install '.[backbones]'`."
        ) from None
    with _loading(name, preset):
        untrained = keras_hub.models.Backbone.from_preset(preset, load_weights=False)
    _check_reads_images(name, untrained)
    with _loading(name, preset):
        network = keras_hub.models.Backbone.from_preset(preset, **_shape_option(untrained.get_config(), size))
        normalization = normalization or _published_normalization(name, address, preset)
    if normalization is None:
        raise BackboneUnavailable(
            f"The preset '{name}' does not state its normalisation. Give the mean and deviation that it expects of "
            "pixels from 0 to 255, as in --option 'normalization=[127.5,127.5]' (in Python, `normalization=`)."
        )
    return Backbone(_storable(name, network), normalizer(normalization), _leading_tokens(network))


@contextlib.contextmanager
def _loading(name: str, preset: str) -> Iterator[None]:
    try:
        yield
    except BackboneUnavailable:
        raise
    except Exception as error:  # a missing preset surfaces as any of a dozen types
        causes = "; ".join(dict.fromkeys([gist(error).rstrip("."), true_cause(error)]))
        advice = (
            "That folder must hold a preset's config.json and its whole weights. Give another with --weights."
            if Path(preset).exists()
            else "If the name is right, download it where there is a network, and pass its folder as --weights."
        )
        raise BackboneUnavailable(
            f"The model '{name}' could not be loaded from {preset} ({causes}). {advice}"
        ) from None


def _check_reads_images(name: str, network: keras.Model) -> None:
    inputs = network.inputs
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[-1] != 3:
        raise BackboneUnavailable(
            f"'{name}' cannot be a backbone: a {type(network).__name__} takes "
            f"{', '.join(tensor.name for tensor in inputs)}, not one colour image alone. Choose a preset of an image "
            "family, such as ResNet, EfficientNet, ViT or DINOv2."
        )


def _shape_option(config: dict[str, Any], size: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    if "patch_size" not in config:
        return {"input_shape" if "input_shape" in config else "image_shape": (*size, 3)}
    if not {"position_embedding_shape", "rope_theta"} & set(config):  # a transformer that cannot adapt its positions
        return {}
    side = math.ceil(max(size) / config["patch_size"]) * config["patch_size"]
    return {"image_shape": (side, side, 3)}


def _storable(name: str, network: keras.Model) -> keras.Model:
    """The network in a form that a `.keras` file gives back unchanged.

    To reach its earlier stages it must be stored layer by layer, which many families' layers do not survive.
    """
    for form in (_in_stages, _whole):
        model = form(network)
        if type(network).__name__ in _KNOWN_TO_SURVIVE or _survives_saving(model):
            return model
    raise BackboneUnavailable(
        f"'{name}' cannot be a backbone: this version of KerasHub does not load a saved {type(network).__name__} "
        "as it was, so a study of it could not be used. Choose another model."
    )


def _in_stages(network: keras.Model) -> keras.Model:
    """Earlier stages are less particular to ImageNet than the last, and medical images gain from them."""
    stages = list(getattr(network, "pyramid_outputs", {}).values())
    earlier = stages[-3:-1] if len(network.outputs[0].shape) == 4 else stages[-5:-1:2]
    return _as_backbone(network.inputs[0], [*earlier, *_latest(network.outputs)])


def _whole(network: keras.Model) -> keras.Model:
    images = keras.Input(network.inputs[0].shape[1:])
    outputs = network(keras.tree.pack_sequence_as(network.input, [images]))
    return _as_backbone(images, _latest(keras.tree.flatten(outputs)))


def _as_backbone(images: Tensor, stages: list[Tensor]) -> keras.Model:
    # Some transformers lose count of their tokens when they are traced, and Grad-CAM needs it.
    stages = [keras.layers.Reshape(stage.shape[1:])(stage) if len(stage.shape) == 3 else stage for stage in stages]
    return keras.Model(images, stages, name="backbone")


def _latest(outputs: list[Tensor]) -> list[Tensor]:
    """A network that returns several stages lists them by name. The later ones are the smaller."""
    return sorted(outputs, key=lambda stage: -(stage.shape[1] or 0))[-3:]


def _survives_saving(model: keras.Model) -> bool:
    image = np.random.default_rng(0).normal(size=(1, *model.input_shape[1:])).astype("float32")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model.save(path := Path(scratch, "backbone.keras"))
            again = keras.saving.load_model(path)(image)
        except (AttributeError, KeyError, TypeError, ValueError):
            return False
    stages = (map(keras.ops.convert_to_numpy, keras.tree.flatten(each)) for each in (model(image), again))
    return all(
        np.abs(before - after).max() <= 1e-4 * np.abs(before).max() for before, after in zip(*stages, strict=True)
    )


def _leading_tokens(network: keras.Model) -> int:
    config = network.get_config()
    by_family = {"SwinTransformerBackbone": 0, "DeiTBackbone": 2}  # DeiT has a second token, for distillation
    usual = int(config.get("use_class_token", True)) + config.get("num_register_tokens", 0)
    return by_family.get(type(network).__name__, usual)


def _published_normalization(name: str, address: str, preset: str) -> Normalization | None:
    import keras_hub

    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is not None and converter.scale is not None:
        scale, offset = (np.asarray(converter.scale), np.asarray(0 if converter.offset is None else converter.offset))
        return (-offset / scale).tolist(), (1 / scale).tolist()

    file = "preprocessor_config.json"
    path = download(name, address, file) if address.startswith(SCHEME) else Path(preset, file)
    stated = json.loads(path.read_bytes()) if path.is_file() else {}
    unit = 1 / stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
    if not stated.get("do_normalize", True):
        return 0, unit
    if "image_mean" not in stated or "image_std" not in stated:
        return None
    return np.multiply(unit, stated["image_mean"]).tolist(), np.multiply(unit, stated["image_std"]).tolist()
