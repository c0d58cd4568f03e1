"""Finding slides, and opening each with OpenSlide, as a TIFF, or as an image that is decoded whole."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openslide
import tifffile
from natsort import natsorted
from PIL import ExifTags, JpegImagePlugin, PngImagePlugin

from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.image.decoding import TRANSPOSED, decode
from tfp_uq.inputs.image.raster import Raster, naming_the_cause
from tfp_uq.inputs.slide.scenes import scenes_in
from tfp_uq.inputs.slide.slide import PICTURES, SCANNERS, TIFFS, Level, Scale, Slide, believable, downsample_of
from tfp_uq.inputs.slide.tiffs import TiffSlide, is_streamable
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike

# Not `Image.open`, which would refuse a huge file before we can say what to do about it.
_HEADER_READERS: dict[bytes, Any] = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}
_MOST_MEGAPIXELS = 170  # Pillow refuses 179
_CACHE_BYTES = 2**26

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file's cause is told once, by us


class Source(NamedTuple):
    file: Path
    scene: int | None = None  # from 1, in a file that holds several


def find_slides(given: Sequence[PathLike]) -> list[Source]:
    """Each scene of each file once. A folder stands for the slides directly in it."""
    if missing := [path for path in given if not Path(path).exists()]:
        raise InputError(f"{listing(missing)}: no such file or folder.")
    files: dict[Path, Path] = {}
    for path in map(Path, given):
        for file in _slides_in(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    return [Source(file, scene) for file in files.values() for scene in scene_numbers(file)]


def open_slide(path: Path, scene: int | None = None, intensity: Any = "depth") -> Slide:
    """Raises `Unreadable` with the cause, as reading does later."""
    with naming_the_cause(path):
        reader = _reader_of(path)
        slide = _open_tiff(path, scene or 1) if reader is _open_tiff else reader(path)
    slide.intensity = "depth" if intensity == "stretch" else intensity  # each tile is stretched by itself, later
    return slide


def _slides_in(folder: Path) -> list[Path]:
    entries = natsorted(path for path in folder.iterdir() if not path.name.startswith("."))
    # A VMS file is an index to the JPEG files beside it, which include the macro image.
    suffixes = SCANNERS if any(path.suffix.lower() == ".vms" for path in entries) else SCANNERS + TIFFS + PICTURES
    slides = [path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()]
    if not slides:
        raise InputError(f"{folder} has no slide directly in it. Name the files, or one file of each DICOM slide.")
    if others := natsorted(path.name for path in set(entries) - set(slides)):
        log.info(f"Skipped in {folder}: {listing(others)}.")
    return slides


def _reader_of(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(2)
    if not start:
        raise ValueError("is empty")
    if openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff"):
        return _ScannerSlide
    if start not in (b"II", b"MM", *_HEADER_READERS):
        raise ValueError("is not a slide that OpenSlide reads, nor a TIFF, PNG or JPEG image")
    return functools.partial(_open_picture, reader=_HEADER_READERS[start]) if start in _HEADER_READERS else _open_tiff


def scene_numbers(path: Path) -> Sequence[int | None]:
    """OpenSlide lays a file's scenes out in one image. A damaged file has one, whose row will give the cause."""
    with contextlib.suppress(Unreadable), naming_the_cause(path):
        if _reader_of(path) is _open_tiff:
            with tifffile.TiffFile(path) as file:
                if (count := len(scenes_in(file))) > 1:
                    return range(1, count + 1)
    return [None]


def _open_tiff(path: Path, number: int) -> Slide:
    with contextlib.ExitStack() as held:
        scene = scenes_in(held.enter_context(tifffile.TiffFile(path)))[number - 1]
        page, order = scene.levels[0].keyframe, scene.plane_order()
        if is_streamable(page):
            slide = TiffSlide(path, scene, order)
            held.pop_all()
            return slide
        if len(order) > 1:
            raise ValueError("has colour planes of a kind that cannot be read; save it as a tiled RGB TIFF")
        orientation = page.tags.valueof("Orientation")
        return _WholeImage(path, page.imagelength, page.imagewidth, scene.mpp, orientation, page.index)


def _open_picture(path: Path, reader: Any) -> Slide:
    with reader(path) as image:
        across, down = (25_400 / float(dots) if dots else 0 for dots in image.info.get("dpi", (0, 0)))
        # A PNG's own `getexif` would decode it.
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
        return _WholeImage(path, image.height, image.width, believable(across, down), orientation)


class _ScannerSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, openslide.OpenSlide(path)
        self._file.set_cache(openslide.OpenSlideCache(_CACHE_BYTES))
        stated, whole = self._file.properties, self._file.dimensions
        self.origin = int(stated.get("openslide.bounds-x", 0)), int(stated.get("openslide.bounds-y", 0))
        width = int(stated.get("openslide.bounds-width", whole[0]))
        height = int(stated.get("openslide.bounds-height", whole[1]))
        self.levels = [
            Level(round(width * size[0] / whole[0]), round(height * size[1] / whole[1]), downsample_of(whole, size))
            for size in self._file.level_dimensions
        ]
        across, down = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        self.mpp = believable(across, down, math.inf)

    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> Raster:
        # OpenSlide finds a level's pixel by its own downsample, and blurs a region that starts between two.
        by = self._file.level_downsamples[level]
        x, y = (round((round(start / by) + at) * by) for start, at in zip(self.origin, (left, top), strict=True))
        return Raster.from_array(np.asarray(self._file.read_region((x, y), level, (width, height))))

    def close(self) -> None:
        self._file.close()


class _WholeImage(Slide):
    """PNG, JPEG and the rarer kinds of TIFF, decoded on first use as `predict` decodes them."""

    def __init__(
        self, path: Path, height: int, width: int, mpp: Scale | None, orientation: Any, frame: int | None = None
    ) -> None:
        _check_size(height, width)
        self.path, self._frame = path, frame
        self.mpp = mpp[::-1] if mpp and orientation in TRANSPOSED else mpp

    @functools.cached_property
    def _raster(self) -> Raster:
        return decode(self.path, self._frame, check=_check_size)

    @functools.cached_property
    def levels(self) -> list[Level]:  # type: ignore[override]
        return [Level(self._raster.values.shape[1], self._raster.values.shape[0], 1)]

    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> Raster:
        return dataclasses.replace(self._raster, values=self._raster.values[top : top + height, left : left + width])

    def close(self) -> None:
        vars(self).pop("_raster", None)


def _check_size(height: int, width: int) -> None:
    if height * width > _MOST_MEGAPIXELS * 10**6:
        raise ValueError(
            f"is {width}x{height}, over the limit of {_MOST_MEGAPIXELS} megapixels for an image that must be "
            "decoded whole; save it as a tiled RGB TIFF, which can have any size"
        )
