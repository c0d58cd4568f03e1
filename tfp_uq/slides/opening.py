"""Finding slides, and choosing the reader for each."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from natsort import natsorted

from tfp_uq.errors import InputError, listing
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike
from tfp_uq.slides.scanners import ScannerSlide, is_from_a_scanner
from tfp_uq.slides.slide import Slide, naming_the_cause
from tfp_uq.slides.tiffs import TiffSlide
from tfp_uq.slides.whole_images import WholeImage

# Not .dcm: each of a DICOM slide's many files opens all of it.
_SCANNERS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs")
_PLAIN = (".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file's cause is told once, by us


def find_slides(given: Sequence[PathLike]) -> list[Path]:
    """Each file once. A folder stands for the slides directly in it."""
    if missing := [path for path in given if not Path(path).exists()]:
        raise InputError(f"{listing(missing)}: no such file or folder.")
    files: dict[Path, Path] = {}
    for path in map(Path, given):
        for file in _slides_in(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def open_slide(path: Path, intensity: Any = "window") -> Slide:
    """Raises `Unreadable` with the cause, as reading does later."""
    with naming_the_cause(path):
        with path.open("rb") as file:
            header = file.read(32)
        if not header:
            raise ValueError("is empty")
        if is_from_a_scanner(path):
            return ScannerSlide(path)
        if not header.startswith(_TIFF_SIGNATURES):
            return WholeImage(path, header, intensity)
        tiff = TiffSlide(path)
        if tiff.streamable:
            return tiff
        tiff.close()
        return WholeImage(path, header, intensity, tiff.mpp)


def _slides_in(folder: Path) -> list[Path]:
    entries = natsorted(path for path in folder.iterdir() if not path.name.startswith("."))
    # A VMS file is an index to the JPEG files beside it, which include the macro image.
    suffixes = _SCANNERS if any(path.suffix.lower() == ".vms" for path in entries) else _SCANNERS + _PLAIN
    slides = [path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()]
    if not slides:
        raise InputError(f"{folder} has no slide directly in it. Name the files, or one file of each DICOM slide.")
    if others := natsorted(path.name for path in set(entries) - set(slides)):
        log.info(f"Skipped in {folder}: {listing(others)}.")
    return slides
