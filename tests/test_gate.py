import dataclasses
import json
import warnings

import numpy as np
import pytest
from PIL import Image

import tfp_uq as uq
from tests.helpers import lesions
from tfp_uq.data import Preprocessing
from tfp_uq.data.cases import as_seen_by
from tfp_uq.data.source import Source
from tfp_uq.inputs.image.gate import check_finite, check_pixels

PIXELS = np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3)).astype("float32")
PATCHES = Preprocessing(50).knowing({"50x50": 5000, "50x1": 20, "3x5": 1, "900x700": 2})
COPIES = Preprocessing(224).knowing({"224x224": 3000})
ORIGINALS = Preprocessing(224).knowing({"600x450": 1500, "1024x768": 700, "6668x4479": 5})


def outcome(rule, width, height):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_pixels(np.zeros((1, height, width, 1), np.uint8), rule)
        except uq.InputError as error:
            return "smaller" if "far smaller" in str(error) else "larger"
    return "warned" if caught else "taken"


def read(array, rule):
    return Source(list(map(str, range(len(array)))), array=array).read(list(range(len(array))), rule)


@pytest.mark.parametrize(
    ("rule", "width", "height", "expected"),
    [
        (PATCHES, 50, 1, "taken"),
        (PATCHES, 3, 5, "taken"),
        (PATCHES, 900, 700, "taken"),
        (PATCHES, 100, 100, "taken"),
        (PATCHES, 101, 75, "larger"),
        (PATCHES, 50, 201, "larger"),
        (PATCHES, 12, 12, "smaller"),
        (COPIES, 4288, 2848, "warned"),
        (COPIES, 9000, 300, "larger"),
        (COPIES, 50, 50, "smaller"),
        (ORIGINALS, 6668, 4479, "taken"),
        (ORIGINALS, 100, 100, "taken"),
        (Preprocessing(50), 5000, 50, "taken"),
    ],
)
def test_sizes(rule, width, height, expected):
    assert outcome(rule, width, height) == expected


def test_the_rule_survives_json_and_refuses_nonsense():
    rule = dataclasses.replace(PATCHES, mpp=1)
    assert {Preprocessing(**json.loads(json.dumps(dataclasses.asdict(rule))))} == {rule}
    for wrong in ({"mpp": 0}, {"mpp": np.nan}, {"mpp": "1"}, {"source_sizes": 5}, {"source_sizes": (9, 3)}):
        with pytest.raises(uq.InputError):
            Preprocessing(**wrong)


def test_a_split_learns_its_sizes_and_refuses_a_slide(tmp_path):
    split = uq.data.load(lesions(40)[:2]).split()
    rule = split.test.preprocessing
    Image.new("L", (400, 300)).save(tmp_path / "slide.png")
    with pytest.raises(uq.InputError, match=r"slide\.png: is 400x300, far larger .*\(16 pixels"):
        rule.read(tmp_path / "slide.png")
    assert dataclasses.replace(rule, source_sizes=None).read(tmp_path / "slide.png").shape == (16, 16, 3)
    outside = uq.data.load(np.zeros((2, 99, 99), np.uint8), [0, 1])
    with pytest.raises(uq.InputError, match="far larger"):
        as_seen_by(outside, rule, outside.task).images()


@pytest.mark.parametrize(
    "rescaled", [PIXELS / 255, PIXELS / 127.5 - 1, (PIXELS - 120) / 60, PIXELS - 120, PIXELS * 257], ids=range(5)
)
def test_another_scale_is_refused(rescaled):
    check_finite(rescaled)
    with pytest.raises(uq.InputError, match="0 to 255"):
        check_pixels(rescaled, None)
    with pytest.raises(uq.InputError, match="0 to 255"):
        read(rescaled, Preprocessing(16))


def test_black_dim_and_overshooting_images_pass_but_nan_does_not():
    for images in (0 * PIXELS, PIXELS / 20, PIXELS * 1.1 - 10):
        check_pixels(images, None)
    with pytest.raises(uq.InputError, match="NaN"):
        check_pixels(np.where(PIXELS > 254, np.nan, PIXELS), None)


def test_pixels_are_scaled_once():
    for low, high in ((1500, 2500), (0, 1), (-3, 3)):
        rule = Preprocessing(16, (low, high))
        once = read(low + PIXELS * (high - low) / 255, rule)
        np.testing.assert_allclose(once, PIXELS, atol=1e-3)
        np.testing.assert_array_equal(read(once, rule), once)
    for intensity in ((0, 4095), (0, 100), "stretch"):
        with pytest.raises(uq.InputError, match="could be raw values, or already scaled"):
            read(PIXELS / 3, Preprocessing(16, intensity))


@pytest.mark.parametrize(
    ("array", "intensity"),
    [
        (PIXELS / 255, (0, 4095)),
        (PIXELS[..., 0], (0, 1)),
        (PIXELS + 9000, (0, 4095)),
        (PIXELS.astype("uint16"), "depth"),
    ],
    ids=range(4),
)
def test_deep_pixels_in_other_units_are_refused(array, intensity):
    with pytest.raises(uq.InputError, match="Image 0: has pixels from"):
        read(array, Preprocessing(16, intensity))


@pytest.mark.parametrize("shape", [(16, 384), (500, 128)])
def test_bags_of_features_are_not_read_as_grey_images(shape):
    rng, labels = np.random.default_rng(0), np.arange(6) % 2
    bags = rng.normal(size=shape[1]) + rng.normal(size=(6, *shape))
    for features in (bags, bags.clip(0)):
        assert uq.data.load(features, labels).preprocessing.kind == "bag"
    for images in (bags.cumsum(axis=2), bags[..., None]):
        assert uq.data.load(images, labels).preprocessing.kind == "image"
