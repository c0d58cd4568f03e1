"""The frozen network that turns a bag's images or tiles into vectors. A study names it, and holds no copy."""

from __future__ import annotations

import dataclasses
import functools
import pkgutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.io.startup import before_keras

_PROBED = 16  # features
_ONE_AT_A_TIME = threading.Lock()  # files are read on several threads


@dataclasses.dataclass(frozen=True)
class Trunk:
    """As `--model`, `--weights` and `--pixels` name it. `probe` is part of its answer to one made-up image."""

    model: str = "dinov2-small"
    weights: str | None = None
    pixels: str | None = None
    probe: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "probe", tuple(self.probe))
        for name in ("model", "weights"):
            if (given := getattr(self, name)) and Path(given).exists():
                object.__setattr__(self, name, str(Path(given).resolve()))

    def embedder(self, shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        """From images of this shape to their vectors. A network that has changed since it was probed is refused."""
        embed, answer = self._loaded(shape)
        if self.probe and np.abs(answer[:_PROBED] - self.probe).max() > 0.02 * np.abs(self.probe).max():
            raise InputError(
                f"{self.weights or self.model} is no longer the network that the study was trained with. Put that "
                "one back, or train again."
            )
        return embed

    def probed(self, shape: tuple[int, ...]) -> tuple[Trunk, int]:
        """With its probe, and the length of its vectors."""
        answer = self._loaded(shape)[1]
        return dataclasses.replace(self, probe=answer[:_PROBED].tolist()), len(answer)

    def _loaded(self, shape: tuple[int, ...]) -> tuple[Any, np.ndarray]:
        with _ONE_AT_A_TIME:
            return _load(self.model, self.weights, self.pixels, shape, self._version())

    def _version(self) -> int:
        path = Path(self.weights or self.model)
        if path.is_absolute() and not path.exists():
            raise InputError(f"{path} is gone. The study needs this network to turn images into vectors: put it back.")
        return path.stat().st_mtime_ns if path.is_absolute() else 0

    def __str__(self) -> str:
        return Path(self.model).name if Path(self.model).is_absolute() else self.model


@functools.lru_cache(maxsize=2)
def _load(model: str, weights: str | None, pixels: str | None, shape: tuple[int, ...], version: int) -> tuple[Any, Any]:
    before_keras()
    embed = pkgutil.resolve_name("tfp_uq.models.bag:member_embedder")(shape, model, weights, pixels)

    def in_turn(images: np.ndarray) -> np.ndarray:
        with _ONE_AT_A_TIME:
            return embed(images)

    waves = np.sin(np.arange(np.prod(shape)) / 7).reshape(1, *shape)
    return in_turn, embed(np.float32(128 + 100 * waves))[0]
