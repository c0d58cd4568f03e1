"""A general description of an image: its brightness and texture at two scales, and its colours.

A network learns to ignore whatever does not tell classes apart; these statistics do not. Most are logarithms or ratios,
so that those of one kind of image are nearly Gaussian and differences below about 0.01 mean nothing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfp_uq.formulas import Array

_ROUNDING = 0.05  # about the variance that whole-number pixels add; it keeps a blank image's statistics finite
_LEAST_SIDE, _COARSE_SIDE = 4, 32
_CACHED_PIXELS = 160_000


def pixel_statistics(images: Array, xp: Any = np) -> Array:
    """`[case, statistic]`, for float32 images from 0 to 255. Inputs that are not images give their mean."""
    if len(images.shape) != 4 or min(images.shape[1:3]) < _LEAST_SIDE:
        return xp.mean(images, axis=tuple(range(1, len(images.shape))))[:, None]
    if xp is not np:
        return _describe(images, xp)
    # A few at a time stay in the processor's cache.
    step = max(_CACHED_PIXELS // math.prod(images.shape[1:3]), 1)
    batches = (np.asarray(images[at : at + step], np.float32) for at in range(0, max(len(images), 1), step))
    return np.concatenate([_describe(batch, np) for batch in batches])


def _describe(images: Array, xp: Any) -> Array:
    # Channels apart: reducing a trailing axis of three is slow.
    red, green, blue = (images[..., min(channel, images.shape[-1] - 1)] for channel in range(3))
    # JPEG keeps this brightness at full size, and the tints at half. Looking no closer lets a good JPEG copy pass.
    brightness = 0.299 * red + 0.587 * green + 0.114 * blue
    tints = [_coarse(red - blue), _coarse((red + blue) / 2 - green)]

    lightest, darkest = xp.max(brightness, axis=(1, 2)), xp.min(brightness, axis=(1, 2))
    statistics = [_mean(brightness, xp) / 64, xp.arcsinh((255 - lightest) / 5), darkest / 64]
    statistics += [_mean(tint, xp) / 16 for tint in tints]
    statistics += [xp.arcsinh(end(tint, axis=(1, 2)) / 16) for tint in tints for end in (xp.min, xp.max)]

    fine = _centred(brightness, xp)
    planes = [_coarse(fine), *(_centred(tint, xp) for tint in tints)]
    edges = [_edges(plane) for plane in planes]
    fine_edges = _edges(fine)
    statistics += [*_shape(fine, xp), _smoothness(fine, fine_edges, xp)]
    statistics += [*_texture(fine, fine_edges, xp), *_texture(planes[0], edges[0], xp)]
    statistics += [*_colours(planes, xp), *_regression(list(zip(*edges, strict=True)), xp)]
    return xp.stack(statistics, axis=-1)


def _smoothness(plane: Array, edges: tuple[Array, Array], xp: Any) -> Array:
    """The correlation of neighbouring pixels, stretched near 0, where noise lies."""
    unshared = (_variance(edges[0], xp) + _variance(edges[1], xp)) / (4 * _variance(plane, xp))
    return xp.arcsinh((1 - unshared) / 0.06)


def _texture(plane: Array, edges: tuple[Array, Array], xp: Any) -> list[Array]:
    """How strong the edges, corners and spots are, and whether edges are spread or clumped, in the light or dark."""
    across, down = edges
    corners = across[:, 1:] - across[:, :-1]
    spots = across[:, 1:-1, 1:] - across[:, 1:-1, :-1] + down[:, 1:, 1:-1] - down[:, :-1, 1:-1]
    strengths = [(_variance(across, xp) + _variance(down, xp)) / 2, _variance(corners, xp)]

    activity = xp.log(xp.abs(across[:, 1:]) + xp.abs(down[:, :, 1:]) + 1)
    usual = _mean(activity, xp)
    activity = activity - usual[:, None, None]
    spread = _product(activity, activity, xp) + 0.01
    clumping = _product(activity[:, 2:, 2:], activity[:, :-2, :-2], xp) / spread
    lighting = _product(activity, plane[:, 1:, 1:], xp) / xp.sqrt(spread * _variance(plane, xp))
    return [*(0.5 * xp.log(each) for each in strengths), *_shape(spots, xp), usual, xp.sqrt(spread), clumping, lighting]


def _colours(planes: list[Array], xp: Any) -> list[Array]:
    """How the tints follow brightness: along a line, how that line bends, and at which end they scatter more."""
    line = _regression([tuple(planes)], xp)
    level = _standardized(planes[0], xp)
    squares = _centred(xp.square(level), xp)
    bend = _standardized(squares - _product(squares, level, xp)[:, None, None] * level, xp)
    first, second = (_standardized(planes[at] - line[at - 1][:, None, None] * planes[0], xp) for at in (1, 2))
    bends = [_fisher(_product(left, bend, xp), xp) for left in (first, second)]
    scatters = [_product(pair, level, xp) for pair in (first * first, second * second, first * second)]
    return [*line, *bends, *(xp.arcsinh(scatter) for scatter in scatters)]


def _regression(bands: list[tuple[Array, ...]], xp: Any) -> list[Array]:
    """Each tint's slope on brightness, and the size and correlation of what is left of the tints."""

    def moment(first: int, second: int) -> Array:
        return sum(_product(band[first], band[second], xp) for band in bands) / len(bands)

    contrast = moment(0, 0) + _ROUNDING
    slopes = {tint: moment(0, tint) / contrast for tint in (1, 2)}
    # The share added to the floor hides float32's error where a tint follows brightness exactly.
    left = [1.001 * moment(tint, tint) - xp.square(slope) * contrast + _ROUNDING for tint, slope in slopes.items()]
    correlation = (moment(1, 2) - slopes[1] * slopes[2] * contrast) / xp.sqrt(left[0] * left[1])
    return [*slopes.values(), *(0.5 * xp.log(size) for size in left), _fisher(correlation, xp)]


def _shape(values: Array, xp: Any) -> list[Array]:
    """The size, skewness and kurtosis of values around zero."""
    squares = xp.square(values)
    variance = _mean(squares, xp) + _ROUNDING
    skewness = _product(squares, values, xp) / (variance * xp.sqrt(variance))
    kurtosis = _product(squares, squares, xp) / xp.square(variance)
    return [0.5 * xp.log(variance), xp.arcsinh(skewness), 0.25 * xp.log(kurtosis + 1)]


def _coarse(plane: Array) -> Array:
    """Halved at least once, to about `_COARSE_SIDE` pixels, unless it is tiny."""
    side = min(plane.shape[1:])
    for _ in range(max(round(math.log2(side / _COARSE_SIDE)), int(side >= 2 * _LEAST_SIDE))):
        height, width = (length // 2 * 2 for length in plane.shape[1:])
        rows = plane[:, 0:height:2] + plane[:, 1:height:2]
        plane = (rows[:, :, 0:width:2] + rows[:, :, 1:width:2]) / 4
    return plane


def _edges(plane: Array) -> tuple[Array, Array]:
    return plane[:, :, 1:] - plane[:, :, :-1], plane[:, 1:] - plane[:, :-1]


def _fisher(correlation: Array, xp: Any) -> Array:
    return 0.5 * xp.log((1.01 + correlation) / (1.01 - correlation))


def _centred(plane: Array, xp: Any) -> Array:
    return plane - _mean(plane, xp)[:, None, None]


def _standardized(centred: Array, xp: Any) -> Array:
    return centred / xp.sqrt(_variance(centred, xp))[:, None, None]


def _variance(centred: Array, xp: Any) -> Array:
    return _product(centred, centred, xp) + _ROUNDING


def _mean(plane: Array, xp: Any) -> Array:
    return xp.mean(plane, axis=(1, 2))


def _product(first: Array, second: Array, xp: Any) -> Array:
    """The mean of the product. NumPy's einsum needs no temporary array, and a graph's is slow."""
    if xp is np:
        return np.einsum("nhw,nhw->n", first, second) / math.prod(first.shape[1:])
    return _mean(first * second, xp)


def first_statistics(images: Array, xp: Any = np) -> Array:
    """`[case, statistic]`: the mean and covariance of an image's colours, and its fine detail."""
    if len(images.shape) != 4:
        return xp.mean(images, axis=tuple(range(1, len(images.shape))))[:, None]

    def mean(values: Array) -> Array:
        return xp.mean(xp.mean(values, axis=1, keepdims=True), axis=2, keepdims=True)

    def log_size(values: Array) -> Array:
        return 0.5 * xp.log(mean(xp.square(values)) + 0.25)

    # Channels apart: reducing a trailing axis of three is slow.
    red, green, blue = (images[..., min(channel, images.shape[-1] - 1)] for channel in range(3))
    grey = (red + green + blue) / 3
    contrast = grey - mean(grey)
    detail = (log_size(grey[:, 1:] - grey[:, :-1]) + log_size(grey[:, :, 1:] - grey[:, :, :-1])) / 2
    statistics, residuals = [mean(grey) / 64, log_size(contrast), detail], []
    for tint in (red - blue, (red + blue) / 2 - green):
        shading = mean(tint * contrast) / (mean(xp.square(contrast)) + 1)
        residuals.append(tint - mean(tint) - shading * contrast)
        statistics += [mean(tint) / 16, 8 * shading, log_size(residuals[-1])]
    correlation = mean(residuals[0] * residuals[1]) / xp.exp(log_size(residuals[0]) + log_size(residuals[1]))
    return xp.concatenate([*statistics, correlation], axis=-1)[:, 0]
