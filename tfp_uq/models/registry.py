"""The networks and backbones, by name. A new network is an entry in `ARCHITECTURES`.

Functions are named as text or import Keras inside, so that a bad setting is refused before it loads.
"""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfp_uq.errors import did_you_mean


class Schedule(NamedTuple):
    learning_rate: float
    batch_size: int
    epochs: int


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network and how it is usually trained.

    Attributes:
        function: Takes `(input_shape, num_classes, *, num_examples, deterministic, dropout, beta, ...)` and gives
            a model from pixels to logits. Or its name, as `"module:function"`.
        defaults: The name of a mapping that replaces some of the function's defaults.
        options: The names of its function's own options, beside `COMMON_OPTIONS`. Without them, any is passed on.
        for_tissue: Options that it takes, unless told otherwise, when stains are varied in training.
        width_travel: `rho_scale` times the rate times the steps that its posterior's widths need to grow.
        is_head: It is trained as a frozen trunk's head is, on the cases themselves.
        preparation: The name of a function that takes the place of `training.members.prepare`.
    """

    function: str | Callable[..., Any]
    schedule: Schedule
    defaults: str | None = None
    for_tissue: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    width_travel: float = 0.0
    options: tuple[str, ...] | None = None
    is_head: bool = False
    preparation: str | None = None

    def resolved(self) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        function = pkgutil.resolve_name(self.function) if isinstance(self.function, str) else self.function
        return function, {} if self.defaults is None else pkgutil.resolve_name(self.defaults)


HEAD = Schedule(1e-3, 128, 30)
COMMON_OPTIONS = ("beta", "deterministic", "dropout", "initial_width", "normalization", "prior", "rho_scale")
_OF_THE_CNN = ("filters", "dense_units", "adaptive_activation", "shared_alpha")
_BAG, _STREAMED, _ON_BAGS = "tfp_uq.models.bag:bag_head", "tfp_uq.training.bags:prepare", Schedule(1e-3, 16, 8)

ARCHITECTURES = {
    "bayesian-cnn": Architecture("tfp_uq.models:bayesian_cnn", Schedule(1e-3, 128, 12), options=_OF_THE_CNN),
    "modified-bayesian-cnn": Architecture(
        "tfp_uq.models:bayesian_cnn",
        Schedule(3e-4, 64, 10),
        "tfp_uq.models.cnn:MODIFIED",
        width_travel=11.0,
        options=_OF_THE_CNN,
    ),
    "bucan": Architecture("tfp_uq.models:bucan", Schedule(2e-3, 32, 20), options=("width", "swirl", "feedback")),
    "compact-cnn": Architecture(
        "tfp_uq.models:compact_cnn",
        Schedule(3e-3, 64, 16),
        for_tissue={"test_flips": True},
        options=("width", "test_flips"),
    ),
    "compact-cnn-3d": Architecture("tfp_uq.models:compact_cnn_3d", Schedule(6e-3, 24, 16), options=("width",)),
    "linear": Architecture("tfp_uq.models.transfer:feature_head", HEAD, options=("prior_scale",), is_head=True),
    "attention": Architecture(_BAG, _ON_BAGS, options=("prior_scale", "units", "decay"), preparation=_STREAMED),
    "mean": Architecture(_BAG, _ON_BAGS, "tfp_uq.models.bag:BY_MEAN", options=("prior_scale",), preparation=_STREAMED),
    "max": Architecture(_BAG, _ON_BAGS, "tfp_uq.models.bag:BY_MAX", options=("prior_scale",), preparation=_STREAMED),
}


# Each at one commit, so that a study can be made again from the same weights.
PRESETS = {
    "resnet18": "hf://timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50": "hf://timm/resnet50.a1_in1k@767268603ca0cb0bfe326fa87277f19c419566ef",
    "dinov2-small": "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2-base": "hf://facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
# Those of `keras.applications`. A test holds them to Keras's own.
APPLICATION_NAMES = (
    *(f"convnext{size}" for size in ("tiny", "small", "base", "large", "xlarge")),
    *(f"densenet{depth}" for depth in (121, 169, 201)),
    *(f"efficientnetb{size}" for size in range(8)),
    *(f"efficientnetv2{size}" for size in ("b0", "b1", "b2", "b3", "s", "m", "l")),
    *(f"mobilenet{version}" for version in ("", "v2", "v3small", "v3large")),
    *(f"resnet{depth}{version}" for depth in (50, 101, 152) for version in ("", "v2")),
    *("inceptionresnetv2", "inceptionv3", "nasnetlarge", "nasnetmobile", "vgg16", "vgg19", "xception"),
)


def as_application(name: str) -> str:
    return name.casefold().replace("-", "").replace("_", "")


def is_known(name: str) -> bool:
    """Without asking KerasHub."""
    return name in PRESETS or "://" in name or Path(name).exists() or as_application(name) in APPLICATION_NAMES


def may_be_of_hub(name: str) -> bool:
    """KerasHub's names all have an underscore."""
    return "_" in name


def no_such_model(name: str, of_hub: Iterable[str] = ()) -> str:
    guess = did_you_mean(name, [*ARCHITECTURES, *PRESETS, *APPLICATION_NAMES, *of_hub])
    return (
        f"There is no model '{name}'.{guess} Choose {', '.join([*ARCHITECTURES, *PRESETS])}, a keras.applications "
        "network such as vgg16, or, with the `backbones` extra, a KerasHub preset's name, folder or hf:// address."
    )
