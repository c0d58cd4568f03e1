"""Fetching pretrained networks, each with its own normalisation."""

from __future__ import annotations

import dataclasses
import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.layers.randomness import Tensor
from tfp_uq.models.parts import IMAGENET, Normalization, normalizer
from tfp_uq.storage import PathLike

PRESETS = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "dinov2-small": "hf://facebook/dinov2-small",
}
_SMALLEST_SIDE = 64  # below it, the last stages of an ImageNet network see a single pixel


class BackboneUnavailable(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network from normalised images to a list of feature maps, and the step that normalises for it."""

    network: keras.Model
    normalize: Callable[[Tensor], Tensor]


def load_backbone(
    name: str, size: tuple[int, int], weights: PathLike | None, normalization: Normalization | None
) -> Backbone:
    if weights is not None and not Path(weights).exists():
        raise BackboneUnavailable(f"{weights}: no such file or folder of weights.")
    size = (max(size[0], _SMALLEST_SIDE), max(size[1], _SMALLEST_SIDE))
    application = _application(name)
    if application is not None and (name not in PRESETS or (weights is not None and Path(weights).is_file())):
        return _from_applications(name, application, size, weights)
    return _from_hub(name, str(weights or PRESETS.get(name, name)), size, normalization)


def _application(name: str) -> Any:
    wanted = name.casefold().replace("-", "").replace("_", "")
    found = (getattr(keras.applications, known) for known in dir(keras.applications) if known.casefold() == wanted)
    return next(filter(callable, found), None)


def _from_applications(name: str, build: Any, size: tuple[int, int], weights: PathLike | None) -> Backbone:
    if weights is not None and Path(weights).is_dir():
        files = sorted(Path(weights).glob("*.h5"))
        if len(files) != 1:
            raise BackboneUnavailable(f"{weights} must hold one .h5 file of {name} weights, not {len(files)}.")
        weights = files[0]
    try:
        network = build(include_top=False, weights=str(weights or "imagenet"), input_shape=(*size, 3))
    except Exception as error:  # Keras raises a bare Exception for a failed download
        raise BackboneUnavailable(
            f"The weights of {name} could not be loaded ({_first_line(error)}). Save them where they can be "
            f"downloaded, with `keras.applications.{build.__name__}(include_top=False).save_weights("
            f"'{name}.weights.h5')`, and pass that file as --weights."
        ) from None

    # Each `preprocess_input` is affine, some with the channels reversed. Probing gives it as a layer that saves.
    preprocess = importlib.import_module(build.__module__).preprocess_input
    probes = np.asarray(preprocess(np.vstack([np.zeros(3), 255 * np.eye(3)]).astype("float32")[None, None]))[0, 0]

    def normalize(pixels: Tensor) -> Tensor:
        layer = keras.layers.Dense(3, trainable=False, name="normalize", dtype="float32")
        normalised = layer(pixels)
        layer.set_weights([(probes[1:] - probes[0]) / 255, probes[0]])
        return normalised

    return Backbone(keras.Model(network.inputs[0], [network.outputs[0]], name="backbone"), normalize)


def _from_hub(name: str, preset: str, size: tuple[int, int], normalization: Normalization | None) -> Backbone:
    if "://" not in preset and not Path(preset).exists() and "_" not in preset:  # KerasHub's own names all have one
        raise BackboneUnavailable(
            f"There is no model '{name}'. Choose bayesian-cnn, modified-bayesian-cnn, bucan, compact-cnn, "
            f"{', '.join(PRESETS)}, a keras.applications network such as vgg16, or a KerasHub preset."
        )
    try:
        import keras_hub
    except ImportError:
        raise BackboneUnavailable(
            f"The model '{name}' needs KerasHub: install tfp-uq with its extra, as in `pip install '.[backbones]'`."
        ) from None
    try:
        config = keras_hub.models.Backbone.from_preset(preset, load_weights=False).get_config()
        network = keras_hub.models.Backbone.from_preset(preset, image_shape=_image_shape(config, size))
        normalization = normalization or (IMAGENET if name in PRESETS else _published_normalization(preset))
    except Exception as error:  # a missing preset surfaces as any of a dozen types
        raise BackboneUnavailable(
            f"The model '{name}' could not be loaded ({_first_line(error)}). If the name is right, download "
            f"{preset} where there is a network, and pass its folder as --weights."
        ) from None
    if normalization is None:
        raise BackboneUnavailable(f"The preset '{name}' does not state its normalisation. Pass `normalization=`.")

    stages = list(getattr(network, "pyramid_outputs", {}).values())
    last = keras.tree.flatten(network.outputs)[0]
    # Earlier stages are less particular to ImageNet, and medical images gain from them.
    earlier = stages[-3:-1] if len(last.shape) == 4 else stages[-5:-1:2]
    return Backbone(keras.Model(network.inputs[0], [*earlier, last], name="backbone"), normalizer(normalization))


def _image_shape(config: dict[str, Any], size: tuple[int, int]) -> tuple[int, ...]:
    if "patch_size" not in config:
        return (*size, 3)
    if "position_embedding_shape" not in config:  # a transformer that cannot adapt its positions
        return tuple(config["image_shape"])
    side = -(-max(size) // config["patch_size"]) * config["patch_size"]
    return (side, side, 3)


def _published_normalization(preset: str) -> Normalization | None:
    import keras_hub

    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is not None and converter.scale is not None:
        scale, offset = (np.asarray(converter.scale), np.asarray(0 if converter.offset is None else converter.offset))
        return (-offset / scale).tolist(), (1 / scale).tolist()

    path = Path(preset, "preprocessor_config.json")
    if preset.startswith("hf://"):
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download(preset.removeprefix("hf://"), path.name))
    if not path.is_file():
        return None
    stated = json.loads(path.read_bytes())
    return [255 * mean for mean in stated["image_mean"]], [255 * stddev for stddev in stated["image_std"]]


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
