"""Laying a grid of tiles over a slide, so that each shows as much tissue as a training image did."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfp_uq.errors import Unreadable
from tfp_uq.inputs.slide.slide import Slide

SAME_SCALE = 1.02  # scanners' levels miss a round scale by about this
NOTABLY_COARSER, MOST_ENLARGED = 1.1, 2.05
_MOST_TILES = 4_000_000
_BLOCK_HEIGHT, _BLOCK_WIDTH = 512, 4096  # low and wide, which suits files in strips too


class TileShape(NamedTuple):
    """Of the training files: their usual size in pixels, and their microns per pixel."""

    width: int
    height: int
    mpp: float


@dataclasses.dataclass(frozen=True)
class Grid:
    """Tiles of `width` by `height` whole pixels of one `level`, from the corner of the scanned area."""

    slide: Slide
    mpp: tuple[float, float]
    level: int
    width: int
    height: int

    @classmethod
    def over(cls, slide: Slide, mpp: tuple[float, float], tile: TileShape) -> Grid:
        """On the coarsest level that has the training images' detail."""
        if max(mpp) > tile.mpp * MOST_ENLARGED:
            raise Unreadable(
                slide.path, f"has {max(mpp):.3g} microns per pixel, far too coarse for a study of {tile.mpp:.3g}"
            )
        level = _coarsest_level(slide, tile.mpp / max(mpp) * SAME_SCALE)
        ratios = [tile.mpp / (each * slide.levels[level].downsample) for each in mpp]
        width, height = (
            side if 1 / SAME_SCALE <= ratio <= SAME_SCALE else max(round(side * ratio), 1)
            for side, ratio in zip((tile.width, tile.height), ratios, strict=True)
        )
        grid = cls(slide, mpp, level, width, height)
        if width > 2 * slide.levels[level].width or height > 2 * slide.levels[level].height:
            raise Unreadable(slide.path, f"is under half a tile across, at {mpp[0]:.3g} microns per pixel")
        if math.prod(grid.shape) > _MOST_TILES:
            raise Unreadable(
                slide.path, f"has over {_MOST_TILES:,} tiles at {mpp[0]:.3g} microns per pixel; check that scale"
            )
        return grid

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. The last may reach over the edge."""
        level = self.slide.levels[self.level]
        return math.ceil(level.height / self.height), math.ceil(level.width / self.width)

    @property
    def pitch(self) -> tuple[float, float]:
        """A tile's width and height in full-resolution pixels."""
        downsample = self.slide.levels[self.level].downsample
        return self.width * downsample, self.height * downsample

    @property
    def microns(self) -> tuple[float, float]:
        return self.pitch[0] * self.mpp[0], self.pitch[1] * self.mpp[1]

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of the grid's lines, in full-resolution pixels of the scanned area, and inside it."""
        (rows, columns), whole = self.shape, self.slide.levels[0]
        across, down = np.arange(columns + 1) * self.pitch[0], np.arange(rows + 1) * self.pitch[1]
        return across.clip(max=whole.width).round().astype(int), down.clip(max=whole.height).round().astype(int)

    def read(self, rows: range, columns: range, size: tuple[int, int], level: int | None = None) -> np.ndarray:
        """Some tiles as one image, each `size` (width, height) pixels large. Another `level` is less exact."""
        level = self.level if level is None else level
        shrink = self.slide.levels[self.level].downsample / self.slide.levels[level].downsample
        box = np.array([columns.start, rows.start, columns.stop, rows.stop]) * ([self.width, self.height] * 2) * shrink
        (left, top), (right, bottom) = np.floor(box[:2]).astype(int).tolist(), np.ceil(box[2:]).astype(int).tolist()
        pixels = self.slide.read(level, left, top, right - left, bottom - top)
        wanted = len(columns) * size[0], len(rows) * size[1]
        if pixels.shape[1::-1] == wanted:
            return pixels
        # Whole factors are averaged away, as in a scanner's own pyramid, and the rest keeps its sharpness.
        within = tuple((box - [left, top, left, top]).tolist())
        return np.asarray(Image.fromarray(pixels).resize(wanted, Image.Resampling.LANCZOS, within, reducing_gap=1))

    def level_for(self, size: tuple[float, float]) -> int:
        """The coarsest that gives a tile so many pixels."""
        return max(_coarsest_level(self.slide, min(self.pitch[0] / size[0], self.pitch[1] / size[1])), self.level)

    def blocks(self, level: int | None = None) -> Iterator[tuple[range, range]]:
        """The rows and columns of parts that are small enough to read at once."""
        downsample = self.slide.levels[self.level if level is None else level].downsample
        tall = max(int(_BLOCK_HEIGHT * downsample / self.pitch[1]), 1)
        wide = max(int(_BLOCK_WIDTH * downsample / self.pitch[0]), 1)
        rows, columns = map(range, self.shape)
        for top, left in itertools.product(rows[::tall], columns[::wide]):
            yield rows[top : top + tall], columns[left : left + wide]

    def places(self, chosen: np.ndarray) -> np.ndarray:
        """`[tile, 2]`: the row and column of each `chosen` tile, in the order of `tiles`."""
        return np.concatenate([_chosen_in(chosen, *block) for block in self.blocks()])

    def tiles(self, chosen: np.ndarray, size: tuple[int, int], skip: int = 0) -> Iterator[np.ndarray]:
        """The pixels of each `chosen` tile but the first `skip`."""
        for block in self.blocks():
            places = _chosen_in(chosen, *block)
            if skip < len(places):
                first, last = places.min(axis=0), places.max(axis=0)
                pixels = self.read(range(first[0], last[0] + 1), range(first[1], last[1] + 1), size)
                for top, left in (places[skip:] - first) * size[::-1]:
                    yield pixels[top : top + size[1], left : left + size[0]].copy()
            skip = max(skip - len(places), 0)


def _chosen_in(chosen: np.ndarray, rows: range, columns: range) -> np.ndarray:
    corner = np.array([rows.start, columns.start])
    return np.argwhere(chosen[rows.start : rows.stop, columns.start : columns.stop]) + corner


def _coarsest_level(slide: Slide, downsample: float) -> int:
    return max((at for at, level in enumerate(slide.levels) if level.downsample <= downsample), default=0)
