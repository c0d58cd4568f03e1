"""Which model to train, and how. Imports no Keras, so that bad settings are refused at once."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from typing import Any, NamedTuple

from tfp_uq.errors import InputError, listing
from tfp_uq.policy.goals import Goals

POSTERIORS = ("variational", "last-layer", "dropout", "ensemble", "none")
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
_LEAST_STEPS, _MOST_EPOCHS = 600, 60


class Schedule(NamedTuple):
    learning_rate: float
    batch_size: int
    epochs: int


FROM_SCRATCH = {
    "bayesian-cnn": Schedule(1e-3, 128, 12),
    "modified-bayesian-cnn": Schedule(3e-4, 64, 10),
    "bucan": Schedule(2e-3, 32, 20),
    "compact-cnn": Schedule(3e-3, 64, 16),
}
_FROZEN = Schedule(1e-3, 128, 30)
_FINE_TUNED = Schedule(1e-4, 32, 5)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What None leaves open comes from the model's own schedule.

    Attributes:
        model: `bayesian-cnn`, `modified-bayesian-cnn`, `bucan`, `compact-cnn`, a backbone (see
            `models.pretrained`), or the path of a trained `.keras` model to convert.
        posterior: `variational`; `last-layer` (for a `.keras` model); `dropout`; `ensemble`; or `none`.
        class_weights: Weigh classes equally in the loss, corrected so that probabilities stay calibrated.
        members: Of an ensemble.
        fine_tune, weights: For a backbone; see `models.pretrained`.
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
    precision: str = "float32"
    draws: int = 30
    seed: int = 0
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if (spelled := self.model.casefold().replace("_", "-")) in FROM_SCRATCH:
            object.__setattr__(self, "model", spelled)
        for name, choices in (("posterior", POSTERIORS), ("precision", PRECISIONS)):
            if getattr(self, name) not in choices:
                raise InputError(f"--{name} must be one of {', '.join(choices)}, not '{getattr(self, name)}'.")
        limits = {
            "epochs": (1, 10**5),
            "batch_size": (1, 10**6),
            "members": (2, 100),
            "draws": (2, 10**4),
            "seed": (0, 2**31 - 1),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} must be from {low} to {high:,}, not {value}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate}.")
        if (self.fine_tune or self.weights) and not self.is_backbone:
            raise InputError(f"--fine-tune and --weights are for pretrained backbones, which '{self.model}' is not.")
        if self.posterior == ("ensemble" if self.is_saved_model else "last-layer"):
            raise InputError(f"--posterior {self.posterior} does not apply to '{self.model}'.")

    @property
    def is_saved_model(self) -> bool:
        return self.model.endswith(".keras")

    @property
    def is_backbone(self) -> bool:
        return self.model not in FROM_SCRATCH and not self.is_saved_model

    @property
    def is_frozen(self) -> bool:
        return self.is_backbone and not self.fine_tune

    def schedule(self, examples: int) -> Schedule:
        usual = FROM_SCRATCH.get(self.model, _FROZEN if self.is_frozen else _FINE_TUNED)
        batch_size = self.batch_size or usual.batch_size
        epochs = usual.epochs
        if usual is not _FINE_TUNED:  # a small data set needs more passes for its posterior to move
            epochs = min(max(epochs, math.ceil(_LEAST_STEPS / math.ceil(examples / batch_size))), _MOST_EPOCHS)
        return Schedule(self.learning_rate or usual.learning_rate, batch_size, self.epochs or epochs)


def sort_settings(model: str, settings: dict[str, Any]) -> tuple[Recipe, Goals]:
    recipe, goals = ({field.name for field in dataclasses.fields(kind)} for kind in (Recipe, Goals))
    if strangers := set(settings) - recipe - goals:
        raise InputError(f"Unknown setting {listing(strangers)}. A model's own arguments go in `options`.")
    return (
        Recipe(model, **{name: value for name, value in settings.items() if name in recipe}),
        Goals(**{name: value for name, value in settings.items() if name in goals}),
    )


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


def best_model(size: tuple[int, int], examples: int) -> tuple[str, str]:
    """The model to train when none is named, and why. docs/results.md has the measurements."""
    if min(size) >= 96:
        return "dinov2-small", "its frozen features were the best that we measured on large images"
    if min(size) < 35:
        return "compact-cnn", "images this small would have to be more than doubled for a pretrained trunk"
    if examples < 8000:
        return "dinov2-small", "its frozen features were the best that we measured with few training images"
    return (
        "compact-cnn",
        "on many small images it beat the Bayesian CNN when we measured, and its draws are nearly free",
    )
