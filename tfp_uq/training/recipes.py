"""Which model to train, and how. Imports no Keras, so that bad settings are refused at once."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import numbers
import os
import zipfile
from pathlib import Path
from typing import Any

from tfp_uq.errors import InputError, check_seed, check_whole, did_you_mean, listing
from tfp_uq.io.onnx_runtime import is_onnx
from tfp_uq.models.posteriors import POSTERIORS, Posterior, posterior_named
from tfp_uq.models.registry import (
    ARCHITECTURES,
    COMMON_OPTIONS,
    HEAD,
    Architecture,
    Schedule,
    is_known,
    may_be_of_hub,
    no_such_model,
)
from tfp_uq.models.scales import scale_named
from tfp_uq.policy.goals import Goals

PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
_LEAST_STEPS, _MOST_EPOCHS = 600, 60
_MANY, _ENOUGH_SEEN = 16_000, 230_000  # cases
_MOST_FOLDS = 100
_OF_A_SAVED_MODEL = ("beta", "delta", "initial_width", "layers", "prior", "rho_scale")
_FINE_TUNED, _CONVERTED = Schedule(2e-5, 32, 10), Schedule(1e-4, 32, 5)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What None leaves open comes from the model's own schedule.

    Attributes:
        model: `bayesian-cnn`, `modified-bayesian-cnn`, `bucan`, `compact-cnn`, a backbone (see
            `models.pretrained`) or its `.onnx` file, or the path of a trained `.keras` model to convert.
        posterior: `variational`; `laplace`; `last-layer` (for a `.keras` model); `dropout`; `ensemble`; or `none`.
        class_weights: Weigh classes equally in the loss, corrected so that probabilities stay calibrated.
        members: Of an ensemble.
        fine_tune, weights: For a backbone; see `models.pretrained`.
        pixels: For an `.onnx` network, the scale that it takes, as for `Study.from_model`.
        unseen: For a `.keras` model, states that it never saw the images or patients that certify and test it.
        precision: A Keras dtype policy for training. The stored model is float32.
        options: Further arguments of the model's function, such as `width`, `prior` or `beta`.
    """

    model: str
    posterior: str = "variational"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    class_weights: bool = False
    members: int = 5
    fine_tune: bool = False
    weights: str | None = None
    unseen: bool = False
    precision: str = "float32"
    draws: int = 30
    seed: int = 0
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    pixels: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", os.fspath(self.model))
        if (spelled := self.model.casefold().replace("_", "-")) in ARCHITECTURES:
            object.__setattr__(self, "model", spelled)
        if self.precision not in PRECISIONS:
            raise InputError(f"--precision must be one of {', '.join(PRECISIONS)}, not '{self.precision}'.")
        limits = {
            "epochs": (1, 10**5),
            "batch_size": (1, 10**6),
            "members": (2, 100),
            "draws": (2, 10**4),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None or name not in ("epochs", "batch_size"):
                check_whole(name, value, low, high)
        check_seed(self.seed)
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < rate < math.inf):
            raise InputError(f"--learning-rate must be a positive number, not {rate}.")
        for name in ("class_weights", "fine_tune"):
            if getattr(self, name) not in (True, False, None):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)}.")
        if (self.fine_tune or self.weights) and not self.is_backbone:
            raise InputError(f"--fine-tune and --weights are for pretrained backbones, which '{self.model}' is not.")
        if is_onnx(self.model) and (self.fine_tune or self.weights):
            raise InputError("An ONNX network stays frozen, with its own weights. Leave out --fine-tune and --weights.")
        if self.pixels is not None and scale_named(self.pixels) and not is_onnx(self.model):
            raise InputError(f"--pixels is for an .onnx network. '{self.model}' takes pixels from 0 to 255.")
        if (self.route.convert if self.is_saved_model else self.route.options) is None:
            raise InputError(f"--posterior {self.posterior} does not apply to '{self.model}'.")

    @property
    def route(self) -> Posterior:
        return posterior_named(self.posterior)

    @property
    def architecture(self) -> Architecture | None:
        return ARCHITECTURES.get(self.model)

    @property
    def is_saved_model(self) -> bool:
        return self.model.endswith(".keras")

    @property
    def is_backbone(self) -> bool:
        return self.architecture is None and not self.is_saved_model

    @property
    def is_frozen(self) -> bool:
        return self.architecture.is_head if self.architecture else self.is_backbone and not self.fine_tune

    @property
    def option_names(self) -> list[str] | None:
        """Those that `options` may have, if they are known."""
        if self.is_saved_model:
            return sorted(_OF_A_SAVED_MODEL)
        own = self.architecture.options if self.architecture else ("prior_scale", *["views"] * self.is_frozen)
        return None if own is None else sorted({*COMMON_OPTIONS, *own})

    def schedule(self, examples: int) -> Schedule:
        further = _FINE_TUNED if self.fine_tune else _CONVERTED
        usual = self.architecture.schedule if self.architecture else HEAD if self.is_frozen else further
        if usual is HEAD and examples > _MANY:  # with many cases, a few passes at a higher rate fit a head as well
            usual = Schedule(5e-3, 256, max(math.ceil(_ENOUGH_SEEN / examples), 3))
        batch_size = self.batch_size or usual.batch_size
        epochs = usual.epochs
        if usual is not further:  # a small data set needs more passes for its posterior to move
            epochs = min(max(epochs, math.ceil(_LEAST_STEPS / math.ceil(examples / batch_size))), _MOST_EPOCHS)
        return Schedule(self.learning_rate or usual.learning_rate, batch_size, self.epochs or epochs)

    def for_augmentation(self, augmentation: str) -> Recipe:
        """Varied stains mean tissue, for which some networks have other defaults."""
        if self.architecture is None or augmentation != "stain":
            return self
        return dataclasses.replace(self, options={**self.architecture.for_tissue, **self.options})


def check_model_file(name: str) -> None:
    if not Path(name).is_file():
        raise InputError(f"{name}: no such file.")
    if name.endswith(".keras") and not zipfile.is_zipfile(name):
        raise InputError(f"{name} cannot be loaded: it is damaged, or is not a Keras 3 file.")


def check_model(recipe: Recipe) -> None:
    name, weights = recipe.model, recipe.weights and Path(recipe.weights)
    if weights and not weights.exists():
        raise InputError(f"{weights}: no such file or folder of weights.")
    if recipe.is_backbone and not (weights or is_known(name) or may_be_of_hub(name)):
        raise InputError(no_such_model(name))
    known = recipe.option_names
    if known is not None and (strangers := sorted(set(recipe.options) - set(known))):
        raise InputError(
            f"'{recipe.model}' has no option {listing(strangers)}. It has {listing(known, 20)}."
            + did_you_mean(strangers[0], known)
        )


def check_folds(folds: Any) -> None:
    check_whole("folds", folds, 1, _MOST_FOLDS)


def sort_settings(model: str, settings: dict[str, Any]) -> tuple[Recipe, Goals]:
    goals = goals_among(settings)
    recipe = Recipe(model, **{name: settings[name] for name in Recipe.__dataclass_fields__ if name in settings})
    if recipe.is_saved_model or is_onnx(recipe.model):
        check_model_file(recipe.model)
    check_model(recipe)
    if recipe.is_saved_model and goals.bounded and not recipe.unseen:
        raise InputError(
            f"{model} was trained before, and a rule can be certified only on cases that it never saw. State with "
            "--unseen that it saw none of these images or patients. Or use `tfp-uq calibrate --trained-on`, which "
            "checks that, and trains nothing."
        )
    return recipe, goals


def goals_among(settings: dict[str, Any]) -> Goals:
    known = [*Recipe.__dataclass_fields__, *Goals.__dataclass_fields__]
    if strangers := sorted(set(settings) - set(known)):
        raise InputError(
            f"Unknown setting {listing(strangers)}. A model's own arguments go in `options`."
            + did_you_mean(strangers[0], known)
        )
    return Goals(**{name: settings[name] for name in Goals.__dataclass_fields__ if name in settings})


def parse_model(text: str, shared: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A name such as `bucan:dropout:width=0.25` as the bare name and its settings."""
    settings = {**shared, "options": dict(shared.get("options", {}))}
    while True:
        name, colon, last = text.rpartition(":")
        if colon and last in POSTERIORS:
            settings["posterior"] = last
        elif colon and last == "fine-tune":
            settings["fine_tune"] = True
        elif colon and "=" in last:
            key, value = parse_option(last)
            (settings if key in Recipe.__dataclass_fields__ else settings["options"])[key] = value
        else:
            if not is_onnx(text) and "pixels" in shared:  # it is meant for the ONNX networks among the models
                del settings["pixels"]
            return text, settings
        text = name


def parse_option(text: str) -> tuple[str, Any]:
    """`NAME=VALUE`, with the value as JSON if it is that."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"An option must be NAME=VALUE, not '{text}'.")
    with contextlib.suppress(ValueError):
        value = json.loads(value.lower() if value in ("True", "False") else value)
    return name.replace("-", "_"), value
