"""The share of wrong inputs, and of new patients' patches, that an IDC study flags as unfamiliar.

The study is the shipped one, or one that `train` made with its default split. Everyday photographs come from
scikit-learn and Matplotlib. Changed patches, and the colours that other images are given, come from the test patients.
"""

import argparse
import io
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_digits, load_sample_images

import tfp_uq as uq
from benchmarks.printing import print_table

COUNT, SIDE = 300, 50
Kinds = Iterator[tuple[str, np.ndarray]]
PLANE = (1, 2)


def pictures_in(path: Path, rng: np.random.Generator) -> list[Image.Image]:
    if path.suffix == ".npz":
        return [Image.fromarray(pixels).convert("RGB") for pixels in np.load(path)["train_images"][:COUNT]]
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in (".png", ".jpg", ".jpeg"))
    return [Image.open(files[row]).convert("RGB") for row in rng.permutation(len(files))[:COUNT]]


def photographs() -> list[Image.Image]:
    portrait = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return [*map(Image.fromarray, load_sample_images().images), portrait]


def crops(pictures: Sequence[Image.Image], side: int, rng: np.random.Generator) -> np.ndarray:
    """Random squares of `side` pixels, or as large as the picture allows, at the size of a patch."""
    squares = []
    for row in range(COUNT):
        picture = pictures[row % len(pictures)]
        fitting = min(side, *picture.size)
        left, top = (int(rng.integers(length - fitting + 1)) for length in picture.size)
        square = picture.crop((left, top, left + fitting, top + fitting))
        squares.append(square.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return np.stack(squares).astype(np.float32)


def in_spread_of(images: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Each image with one patch's mean and standard deviation in each channel."""
    standard = (images - images.mean(PLANE, keepdims=True)) / (images.std(PLANE, keepdims=True) + 1e-3)
    return standard * patches.std(PLANE, keepdims=True) + patches.mean(PLANE, keepdims=True)


def in_covariance_of(images: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Each image with one patch's colour mean and covariance, as far as it has colours to mix."""

    def root(pixels: np.ndarray, power: float) -> np.ndarray:
        variances, axes = np.linalg.eigh(np.cov(pixels.T))
        return (axes * np.maximum(variances, 1e-3) ** power) @ axes.T

    changed = []
    for image, patch in zip(images, patches, strict=True):
        source, target = image.reshape(-1, 3).astype(float), patch.reshape(-1, 3).astype(float)
        changed.append((source - source.mean(axis=0)) @ root(source, -0.5) @ root(target, 0.5) + target.mean(axis=0))
    return np.reshape(changed, images.shape)


def as_jpeg(patches: np.ndarray, quality: int) -> np.ndarray:
    def saved(patch: np.ndarray) -> Image.Image:
        Image.fromarray(patch.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return np.stack([saved(patch) for patch in patches])


def mild_changes(patches: np.ndarray, rng: np.random.Generator) -> Kinds:
    yield "turned a quarter", np.rot90(patches, axes=PLANE)
    yield "red +5%, blue -5%", patches * [1.05, 1, 0.95]
    yield "8% darker", patches * 0.92
    yield "with noise, SD 1", patches + rng.normal(0, 1, patches.shape)
    yield "blurred, sigma 0.5", ndimage.gaussian_filter(patches, 0.5, axes=PLANE)
    for quality in (95, 90, 75):
        yield f"as JPEG, quality {quality}", as_jpeg(patches, quality)


def spoiled_patches(patches: np.ndarray, rng: np.random.Generator) -> Kinds:
    for sigma in (0.75, 1, 1.5, 2, 3, 5):
        yield f"blurred, sigma {sigma}", ndimage.gaussian_filter(patches, sigma, axes=PLANE)
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2
    yield "out of focus, radius 2", ndimage.convolve(patches, disc[None, :, :, None] / disc.sum())
    yield "median of 5x5 pixels", ndimage.median_filter(patches, 5, axes=PLANE)
    yield "smeared over 7 pixels", ndimage.uniform_filter1d(patches, 7, axis=2)
    yield "enlarged twice", crops([Image.fromarray(patch.astype(np.uint8)) for patch in patches], SIDE // 2, rng)
    for pair, order in {"red and blue": [2, 1, 0], "red and green": [1, 0, 2], "green and blue": [0, 2, 1]}.items():
        yield f"{pair} swapped", patches[..., order]
    yield "in grey", patches.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    yield "inverted", 255 - patches
    yield "with noise, SD 25", patches + rng.normal(0, 25, patches.shape)
    yield "pixels shuffled", patches.reshape(-1, SIDE**2, 3)[:, rng.permutation(SIDE**2)].reshape(patches.shape)


def made_images(rng: np.random.Generator) -> Kinds:
    noise = rng.uniform(0, 255, (COUNT, SIDE, SIDE, 3))
    yield "uniform noise", noise
    for sigma in (0.5, 1):
        yield f"noise smoothed by sigma {sigma}", ndimage.gaussian_filter(noise, sigma, axes=PLANE)
    yield "blanks, black to white", np.ones_like(noise) * np.linspace(0, 255, COUNT).round()[:, None, None, None]
    digits = [Image.fromarray((digit * 255 / 16).astype(np.uint8)).convert("RGB") for digit in load_digits().images]
    yield "digits", crops(digits[:COUNT], SIDE, rng)


def other_images(others: Sequence[Path], rng: np.random.Generator) -> Kinds:
    yield from made_images(rng)
    sources = {"photographs": photographs()} | {"/".join(path.parts[-2:]): pictures_in(path, rng) for path in others}
    for name, pictures in sources.items():
        shortest = np.median([min(picture.size) for picture in pictures])
        for side in (SIDE, 2 * SIDE, 4 * SIDE):
            if side < 0.8 * shortest:
                yield f"{name}, crops of {side} pixels", crops(pictures, side, rng)
        yield f"{name}, whole", crops(pictures, sys.maxsize, rng)


def print_tables(flagged: Callable[[np.ndarray], str], test: np.ndarray, others: Sequence[Path]) -> None:
    def row(name: str, *versions: np.ndarray) -> list[str]:
        return [name, *(flagged(np.clip(np.round(images), 0, 255).astype(np.uint8)) for images in versions)]

    rng = np.random.default_rng(0)
    patches = test[rng.permutation(len(test))[:COUNT]].astype(np.float32)
    unchanged = [(f"all {len(test):,}, unchanged", test)]
    print_table(
        [f"Test patients' patches, {COUNT} of each change", "Flagged"],
        itertools.starmap(row, itertools.chain(unchanged, mild_changes(patches, rng), spoiled_patches(patches, rng))),
    )
    print_table(
        [f"Other images, {COUNT} of each", "Flagged", "With a patch's mean and spread", "With its covariance too"],
        (
            row(name, images, in_spread_of(images, patches), in_covariance_of(images, patches))
            for name, images in other_images(others, rng)
        ),
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study")
    parser.add_argument("idc")
    parser.add_argument("others", type=Path, nargs="*", help="folders of other images, or MedMNIST's .npz files")


def main(given: argparse.Namespace) -> None:
    study = uq.Study.load(given.study)

    def flagged(images: np.ndarray) -> str:
        # The score comes from the posterior means, whatever the number of draws.
        scores = uq.predict(study.model, images, draws=1).scores["unfamiliarity"]
        return f"{np.mean(scores > study.policy.unfamiliar_above):.1%}"

    print_tables(flagged, uq.data.load(given.idc, size=SIDE).split(seed=0).test.images(), given.others)
