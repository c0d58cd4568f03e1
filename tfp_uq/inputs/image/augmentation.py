"""Random changes to training images that leave their label true."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy
from PIL import Image

STRONG = "+strong"

_THREADS = 4  # one cannot keep a GPU busy
_LEAST_SIDE, _MOST_LIGHT = 0.75, 0.2  # of a crop, as a share; of a change, either way
# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
_STAIN_GAIN, _STAIN_SHIFT = 0.15, 0.02


def augment(images: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
    """`"flips"` mirrors, and transposes square images. `"stain"` also varies the strength of each stain.

    After any name, `STRONG` adds crops and changes of light, and turns by any angle if flips are allowed.
    """
    if name.endswith(STRONG):
        name = name.removesuffix(STRONG)
        varied = np.array(_vary_stains(images, rng) if name == "stain" else images, np.float32)

        def vary(image: np.ndarray, own: np.random.Generator) -> None:
            image[:] = _vary_light(_warped(image, name != "none", own), float(image.mean()), own)

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(vary, varied, rng.spawn(len(varied))))
        return varied
    if name == "none":
        return images
    flipped = np.empty_like(images)
    for at, (down, across, diagonal) in enumerate(rng.random((len(images), 3)) < 0.5):
        image = images[at, :: -1 if down else 1, :: -1 if across else 1]
        flipped[at] = image.swapaxes(0, 1) if diagonal and image.shape[0] == image.shape[1] else image
    return _vary_stains(flipped, rng) if name == "stain" else flipped


def _warped(image: np.ndarray, turns: bool, rng: np.random.Generator) -> Image.Image:
    size = np.array(image.shape[1::-1])  # across and down, as Pillow counts
    sides = np.minimum(rng.uniform(_LEAST_SIDE, 1) * rng.uniform(1, 1.15, 2), 1)
    angle, mirror = (rng.uniform(-np.pi, np.pi), rng.choice([-1, 1])) if turns else (0, 1)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * sides * [mirror, 1]
    shift = size / 2 * (1 - sides) * rng.uniform(-1, 1, 2)
    margin = max(math.ceil(((np.abs(matrix) @ size - size) / 2 + np.abs(shift)).max()), 0) + 1
    offset = size / 2 + shift + margin - matrix @ size / 2
    mirrored = np.pad(np.rint(image).astype(np.uint8), ((margin, margin), (margin, margin), (0, 0)), "symmetric")
    terms = np.column_stack([matrix, offset]).ravel().tolist()
    return Image.fromarray(mirrored).transform(size.tolist(), Image.Transform.AFFINE, terms, Image.Resampling.BILINEAR)


def _vary_light(image: Image.Image, level: float, rng: np.random.Generator) -> Image.Image:
    brightness, contrast, saturation = 1 + rng.uniform(-_MOST_LIGHT, _MOST_LIGHT, 3)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    terms = brightness * np.column_stack([mixing, np.full(3, (1 - contrast) * level)])
    return image.convert("RGB", tuple(terms.ravel().tolist()))


def _vary_stains(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains, shifts = rng.uniform(-1, 1, (2, len(images), 1, 3)).astype(np.float32)
    mixing = (np.linalg.inv(_STAINS) * (1 + _STAIN_GAIN * gains)) @ _STAINS
    density = -np.log((images.reshape(len(images), -1, 3) + 1) / 256)
    varied = density @ mixing + (_STAIN_SHIFT * shifts) @ _STAINS
    return np.clip(256 * np.exp(-varied) - 1, 0, 255).reshape(images.shape)


def changes(images: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The images under each change that a report tries, and inputs with no content."""
    rng = np.random.default_rng(0)

    def blurred(share_of_side: float) -> np.ndarray:
        return scipy.ndimage.gaussian_filter(images, share_of_side * min(images.shape[1:3]), axes=(1, 2))

    changed = {
        "None": images,
        "Mild blur (sigma 1.5% of the side)": blurred(0.015),
        "Heavy blur (sigma 6% of the side)": blurred(0.06),
        "Mild noise (sigma 5 of 255)": images + rng.normal(0, 5, images.shape),
        "Heavy noise (sigma 25 of 255)": images + rng.normal(0, 25, images.shape),
        "Colour shift (red +5%, blue -5%)": images * [1.05, 1, 0.95],
    }
    if (images != images[..., ::-1]).any():
        changed["Red and blue swapped"] = images[..., ::-1]
    empty = {
        "Blank white": np.full_like(images[:1], 255),
        "Blank black": np.zeros_like(images[:1]),
        "Pure noise": rng.uniform(0, 255, images[:8].shape),
    }
    return {name: np.clip(pixels, 0, 255) for name, pixels in changed.items()}, empty
