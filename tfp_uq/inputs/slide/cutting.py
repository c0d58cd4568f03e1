"""Cutting the tissue of slides into tiles of one size and scale. The readers are slow to import, so that waits."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.image.raster import naming_the_cause
from tfp_uq.inputs.slide.slide import SCANNERS, TIFFS
from tfp_uq.inputs.slide.tiling import MOST_ENLARGED, NOTABLY_COARSER, SAME_SCALE, Grid, TileShape
from tfp_uq.inputs.vector.files import Features
from tfp_uq.io.progress import bar

USUAL_SIDE, USUAL_MPP = 224, 0.5
_LARGEST_PATCH = 512  # pixels
_PIXELS_AT_ONCE = 32 * 224 * 224


class Tissue(NamedTuple):
    """Of one scene. `chosen` is `[row, column]`."""

    grid: Grid
    thumbnail: np.ndarray
    chosen: np.ndarray


def is_slide(path: Path) -> bool:
    """A scanner's file, or a tiled TIFF that is a pyramid, or is too large for a patch and has a microscope's scale."""
    if (suffix := path.suffix.lower()) not in TIFFS:
        return suffix in SCANNERS
    import tifffile

    from tfp_uq.inputs.slide.opening import open_slide

    with contextlib.suppress(Unreadable), naming_the_cause(path), tifffile.TiffFile(path) as file:
        if file.pages.first.is_tiled:
            with contextlib.closing(open_slide(path)) as slide:
                return len(slide.levels) > 1 or bool(slide.mpp and max(slide.levels[0][:2]) > _LARGEST_PATCH)
    return False


@dataclasses.dataclass(frozen=True)
class Cutting:
    """Tiles of `side` pixels at `mpp` microns per pixel.

    Attributes:
        coarsest: The scale of the coarsest slide that it was settled on. One that is notably coarser is refused.
        unstated: The scale of slides that state none. None refuses them.
    """

    side: int = USUAL_SIDE
    mpp: float = USUAL_MPP
    coarsest: float = USUAL_MPP
    unstated: float | None = None

    @classmethod
    def for_slides(cls, files: Sequence[Path], side: int | None = None, mpp: float | None = None) -> Cutting:
        """By default at 0.5 microns per pixel, or at the usual scale of the slides if that is coarser."""
        from tfp_uq.inputs.slide.opening import open_slide

        scales = {}
        for file in files:
            with contextlib.suppress(Unreadable), contextlib.closing(open_slide(file)) as slide:
                scales[file] = max(slide.mpp or [0])
        stated = np.array([scale for scale in scales.values() if scale])
        if mpp is None and scales and not len(stated):
            raise InputError(
                f"No scale is stated in {listing(scales)}. Give the microns per pixel with --mpp. "
                "A scan at 40x has about 0.25, and one at 20x about 0.5."
            )
        # Beside slides of another scale, --mpp says nothing of those that state none.
        unstated = mpp if mpp and (np.abs(np.log(stated / mpp)) <= math.log(SAME_SCALE)).all() else None
        usual = float(f"{np.median(stated):.3g}") if len(stated) else 0
        mpp = mpp or (usual if usual > USUAL_MPP * SAME_SCALE else USUAL_MPP)
        return cls(side or USUAL_SIDE, mpp, float(stated[stated < MOST_ENLARGED * mpp].max(initial=mpp)), unstated)

    def scenes(self, path: Path) -> Iterator[Tissue]:
        """Those that have tissue, each open until the next is asked for. Raises `Unreadable`, also if none has."""
        from tfp_uq.inputs.slide.opening import open_slide, scene_numbers
        from tfp_uq.inputs.slide.tissue import find_tissue, thumbnail_of

        is_empty = True
        for scene in scene_numbers(path):
            with contextlib.closing(open_slide(path, scene)) as slide:
                if not (mpp := slide.mpp or (self.unstated and (self.unstated, self.unstated))):
                    raise Unreadable(path, "does not state its scale, as the other slides did")
                grid = Grid.over(slide, mpp, TileShape(self.side, self.side, self.mpp))
                if max(mpp) > self.coarsest * NOTABLY_COARSER:
                    raise Unreadable(path, f"has {max(mpp):.3g} microns per pixel, coarser than the training slides")
                thumbnail = thumbnail_of(grid)
                if (chosen := find_tissue(thumbnail, grid.shape, math.prod(grid.microns))).any():
                    is_empty = False
                    yield Tissue(grid, thumbnail, chosen)
        if is_empty:
            raise Unreadable(path, "is empty: no tissue was found in it")

    def features(self, path: Path, embed: Callable[[np.ndarray], np.ndarray]) -> Features:
        """A vector for each tile of tissue. Several scenes share no frame, so they get no `coords`."""
        vectors, corners, length = [], [], max(_PIXELS_AT_ONCE // self.side**2, 1)
        for grid, _, chosen in self.scenes(path):
            tiles = grid.tiles(chosen, (self.side, self.side))
            with bar(f"Embedding {path.name}", int(chosen.sum()), "tile") as progress:
                while some := list(itertools.islice(tiles, length)):
                    vectors.append(embed(np.array(some, np.float32)))
                    progress.update(len(some))
            (across, down), (rows, columns) = grid.edges(), grid.places(chosen).T
            corners.append(np.column_stack([across[columns], down[rows]]) + grid.slide.origin)
        notes = {"patch_size": self.side, "patch_size_level0": round(grid.pitch[0]), "mpp": self.mpp}
        coords = corners[0] if len(corners) == 1 else None
        return Features(np.concatenate(vectors), str(path), coords=coords, notes=notes)

    def __str__(self) -> str:
        return f"tiles of {self.side} pixels at {self.mpp:g} microns per pixel"
