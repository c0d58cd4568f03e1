"""Every registered model exports to every format. A new one gets these tests by being registered."""

import re

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.exporting import answers, without_decoder  # noqa: F401 - a fixture
from tests.families import FAMILIES
from tests.helpers import TINY, lesions
from tfp_uq.exports.destination import FORMATS
from tfp_uq.models.backbones.applications import APPLICATIONS
from tfp_uq.models.registry import APPLICATION_NAMES, ARCHITECTURES, PRESETS

pytestmark = pytest.mark.usefixtures("without_decoder")
pytest.importorskip("tf2onnx")

SHAPE, PIXELS = (16, 16, 3), lesions(3)[0]
SMALL = TINY | {"width": 0.05}
IN_CI = ("DINOV2", "ResNet")  # the families of `PRESETS`
# These have the layers of their family's smallest network, and together they exhaust the memory.
LARGER_SIZES = re.compile(r"(xtsmall|base|large|169|201|b[1-7]|v2[sml]|(101|152)(v2)?|19)$")


def assert_exports(model, folder):
    expected = uq.predict(model, PIXELS, draws=2).logits
    for kind in FORMATS:
        found = answers(uq.export(model, folder / kind, format=kind, draws=2).path, PIXELS, "raw")["raw_logits"]
        np.testing.assert_allclose(found.swapaxes(0, 1), expected, atol=1e-4 * np.abs(expected).max(), err_msg=kind)


def pretrained(backbone, **options):
    return uq.models.pretrained(SHAPE, 3, num_examples=1, backbone=backbone, **options)


# Those of volumes and bags are exported as studies.
@pytest.mark.parametrize(
    "name", [name for name, each in ARCHITECTURES.items() if "3d" not in name and not each.preparation]
)
def test_each_architecture(name, tmp_path):
    architecture = ARCHITECTURES[name]
    build, defaults = architecture.resolved()
    small = {option: SMALL[option] for option in architecture.options or () if option in SMALL}
    assert_exports(build(SHAPE, 3, num_examples=1, **{**defaults, **architecture.for_tissue, **small}), tmp_path)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in IN_CI)) for name in FAMILIES]
)
def test_each_family_with_random_weights(name, tmp_path):
    FAMILIES[name].build(pytest.importorskip("keras_hub").models).save_to_preset(tmp_path / "preset")
    assert_exports(pretrained(str(tmp_path / "preset"), normalization=(128, 64)), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_with_its_published_weights(name, tmp_path):
    assert_exports(pretrained(name), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in APPLICATION_NAMES if not LARGER_SIZES.search(name)])
def test_each_application_with_random_weights(name, tmp_path):
    APPLICATIONS[name](include_top=False, weights=None).save_weights(file := tmp_path / "own.weights.h5")
    # With a folder, a name that is also a preset's means the preset.
    assert_exports(pretrained(name, weights=file if name in PRESETS else tmp_path), tmp_path)
    keras.backend.clear_session()
