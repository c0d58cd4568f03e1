"""Cutting the tiles that outlines label, which are then images like any others."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import io
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from tfp_uq.data.annotations.pairing import add_patients, outlined_slides
from tfp_uq.data.annotations.regions import LEFT_OUT, OUTSIDE, Regions
from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.data.folders.reading import Sheet
from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.slide.cutting import USUAL_SIDE, Cutting, Tissue
from tfp_uq.inputs.slide.opening import open_slide, scene_numbers
from tfp_uq.io.names import same_form
from tfp_uq.io.progress import bar
from tfp_uq.io.storage import PathLike

if TYPE_CHECKING:
    from tfp_uq.tasks.classes.reading import LabelReader

_SIDES = (USUAL_SIDE, USUAL_SIDE // 2, USUAL_SIDE // 4)
_PICTURE_SIDE = 1200


class Outlined(NamedTuple):
    """One slide, for the audit to draw. The JPEG `picture` spans `extent`, in full-resolution pixels.

    `boxes` are its tiles of tissue, and `labels` their classes, empty where they have none.
    """

    file: str
    picture: bytes
    extent: tuple[float, float]
    regions: Regions
    boxes: np.ndarray
    labels: np.ndarray


class Tiles(np.memmap):
    """Pixels in a temporary file, so that memory does not grow with the slides."""

    slides: list[Outlined]


def read_annotated(
    data: Any,
    annotations: PathLike,
    outside: str | None,
    sheet: Sheet | None,
    reader: LabelReader,
    layout: str | None,
    pattern: str | None,
    options: dict[str, Any],
) -> tuple[Tiles, Catalogue, Preprocessing]:
    if not isinstance(data, str | Path) or not (root := Path(data).expanduser()).is_dir():
        raise InputError("With --annotations, the data must be a folder of slides.")
    asked = Preprocessing.from_options(**options)
    if asked.size is not None and asked.size[0] != asked.size[1]:
        raise InputError("Tiles are square, so --size must be one number.")
    catalogue, regions = outlined_slides(root, Path(annotations).expanduser())
    _check_classes({name for own in regions.values() for name in own.classes}, outside, reader)
    add_patients(catalogue, sheet, reader, layout, pattern)
    files = list(catalogue.table.file)
    cutting = Cutting.for_slides([root / file for file in files], asked.size and asked.size[0], asked.mpp)
    if asked.size is None and (side := _side_that_fits(root, regions, cutting)) < cutting.side:
        catalogue.notes.append(f"The outlines are too narrow for tiles of {cutting.side} pixels, so tiles are smaller.")
        cutting = dataclasses.replace(cutting, side=side)

    tables, slides, counts = [], [], collections.Counter[int]()
    with tempfile.TemporaryFile() as store, bar("Cutting slides", len(files), "slide") as progress:
        for file in files:
            start = store.tell()
            try:
                if len(scene_numbers(root / file)) > 1:
                    raise Unreadable(file, "holds several scans, and outlines do not say which they are of")
                for tissue in cutting.scenes(root / file):
                    labels, slide = _labelled(file, tissue, regions[file], outside)
                    slides.append(slide)
                    tables.append(_cut(slide, tissue, cutting.side, store))
                    counts.update(labels.clip(max=0).tolist())
            except Unreadable as error:
                catalogue.skip(file, error.reason)
                store.truncate(store.seek(start))
            progress.update()
        if not tables:
            reasons = listing((f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped[::-1]), 3)
            raise InputError(
                f"No slide gives a labelled tile, in {cutting}: {reasons}. --size and --mpp set the tiles."
            )
        store.flush()
        tiles = Tiles(store, np.uint8, "r", shape=(sum(map(len, tables)), cutting.side, cutting.side, 3))
    tiles.slides, table = slides, pd.concat(tables, ignore_index=True)
    of_slides = catalogue.table.set_index("file").drop(columns=list(table), errors="ignore")
    catalogue.table = table.join(of_slides, on="slide")
    _tell(catalogue, cutting, counts, outside, regions)
    return tiles, catalogue, asked.changed(size=cutting.side, mpp=cutting.mpp)


def _check_classes(outlined: set[str], outside: str | None, reader: LabelReader) -> None:
    if not outlined:
        raise InputError("No outline has a class. In QuPath, set each annotation's class, and export them again.")
    if outside is not None and not outside.strip():
        raise InputError("--outside must name a class, such as normal.")
    if len({same_form(name) for name in (*outlined, *filter(None, [outside]))}) < 2 and reader.known is None:
        raise InputError(
            f"Only '{min(outlined)}' is outlined, and tissue outside the outlines is not taken to be healthy. If all "
            "of it was outlined on every slide, name the class of the rest, as in --outside normal. Otherwise outline "
            "a second class."
        )


def _side_that_fits(root: Path, regions: dict[str, Regions], cutting: Cutting) -> int:
    """No wider than the two main classes' outlines. A strip's width is twice its area over its perimeter."""
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
    for file, own in regions.items():
        with contextlib.suppress(Unreadable), contextlib.closing(open_slide(root / file)) as slide:
            shrink = max(slide.mpp or [cutting.mpp]) / cutting.mpp
            for name in own.classes:
                sums[name] += own.by_class[name].area * shrink**2, own.by_class[name].length * shrink
    main = sorted(map(tuple, sums.values()))[-2:]
    return next((side for side in _SIDES if all(side * edge <= 2 * area for area, edge in main)), _SIDES[-1])


def _labelled(file: str, tissue: Tissue, regions: Regions, outside: str | None) -> tuple[np.ndarray, Outlined]:
    """In the order of `grid.tiles`."""
    grid, (across, down) = tissue.grid, tissue.grid.edges()
    rows, columns = grid.places(tissue.chosen).T
    boxes = np.column_stack([across[columns], down[rows], across[columns + 1], down[rows + 1]])
    labels, names = regions.labels(boxes), np.array([*regions.classes, "", outside or ""], object)
    picture, saved = Image.fromarray(tissue.thumbnail), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(saved, "JPEG", quality=85)
    extent = grid.pitch[0] * grid.shape[1], grid.pitch[1] * grid.shape[0]
    return labels, Outlined(file, saved.getvalue(), extent, regions, boxes, names[labels])


def _cut(slide: Outlined, tissue: Tissue, side: int, store: IO[bytes]) -> pd.DataFrame:
    grid, is_labelled = tissue.grid, slide.labels != ""
    if slide.regions.misses(slide.boxes, *slide.extent):
        raise Unreadable(slide.file, "has outlines that miss its tissue; are they its own, in full-resolution pixels?")
    if not is_labelled.any():
        raise Unreadable(slide.file, "has no tile of tissue that lies mostly inside an outline with a class")
    chosen = np.zeros_like(tissue.chosen)
    chosen[tuple(grid.places(tissue.chosen)[is_labelled].T)] = True
    for pixels in grid.tiles(chosen, (side, side)):
        try:
            store.write(pixels.tobytes())
        except OSError as error:
            raise InputError(
                f"The tiles do not fit in {tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a larger disk."
            ) from None
    x, y = (slide.boxes[is_labelled, :2] + grid.slide.origin).T
    files = [f"{slide.file}_x{left}_y{top}" for left, top in zip(x, y, strict=True)]
    columns = {"file": files, "label": slide.labels[is_labelled], "slide": slide.file}
    return pd.DataFrame(columns, dtype=object).assign(x=x, y=y, tile_side=grid.pitch[0])


def _tell(
    catalogue: Catalogue, cutting: Cutting, counts: dict[int, int], outside: str | None, regions: dict[str, Regions]
) -> None:
    table, tissue = catalogue.table, sum(counts.values())
    fate = f"were labelled '{outside}' (--outside)" if outside else "were left out (--outside gives them a class)"
    catalogue.notes.append(
        f"Slides used: {table.slide.nunique():,}, cut into {cutting} (--size, --mpp). Of {tissue:,} tiles of "
        f"tissue, {counts[0]:,} took the class that covers over half of them. {counts[OUTSIDE]:,} touch no outline and "
        f"{fate}. {counts[LEFT_OUT]:,} were left out, as they lie on a border, under two classes, or under an outline "
        "with no class."
    )
    if ignored := sum(own.ignored for own in regions.values()):
        catalogue.notes.append(f"{ignored:,} points, lines and detections among the outlines were ignored.")
    outlined = {name for own in regions.values() for name in own.classes}
    if lost := sorted(outlined - set(table.label)):
        catalogue.warnings.append(f"No tile lies mostly inside {listing(lost)}. A smaller --size gives smaller tiles.")
    if len(table) < 0.9 * tissue:
        catalogue.warnings.append(
            f"Only {len(table) / tissue:.0%} of the tissue's tiles have a label. The results and the promise are about "
            "tiles like those, and the rest of a slide may be harder."
        )
