"""The command `slide` on generated pyramids, against the bare model on the same tiles in memory."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

import tfp_uq as uq
from benchmarks.measuring import command, processor

MPP = 8.0
TIFF_TILE = 256


def write_pyramid(path: Path, patches: np.ndarray, tiles: int, finer: int) -> None:
    """A square of tissue in a margin of glass. Its first level is `finer` times as fine as the study's scale."""
    side, inner = patches.shape[1], math.ceil(math.sqrt(tiles))
    which = np.full(inner**2, -1)
    which[:tiles] = np.random.default_rng(0).integers(len(patches), size=tiles)
    which = np.pad(which.reshape(inner, inner), inner // 8 + 1, constant_values=-1)
    patches = np.concatenate([patches, np.full_like(patches[:1], 243)])

    def pieces(length: int, step: float):
        for top in range(0, length, TIFF_TILE):
            for left in range(0, length, TIFF_TILE):
                y, x = ((np.arange(at, min(at + TIFF_TILE, length)) * step).astype(int) for at in (top, left))
                yield patches[which[y[:, None] // side, x // side], y[:, None] % side, x % side]

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in dict.fromkeys((1 / finer, 1, 4)):
            length = int(len(which) * side / step)
            file.write(
                pieces(length, step),
                shape=(length, length, 3),
                dtype=np.uint8,
                tile=(TIFF_TILE, TIFF_TILE),
                compression="jpeg",
                description=f"Aperio Image Library\n|MPP = {MPP / finer}",
                metadata=None,
            )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study")
    parser.add_argument("patches", type=Path, help="images like the study's, which are repeated to fill the slide")
    parser.add_argument("--tiles", type=int, default=100_000)
    parser.add_argument("--finer", type=int, default=1, help="add a level so many times finer, which is not read")
    parser.add_argument("--one-member", action="store_true")


def main(given: argparse.Namespace) -> None:
    study = uq.Study.load(given.study, one_member=given.one_member)
    images = (np.asarray(Image.open(file).convert("RGB")) for file in sorted(given.patches.rglob("*.png"))[::10])
    patches = np.stack([image for image in images if image.shape[:2] == study.preprocessing.size])
    print(processor())

    # The commands come first: a child's peak memory starts from its parent's.
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for tiles in (1, given.tiles // 10, given.tiles):
            slide, out = Path(scratch, f"{tiles}.svs"), Path(scratch, str(tiles))
            write_pyramid(slide, patches, tiles, given.finer)
            options = ["--out", out, "--study-mpp", MPP, *["--one-member"] * given.one_member]
            seconds, gigabytes = command("slide", given.study, slide, *options)
            runs.append((int(pd.read_csv(out / "slides.csv").tiles[0]), seconds))
            print(f"{runs[-1][0]:>9,} tiles {seconds:8.1f} s {gigabytes:5.2f} GB (target: under 2)", flush=True)
    (_, start_up), (few, short), (many, long) = runs

    batch, predictor = np.resize(patches, (512, *patches.shape[1:])).astype(np.float32), study.predictor
    predictor.predict_chunks([batch], None)
    started = time.perf_counter()
    done = len(predictor.predict_chunks([batch] * max(many // 5 // len(batch), 1), None))
    bare = done / (time.perf_counter() - started)
    print(f"The bare model: {bare:,.0f} tiles a second.")
    print(f"slide: {many / long / bare:.0%} of that rate (target: 80%).")
    print(f"Start-up takes {start_up:.1f} s. Without it, slide has {many / (long - start_up) / bare:.0%} of that rate,")
    print(f"and {many / few:.1f} times the tiles take {(long - start_up) / (short - start_up):.1f} times as long.")
