"""What is transparent was not scanned. It reads as white, whatever colour lies under it and whoever reads it."""

import contextlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tfp_uq.data import read_image
from tfp_uq.inputs.image.raster import Raster
from tfp_uq.inputs.slide.opening import open_slide

RGBA = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
RGBA[:5, :, 3], RGBA[15:, :, 3] = 0, 255
DEEP = RGBA.astype(np.uint16) * 257
KEYED = np.where(RGBA[..., 3:] == 0, 7, RGBA[..., :3] | 8)


def over_white(pixels):
    image = Image.fromarray(pixels).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def premultiplied(pixels):
    share = pixels[..., 3:] / np.iinfo(pixels.dtype).max
    return np.dstack([(pixels[..., :3] * share).round().astype(pixels.dtype), pixels[..., 3]])


def tiff(pixels, extra, **options):
    return lambda path: tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=[extra], **options)


def png(pixels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(pixels.copy()))


def keyed(pixels, key, mode=None):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, transparency=key)


COLOUR, GREY, CUT_OUT = over_white(RGBA), over_white(RGBA[..., 2:]), np.where(KEYED == 7, 255, KEYED)
FORMS = {
    "colour.png": (png(RGBA), COLOUR),
    "deep.png": (png(DEEP), COLOUR),
    "grey.png": (png(RGBA[..., 2:]), GREY),
    "deep-grey.png": (png(DEEP[..., 2:]), GREY),
    "keyed.png": (keyed(KEYED, (7, 7, 7)), CUT_OUT),
    "keyed-grey.png": (keyed(KEYED[..., 0], 7), CUT_OUT[..., [0, 0, 0]]),
    "keyed-deep.png": (keyed(KEYED[..., 0].astype(np.uint16) * 257, 7 * 257), CUT_OUT[..., [0, 0, 0]]),
    "palette.png": (keyed(KEYED[..., 0], 7, "P"), CUT_OUT[..., [0, 0, 0]]),
    "colour.tif": (tiff(RGBA, "unassalpha"), COLOUR),
    "deep.tif": (tiff(DEEP, "unassalpha", byteorder=">"), COLOUR),
    "planes.tif": (tiff(DEEP.transpose(2, 0, 1), "unassalpha", planarconfig=2), COLOUR),
    "premultiplied.tif": (tiff(premultiplied(RGBA), "assocalpha"), COLOUR),
    "deep-premultiplied.tif": (tiff(premultiplied(DEEP), "assocalpha"), COLOUR),
    "not-alpha.tif": (tiff(RGBA, "unspecified"), RGBA[..., :3]),
    "deep-not-alpha.tif": (tiff(DEEP, "unspecified"), RGBA[..., :3]),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_image_and_a_slide_both_lie_on_white(name, tmp_path):
    write, expected = FORMS[name]
    write(tmp_path / name)
    image = read_image(tmp_path / name)
    np.testing.assert_allclose(image, expected, atol=1.01)
    with contextlib.closing(open_slide(tmp_path / name)) as slide:
        np.testing.assert_allclose(slide.read(0, 0, 0, 30, 20), image, atol=1.01 if "premul" in name else 0.51)


def test_an_array_lies_on_white_too():
    np.testing.assert_allclose(Raster.from_array(RGBA).values.astype(int), COLOUR, atol=1)
