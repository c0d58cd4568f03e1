"""Neighbouring tiles with one verdict as polygons, in the GeoJSON that QuPath imports."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from tfp_uq.io.storage import staged
from tfp_uq.slides.verdicts import Verdict

Corner = tuple[int, int]  # column, row
Ring = list[Corner]

# East, south, west and north, which is clockwise on a screen; and the tile's corner that each side starts from.
_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_STARTS = ((0, 0), (1, 0), (1, 1), (0, 1))


def write_regions(path: Path, masks: dict[Verdict, np.ndarray], edges: tuple[np.ndarray, np.ndarray]) -> None:
    """`edges` are the x and the y of the grid's lines."""
    across, down = (lines.tolist() for lines in edges)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[(across[x], down[y]) for x, y in ring] for ring in rings]},
            "properties": {
                "objectType": "annotation",
                "classification": {"name": verdict.name, "color": verdict.colour},
                "measurements": {"Tiles": sum(map(_area, rings))},
            },
        }
        for verdict, mask in masks.items()
        for rings in polygons(mask)
    ]
    with staged(path) as partial:
        partial.write_text(json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")))


def polygons(mask: np.ndarray) -> Iterator[list[Ring]]:
    """For each set of tiles that share sides, its outline and then its holes, as closed rings.

    Contour libraries cut corners, or let a ring touch itself where tiles meet diagonally, which is not valid.
    """
    regions, _ = ndimage.label(mask)
    padded, (height, width) = np.pad(mask, 1), mask.shape
    sides: dict[int, set[tuple[int, int, int]]] = collections.defaultdict(set)
    for heading, ((dx, dy), (right, below)) in enumerate(zip(_STEPS, _STARTS, strict=True)):
        on_the_left = padded[1 - dx : 1 - dx + height, 1 + dy : 1 + dy + width]
        rows, columns = np.nonzero(mask & ~on_the_left)
        for region, x, y in zip(regions[rows, columns].tolist(), columns.tolist(), rows.tolist(), strict=True):
            sides[region].add((x + right, y + below, heading))
    for region in sorted(sides):
        yield sorted(_rings(sides[region]), key=_area, reverse=True)


def _rings(sides: set[tuple[int, int, int]]) -> Iterator[Ring]:
    walked = set()
    for side in sorted(sides):
        ring = []
        while side not in walked:
            walked.add(side)
            x, y, heading = side
            x, y = x + _STEPS[heading][0], y + _STEPS[heading][1]
            # Left first, so that a ring keeps to one hole where two meet at a corner.
            side = next(turned for turn in (-1, 0, 1) if (turned := (x, y, (heading + turn) % 4)) in sides)
            if side[2] != heading:
                ring.append((x, y))
        if ring:
            yield [*ring, ring[0]]


def _area(ring: Ring) -> int:
    """Negative for a hole."""
    return sum(x * next_y - next_x * y for (x, y), (next_x, next_y) in itertools.pairwise(ring)) // 2
