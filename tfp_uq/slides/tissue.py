"""Telling tissue from glass. In doubt a tile is tissue: one too many costs time, and one too few may hide disease."""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from tfp_uq.io.progress import bar
from tfp_uq.slides.slide import WHITE
from tfp_uq.slides.tiling import Grid

_THUMBNAIL_SIDE, _LARGEST_THUMBNAIL = 1600, 16_000_000
_FINEST_NEEDED = 8  # microns per pixel, at which the walls of fat cells still show
_FEWEST_PIXELS = 8  # along a tile
_NEARLY = 0.75  # a level with nearly enough pixels spares reading one that has many times more
_BAND_PIXELS = 2_000_000
# In grey levels. Glass is bright and nearly colourless, and compression moves it by a few levels.
_DARKEST_GLASS, _MOST_TINTED_GLASS = 190, 20
_TINT, _SHADE, _LINE = 10, 35, 8
_BLACK = 8
_LEAST_STAINED = 0.05  # of a tile
_LARGEST_HOLE = 300**2  # square microns: a few fat cells


def thumbnail_of(grid: Grid) -> np.ndarray:
    """The whole grid, with the same whole number of pixels along either side of every tile."""
    rows, columns = grid.shape
    side = max(_FEWEST_PIXELS, math.ceil(max(grid.microns) / _FINEST_NEEDED), _THUMBNAIL_SIDE // max(rows, columns))
    side = min(side, math.isqrt(_LARGEST_THUMBNAIL // (rows * columns)))
    level = grid.level_for((side * _NEARLY, side * _NEARLY))
    side = max(min(side, round(max(grid.pitch) / grid.slide.levels[level].downsample)), 1)
    thumbnail = np.empty((rows * side, columns * side, 3), np.uint8)
    with bar("Finding tissue", rows * columns, "tile") as progress:
        for down, across in grid.blocks(level):
            part = np.s_[down.start * side : down.stop * side, across.start * side : across.stop * side]
            thumbnail[part] = grid.read(down, across, (side, side), level)
            progress.update(len(down) * len(across))
    return thumbnail


def find_tissue(thumbnail: np.ndarray, shape: tuple[int, int], tile_area: float) -> np.ndarray:
    """`[row, column]`: tiles that are partly stained, and small holes among them. The area is in square microns."""
    side, glass = len(thumbnail) // shape[0], _colour_of_glass(thumbnail)
    step = max(_BAND_PIXELS // (side * thumbnail.shape[1]), 1) * side
    stained, scanned = [], []
    for top in range(0, len(thumbnail), step):
        channels = np.moveaxis(thumbnail[top : top + step], -1, 0).astype(np.int16, order="C")
        is_filler = (channels.max(axis=0) <= _BLACK) | (channels.min(axis=0) == WHITE)
        stained.append(_share_of_each_tile(_is_stained(channels, glass) & ~is_filler, side))
        scanned.append(_share_of_each_tile(~is_filler, side))
    tissue = np.concatenate(stained) >= _LEAST_STAINED
    holes, _ = ndimage.label(ndimage.binary_fill_holes(tissue) & ~tissue)
    is_small = np.bincount(holes.ravel()) * tile_area <= _LARGEST_HOLE
    return tissue | ((holes > 0) & is_small[holes] & (np.concatenate(scanned) > 0.5))


def _colour_of_glass(thumbnail: np.ndarray) -> np.ndarray:
    """From the brightest of what could be glass, so that pale tissue does not pass for it."""
    step = max(math.isqrt(thumbnail.size // 300_000), 1)
    sample = thumbnail[::step, ::step].reshape(-1, 3)
    could_be = (sample.min(axis=1) >= _DARKEST_GLASS) & (np.ptp(sample, axis=1) <= _MOST_TINTED_GLASS)
    return np.quantile(sample[could_be], 0.9, axis=0).astype(np.int16) if could_be.any() else np.full(3, WHITE)


def _is_stained(channels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Tinted, dark, or on a faint thin line, which is all that shows of fat."""
    absorbed = glass.astype(np.int16)[:, None, None] - channels
    most, least, green = absorbed.max(axis=0), absorbed.min(axis=0), channels[1]
    is_line = ndimage.black_tophat(green, size=3) >= _LINE
    return ((most - least >= _TINT) & (channels.min(axis=0) < WHITE - _TINT)) | (most >= _SHADE) | is_line


def _share_of_each_tile(marked: np.ndarray, side: int) -> np.ndarray:
    return marked.reshape(len(marked) // side, side, -1, side).mean(axis=(1, 3))
