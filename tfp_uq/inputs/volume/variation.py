"""How volumes differ: by chance in training, in a report's trials, and from the familiar ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from tfp_uq.formulas import Array

_MOST_SHIFT = 0.04  # of a side
_GRID = (1, 2, 3)


def moved(batch: np.ndarray, rng: np.random.Generator, *, flips: bool = False) -> np.ndarray:
    """Each volume shifted and, with `flips`, mirrored along any axes."""
    result, size = np.zeros_like(batch), np.array(batch.shape[1:4])
    for volume, target in zip(batch, result, strict=True):
        shift = np.rint(size * rng.uniform(-_MOST_SHIFT, _MOST_SHIFT, 3)).astype(int)
        taken, put = (tuple(map(slice, np.maximum(by, 0), size + np.minimum(by, 0))) for by in (-shift, shift))
        target[put] = np.flip(volume, tuple(np.flatnonzero(flips & (rng.random(3) < 0.5))))[taken]
    return result


def changes(batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(batch.shape, np.float32)
    changed = {
        "None": batch,
        "Moved (by up to 4% of each side)": moved(batch, rng),
        "Blur (sigma 1 voxel)": scipy.ndimage.gaussian_filter(batch, 1, axes=_GRID),
        "Thick slices (4 voxels)": scipy.ndimage.uniform_filter1d(batch, 4, axis=3),
        "Noise (sigma 5 of 255)": np.clip(batch + 5 * noise, 0, 255),
    }
    empty = {"Empty": np.zeros_like(batch[:1]), "Pure noise": np.clip(128 + 64 * noise[:8], 0, 255)}
    return changed, empty


def statistics(batch: Array, xp: Any) -> Array:
    """Brightness and contrast and, across each of the three planes, the sharpness and where the matter lies."""
    values = batch[..., 0] / 255
    mean = xp.mean(values, axis=_GRID)
    found = [xp.log(mean + 1e-3), xp.log(xp.mean(xp.square(values - mean[:, None, None, None]), axis=_GRID) + 1e-5) / 2]
    for axis in _GRID:
        ahead, behind = (values[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(-1)))
        profile = xp.mean(values, axis=tuple(other for other in _GRID if other != axis)) + 1e-4
        shares = profile / xp.sum(profile, axis=1, keepdims=True)
        places = np.linspace(-1, 1, values.shape[axis], dtype=np.float32)
        found.append(xp.log(xp.mean(xp.square(ahead - behind), axis=_GRID) + 1e-6) / 2)
        found += [xp.sum(shares * places**power, axis=1) for power in (1, 2)]
    return xp.stack(found, axis=-1)
