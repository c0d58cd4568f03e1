"""Slides as programs write them: their pixels, scenes, levels and scale, against what was put in."""

import contextlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import tfp_uq as uq
from tests.helpers import lesions, save
from tfp_uq.inputs.slide.opening import find_slides, open_slide
from tfp_uq.inputs.slide.tiling import Grid, TileShape

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)
RED, GREEN, BLUE = (int.from_bytes(bytes([*colour, 255]), signed=True) for colour in 255 * np.eye(3, dtype=int))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def opened(path, scene=None):
    return contextlib.closing(open_slide(path, scene))


def scenes(path):
    """The pixels, scale and downsamples of each."""
    found = []
    for source in find_slides([path]):
        with opened(*source) as slide:
            found.append((slide.read(0, 0, 0, *slide.levels[0][:2]), slide.mpp, [at.downsample for at in slide.levels]))
    return found


def at_scale(mpp):
    return {"resolution": (10_000 / mpp,) * 2, "resolutionunit": "CENTIMETER"}


def ome(x, y=None, unit="µm", **more):
    return {"PhysicalSizeX": x, "PhysicalSizeY": y or x, "PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit, **more}


FORMS = {
    "raw.tif": lambda path: tifffile.imwrite(path, PIXELS),
    "strips.tif": lambda path: tifffile.imwrite(path, PIXELS, compression="lzw", predictor=True, rowsperstrip=8),
    "tiles.tif": lambda path: tifffile.imwrite(path, PIXELS, tile=(32, 16), bigtiff=True),
    "planes.tif": lambda path: tifffile.imwrite(path, PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig=2),
    "jpeg.tif": lambda path: tifffile.imwrite(path, PIXELS, compression="jpeg", tile=(32, 32)),
    "deep.tif": lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16) * 257),
    "grey.tif": lambda path: tifffile.imwrite(path, PIXELS[..., 0]),
    "palette.tif": lambda path: Image.fromarray(PIXELS).quantize().save(path),
    "turned.tif": lambda path: Image.fromarray(PIXELS).save(path, tiffinfo={274: 6}, compression="tiff_lzw"),
    "turned.jpg": lambda path: save(
        path, PIXELS, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_any_part_of_a_plain_image_reads_as_it_does_whole_and_beyond_its_edge_is_white(name, tmp_path):
    FORMS[name](tmp_path / name)
    whole = np.pad(uq.data.read_image(tmp_path / name), ((10, 50), (10, 50), (0, 0)), constant_values=255)
    with opened(tmp_path / name) as image:
        assert image.mpp is None and image.levels[0][:2] == ((70, 90) if "turned" in name else (90, 70))
        for left, top in ((-10, -3), (13, 17), (60, 55)):
            expected = whole[top + 10 : top + 50, left + 10 : left + 55]
            np.testing.assert_allclose(image.read(0, left, top, 45, 40), expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        *(({"resolution": (dots, dots)}, None) for dots in (72, 96, 300, 1200)),
        ({"resolution": (50_800, 25_400)}, (0.5, 1)),
        ({"resolution": (2000, 2000), "resolutionunit": "MILLIMETER"}, (0.5, 0.5)),
        *(
            ({"imagej": True, "resolution": (2 * microns, 4 * microns), "metadata": {"unit": unit}}, (0.5, 0.25))
            for unit, microns in {"microns": 1, "\\u00B5m": 1, "nm": 1e-3, "inch": 25_400, "meter": 1e6}.items()
        ),
        ({"imagej": True, "resolution": (2000, 0.004), "metadata": {"unit": "mm", "yunit": "nm"}}, (0.5, 0.25)),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, None),
        *(
            ({"ome": True, "metadata": ome(0.5 / microns, 12 / microns, unit)}, (0.5, 12))
            for unit, microns in {"µm": 1, "pm": 1e-6, "Å": 1e-4, "cm": 1e4, "m": 1e6, "in": 25_400}.items()
        ),
        ({"ome": True, "metadata": ome(0.5, 250, PhysicalSizeYUnit="nm")}, (0.5, 0.25)),
        ({"ome": True, "metadata": ome(1, unit="reference frame")}, None),
        ({"ome": True, "metadata": ome(352.78)}, None),
        ({"ome": True, **at_scale(2)}, (2, 2)),
        ({"resolution": (50_800, 25_400), "extratags": [(274, "H", 1, 6)]}, (1, 0.5)),
    ],
)
def test_a_scale_is_read_in_any_unit_but_a_printers_is_none(options, mpp, path):
    tifffile.imwrite(path, PIXELS, **options)
    with opened(path) as image:
        assert image.mpp == (mpp and pytest.approx(mpp))


@pytest.mark.parametrize("is_ome", [True, False])
@pytest.mark.parametrize("label", ["label", "Macro image", "slide_overview 2", "SlidePreview"])
def test_each_scene_keeps_its_own_levels_and_scale_and_a_label_is_none(label, is_ome, path):
    images = [
        (label, np.zeros((140, 180, 3), np.uint8), 5),
        ("macrophages 1", PIXELS, 0.5),
        ("half as large", PIXELS[:35, :45] if is_ome else PIXELS[:36, :20], 0.5),
        ("largest", np.tile(PIXELS, (2, 3, 1)), 0.25),
    ]
    with tifffile.TiffWriter(path, ome=is_ome) as file:
        for name, pixels, mpp in images:
            described = {"metadata": ome(mpp, Name=name)} if is_ome else {"description": name, "metadata": None}
            file.write(pixels, subifds=1, tile=(16, 16), **described, **({} if is_ome else at_scale(mpp)))
            file.write(pixels[::2, ::2], subfiletype=1, tile=(16, 16), metadata=None)
    for (pixels, mpp, levels), (_, expected, stated) in zip(scenes(path), images[1:], strict=True):
        assert np.array_equal(pixels, expected) and mpp == (stated, stated) and levels == [1, 2]


def test_levels_that_are_not_marked_as_such_are_no_scenes(path):
    def write(steps, described, **options):
        with tifffile.TiffWriter(path, **options) as file:
            for step in steps:
                file.write(PIXELS[::step, ::step], **described(step))

    write((1, 2), lambda step: {"metadata": ome(step / 2)}, ome=True)
    assert [each[1:] for each in scenes(path)] == [((0.5, 0.5), [1, 2])]
    write((1, 2, 4, 10), lambda _: {"metadata": None, **at_scale(0.5)})
    assert [each[1:] for each in scenes(path)] == [((0.5, 0.5), [1, 2, 4])]
    write((1, 2), lambda _: {"metadata": None, **at_scale(0.5)})
    with pytest.raises(uq.InputError, match="a copy or another scene"):
        scenes(path)


def test_a_file_that_lacks_a_scene_that_it_lists_is_refused(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        for pixels in (PIXELS, PIXELS[:20]):
            file.write(pixels)
    tifffile.imwrite(path, PIXELS, description=tifffile.tiffcomment(path), metadata=None)
    with pytest.raises(uq.InputError, match="lacks 1 of the scenes"):
        scenes(path)


def in_planes(planes, **channels):
    options = {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX", "Channel": channels}}
    return lambda path, **more: tifffile.imwrite(path, planes, **options, **more)


def in_imagej(path, order):
    tables = [np.outer(np.arange(3) == at, np.arange(256)).astype(np.uint8) for at in order]
    tifffile.imwrite(path, PLANES[order], imagej=True, metadata={"axes": "CYX", "mode": "composite", "LUTs": tables})


def as_libvips_writes_ome(path):
    sizes = 'SizeX="90" SizeY="70" SizeC="3" SizeZ="1" SizeT="1" DimensionOrder="XYCZT" Type="uint8"'
    text = f'<?xml version="1.0"?><OME xmlns="urn:ome"><Image ID="Image:0"><Pixels {sizes}/></Image></OME>'
    with tifffile.TiffWriter(path) as file:
        for at, plane in enumerate(PLANES):
            file.write(plane, subifds=1, tile=(32, 32), description=None if at else text, metadata=None)
            file.write(plane[::2, ::2], subfiletype=1, tile=(32, 32), metadata=None)


@pytest.mark.parametrize(
    "write",
    [
        in_planes(PLANES[::-1], Name=["Blue", "green channel", "R"]),
        in_planes(PLANES[[1, 2, 0]], Name=["Channel 1", "Channel 2", "Channel 3"], Color=[GREEN, BLUE, RED]),
        lambda path: in_planes(PLANES.astype(np.uint16) * 257)(path, tile=(32, 48), compression="zlib"),
        lambda path: in_imagej(path, [2, 0, 1]),
        lambda path: tifffile.imwrite(path, PLANES, photometric="minisblack", planarconfig="separate"),
        as_libvips_writes_ome,
    ],
)
def test_three_grey_planes_are_put_together_by_their_colours(write, path):
    write(path)
    with opened(path) as slide:
        np.testing.assert_array_equal(slide.read(0, 20, 30, 70, 40), PIXELS[30:, 20:])
        if write is as_libvips_writes_ome:
            np.testing.assert_array_equal(slide.read(1, 0, 0, 45, 35), PIXELS[::2, ::2])


@pytest.mark.parametrize(
    "write",
    [
        in_planes(PLANES, Name=["TRITC", "FITC", "DAPI"], Color=[RED, GREEN, BLUE]),
        in_planes(PLANES, Color=[RED, GREEN, GREEN]),
        in_planes(PLANES[:2]),
        lambda path: tifffile.imwrite(path, PLANES, ome=True, photometric="minisblack", metadata={"axes": "ZYX"}),
        lambda path: tifffile.imwrite(path, PLANES, photometric="minisblack", metadata=None),
    ],
)
def test_other_planes_are_refused(write, path):
    write(path)
    with pytest.raises(uq.InputError, match="not red, green and blue"):
        open_slide(path)


@pytest.mark.parametrize("compression", [33003, 33004])
@pytest.mark.parametrize("stored", ["YCbCr", "RGB"])
def test_jpeg_2000_has_its_colours_whether_it_holds_ycbcr_as_libvips_writes_or_rgb(stored, compression, path):
    pixels = np.full((64, 64, 3), 242, np.uint8)
    pixels[:32, :48] = lesions(1, side=48)[0][0, :32]
    values = np.asarray(Image.fromarray(pixels).convert(stored))
    tiles = (values[y : y + 32, x : x + 32].copy() for y in (0, 32) for x in (0, 32))
    encoded = (imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True) for tile in tiles)
    tifffile.imwrite(path, encoded, shape=pixels.shape, dtype=np.uint8, tile=(32, 32), compression=compression)
    np.testing.assert_allclose(scenes(path)[0][0].astype(int), pixels, atol=3)


@pytest.mark.parametrize("description", ["Aperio Image Library\n|MPP = 0.5", None])
@pytest.mark.parametrize(("by", "spare"), [(4, 3), (4, -3), (3, 2), (16, 15)])
def test_a_level_whose_size_was_rounded_keeps_its_tiles_in_place(by, spare, description, path):
    level = PIXELS[:48, :80]
    whole = np.pad(level.repeat(by, axis=0).repeat(by, axis=1), ((0, 16), (0, 16), (0, 0)))
    options = {"tile": (64, 64), "description": description, "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(whole[: 48 * by + spare, : 80 * by + spare], **options)
        file.write(level, subfiletype=int(not description), **options)
    with opened(path) as slide:
        grid = Grid.over(slide, (0.5, 0.5), TileShape(16, 16, by / 2))
        assert grid.shape == (3, 5) and grid.edges()[0][:-1].tolist() == list(range(0, 80 * by, 16 * by))
        np.testing.assert_array_equal(grid.read(range(3), range(5), (16, 16)), level)


def test_a_level_that_is_no_whole_fraction_keeps_its_downsample(path):
    with tifffile.TiffWriter(path) as file:
        file.write(PIXELS, metadata=None)
        file.write(PIXELS[:28, :36], subfiletype=1, metadata=None)
    assert scenes(path)[0][2] == [1, 2.5]
