"""Streaming a slide's tiles through the model, with checkpoints."""

from __future__ import annotations

import contextlib
import itertools
import logging
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import Raster
from tfp_uq.io.progress import bar, log
from tfp_uq.io.storage import staged
from tfp_uq.predictions import Predictions, concatenated
from tfp_uq.slides.tiling import Grid, TileShape

if TYPE_CHECKING:
    from tfp_uq.workflows.study import Study

_SECONDS_BETWEEN_CHECKPOINTS = 5.0
_PIXELS_AT_ONCE = 512 * 50 * 50


def predict_tiles(study: Study, grid: Grid, chosen: np.ndarray, tile: TileShape, work: Path) -> Predictions:
    """For the `chosen` tiles, in the order of `grid.places`. What the folder `work` holds is not predicted again."""
    parts = [_loaded(path, study) for path in sorted(work.glob("*.npz"))]
    done, total = sum(map(len, parts)), int(chosen.sum())
    if done:
        log.info(f"Resuming after {done:,} of {total:,} tiles.")
    chunks = _chunks(grid.tiles(chosen, (tile.width, tile.height), skip=done), study.preprocessing)
    with contextlib.closing(chunks), bar("Predicting", total - done, "tile") as progress:
        for first in chunks:
            predictor = study.predictor
            with _without_bars():
                part = predictor.predict_chunks(itertools.chain([first], _until_a_checkpoint(chunks)), None)
            with staged(work / f"{len(parts):06}.npz") as partial:
                np.savez(partial, logits=part.logits, **part.scores)
            parts.append(part)
            progress.update(len(part))
    return concatenated(parts)


def _loaded(path: Path, study: Study) -> Predictions:
    with np.load(path) as stored:
        arrays = dict(stored)
    return Predictions(arrays.pop("logits"), study.class_names, scores=arrays)


def _chunks(tiles: Iterator[np.ndarray], rule: Preprocessing) -> Generator[np.ndarray, None, None]:
    """As the study reads files. Each is made on another thread while the model has the one before."""
    length = int(np.clip(_PIXELS_AT_ONCE // np.prod(rule.size), 8, 1024))

    def prepared(pixels: np.ndarray) -> np.ndarray:
        is_ready = pixels.shape[:2] == rule.size and rule.intensity != "stretch"
        return pixels if is_ready else preprocess(Raster.from_array(pixels), rule, gated=False)

    def chunk() -> np.ndarray:
        return np.array([prepared(pixels) for pixels in itertools.islice(tiles, length)], np.float32)

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(chunk)
        while len(images := coming.result()):
            coming = pool.submit(chunk)
            yield images


def _until_a_checkpoint(chunks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    end = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
    while time.monotonic() < end and (chunk := next(chunks, None)) is not None:
        yield chunk


@contextlib.contextmanager
def _without_bars() -> Iterator[None]:
    """The predictor would start a bar of its own after every checkpoint."""
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)
