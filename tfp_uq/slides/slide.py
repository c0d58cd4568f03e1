"""A slide, whatever its format: a pyramid of levels, of which any part can be read."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfp_uq.errors import Unreadable

WHITE = 255  # what lies outside the scan, or is transparent, reads as empty glass
# Programs that know no scale write a screen's or a printer's: 72 to 2,400 dots an inch are all above this.
_COARSEST_BELIEVABLE_MPP = 10


class Level(NamedTuple):
    width: int
    height: int
    downsample: float


class Slide(abc.ABC):
    """Opening one reads its header alone. Labels, macro images and descriptions are not on offer.

    Attributes:
        levels: The finest first.
        mpp: Microns per full-resolution pixel, across and down, if the file says.
        origin: Of the scanned area, in full-resolution pixels. Levels are measured and read from there.
    """

    path: Path
    levels: list[Level]
    mpp: tuple[float, float] | None = None
    origin: tuple[int, int] = (0, 0)

    def read(self, level: int, left: int, top: int, width: int, height: int) -> np.ndarray:
        """Uint8 `[height, width, 3]`, in the level's own pixels. It may reach over the edges."""
        x, y = max(left, 0), max(top, 0)
        right, bottom = min(left + width, self.levels[level].width), min(top + height, self.levels[level].height)
        if right <= x or bottom <= y:
            return np.full((height, width, 3), WHITE, np.uint8)
        with naming_the_cause(self.path):
            inside = self.read_inside(level, x, y, right - x, bottom - y)
        margins = ((y - top, top + height - bottom), (x - left, left + width - right), (0, 0))
        return np.pad(inside, margins, constant_values=WHITE) if np.any(margins) else inside

    @abc.abstractmethod
    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> np.ndarray: ...

    @abc.abstractmethod
    def close(self) -> None: ...


@contextlib.contextmanager
def naming_the_cause(path: Path) -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # decoders raise every kind of error on a damaged file
        text = " ".join((getattr(error, "strerror", None) or str(error)).split()).rstrip(".")
        reason = text if text.startswith(("is ", "has ", "holds ")) else f"cannot be read ({text})"
        raise Unreadable(path, reason) from None


def believable_mpp(across: float, down: float) -> tuple[float, float] | None:
    """Of a resolution that any image program may have written."""
    return (across, down) if all(0 < each < _COARSEST_BELIEVABLE_MPP for each in (across, down)) else None


def on_glass(pixels: np.ndarray) -> np.ndarray:
    """Opaque RGB, from `[height, width, channels]` in grey or colour, with or without alpha."""
    colour = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., :1].repeat(3, axis=-1)
    if pixels.shape[-1] in (1, 3) or pixels[..., -1].min() == 255:
        return colour
    return (WHITE - (WHITE - colour).astype(np.uint16) * pixels[..., -1:] // 255).astype(np.uint8)
