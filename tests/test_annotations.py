"""Outlines from QuPath label the tiles of slides."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image

import tfp_uq as uq
from tests.helpers import read_csv
from tfp_uq.data.annotations.regions import LEFT_OUT, OUTSIDE, Regions
from tfp_uq.errors import InputError

SIDE = 16


def box(left, top, right, bottom, side=SIDE):
    return shapely.box(left * side, top * side, right * side, bottom * side)


def feature(shape, name=None, **more):
    about = {"objectType": "annotation", **({"classification": {"name": name}} if name else {}), **more}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": about}


def write_outlines(path, *features):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def write_slide(path, seed, finer=1):
    """Tissue of 8 by 6 tiles in a margin of glass. Its first three columns are darker."""
    pixels = np.full((8 * SIDE, 10 * SIDE, 3), 245.0)
    pixels[SIDE:-SIDE, SIDE:-SIDE] = np.random.default_rng(seed).normal((200, 130, 180), 15, (6 * SIDE, 8 * SIDE, 3))
    pixels[SIDE:-SIDE, SIDE : 4 * SIDE] -= 50
    pixels = pixels.clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": (1e4 * finer,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels.repeat(finer, 0).repeat(finer, 1), tile=(64, 64), photometric="rgb", **scale)
    return pixels


def write_set(folder, names, rest="normal"):
    for seed, name in enumerate(names):
        write_slide(folder / "slides" / f"{name}.tif", seed)
        others = [feature(box(4, 1, 9, 7), rest)] if rest else []
        write_outlines(folder / "outlines" / f"{name}.geojson", feature(box(1, 1, 4, 7), "tumour"), *others)


def load(folder, **options):
    return uq.data.load(folder / "slides", annotations=folder / "outlines", size=SIDE, **options)


def labels_along_a_row(path, count):
    regions = Regions.read(path)
    found = regions.labels(np.array([box(at, 0, at + 1, 1).bounds for at in range(count)]))
    return "".join({OUTSIDE: ".", LEFT_OUT: "?"}.get(at) or regions.classes[at][0] for at in found)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ([feature(box(-1, -1, 5, 2) - box(1, 0, 3, 1), "T")], "T..TT."),
        ([feature(box(0, 0, 1, 1) | box(4, 0, 5, 1), "T")], "T...T."),
        ([feature(box(0, 0, 1.6, 1), "T"), feature(box(1.6, 0, 3.4, 1), "N")], "TTN?.."),
        ([feature(box(0, 0, 3, 1), "T"), feature(box(2, 0, 5, 1), "N")], "TT?NN."),
        ([feature(box(0, 0, 2, 1), "T"), feature(box(0, 0, 2, 1), "N")], "??...."),
        ([feature(box(1, 0, 2, 1), "T"), feature(box(0, 0, 5, 1), "N"), feature(box(3, 0, 4, 1), "Ignore*")], "NTN?N."),
        ([feature(box(0, 0, 4, 1)), feature(box(1, 0, 2, 1), "T")], "?T??.."),
        ([feature(box(2.4, 0.02, 2.45, 0.06), "T")], "..?..."),
        ([feature(box(0, 0, 2, 1), "T", objectType="cell"), feature(shapely.Point(50, 8), "T")], "......"),
        ([feature(shapely.Polygon([(0, -4), (0, 20), (96, -4), (96, 20)]), "T")], "TT??TT"),
    ],
)
def test_holes_parts_borders_overlaps_and_regions_with_no_class(features, expected, tmp_path):
    assert labels_along_a_row(write_outlines(tmp_path / "a.geojson", *features), 6) == expected


def test_each_form_that_qupath_writes_is_read(tmp_path):
    one = feature(box(0, 0, 1, 1), classification={"names": ["Tumor", "Positive"]})
    cell = {**feature(box(1, 0, 2, 1)), "id": "PathCellObject", "properties": {"classification": {"name": "Cell"}}}
    for content in (one, [one, cell]):
        (tmp_path / "a.geojson").write_text(json.dumps(content), "utf-8-sig")
        assert Regions.read(tmp_path / "a.geojson").classes == ["Tumor: Positive"]


def test_tiles_are_the_slides_own_pixels_and_outlines_are_at_full_resolution(tmp_path):
    pixels = {}
    for name, finer in (("coarse.tif", 1), ("fine.tif", 2)):
        pixels[name] = write_slide(tmp_path / "slides" / name, finer, finer)
        areas = box(1, 1, 4, 7, SIDE * finer), box(4, 1, 9, 4, SIDE * finer)
        write_outlines(tmp_path / "outlines" / f"{name}.geojson", *map(feature, areas, ("tumour", "normal")))
    cases = load(tmp_path, mpp=1)
    assert cases.audit.classes == {"normal": 30, "tumour": 36} and cases.preprocessing.mpp == 1
    for tile, image, label in zip(cases.table.itertuples(), cases.images(), cases.labels, strict=True):
        x, y = (round(place / tile.tile_side) * SIDE for place in (tile.x, tile.y))
        assert np.array_equal(image, pixels[tile.slide][y : y + SIDE, x : x + SIDE]) and label == (x < 4 * SIDE)
    assert "were left out (--outside" in str(cases.audit) and "The results and the promise" in str(cases.audit)


def test_tissue_outside_the_outlines_is_not_healthy_unless_the_user_says_so(tmp_path):
    write_set(tmp_path, "ab", rest=None)
    with pytest.raises(InputError, match="--outside normal"):
        load(tmp_path)
    write_slide(tmp_path / "slides" / "not yet drawn.tif", 5)
    write_slide(tmp_path / "slides" / "clear.tif", 6)
    write_outlines(tmp_path / "outlines" / "clear.geojson")
    cases = load(tmp_path, outside="normal")
    counts = cases.table.groupby("slide").label.sum().to_dict()
    assert counts == {"a.tif": 18, "b.tif": 18, "clear.tif": 0}
    assert [entry["file"] for entry in cases.audit.skipped] == ["not yet drawn.tif"]


@pytest.mark.parametrize(("width", "side"), [(400, 224), (200, 112), (80, 56)])
def test_tiles_are_smaller_where_the_outlines_are_narrow(width, side, tmp_path):
    (tmp_path / "slides").mkdir()
    pixels = np.random.default_rng(0).normal((200, 130, 180), 15, (800, 800, 3)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "slides" / "a.png")
    areas = shapely.box(0, 0, width, 800), shapely.box(width, 0, 800, 800)
    write_outlines(tmp_path / "outlines" / "a.json", *map(feature, areas, ("tumour", "normal")))
    cases = uq.data.load(tmp_path / "slides", annotations=tmp_path / "outlines", mpp=0.5)
    assert cases.input_shape == (side, side, 3) and cases.class_names == ("normal", "tumour")


def test_a_patients_slides_stay_together(tmp_path):
    names = [f"P{patient}_{block}" for patient in range(6) for block in "AB"]
    write_set(tmp_path, names)
    with pytest.raises(InputError, match="named alike"):
        load(tmp_path)
    sheet = pd.DataFrame({"slide": names, "patient": [name[:2] for name in names], "diagnosis": "tumour"})
    for cases in (load(tmp_path, labels=sheet), load(tmp_path, patient_pattern="(.*)_")):
        owners = [{slide[:2] for slide in part.table.slide} for part in cases.split()]
        assert sum(map(len, owners)) == 6 and cases.audit.classes == {"normal": 360, "tumour": 216}


def test_the_audit_names_what_does_not_fit_and_draws_each_slide(tmp_path, cli):
    write_set(tmp_path, ["good", "damaged", "elsewhere", "cut"])
    outlines = tmp_path / "outlines"
    (outlines / "damaged.geojson").write_text('{"type": "FeatureColl')
    write_outlines(outlines / "elsewhere.geojson", feature(box(4, 4, 16, 28), "tumour"))
    write_outlines(outlines / "stray.geojson")
    (cut := tmp_path / "slides" / "cut.tif").write_bytes(cut.read_bytes()[:20_000])
    command = ["audit", tmp_path / "slides", "--annotations", outlines, "--size", SIDE, "--out", tmp_path / "drawn"]
    status, printed = cli(*command)
    assert status == 0 and "normal (30), tumour (18)" in printed and "Skipped:  4" in printed, printed
    assert all(cause in printed for cause in ("as GeoJSON", "miss its tissue", "named after no slide"))
    assert {path.name for path in (tmp_path / "drawn").glob("*.jpg")} == {"good.tif.jpg", "elsewhere.tif.jpg"}
    drawn = np.asarray(Image.open(tmp_path / "drawn" / "good.tif.jpg"), float)
    assert (np.abs(drawn - (0, 158, 115)).max(axis=-1) < 45).sum() > 500  # the tumour's outline


def test_the_study_has_context_and_classifies_a_new_slide(tmp_path, cli):
    write_set(tmp_path, [f"s{number}" for number in range(24)])
    options = ["--size", SIDE, "--model", "linear", "--epochs", 3, "--folds", 1, "--max-error", 0.9, "--max-missed", 1]
    study, new = tmp_path / "study", tmp_path / "new.tif"
    status, printed = cli(
        "train", tmp_path / "slides", "--annotations", tmp_path / "outlines", *options, "--out", study
    )
    assert status == 0 and uq.Study.load(study).record.context is not None, printed
    assert read_csv(study / "split.csv").groupby("slide").part.nunique().max() == 1
    write_slide(new, 99)
    status, printed = cli("slide", study, new, "--out", tmp_path / "results")
    assert status == 0 and "among its neighbours" in printed, printed
    tiles = pd.read_csv(tmp_path / "results" / "new" / "tiles.csv", encoding="utf-8-sig")
    tiles = tiles[tiles.x.between(SIDE, 8 * SIDE) & tiles.y.between(SIDE, 6 * SIDE)]
    assert len(tiles) == 48 and ((tiles.prediction == "tumour") == (tiles.x < 4 * SIDE)).all()
