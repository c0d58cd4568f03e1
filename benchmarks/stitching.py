"""Slides stitched from the IDC patches, each of one patient, with their outlines and a sheet of their labels."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile
from PIL import Image

SIDE, MPP = 50, 1.0  # of a patch. The scale is nominal.
GLASS = 243


def stitch(idc: Path, out: Path, side: int = 6, seed: int = 0, without: Collection[str] = ()) -> pd.DataFrame:
    """Write `slides/`, `annotations/`, `patches/`, `sheet.csv` and `tiles.csv`, which is returned too.

    A patient with enough patches gives one slide of `side` by `side` of them, in a margin of glass. In every other
    slide, a tenth to a third of them are tumour.
    """
    rng, count, tiles = np.random.default_rng(seed), side * side, []
    for name in ("slides", "annotations"):
        (out / name).mkdir(parents=True, exist_ok=True)
    for patient in sorted(path for path in idc.iterdir() if path.is_dir() and path.name not in without):
        healthy, diseased = (_whole_patches(patient / label, rng) for label in "01")
        tumour = min(int(rng.integers(count // 10, count // 3 + 1)), len(diseased)) * (len(tiles) % 2)
        if len(healthy) < count or (len(tiles) % 2 and tumour < count // 10):
            continue
        start = int(rng.integers(count - tumour + 1))
        patches = [*healthy[:start], *diseased[:tumour], *healthy[start : count - tumour]]
        y, x = (np.indices((side, side)).reshape(2, -1) + 1) * SIDE
        labels = ["tumour" if patch.parent.name == "1" else "normal" for patch in patches]
        own = pd.DataFrame({"slide": f"slide_{patient.name}", "patient": patient.name, "x": x, "y": y, "label": labels})
        tiles.append(own.assign(patch=[patch.relative_to(idc).as_posix() for patch in patches]))
        _write(out, tiles[-1], idc, (side + 2) * SIDE)
    table = pd.concat(tiles, ignore_index=True)
    table.to_csv(out / "tiles.csv", index=False)
    table.groupby(["slide", "patient"]).label.max().to_csv(out / "sheet.csv")
    return table


def _whole_patches(folder: Path, rng: np.random.Generator) -> list[Path]:
    files = sorted(folder.glob("*.png"))
    return [files[at] for at in rng.permutation(len(files)) if _size(files[at]) == (SIDE, SIDE)]


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def _write(out: Path, tiles: pd.DataFrame, idc: Path, length: int) -> None:
    name, pixels = tiles.slide[0], np.full((length, length, 3), GLASS, np.uint8)
    for tile in tiles.itertuples():
        pixels[tile.y : tile.y + SIDE, tile.x : tile.x + SIDE] = Image.open(idc / tile.patch).convert("RGB")
        (copy := out / "patches" / tile.patch).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(idc / tile.patch, copy)
    layout = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb", "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(out / "slides" / f"{name}.tif") as file:
        for level, step in enumerate((1, 2)):
            smaller = np.asarray(Image.fromarray(pixels).reduce(step))
            file.write(smaller, resolution=(1e4 / MPP / step,) * 2, subfiletype=level, metadata=None, **layout)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(
                shapely.union_all(shapely.box(own.x, own.y, own.x + SIDE, own.y + SIDE))
            ),
            "properties": {"objectType": "annotation", "classification": {"name": label}},
        }
        for label, own in tiles.groupby("label")
    ]
    outlines = {"type": "FeatureCollection", "features": features}
    (out / "annotations" / f"{name}.geojson").write_text(json.dumps(outlines))
