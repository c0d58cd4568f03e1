"""Near copies: one picture mirrored, turned, resized or saved again. They are kept together, and never dropped."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy
from PIL import Image

SIDE = 16  # of the sketch that is kept of every image
_DETAIL_SIDE, _BLOCK = 64, 8
_FLAT = 3e-4  # of the range of an image
_NEIGHBOURS = 16
_FREQUENCIES = 5
_LIKE_SKETCHES, _LIKE_DETAIL = 0.97, 0.7  # correlations
# A gap is one minus the correlation of two sketches. These are a copy's, over that of the image's farthest neighbour.
_STANDS_OUT, _BEYOND_DOUBT = 0.12, 0.002
_ALL_ALIKE = 1e-3  # where so many share a pattern, as ramps and blanks do, it is no sign of a copy
_AT_ONCE = 1000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def sketch(values: np.ndarray) -> np.ndarray:
    """A tiny grey picture, over the whole range of a byte."""
    grey = _grey(values, SIDE)
    return np.rint((grey - grey.min()) * (255 / max(np.ptp(grey), 1e-12))).astype(np.uint8)


def near_copies(sketches: np.ndarray, read: Callable[[int], np.ndarray]) -> np.ndarray:
    """`[pair, 2]`: rows that show one picture. `read` gives a row's pixels.

    Look-alikes are many, so a pair must be far closer than the image's other neighbours, and unless it is closer
    still, share its fine detail too.
    """
    if len(sketches) < 2:
        return np.zeros((0, 2), int)
    starts = range(0, len(sketches), _AT_ONCE)
    places = np.concatenate([_unturned(_standard(sketches[start : start + _AT_ONCE])) for start in starts])
    nearest = scipy.spatial.KDTree(places).query(places, min(_NEIGHBOURS + 1, len(places)), eps=1, workers=-1)[1]
    turns: dict[tuple[int, int], int | None] = {}
    for start in starts:
        own, others = slice(start, start + _AT_ONCE), nearest[start : start + _AT_ONCE]
        likeness = np.einsum(
            "tihw,ikhw->ikt", _turned(_standard(sketches[own])), _standard(sketches[others]), optimize=True
        )
        gaps = 1 - likeness.max(axis=-1)
        farthest = gaps.max(axis=1, keepdims=True)
        is_close = (gaps <= np.minimum(_STANDS_OUT * farthest, 1 - _LIKE_SKETCHES)) & (farthest > _ALL_ALIKE)
        for row, at in zip(*np.nonzero(is_close), strict=True):
            if (pair := (start + row, others[row, at]))[0] != pair[1] and pair[::-1] not in turns:
                is_plain = gaps[row, at] < _BEYOND_DOUBT * farthest[row, 0]
                turns[pair] = None if is_plain else likeness[row, at].argmax()
    pairs = [
        (one, other)
        for (one, other), turn in turns.items()
        if turn is None or _detail_likeness(read(one), read(other), turn) >= _LIKE_DETAIL
    ]
    return np.array(pairs, int).reshape(-1, 2)


def _grey(values: np.ndarray, side: int) -> np.ndarray:
    """Of a colour image its luma, which JPEG keeps best."""
    if values.dtype == np.uint8 and values.shape[-1] == 3:
        image = Image.fromarray(values).convert("L").convert("F")
    else:
        image = Image.fromarray(
            values.astype(np.float32) @ (_LUMA if values.shape[-1] == 3 else np.ones(1, np.float32))
        )
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _standard(pictures: np.ndarray) -> np.ndarray:
    centred = pictures - pictures.mean(axis=(-2, -1), keepdims=True, dtype=np.float32)
    return centred / np.maximum(np.linalg.norm(centred, axis=(-2, -1), keepdims=True), 1e-12)


def _turned(pictures: np.ndarray) -> np.ndarray:
    """All eight ways of turning and mirroring them, on a new first axis."""
    sides = pictures, pictures.swapaxes(-2, -1)
    return np.stack([side[..., ::down, ::across] for side in sides for down in (1, -1) for across in (1, -1)])


def _unturned(pictures: np.ndarray) -> np.ndarray:
    """A few numbers that no turn or mirror changes: the sizes of the lowest cosine waves, across and down alike."""
    sizes = np.abs(scipy.fft.dctn(pictures, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES])
    rows, columns = np.triu_indices(_FREQUENCIES)
    return (sizes + sizes.swapaxes(1, 2))[:, rows[1:], columns[1:]]


def _detail_likeness(first: np.ndarray, second: np.ndarray, turn: int) -> float:
    """The lower quartile over blocks: look-alikes share an outline or a frame, and copies what lies inside too."""
    side = min(_DETAIL_SIDE, *first.shape[:2], *second.shape[:2]) // _BLOCK * _BLOCK
    if side < 2 * _BLOCK:
        return 0.0

    def blocks(grey: np.ndarray) -> np.ndarray:
        fine = scipy.ndimage.gaussian_filter(grey, 0.5) - scipy.ndimage.gaussian_filter(grey, 1.2)
        cut = fine.reshape(side // _BLOCK, _BLOCK, -1, _BLOCK).swapaxes(1, 2).reshape(-1, _BLOCK, _BLOCK)
        for axis in (1, 2):  # any two straight edges or gradients are alike
            cut = cut - cut.mean(axis=axis, keepdims=True)
        return cut / max(np.ptp(grey), 1e-12)

    one, other = blocks(_turned(_grey(first, side))[turn]), blocks(_grey(second, side))
    has_detail = np.maximum(one.std(axis=(1, 2)), other.std(axis=(1, 2))) > _FLAT
    likeness = np.sum(_standard(one) * _standard(other), axis=(1, 2))[has_detail]
    return float(np.quantile(likeness, 0.25)) if len(likeness) else 0.0
