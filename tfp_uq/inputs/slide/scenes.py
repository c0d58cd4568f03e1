"""What a TIFF's pages are: its scenes, and the smaller copies, scale and colour planes of each."""

from __future__ import annotations

import dataclasses
import math
import re
import unicodedata
from typing import Any
from xml.etree import ElementTree

from tifffile import TiffPageSeries

from tfp_uq.inputs.slide.slide import Scale, believable, downsample_of

_NOT_TISSUE = r"(?<![a-z])(slide)?(label|macro|overview|preview|thumbnail|barcode)(.?image)?"
_MICRONS_IN = {
    name: microns
    for names, microns in {
        "pm picometer": 1e-6,
        "å angstrom": 1e-4,
        "nm nanometer": 1e-3,
        "μm um micron micrometer": 1,
        "thou": 25.4,
        "pt": 25_400 / 72,
        "mm millimeter": 1e3,
        "li": 25_400 / 12,
        "cm centimeter": 1e4,
        "in inch inche": 25_400,
        "dm": 1e5,
        "ft": 304_800,
        "yd": 914_400,
        "m meter": 1e6,
        "km": 1e9,
    }.items()
    for name in names.split()
}
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_CALIBRATED = 80  # microns per pixel; converters carry 72 to 300 dots an inch over into these tags too
_THUMBNAIL_DOWNSAMPLE = 8  # the least, for one that is not named so
_PRIMARIES = {(255, 0, 0): "r", (0, 255, 0): "g", (0, 0, 255): "b", (255, 255, 255): ""}


@dataclasses.dataclass
class Scene:
    levels: list[Any]  # tifffile's series, the finest first
    ome: Any  # its `Pixels` element, if it has one

    @property
    def mpp(self) -> Scale | None:
        page, stated = self.levels[0].keyframe, {} if self.ome is None else self.ome.attrib
        across, down = (
            float(stated.get(f"PhysicalSize{axis}", 0)) * _microns(stated.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "XY"
        )
        if mpp := believable(across, down, _COARSEST_CALIBRATED):
            return mpp
        imagej = page.parent.imagej_metadata or {}
        unit = imagej.get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit, "")
        units = zip((unit, imagej.get("yunit") or unit), page.resolution, strict=True)
        across, down = (_microns(name) / count if count and "XResolution" in page.tags else 0 for name, count in units)
        return believable(across, down, _COARSEST_CALIBRATED) if "unit" in imagej else believable(across, down)

    def plane_order(self) -> list[int]:
        """Which grey planes are red, green and blue, or `[0]` if it has no such planes. Any other stack is refused."""
        series, page = self.levels[0], self.levels[0].keyframe
        if any(each is None or each.parent is not series.parent for each in series):
            raise ValueError("has planes that are missing or lie in other files; save it as one RGB TIFF")
        samples = page.samplesperpixel if page.photometric == 1 and not any(page.extrasamples) else 1
        if (count := series.size // page.size * samples) == 1:
            return [0]
        sizes = dict(zip(series.axes, series.shape, strict=True))
        channels = sizes.get("C", samples) if self.ome is None else int(self.ome.get("SizeC"))
        if count == channels == 3 and page.photometric == 1 and sorted(colours := self._colours()) == list("bgr"):
            return [colours.index(each) for each in "rgb"]
        raise ValueError(
            f"holds {count} images, planes or channels that are not red, green and blue; "
            "save the one to classify by itself, as RGB"
        )

    def _colours(self) -> list[str]:
        """By the channels' names, or else their colours, or else their order. One named DAPI is none of the three."""
        if self.ome is None:
            imagej = self.levels[0].parent.imagej_metadata or {}
            names, shown = imagej.get("Labels", []), [tuple(table[:, -1]) for table in imagej.get("LUTs", [])]
        else:
            channels = self.ome.findall("{*}Channel")
            names = [each.get("Fluor") or each.get("Name", "") for each in channels]
            shown = [tuple((int(each.get("Color", -1)) % 2**32).to_bytes(4)[:3]) for each in channels]
        words = [re.sub(r"channel|ch?|[\W\d_]", "", name.lower()) for name in names]
        named = [{"red": "r", "green": "g", "blue": "b"}.get(word, word) for word in words]
        return next(filter(any, (named, [_PRIMARIES.get(each, "?") for each in shown], list("rgb"))))


def scenes_in(file: Any) -> list[Scene]:
    """In the file's order, without its label and overviews."""
    images = [image for series in file.series for level in series.levels for image in _told_apart(level)]
    images.sort(key=lambda image: image.keyframe.treeindex)
    if not images:
        raise ValueError("is cut short or damaged: no image can be found in it")
    described = ElementTree.fromstring(file.ome_metadata).findall("{*}Image") if file.is_ome else []
    largest = max(images, key=lambda image: image.keyframe.size)
    scenes: list[Scene] = []
    guessed = []
    for image in images:
        page, (name, ome) = image.keyframe, _take_description(image, described)
        # The description of a file's main image may use such a word in passing.
        text = "" if page.is_ome or image is largest is images[0] else page.description
        if page.is_mask or _is_not_tissue(name) or re.search(rf"{_NOT_TISSUE}(?![a-z])", text, re.I):
            continue
        own, last = Scene([image], ome), scenes[-1] if scenes else None
        by = last and _shrinks(last.levels[0].keyframe, page)
        if (page.is_reduced or page.is_subifd) and image is not largest:
            if last and by and (not page.is_subifd or page.treeindex[0] == last.levels[0].keyframe.treeindex[0]):
                last.levels.append(image)
        elif last and by and own.mpp and last.mpp and math.isclose(own.mpp[0], last.mpp[0] * by, rel_tol=0.05):
            last.levels.append(image)
        elif last and by and (ome is None or not own.mpp):
            if page.is_tiled or by < _THUMBNAIL_DOWNSAMPLE:
                last.levels.append(image)
                guessed.append(by)
        else:
            scenes.append(own)
    # Several images that are whole fractions of the first are no coincidence. One may be other tissue.
    if len(guessed) == 1 or any(by % 1 for by in guessed):
        raise ValueError(
            "holds several images, and does not say whether a smaller one is a copy or another scene; "
            "save it as a pyramid or an OME-TIFF, or each image by itself"
        )
    if lost := [each for each in described if not _is_not_tissue(each.get("Name", ""))]:
        raise ValueError(f"is cut short or incomplete: it lacks {len(lost)} of the scenes that it lists")
    if not scenes:
        raise ValueError("holds only labels or overviews")
    return scenes


def _told_apart(image: Any) -> list[Any]:
    """Without metadata, tifffile stacks all pages of one size, be they scenes, levels or labels."""
    if image.kind != "generic" or image.parent.is_ome or len({(p.is_reduced, p.description) for p in image}) == 1:
        return [image]
    return [TiffPageSeries([page], page.shape, page.dtype, page.axes) for page in image]


def _take_description(image: Any, described: list[Any]) -> tuple[str, Any]:
    """The image's name and OME `Pixels`. tifffile keeps the order of OME's images, but skips those it cannot find."""
    size = {"SizeX": str(image.keyframe.imagewidth), "SizeY": str(image.keyframe.imagelength)}
    for each in [] if image.keyframe.is_subifd else described:
        pixels = each.find("{*}Pixels")
        if size.items() <= pixels.attrib.items() and (image.kind != "ome" or each.get("Name", "") == image.name):
            described.remove(each)
            return each.get("Name", ""), pixels
    return image.name, None


def _is_not_tissue(name: str) -> bool:
    """By the end of a name, since a scene is often named after its file."""
    return bool(re.search(rf"{_NOT_TISSUE}[\W\d_]*$", name, re.I))


def _shrinks(whole: Any, page: Any) -> float | None:
    """By how much, if the page is smaller and has the same proportions."""
    sides = (whole.imagewidth, whole.imagelength), (page.imagewidth, page.imagelength)
    by = downsample_of(*sides)
    return by if by > 1 and all(abs(side / by - own) <= 2 for side, own in zip(*sides, strict=True)) else None


def _microns(unit: Any) -> float:
    """In one of these units, or 0. ImageJ escapes what is not ASCII."""
    name = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), str(unit))
    return _MICRONS_IN.get(unicodedata.normalize("NFKC", name).lower().replace("metre", "meter").removesuffix("s"), 0)
