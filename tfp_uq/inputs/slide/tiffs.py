"""A TIFF scene of any size, read a tile or a strip at a time.

tifffile's zarr store would read an uncompressed image whole, and decode a strip again for each region.
"""

from __future__ import annotations

import functools
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from tfp_uq.inputs.image.raster import Raster, on_white
from tfp_uq.inputs.slide.scenes import Scene
from tfp_uq.inputs.slide.slide import Level, Slide, downsample_of

_CACHE_BYTES = 2**28
_LARGEST_SEGMENT = 2**25  # pixels
_ROWS_AT_ONCE = 16  # of uncompressed pixels, which are often one strip
_JPEG_2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY)
_YCC_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


class TiffSlide(Slide):
    def __init__(self, path: Path, scene: Scene, plane_order: list[int]) -> None:
        self.path, self.mpp, self._order, base = path, scene.mpp, plane_order, scene.levels[0]
        usable = (each for each in scene.levels if is_streamable(each.keyframe) and _form(each) == _form(base))
        self._images = sorted(usable, key=lambda each: -each.keyframe.imagewidth)
        sizes = [(each.keyframe.imagewidth, each.keyframe.imagelength) for each in self._images]
        self.levels = [Level(*size, downsample_of(sizes[0], size)) for size in sizes]
        self._file, self._white = base.parent, np.iinfo(base.dtype).max
        self._is_ycc = functools.cache(self._holds_ycc)
        largest = max(math.prod(_segment_shape(each.keyframe)) * 3 * base.dtype.itemsize for each in self._images)
        self._segment = functools.lru_cache(max(_CACHE_BYTES // largest, 1))(self._in_colour)

    def read_inside(self, level: int, left: int, top: int, width: int, height: int) -> Raster:
        tall, wide = _segment_shape(self._images[level].keyframe)
        pixels = np.full((height, width, 3), self._white, self._images[level].dtype)
        rows, columns = range(top // tall * tall, top + height, tall), range(left // wide * wide, left + width, wide)
        for y, x in itertools.product(rows, columns):
            if (segment := self._segment(level, y, x)) is not None:
                part = segment[max(top - y, 0) : top + height - y, max(left - x, 0) : left + width - x]
                pixels[max(y - top, 0) :, max(x - left, 0) :][: part.shape[0], : part.shape[1]] = part
        return Raster.from_array(pixels)

    def close(self) -> None:
        self._file.close()
        self._segment.cache_clear()

    def _in_colour(self, level: int, top: int, left: int) -> np.ndarray | None:
        page, values = self._images[level].keyframe, self._stored(level, top, left)
        if values is None:
            return None
        if len(self._order) > 1:
            return values[..., self._order]
        if any(page.extrasamples):
            return on_white(values, premultiplied=page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
        if self._is_ycc(page.compression):
            return self._from_ycc(values).round().clip(0, self._white).astype(values.dtype)
        return values[..., :3]

    def _stored(self, level: int, top: int, left: int) -> np.ndarray | None:
        """`[height, width, sample]` of the segment that starts here, or None where the file leaves it out."""
        key = self._images[level].keyframe
        (tall, wide), (height, width), planes = _segment_shape(key), self.levels[level][1::-1], []
        for page, plane in itertools.product(self._images[level], range(key.shaped[0])):
            if _is_raw(key):
                line, lines = width * key.shaped[-1] * key.dtype.itemsize, min(tall, height - top)
                content = self._bytes(page.dataoffsets[0] + (plane * height + top) * line, lines * line)
                planes.append(np.frombuffer(content, self._file.byteorder + key.dtype.char).reshape(lines, width, -1))
                continue
            index = (plane * math.ceil(height / tall) + top // tall) * math.ceil(width / wide) + left // wide
            if not page.databytecounts[index]:
                return None
            content = self._bytes(page.dataoffsets[index], page.databytecounts[index])
            planes.append(key.decode(content, index, jpegtables=page.jpegtables)[0][0, : height - top, : width - left])
        return np.concatenate(planes, axis=-1, dtype=key.dtype)

    def _bytes(self, offset: int, count: int) -> bytes:
        if offset + count > self._file.filehandle.size:
            raise ValueError("is cut short: some of its pixels are missing")
        self._file.filehandle.seek(offset)
        return self._file.filehandle.read(count)

    def _holds_ycc(self, compression: int) -> bool:
        """libvips stores JPEG 2000 as YCbCr, under the same tags as others' RGB, so only the pixels can tell.

        Read as YCbCr, the RGB of glass or of pale tissue is a colour that cannot exist.
        """
        level = max(at for at, each in enumerate(self._images) if each.keyframe.compression == compression)
        page = self._images[level].keyframe
        if compression not in _JPEG_2000 or page.samplesperpixel != 3:
            return False
        if self._bytes(max(page.dataoffsets), 6).endswith(b"jP"):  # a JP2 box tells the decoder its colours
            return False
        tall, wide = _segment_shape(page)
        corners = list(itertools.product(range(0, page.imagelength, tall), range(0, page.imagewidth, wide)))
        some = (self._stored(level, *corners[at]) for at in set(np.linspace(0, len(corners) - 1, 32, dtype=int)))
        colours = [self._from_ycc(each[::4, ::4]).reshape(-1, 3) / self._white for each in some if each is not None]
        return (np.abs(np.concatenate(colours) - 0.5).max(axis=1) > 0.55).mean() < 0.01

    def _from_ycc(self, values: np.ndarray) -> np.ndarray:
        return (values - np.float32((self._white + 1) / 2) * np.array([0, 1, 1], np.float32)) @ _YCC_TO_RGB


def is_streamable(page: Any) -> bool:
    """Whether its segments are small, and decode to upright grey or RGB of 8 or 16 bits."""
    is_ycc = page.photometric == PHOTOMETRIC.YCBCR and page.shaped[0] == 1
    is_decoded_to_rgb = is_ycc and page.compression in (COMPRESSION.JPEG, *_JPEG_2000)
    colours = 3 if page.photometric == PHOTOMETRIC.RGB or is_decoded_to_rgb else 1
    return (
        (colours == 3 or page.photometric == PHOTOMETRIC.MINISBLACK)
        and (page.samplesperpixel == colours + 1 or not any(page.extrasamples))
        and (page.dtype, page.bitspersample) in ((np.uint8, 8), (np.uint16, 16))
        and page.tags.valueof("Orientation", 1) == 1
        and math.prod(_segment_shape(page)) <= _LARGEST_SEGMENT
    )


def _form(image: Any) -> tuple[Any, ...]:
    return image.dtype, image.size // (image.keyframe.imagewidth * image.keyframe.imagelength)


def _is_raw(page: Any) -> bool:
    return page.is_final and not page.is_tiled


def _segment_shape(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return _ROWS_AT_ONCE if _is_raw(page) else page.rowsperstrip, page.imagewidth
