"""Fetching pretrained networks by name, each with its own normalisation."""

from __future__ import annotations

from pathlib import Path

from tfp_uq.io.onnx_runtime import check_extra, is_onnx
from tfp_uq.io.storage import PathLike
from tfp_uq.models.backbones.applications import APPLICATIONS, from_applications
from tfp_uq.models.backbones.base import Backbone, BackboneUnavailable
from tfp_uq.models.backbones.hub import from_hub, hub_names
from tfp_uq.models.parts import IMAGENET, Normalization
from tfp_uq.models.registry import PRESETS, as_application, is_known, may_be_of_hub, no_such_model

__all__ = ["PRESETS", "Backbone", "BackboneUnavailable", "load_backbone"]

_SMALLEST_SIDE = 64  # below it, the last stages of an ImageNet network see a single pixel


def load_backbone(
    name: str, size: tuple[int, int], weights: PathLike | None, normalization: Normalization | str | None
) -> Backbone:
    if weights is not None and not Path(weights).exists():
        raise BackboneUnavailable(f"{weights}: no such file or folder of weights.")
    size = (max(size[0], _SMALLEST_SIDE), max(size[1], _SMALLEST_SIDE))
    if is_onnx(name):
        check_extra()
        from tfp_uq.models.backbones.onnx import from_onnx

        return from_onnx(Path(name), size, normalization)
    assert not isinstance(normalization, str)
    is_file = weights is not None and Path(weights).is_file()
    application = APPLICATIONS.get(as_application(name))
    if application is not None and (name not in PRESETS or is_file):
        return from_applications(name, application, size, weights)
    if weights is None or is_file:
        _check_name(name)
    if is_file:
        raise BackboneUnavailable(f"'{name}' is a KerasHub preset, so --weights must be its folder, not one file.")
    normalization = normalization or (IMAGENET if name in PRESETS else None)
    return from_hub(name, str(weights or PRESETS.get(name, name)), size, normalization)


def _check_name(name: str) -> None:
    if is_known(name):
        return
    of_hub = hub_names() if may_be_of_hub(name) else []  # importing it takes seconds
    if name not in of_hub:
        raise BackboneUnavailable(no_such_model(name, of_hub))
