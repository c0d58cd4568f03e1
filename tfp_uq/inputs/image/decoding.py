"""Files to rasters."""

from __future__ import annotations

import contextlib
import re
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tfp_uq.inputs.image.raster import Raster, check_frame, check_size, naming_the_cause, on_white, size_limit
from tfp_uq.io.storage import PathLike

SizeCheck = Callable[[int, int], None]

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".tif", ".tiff", ".bmp", ".webp", *_DICOM_SUFFIXES)
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Without its preamble, DICOM starts with an early tag of group 2 or 8, then that tag's type or short length.
_BARE_DICOM = re.compile(rb"DICM\x02\0|[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|[\0-\x80]\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}")
_HEADER_BYTES = 132
# EXIF orientations, by what undoes them, in this order.
TRANSPOSED, MIRRORED, UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)

# Pillow warns from 89 megapixels; `check_size` is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def looks_like_image(path: Path) -> bool:
    """By its name or, as DICOM files often have no extension, by its first bytes."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    if not path.is_file():
        return False
    try:
        header = _start_of(path)
    except OSError:
        return True  # `decode` will name the cause
    return header.startswith(_SIGNATURES) or _is_dicom(header)


def is_dicom_file(path: Path) -> bool:
    if path.name.lower().endswith(SUFFIXES):
        return path.name.lower().endswith(_DICOM_SUFFIXES)
    try:
        return path.is_file() and _is_dicom(_start_of(path))
    except OSError:
        return True


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _is_dicom(header: bytes) -> bool:
    return header[128:] == b"DICM" or bool(_BARE_DICOM.match(header))


def decode(path: PathLike, frame: int | None = None, *, check: SizeCheck = check_size) -> Raster:
    """The upright pixels of an image file, at their own depth. `check` can set another limit on size, but for DICOM."""
    with naming_the_cause(path), open(path, "rb") as file:
        header = file.read(_HEADER_BYTES)
        file.seek(0)
        if not header:
            raise ValueError("is empty")
        is_named_so = str(path).lower().endswith(_DICOM_SUFFIXES) and not header.startswith(_SIGNATURES)
        try:
            if _is_dicom(header) or is_named_so:
                from tfp_uq.inputs.image.dicom import decode_dicom

                return decode_dicom(file, frame)
            return _decode_with_pillow(file, header, frame, check)
        except UnidentifiedImageError:
            raise ValueError("is not a readable PNG, JPEG, TIFF, BMP, WebP or DICOM image") from None
        except Image.DecompressionBombError:
            raise ValueError(f"is over {size_limit()}") from None
        except MemoryError:  # a damaged header can ask for any amount
            raise ValueError("there is too little memory for it") from None


def _decode_with_pillow(file: Any, header: bytes, frame: int | None, check: SizeCheck) -> Raster:
    image: Any = Image.open(file, formats=_FORMATS)
    # A camera's JPEG may carry previews as further frames.
    frame = check_frame(1 if image.format == "MPO" else getattr(image, "n_frames", 1), frame)
    image.seek(frame)
    check(image.height, image.width)
    tags = getattr(image, "tag_v2", {})
    bits = header[24] if image.format == "PNG" else max(tags.get(ExifTags.Base.BitsPerSample, (8,)))
    has_alpha = image.has_transparency_data

    # Pillow keeps 8 bits of deep colour, and swaps the bytes of some compressed big-endian TIFFs.
    if bits >= 16 and (image.format == "TIFF" or image.mode == "RGB" or has_alpha) and image.mode != "CMYK":
        values = _decode_deep(file, image, frame)
    elif has_alpha:
        values = np.asarray(image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA"))
    elif image.mode in ("L", "RGB", "I", "F") or image.mode.startswith("I;16"):
        values = np.asarray(image)
    else:
        values = np.asarray(image.convert("RGB"))
    values = _upright(values, _orientation(image))

    sample_format = max(tags.get(ExifTags.Base.SampleFormat, (1,)))
    if bits == 8 and sample_format == 2:
        values = values.view(np.int8)
    raster = Raster.from_array(values, bits if 8 < bits <= 16 and values.dtype.kind != "f" else None)
    if bits > 8 and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Pillow inverts only to 8 bits
        return Raster(raster.values, raster.bits, raster.limits, inverted=True)
    return raster


def _decode_deep(file: Any, image: Any, frame: int) -> np.ndarray:
    import imagecodecs

    file.seek(0)
    if image.format == "PNG":
        return imagecodecs.png_decode(file.read())
    values = imagecodecs.tiff_decode(file.read(), index=frame)
    is_planar = values.ndim == 3 and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    values = np.moveaxis(values, 0, -1) if is_planar else values
    if image.has_transparency_data:
        return on_white(values, premultiplied=image.tag_v2.get(ExifTags.Base.ExtraSamples) == (1,))
    return values[..., :3] if values.ndim == 3 else values  # a further channel that is not alpha


def _orientation(image: Any) -> int | None:
    """From EXIF alone, as browsers and the exported model read it. Pillow would also consult XMP."""
    if image.format == "TIFF":  # Pillow drops the tag once it has turned a TIFF itself
        return image.getexif().get(ExifTags.Base.Orientation)
    exif = Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):
        exif.load(image.info.get("exif", b""))
    return exif.get(ExifTags.Base.Orientation)


def _upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation in TRANSPOSED:
        values = values.swapaxes(0, 1)
    if orientation in MIRRORED:
        values = values[:, ::-1]
    if orientation in UPSIDE_DOWN:
        values = values[::-1]
    return values
