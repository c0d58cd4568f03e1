"""Telling tissue from glass. In doubt a tile is tissue: one too many costs time, and one too few may hide disease."""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from tfp_uq.inputs.slide.slide import WHITE
from tfp_uq.inputs.slide.tiling import Grid
from tfp_uq.io.progress import bar

_THUMBNAIL_SIDE, _LARGEST_THUMBNAIL = 1600, 16_000_000
_FINEST_NEEDED = 8  # microns per pixel, at which the walls of fat cells still show
_FEWEST_PIXELS = 8  # along a tile
_NEARLY = 0.75  # a level with nearly enough pixels spares reading one that has many times more
# In grey levels. Compression moves glass by a few.
_TINT, _SHADE, _LINE, _BLACK = 10, 35, 8, 32
_FLAT, _NOISY = 6, 16  # the range in a window of glass, and of a noisy scan's glass
_MOST_TINTED_GLASS = 80
_PINK, _PINKEST_GLASS = 8, 25  # how much more green is absorbed than red or blue, as by eosin and haematoxylin
_WINDOW = 5  # pixels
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
    red, green, blue = channels = np.moveaxis(thumbnail, -1, 0).astype(np.int16, order="C")
    spread = ndimage.morphological_gradient(green, _WINDOW)
    pinkness, is_pale = np.minimum(red, blue) - green, np.ptp(channels, axis=0) <= _MOST_TINTED_GLASS
    could_be_glass = (spread <= _NOISY) & is_pale & (pinkness <= _PINKEST_GLASS) & (green > _BLACK)
    absorbed = _colour_of_glass(thumbnail, could_be_glass)[:, None, None] - channels
    # A thin faint line is all that shows of fat.
    is_stained = (np.ptp(absorbed, axis=0) >= _TINT) | (absorbed.max(axis=0) >= _SHADE)
    is_stained |= ndimage.black_tophat(green, size=3) >= _LINE
    # Tissue has texture. What has none, nor a stain's colour, is glass or a scanner's filler, whatever its shade.
    is_blank = ndimage.maximum_filter((spread <= _FLAT) & is_pale & (pinkness < _PINK), _WINDOW)
    is_blank |= np.abs(absorbed).max(axis=0) < _FLAT
    is_stained &= ~is_blank & ~_between_two_shades(channels.min(axis=0), is_blank) & (channels.max(axis=0) > _BLACK)
    is_filler = (channels.min(axis=0) == WHITE) | (is_blank & (absorbed[1] >= _SHADE))

    tissue = _share_of_each_tile(is_stained, shape) >= _LEAST_STAINED
    holes, _ = ndimage.label(ndimage.binary_fill_holes(tissue) & ~tissue)
    is_small = np.bincount(holes.ravel()) * tile_area <= _LARGEST_HOLE
    return tissue | ((holes > 0) & is_small[holes] & (_share_of_each_tile(is_filler, shape) < 0.5))


def _colour_of_glass(thumbnail: np.ndarray, could_be: np.ndarray) -> np.ndarray:
    """From the brightest of what could be glass, so that pale tissue does not pass for it."""
    # Pure white is a scanner's filler if there are wide stretches of other glass, and else it is the glass.
    other = ndimage.minimum_filter(could_be & (thumbnail.min(axis=-1) < WHITE), 3 * _WINDOW)
    sample = thumbnail[other if other.mean() > 0.2 else could_be]
    colour = np.quantile(sample, 0.99, axis=0) if could_be.mean() > 0.05 else np.full(3, WHITE)
    return colour.astype(np.int16)


def _between_two_shades(shade: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
    """Where filler meets glass, resampling leaves a seam that would pass for a line."""
    brightest = ndimage.maximum_filter(np.where(is_blank, shade, 0), 2 * _WINDOW - 1)
    return brightest - ndimage.minimum_filter(np.where(is_blank, shade, WHITE), 2 * _WINDOW - 1) >= _SHADE


def _share_of_each_tile(marked: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return marked.reshape(shape[0], len(marked) // shape[0], shape[1], -1).mean(axis=(1, 3))
