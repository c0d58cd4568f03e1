"""Random changes to training images that leave their label true."""

from __future__ import annotations

import numpy as np
import scipy

STRONG = "+strong"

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
        return _vary_light(_warped(augment(images, name, rng), name != "none", rng), rng)
    if name == "none":
        return images
    flipped = np.empty_like(images)
    for at, (down, across, diagonal) in enumerate(rng.random((len(images), 3)) < 0.5):
        image = images[at, :: -1 if down else 1, :: -1 if across else 1]
        flipped[at] = image.swapaxes(0, 1) if diagonal and image.shape[0] == image.shape[1] else image
    return _vary_stains(flipped, rng) if name == "stain" else flipped


def _warped(images: np.ndarray, turns: bool, rng: np.random.Generator) -> np.ndarray:
    warped, centre = np.empty(images.shape, np.float32), (np.array(images.shape[1:3]) - 1) / 2
    for image, out in zip(images, warped, strict=True):
        sides = np.minimum(rng.uniform(_LEAST_SIDE, 1) * rng.uniform(1, 1.15, 2), 1)
        angle = rng.uniform(-np.pi / 4, np.pi / 4) * turns  # the flips give the other quarters
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * sides
        offset = centre * (1 + (1 - sides) * rng.uniform(-1, 1, 2)) - matrix @ centre
        for channel in range(image.shape[-1]):
            scipy.ndimage.affine_transform(
                image[..., channel], matrix, offset, output=out[..., channel], order=1, mode="reflect"
            )
    return warped


def _vary_light(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains = 1 + rng.uniform(-_MOST_LIGHT, _MOST_LIGHT, (3, len(images), 1, 1, 1)).astype(np.float32)
    (brightness, contrast, saturation), grey = gains, images.mean(axis=-1, keepdims=True)
    level = grey.mean(axis=(1, 2), keepdims=True)
    return np.clip(brightness * (level + contrast * (grey - level + saturation * (images - grey))), 0, 255)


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
