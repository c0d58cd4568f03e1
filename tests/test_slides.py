import contextlib
import dataclasses
import json
import re
import shutil
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Outline
from PIL import Image
from scipy import ndimage

import tfp_uq as uq
from tests.helpers import ROOT, changed, lesions, python, read_csv, save
from tfp_uq.errors import Unreadable
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.storage import write_json
from tfp_uq.policy.groups import Group
from tfp_uq.policy.steps.context import Context
from tfp_uq.policy.steps.units import Units
from tfp_uq.slides.opening import open_slide
from tfp_uq.slides.plan import Plan
from tfp_uq.slides.regions import polygons
from tfp_uq.slides.tiling import Grid, TileShape
from tfp_uq.slides.tissue import find_tissue
from tfp_uq.tasks import Roles

STUDY = ROOT / "tests" / "fixtures" / "study-v2"
SIDE, SHAPE = 16, (9, 12)
SECRET, SECRET_COLOUR = "Roe-Patient-4711", (0, 255, 0)
PIXELS = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)


@pytest.fixture(autouse=True)
def small_overlays(monkeypatch):
    monkeypatch.setattr("tfp_uq.slides.overlay._SIDE", 360)


@pytest.fixture(scope="module")
def mosaic():
    """A slide, with its tiles and their rows and columns. Some are of a colour that the study has never seen."""
    occupied = np.zeros(SHAPE, bool)
    occupied[1:7, 2:11] = occupied[8, 0] = True
    occupied[3, 4] = False
    places = np.argwhere(occupied)
    tiles = lesions(len(places), seed=5)[0]
    tiles[::9] = tiles[::9, :, :, ::-1] // 2
    pixels = np.full((SHAPE[0] * SIDE, SHAPE[1] * SIDE, 3), 255, np.uint8)
    for tile, (top, left) in zip(tiles, places * SIDE, strict=True):
        pixels[top : top + SIDE, left : left + SIDE] = tile
    return pixels, tiles, places


@pytest.fixture
def slide(cli, tmp_path):
    return lambda *more: cli("slide", STUDY, *more, "--out", tmp_path / "out", "--study-mpp", 2)


def enlarged(pixels, down, across):
    return pixels.repeat(down, axis=0).repeat(across, axis=1)


def write_pyramid(path, pixels, *, aperio):
    """`pixels` are its middle level, at 2 microns. Its label has the shape of a further level."""
    description = f"Aperio Image Library\n|MPP = 0.5|Patient = {SECRET}" if aperio else f"label: {SECRET}"
    label = np.full((len(pixels) // 2, pixels.shape[1] // 2, 3), SECRET_COLOUR, np.uint8)
    options = {"compression": "zlib", "metadata": None, "resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as file:
        file.write(enlarged(pixels, 4, 4), tile=(64, 64), description=description, **options)
        for level in (pixels, pixels[::4, ::4]):
            file.write(
                level,
                tile=(64, 64),
                subfiletype=int(not aperio),
                description="Aperio Image Library" * aperio,
                **options,
            )
        file.write(label, subfiletype=1, description="Aperio Image Library\nlabel", **options)
    return path


def opened(path):
    return contextlib.closing(open_slide(path))


def covered(rings, points):
    return np.sum([Outline(ring).contains_points(points) for ring in rings], axis=0) % 2 == 1


def test_every_form_of_a_slide_gives_each_tile_its_answer_alone(mosaic, slide, tmp_path):
    pixels, tiles, places = mosaic
    save(tmp_path / "in" / "plain.png", pixels, dpi=(72, 72))
    write_pyramid(tmp_path / "in" / "scanner.svs", pixels, aperio=True)
    write_pyramid(tmp_path / "in" / "pyramid.tif", pixels, aperio=False)
    tifffile.imwrite(
        tmp_path / "in" / "oblong.tif", enlarged(pixels, 2, 3), resolution=(15_000, 10_000), resolutionunit=3
    )
    status, printed = slide(tmp_path / "in", "--mpp", 2)
    assert status == 0 and "These keep their own" in printed
    alone = uq.Study.load(STUDY).decide(tiles)
    verdicts = np.where(alone.refer, "To review", np.where(alone.prediction, "Tumour", "Clear"))
    assert len(set(verdicts)) == 3
    summary = pd.read_csv(tmp_path / "out" / "slides.csv", index_col="slide")

    for name, pitch in {"plain": (16, 16), "scanner": (64, 64), "pyramid": (64, 64), "oblong": (48, 32)}.items():
        folder = tmp_path / "out" / name
        table = pd.read_csv(folder / "tiles.csv")
        np.testing.assert_array_equal(table[["x", "y"]], places[:, ::-1] * pitch)
        np.testing.assert_allclose(table[["p_0", "p_1"]], alone.probabilities, atol=1e-5)
        shares = [np.mean(verdicts == each) for each in ("Tumour", "Clear", "To review")]
        assert summary.loc[name, "tumour_share":"review_share"].tolist() == pytest.approx(shares)
        assert summary.tissue_share[name] == pytest.approx(len(tiles) / np.prod(SHAPE))
        assert summary.tissue_mm2[name] == pytest.approx(len(tiles) * 0.032**2)

        drawn = np.full(SHAPE, "", object)
        centres = (np.argwhere(drawn == "")[:, ::-1] + 0.5) * pitch
        for region in json.loads((folder / "regions.geojson").read_bytes())["features"]:
            inside = covered(region["geometry"]["coordinates"], centres).reshape(SHAPE)
            drawn[inside] += region["properties"]["classification"]["name"]
        assert drawn[drawn != ""].tolist() == drawn[tuple(places.T)].tolist() == verdicts.tolist()

        overlay = np.asarray(Image.open(folder / "overlay.png").convert("RGB")).astype(int)
        picture = overlay[60:330, 370:730]  # 30 pixels a tile
        red, green, blue = picture.reshape(9, 30, 12, 30, 3).mean(axis=(1, 3))[tuple(places.T)].T
        assert np.where(blue > red, "Clear", np.where(green > blue + 40, "To review", "Tumour")).tolist() == list(
            verdicts
        )
        assert (picture[:25] == 255).all() and not (overlay == SECRET_COLOUR).all(axis=-1).any()
        assert (overlay[-113, :208].max(axis=-1) < 128).sum() == pytest.approx(200 / 32 * 30, abs=2)  # the scale bar

    page = (tmp_path / "out" / "index.html").read_text("utf-8")
    assert page.count("<img") == 4 * alone.refer.sum()
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


def test_context_is_used_unless_it_is_turned_off(mosaic, cli, tmp_path):
    pixels, tiles, places = mosaic
    study = uq.Study.load(shutil.copytree(STUDY, tmp_path / "study"))
    second = changed(study.policy, context=Context(50, None, (0.3, 0, 0.5, 1), (0, 0), density=0.3))
    write_json(study.path / "study.json", dataclasses.replace(study.record, context=second).to_dict())
    raw = study.predict(tiles).with_columns(patient=["a"] * len(tiles), x=places[:, 1] * 50, y=places[:, 0] * 50)
    alone, together = (policy.apply(raw).probabilities[:, 1] for policy in (study.policy, second))
    assert np.abs(alone - together).max() > 0.1
    command = ("slide", study.path, save(tmp_path / "a.png", pixels), "--out", tmp_path, "--mpp", 2, "--study-mpp", 2)
    assert cli(*command)[0] == 0
    table = pd.read_csv(tmp_path / "a" / "tiles.csv")
    np.testing.assert_allclose(table[["alone_p_1", "p_1"]].T, [alone, together], atol=1e-5)
    np.testing.assert_array_equal(table[["y", "x"]], places * SIDE)
    assert cli(*command, "--no-context")[0] == 1 and cli(*command, "--no-context", "--overwrite")[0] == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a" / "tiles.csv").p_1, alone, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"units": Units("lesion")}, "without --per"),
        ({"groups": (Group("Vienna"),)}, "without --within"),
        ({"roles": Roles()}, "--healthy-class"),
    ],
)
def test_a_study_that_cannot_call_a_tile_tumour_or_clear_is_refused(change, advice):
    study = uq.Study.load(STUDY)
    study = study.with_record(policy=changed(study.policy, **change))
    with pytest.raises(uq.InputError, match=advice):
        Plan.of(study, [], study_mpp=2)


def test_a_slide_stitched_from_real_patches_gives_their_probabilities(shared, cli, tmp_path):
    canvas, patches = Image.new("RGB", (2500, 2000), "white"), {}
    for file in sorted((shared / "idc-slides" / "10253").glob("*/*.png")):
        corner = tuple(int(each) - 1 for each in re.search(r"_x(\d+)_y(\d+)", file.name).groups())
        if 400 <= corner[1] < 600:
            canvas.paste(Image.open(file), corner)
            patches[corner] = file
    canvas.save(tmp_path / "whole.png")
    study = ROOT / "saved_models" / "idc"
    scales = ("--mpp", 8, "--study-mpp", 8)
    assert cli("slide", study, tmp_path / "whole.png", "--out", tmp_path / "out", *scales)[0] == 0
    table = pd.read_csv(tmp_path / "out" / "whole" / "tiles.csv", index_col=["x", "y"])
    assert set(table.index) == set(patches) and len(patches) > 50
    alone = uq.Study.load(study).decide([patches[corner] for corner in table.index])
    np.testing.assert_allclose(table.get("alone_p_1", table.p_1), alone.probabilities[:, 1], atol=1e-5)


def test_a_real_scan_is_read_as_openslide_reads_it(shared):
    import openslide

    path = shared / "slides" / "cmu-1-small-region.svs"
    with opened(path) as scan:
        assert scan.mpp == (0.499, 0.499)
        expected = openslide.OpenSlide(path).read_region((1000, 900), 0, (100, 50)).convert("RGB").reduce(2)
        grid = Grid.over(scan, scan.mpp, TileShape(50, 25, 1.0))
        np.testing.assert_array_equal(grid.read(range(18, 19), range(10, 11), (50, 25)), expected)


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


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_what_is_transparent_reads_as_glass(name, tmp_path):
    save(tmp_path / name, np.dstack([PIXELS, np.where(np.indices((70, 90))[1] < 40, 0, 255).astype(np.uint8)]))
    with opened(tmp_path / name) as image:
        pixels = image.read(0, 0, 0, 90, 70)
    assert (pixels[:, :40] == 255).all() and (pixels[:, 40:] == PIXELS[:, 40:]).all()


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        *(({"resolution": (dots, dots)}, None) for dots in (72, 96, 300, 1200)),
        ({"resolution": (50_800, 25_400)}, (0.5, 1)),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, (0.25, 0.25)),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}},
            (0.5, 0.25),
        ),
    ],
)
def test_a_scale_is_read_from_the_file_but_a_printers_is_none(options, mpp, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, tile=None if "imagej" in options else (16, 16), **options)
    with opened(tmp_path / "a.tif") as image:
        assert image.mpp == (mpp and pytest.approx(mpp))


@pytest.mark.parametrize(
    ("mpp", "level", "side"), [(0.4, 0, 40), (1.9, 0, 190), (1.98, 1, 50), (3, 1, 75), (8.1, 2, 50)]
)
def test_tiles_come_from_the_coarsest_level_that_is_fine_enough(mpp, level, side, mosaic, tmp_path):
    with opened(write_pyramid(tmp_path / "a.tif", mosaic[0], aperio=False)) as image:
        grid = Grid.over(image, image.mpp, TileShape(50, 50, mpp))
        assert [each.downsample for each in image.levels] == [1, 4, 16] and (grid.level, grid.width) == (level, side)
        assert grid.microns[0] == pytest.approx(50 * mpp, rel=0.02)
        with pytest.raises(Unreadable, match="too coarse"):
            Grid.over(image, image.mpp, TileShape(50, 50, 0.2))


@pytest.mark.parametrize("glass", [(243, 243, 243), (226, 220, 232)])
def test_fat_and_pale_tissue_are_tissue_and_glass_and_filler_are_not(glass):
    pixels = np.random.default_rng(0).normal(glass, 1, (120, 200, 3))
    pixels[10:60, 10:60][::7] -= 14  # colourless walls
    pixels[10:60, 80:130] -= (2, 18, 6)
    pixels[30:40, 100:110] += (2, 18, 6)  # one large fat cell
    pixels[100:] = 0
    expected = np.zeros((12, 20), bool)
    expected[1:6, 1:6] = expected[1:6, 8:13] = True
    np.testing.assert_array_equal(find_tissue(pixels.round().astype(np.uint8), (12, 20), 100**2), expected)
    assert find_tissue(np.full((20, 20, 3), (238, 215, 230), np.uint8), (2, 2), 100**2).all()


@given(arrays(bool, (7, 8), fill=strategies.nothing()))
def test_regions_are_valid_polygons_that_cover_their_tiles_once(mask):
    centres, times = np.argwhere(mask | True)[:, ::-1] + 0.5, np.zeros(mask.size, int)
    regions = list(polygons(mask))
    for outline, *holes in regions:
        assert all(ring[0] == ring[-1] and len(set(ring)) == len(ring) - 1 >= 4 for ring in (outline, *holes))
        assert all((covered([hole], centres) <= covered([outline], centres)).all() for hole in holes)
        times += covered([outline, *holes], centres)
    assert (times == mask.ravel()).all() and len(regions) == ndimage.label(mask)[1]


def test_damaged_blank_and_strange_slides_get_their_rows_and_namesakes_their_own_folders(mosaic, slide, tmp_path):
    files = [save(tmp_path / "a" / "case.png", mosaic[0]), save(tmp_path / "b" / "Case.png", PIXELS)]
    files.append(save(tmp_path / "blank.png", np.full((40, 40, 3), 240, np.uint8)))
    midway = write_pyramid(tmp_path / "midway.svs", mosaic[0], aperio=True)
    with tifffile.TiffFile(midway) as file:
        offset = file.pages[1].dataoffsets[4]
    with midway.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(200))
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 2, 0, 0, 0)
    huge = files[0].read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + files[0].read_bytes()[33:]
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([PIXELS] * 2))
    tifffile.imwrite(tmp_path / "cut.tif", PIXELS)
    contents = {"huge.png": huge, "cut.tif": (tmp_path / "cut.tif").read_bytes()[:9000], "text.svs": b"notes"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)

    status, printed = slide(midway, *files, *(tmp_path / name for name in (*contents, "stack.tif")), "--mpp", 2)
    rows = read_csv(tmp_path / "out" / "slides.csv").set_index("slide")
    assert status == 3 and rows.status.tolist() == ["unreadable", "done", "done", "no tissue", *["unreadable"] * 4]
    causes = {
        "midway": "cannot be read",
        "huge": "megapixels",
        "cut": "cut short",
        "text": "not a slide",
        "stack": "2 images",
    }
    page = (tmp_path / "out" / "index.html").read_text("utf-8")
    for name, cause in (causes | {"blank": "no tissue"}).items():
        assert cause in rows.cause[name] and cause in printed and cause in page and rows.clear_share[name] == ""
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "case",
        "Case-2",
        "blank",
        "slides.csv",
        "index.html",
    }
    assert "Case-2: Most of its tiles are unlike" in printed and "case: Most" not in printed


def test_a_killed_run_resumes_within_a_slide_but_not_with_other_options(mosaic, slide, tmp_path, monkeypatch):
    files = [save(tmp_path / name, mosaic[0]) for name in ("first.png", "second.png")]
    for name, value in {"predicting._SECONDS_BETWEEN_CHECKPOINTS": 0, "predicting._PIXELS_AT_ONCE": 1}.items():
        monkeypatch.setattr(f"tfp_uq.slides.{name}", value)
    monkeypatch.setattr("tfp_uq.slides.tiling._BLOCK_WIDTH", 5 * SIDE)
    real, counts = Predictor.predict_chunks, []

    def killed_once(self, chunks, total):
        if sum(counts) == len(mosaic[1]) + 24 and counts[-1]:
            counts.append(0)
            raise KeyboardInterrupt
        counts.append(len(predictions := real(self, chunks, total)))
        return predictions

    monkeypatch.setattr(Predictor, "predict_chunks", killed_once)
    assert slide(*files, "--mpp", 2)[0] == 130
    status, printed = slide(*files, "--mpp", 2.5)
    assert status == 1 and "changed: --mpp" in printed
    status, printed = slide(*files, "--mpp", 2)
    assert status == 0 and "Resuming after 24 of" in printed and sum(counts) == 2 * len(mosaic[1])
    expected = uq.Study.load(STUDY).decide(mosaic[1]).probabilities[:, 1]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out" / "second" / "tiles.csv").p_1, expected, atol=1e-5)

    (tmp_path / "out" / "first" / "notes.txt").write_text("mine")
    assert "holds other slides: first" in slide(files[1], "--mpp", 2)[1]
    files[1].write_bytes(b"damaged since")
    assert slide(files[1], "--mpp", 2, "--overwrite")[0] == 3
    left = {path.name for path in (tmp_path / "out").rglob("*")}
    assert left == {"first", "notes.txt", "slides.csv", "index.html"}


@pytest.mark.parametrize("name", ["slides.csv", "index.html", "a/overlay.png", "a"])
def test_a_file_that_is_not_ours_is_never_replaced(name, slide, tmp_path):
    theirs = tmp_path / "out" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    status, printed = slide(save(tmp_path / "a.png", PIXELS), "--mpp", 2, "--overwrite")
    assert status == 1 and "would replace" in printed and theirs.read_text() == "mine"


def test_many_slides_of_another_stain_raise_the_alarm_for_drift(slide, tmp_path, monkeypatch):
    monkeypatch.setattr("tfp_uq.slides.classifying.write_overlay", lambda path, *_: path.touch())
    for at, tiles in enumerate(lesions(96, seed=1)[0].reshape(12, -1, SIDE, 3)):
        save(tmp_path / "in" / f"{at}.png", tiles[..., ::-1] // 2)
    for _ in ("classified", "found finished"):
        assert "differ from those that the rule was certified on" in slide(tmp_path / "in", "--mpp", 2)[1]


def test_an_unknown_scale_is_asked_for(slide, cli, tmp_path):
    file = save(tmp_path / "a.tif", PIXELS, dpi=(96, 96))
    assert "with --mpp" in slide(file)[1] and "positive" in slide(file, "--mpp", 0)[1]
    assert "with --study-mpp" in cli("slide", STUDY, file, "--out", tmp_path / "out", "--mpp", 1)[1]
    assert not (tmp_path / "out").exists()


def test_slides_need_no_deep_learning_framework():
    assert python("import sys, tfp_uq.slides.run; print({'keras', 'tensorflow'} & set(sys.modules))") == "set()"
