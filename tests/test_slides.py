import contextlib
import dataclasses
import json
import os
import re
import shutil
import struct
import subprocess
import zlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Outline
from PIL import Image
from scipy import ndimage

import tfp_uq as uq
from tests.helpers import ROOT, changed, lesions, read_csv, save
from tfp_uq.errors import Unreadable
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inputs.slide.opening import open_slide
from tfp_uq.inputs.slide.tiling import Grid, TileShape
from tfp_uq.inputs.slide.tissue import find_tissue, thumbnail_of
from tfp_uq.io.storage import write_json
from tfp_uq.policy.groups import Group
from tfp_uq.policy.steps.context import Context
from tfp_uq.policy.steps.units import Units
from tfp_uq.slides.maps import TUMOUR, write_regions
from tfp_uq.slides.plan import Plan
from tfp_uq.tasks import Roles

STUDY = ROOT / "tests" / "fixtures" / "study-v2"
SIDE, SHAPE = 16, (9, 12)
SECRET, SECRET_COLOUR = "Roe-Patient-4711", (0, 255, 0)
PIXELS = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)


@pytest.fixture(autouse=True)
def small_overlays(monkeypatch):
    monkeypatch.setattr("tfp_uq.slides.maps._SIDE", 360)


@pytest.fixture(scope="module", autouse=True)
def one_predictor():
    """Loading and tracing the model would take most of each command's time."""
    fixture, own = uq.Study.load(STUDY), uq.Study.predictor
    predictor = fixture.predictor
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            uq.Study,
            "predictor",
            property(
                lambda study: predictor if study.record.identity == fixture.record.identity else own.__get__(study)
            ),
        )
        yield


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


@pytest.mark.parametrize("filler", [None, 0, 128, 255])
@pytest.mark.parametrize(
    "glass", [(255, 255, 255), (236, 222, 190), (208, 218, 241), (240, 215, 228), (170, 171, 169), (9, 9, 9)]
)
def test_no_shade_of_glass_is_tissue_and_nor_is_the_seam_where_the_scan_ends(glass, filler, tmp_path):
    pixels = np.random.default_rng(0).normal(glass, 1.5, (250, 310, 3)) * np.linspace(1, 0.96, 310)[:, None]
    if filler is not None:
        pixels[:101, :171] = filler
    expected = np.zeros((8, 10), bool)
    for _ in ("blank", "with tissue"):
        tifffile.imwrite(tmp_path / "a.tif", pixels.clip(0, 255).round().astype(np.uint8))
        with opened(tmp_path / "a.tif") as image:
            grid = Grid.over(image, (1, 1), TileShape(32, 32, 1))
            np.testing.assert_array_equal(find_tissue(thumbnail_of(grid), grid.shape, 32**2), expected)
        pixels[160:224, 192:256], expected[5:7, 6:8] = lesions(1, side=64)[0][0], True


def test_tissue_that_fills_the_slide_is_not_taken_for_glass():
    pale = np.random.default_rng(0).normal((238, 215, 230), 5, (40, 40, 3)).astype(np.uint8)
    for pixels in (pale, np.full((40, 40, 3), (190, 110, 170), np.uint8), pale[..., [1, 1, 1]]):
        assert find_tissue(pixels, (2, 2), 100**2).all()


@given(arrays(bool, (7, 8), fill=strategies.nothing()))
def test_regions_are_valid_polygons_that_cover_their_tiles_once(tmp_path_factory, mask):
    path = tmp_path_factory.getbasetemp() / "regions.geojson"
    write_regions(path, {TUMOUR: mask}, (np.arange(9) * 3, np.arange(8) * 5))
    centres, times = (np.argwhere(mask | True)[:, ::-1] + 0.5) * (3, 5), np.zeros(mask.size, int)
    regions = json.loads(path.read_bytes())["features"]
    for region in regions:
        inside = covered(region["geometry"]["coordinates"], centres)
        assert shapely.geometry.shape(region["geometry"]).is_valid
        assert region["properties"]["measurements"]["Tiles"] == inside.sum()
        times += inside
    assert (times == mask.ravel()).all() and len(regions) == ndimage.label(mask)[1]


def test_each_scene_has_its_row_its_scale_and_its_answers(mosaic, slide, tmp_path):
    pixels, tiles, places = mosaic
    scenes = [
        ("macro image", np.full((50, 70, 3), SECRET_COLOUR, np.uint8), 3),
        (SECRET, enlarged(pixels, 2, 2), 1),
        ("stack", np.stack([PIXELS] * 2), 2),
        ("left", pixels[:, : 6 * SIDE], 2),
        ("unmeasured", pixels[: 4 * SIDE], None),
    ]
    with tifffile.TiffWriter(tmp_path / "case.tif", ome=True) as file:
        for name, values, mpp in scenes:
            scale = {f"PhysicalSize{axis}": mpp for axis in "XY" if mpp}
            file.write(values, photometric="rgb", metadata={"Name": name, **scale})
    status, printed = slide(tmp_path / "case.tif")
    rows = pd.read_csv(tmp_path / "out" / "slides.csv")
    assert status == 3 and rows.slide.tolist() == [f"case-scene{number}" for number in rows.scene]
    assert rows.status.tolist() == ["done", "unreadable", "done", "unreadable"] and rows.mpp_x[::2].tolist() == [1, 2]
    assert "2 images" in rows.cause[1] and "--mpp" in rows.cause[3] and SECRET not in printed
    alone = uq.Study.load(STUDY).decide(tiles).probabilities[:, 1]
    for number, expected in ((1, alone), (3, alone[places[:, 1] < 6])):
        table = pd.read_csv(tmp_path / "out" / f"case-scene{number}" / "tiles.csv")
        np.testing.assert_allclose(table.p_1, expected, atol=1e-5)


def assert_referred_whole(out, name, cause):
    row, tiles = pd.read_csv(out / "slides.csv", index_col="slide").loc[name], pd.read_csv(out / name / "tiles.csv")
    assert cause in row.cause and row.review_share == 1 and row.tumour_share == row.clear_share == 0
    assert np.isnan(row.likely_tumour_share)
    assert tiles.refer.all() and tiles.refer_reason.notna().all() and tiles.prediction_set.nunique() == 1
    regions = json.loads((out / name / "regions.geojson").read_bytes())["features"]
    assert {region["properties"]["classification"]["name"] for region in regions} == {"To review"}
    picture = np.asarray(Image.open(out / name / "overlay.png")).astype(int)[60:330, 370:730]
    red, green, blue = picture.reshape(9, 30, 12, 30, 3).mean(axis=(1, 3))[tiles.y // SIDE, tiles.x // SIDE].T
    assert ((red > blue + 80) & (green > blue + 60)).all()


def test_a_slide_that_must_not_be_relied_on_is_referred_in_every_output(mosaic, slide, tmp_path, monkeypatch):
    pixels, out = mosaic[0], tmp_path / "out"
    strange = pixels.copy()
    strange[SIDE : 3 * SIDE, 2 * SIDE : 11 * SIDE] //= 3
    files = [save(tmp_path / "usual.png", pixels), save(tmp_path / "strange.png", strange)]
    files.append(save(tmp_path / "coarse.tif", pixels, dpi=(25_400 / 2.25,) * 2))
    printed = slide(*files, "--mpp", 2)[1]
    assert printed.count("All of it is to review") == 2
    assert_referred_whole(out, "strange", "unlike the training images")
    coarse = pd.read_csv(out / "slides.csv", index_col="slide").loc["coarse"]
    assert "coarser" in coarse.cause and coarse.review_share == 1
    decided = (out / "usual" / "tiles.csv").read_bytes()
    assert not pd.read_csv(out / "usual" / "tiles.csv").refer.all()

    with monkeypatch.context() as patch:
        patch.setattr("tfp_uq.workflows.slide.drift_notice", lambda *_: "They have drifted.")
        slide(*files, "--mpp", 2)
    assert_referred_whole(out, "usual", "drifted")
    slide(*files, "--mpp", 2)
    assert (out / "usual" / "tiles.csv").read_bytes() == decided


def test_results_of_an_earlier_release_are_redone_unless_they_were_edited(mosaic, slide, tmp_path):
    file, folder = save(tmp_path / "a.png", mosaic[0]), tmp_path / "out" / "a"
    slide(file, "--mpp", 2)
    right, mark = (folder / "tiles.csv").read_bytes(), json.loads((folder / ".slide.json").read_bytes())
    del mark["scene"], mark["method"], mark["outcome"]["has_drifted"]
    mark["version"] = f"{mark['source']}-{file.stat().st_size}-{file.stat().st_mtime_ns}"
    mark["settings"]["its_policy"] = "hashed otherwise"
    (folder / "tiles.csv").write_text("as it was found then")
    write_json(folder / ".slide.json", mark)
    for manifest in list(tmp_path.rglob(".tfp-uq")):
        manifest.unlink()
    written = (folder / ".slide.json").stat().st_mtime

    os.utime(folder / "tiles.csv", (written + 600,) * 2)
    status, printed = slide(file, "--mpp", 2)
    assert status == 1 and "tiles.csv, which changed" in printed and (tmp_path / "out" / "slides.csv").exists()
    os.utime(folder / "tiles.csv", (written - 1,) * 2)
    assert slide(file, "--mpp", 2)[0] == 0 and (folder / "tiles.csv").read_bytes() == right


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
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {
        "case",
        "Case-2",
        "blank",
        "slides.csv",
        "index.html",
    }
    assert "Case-2: Most of its tiles are unlike" in printed and "case: Most" not in printed


def test_a_killed_run_resumes_within_a_slide_but_not_with_other_options(mosaic, slide, tmp_path, monkeypatch):
    files = [save(tmp_path / name, mosaic[0]) for name in ("first.png", "second.png")]
    for name, value in {"_SECONDS_BETWEEN_CHECKPOINTS": 0, "_PIXELS_AT_ONCE": 1}.items():
        monkeypatch.setattr(f"tfp_uq.slides.classifying.{name}", value)
    monkeypatch.setattr("tfp_uq.inputs.slide.tiling._BLOCK_WIDTH", 5 * SIDE)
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
    assert left == {"first", "notes.txt", "slides.csv", "index.html", ".tfp-uq"}


@pytest.mark.skipif(not shutil.which("cp"), reason="the manual's job is for a POSIX shell")
def test_the_manuals_gathering_job_takes_up_shards_that_were_stopped(mosaic, cli, tmp_path, monkeypatch):
    files = [save(tmp_path / f"{name}.png", mosaic[0]) for name in "abc"]
    command = ("slide", STUDY, *files, "--mpp", 2, "--study-mpp", 2, "--out")
    assert cli(*command, tmp_path / "part1", "--shard", "1/3")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr("tfp_uq.slides.classifying.write_regions", mock.Mock(side_effect=KeyboardInterrupt))
        assert [cli(*command, tmp_path / f"part{at}", "--shard", f"{at}/3")[0] for at in (2, 3)] == [130, 130]
    job = (ROOT / "examples" / "slurm" / "shards.sh").read_text("utf-8")
    gather = re.search(r'--wrap "(.+) && \$SLIDE --out all"', job)[1]
    (tmp_path / "all").mkdir()
    subprocess.run(gather, shell=True, check=True, cwd=tmp_path)
    monkeypatch.setattr(Predictor, "predict_chunks", mock.Mock(side_effect=AssertionError("predicted again")))
    assert cli(*command, tmp_path / "all")[0] == 0
    tables = [pd.read_csv(tmp_path / "all" / name / "tiles.csv").drop(columns="file") for name in "abc"]
    assert len(tables[0]) == len(mosaic[1]) and all(table.equals(tables[0]) for table in tables)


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
