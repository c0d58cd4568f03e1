"""A slide, whatever its format: a pyramid of levels, of which any part can be read."""

from __future__ import annotations

import abc
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import Raster, naming_the_cause

# Not .dcm: each of a DICOM slide's many files opens all of it.
SCANNERS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs")
TIFFS, PICTURES = (".tif", ".tiff", ".btf"), (".png", ".jpg", ".jpeg")
WHITE = 255  # what lies outside the scan, or is transparent, reads as empty glass

Scale = tuple[float, float]  # microns per full-resolution pixel, across and down


class Level(NamedTuple):
    width: int
    height: int
    downsample: float


class Slide(abc.ABC):
    """One scanned image. Labels, macro images and descriptions are not on offer.

    Attributes:
        levels: The finest first.
        origin: Of the scanned area, in full-resolution pixels. Levels are measured and read from there.
        intensity: The study's rule for pixels of over 8 bits.
    """

    path: Path
    levels: list[Level]
    mpp: Scale | None = None
    origin: tuple[int, int] = (0, 0)
    intensity: Any = "depth"

    def read(self, level: int, left: int, top: int, width: int, height: int) -> np.ndarray:
        """Uint8 `[height, width, 3]`, in the level's own pixels. It may reach over the edges."""
        x, y = max(left, 0), max(top, 0)
        right, bottom = min(left + width, self.levels[level].width), min(top + height, self.levels[level].height)
        pixels = np.full((height, width, 3), WHITE, np.uint8)
        if right > x and bottom > y:
            with naming_the_cause(self.path):
                part = self.read_inside(level, x, y, right - x, bottom - y)
            is_ready = part.values.dtype == np.uint8 and not part.inverted
            inside = part.values if is_ready else preprocess(part, Preprocessing(None, self.intensity), gated=False)
            pixels[y - top : bottom - top, x - left : right - left] = inside if is_ready else inside.round()
        return pixels

    @abc.abstractmethod
    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> Raster: ...

    @abc.abstractmethod
    def close(self) -> None: ...


def believable(across: float, down: float, below: float = 10) -> Scale | None:
    """Programs that know no scale write a screen's or a printer's: 72 to 2,400 dots an inch are all above 10."""
    return (across, down) if 0 < across < below and 0 < down < below else None


def downsample_of(whole: tuple[int, int], level: tuple[int, int]) -> float:
    """From two widths and heights. It is a whole number if only the rounding of the level's size says otherwise."""
    ratio = sum(whole) / sum(level)
    for by in (2 ** round(math.log2(ratio)), max(round(ratio), 1)):
        if all(abs(side / by - stored) <= 1 for side, stored in zip(whole, level, strict=True)):
            return by
    return ratio
