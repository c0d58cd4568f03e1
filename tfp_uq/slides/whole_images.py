"""Images that can only be decoded whole: PNG, JPEG and the rarer kinds of TIFF."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, ImageOps, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from tfp_uq.inputs.image.decoding import TRANSPOSED, decode
from tfp_uq.inputs.image.preprocessing import Preprocessing, preprocess
from tfp_uq.inputs.image.raster import Raster
from tfp_uq.slides.slide import Level, Slide, believable_mpp, on_glass

MAX_MEGAPIXELS = 170  # Pillow holds four bytes a pixel, and refuses a TIFF of 179
_MICRONS_IN_AN_INCH = 25_400
# Not `Image.open`, which would refuse a huge file before we can say what to do about it.
_OPENERS: dict[bytes, Any] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
}


class WholeImage(Slide):
    """`intensity` is the rule for pixels of over 8 bits. `mpp` is what a TIFF's own tags say."""

    def __init__(self, path: Path, header: bytes, intensity: Any, mpp: tuple[float, float] | None = None) -> None:
        if header[:2] not in _OPENERS:
            raise ValueError("is not a slide that OpenSlide reads, nor a TIFF, PNG or JPEG image")
        self.path, self._rule = path, Preprocessing(intensity="depth" if intensity == "stretch" else intensity)
        self._image = image = _OPENERS[header[:2]](path)
        self._deep: Raster | None = None
        self._is_loaded = False
        if image.width * image.height > MAX_MEGAPIXELS * 10**6:
            image.close()
            raise ValueError(
                f"is {image.width}x{image.height}, over the limit of {MAX_MEGAPIXELS} megapixels for an image that "
                "must be decoded whole; save it as a tiled 8-bit RGB TIFF, which can have any size"
            )
        tags = getattr(image, "tag_v2", {})
        self._bits = header[24] if image.format == "PNG" else max(tags.get(ExifTags.Base.BitsPerSample, (8,)))
        # A PNG's own `getexif` would decode it. Pillow gives a TIFF's size upright already.
        self._is_turned = image.format != "TIFF" and "exif" in image.info
        is_on_its_side = self._is_turned and image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSED
        order = -1 if is_on_its_side else 1
        width, height = image.size[::order]
        self.levels = [Level(width, height, 1)]
        dots = image.info.get("dpi", (0, 0))[::order]
        self.mpp = mpp or believable_mpp(*(_MICRONS_IN_AN_INCH / float(each) if each else 0 for each in dots))

    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> np.ndarray:
        if not self._is_loaded:
            self._load()
        if self._deep is not None:
            part = dataclasses.replace(self._deep, values=self._deep.values[top : top + height, left : left + width])
            return preprocess(part, self._rule, gated=False).round().astype(np.uint8)
        region = self._image.crop((left, top, left + width, top + height))
        return on_glass(np.asarray(region.convert("RGBA" if region.has_transparency_data else "RGB")))

    def close(self) -> None:
        self._image.close()
        self._deep = None

    def _load(self) -> None:
        if self._bits > 8:
            self._deep = decode(self.path)
        elif self._is_turned:
            ImageOps.exif_transpose(self._image, in_place=True)
        else:
            self._image.load()
        self._is_loaded = True
