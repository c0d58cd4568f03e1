"""The cache of frozen-trunk features."""

import signal
import subprocess
import sys

import keras
import numpy as np
import pytest

import tfp_uq as uq
from tests.helpers import ROOT
from tfp_uq.inference.feature_cache import FeatureCache, cache_file
from tfp_uq.inference.frozen import FrozenFeatures

IMAGES = np.arange(200 * 12, dtype=np.float32).reshape(200, 2, 2, 3)
WRITER = """
import os, signal, sys
import numpy as np
from tfp_uq.inference import feature_cache
if sys.argv[1] == "killed":
    store = feature_cache.FeatureCache._store
    feature_cache.FeatureCache._store = lambda *given: (store(*given), os.kill(os.getpid(), signal.SIGKILL))
images = np.arange(200 * 12, dtype=np.float32).reshape(200, 2, 2, 3)
cache = feature_cache.FeatureCache(b"trunk")
for chunk in np.split(images, 1 if sys.argv[1] == "killed" else 50)[:: -1 if sys.argv[1] == "backwards" else 1]:
    cache.features(chunk, lambda new: np.tile(new.reshape(len(new), -1), 400))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFP_UQ_CACHE", str(tmp_path / "cache"))


def described(images):
    return np.tile(images.reshape(len(images), -1), 400)  # large, so that a transaction spills into the file


def computed_of(images, identity=b"trunk"):
    """How many had to be computed. What the cache gives must be right either way."""
    asked = []
    features = FeatureCache(identity).features(images, lambda new: asked.append(len(new)) or described(new))
    np.testing.assert_array_equal(features, described(images))
    return sum(asked)


def writer(kind):
    return subprocess.Popen([sys.executable, "-c", WRITER, kind], cwd=ROOT)


def test_only_new_images_and_new_trunks_are_computed():
    assert [computed_of(IMAGES[:5]), computed_of(IMAGES[8::-1]), computed_of(IMAGES[:9], b"other")] == [5, 4, 9]


def test_two_processes_fill_it_together():
    assert [process.wait() for process in [writer("forwards"), writer("backwards")]] == [0, 0]
    assert computed_of(IMAGES) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_a_kill_while_writing_loses_only_that_write():
    computed_of(IMAGES[:10])
    assert writer("killed").wait() == -signal.SIGKILL
    assert [computed_of(IMAGES), computed_of(IMAGES)] == [190, 0]


def test_the_oldest_make_room_under_the_limit(monkeypatch):
    monkeypatch.setenv("TFP_UQ_CACHE_GB", "0.001")
    for chunk in np.split(IMAGES, 20):
        computed_of(chunk)
    assert 0.5e6 < cache_file().stat().st_size <= 1e6
    assert [computed_of(IMAGES[-10:]), computed_of(IMAGES[:10])] == [0, 10]
    monkeypatch.setenv("TFP_UQ_CACHE_GB", "plenty")
    with pytest.raises(uq.InputError, match="gigabytes"):
        computed_of(IMAGES)


def test_damage_changes_no_result_and_can_be_cleared(cli):
    computed_of(IMAGES[:10])
    content, pattern = cache_file().read_bytes(), IMAGES[3].tobytes()
    cache_file().write_bytes(content.replace(pattern, bytes(len(pattern)), 1))
    assert [computed_of(IMAGES[:10]), computed_of(IMAGES[:10])] == [1, 0]
    for damaged in (content[: len(content) // 2], b"not a database" * 100):
        cache_file().write_bytes(damaged)
        assert computed_of(IMAGES[:10]) == 10
    assert str(cache_file()) in cli("cache")[1] and cache_file().exists()
    assert cli("cache", "--clear")[0] == 0
    assert [computed_of(IMAGES[:10]), computed_of(IMAGES[:10])] == [10, 0]


def test_it_can_be_moved_and_turned_off(tmp_path, monkeypatch, cli):
    computed_of(IMAGES[:3])
    (tmp_path / "home").mkdir()
    (tmp_path / "cache").rename(tmp_path / "home" / "tfp-uq")
    monkeypatch.delenv("TFP_UQ_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert computed_of(IMAGES[:3]) == 0
    monkeypatch.setenv("TFP_UQ_CACHE", "off")
    assert computed_of(IMAGES[:3]) == 3 and "is off" in cli("cache")[1]


def test_a_trunks_features_are_the_same_bits_however_they_were_cached(patients_folder, monkeypatch):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(24, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(50)]
    trunk, cases = keras.Sequential([keras.Input((16, 16, 3)), *layers]), uq.data.load(patients_folder)[:100]
    for rows in ([7], [90, 3, 41], np.arange(20, 57)):
        FrozenFeatures(trunk, cases[np.array(rows)])
    pieced = FrozenFeatures(trunk, cases).of(cases)
    content = cache_file().read_bytes()
    assert b".png" not in content and b"lesion" not in content and patients_folder.name.encode() not in content

    trunk.layers[-1].bias.assign(np.ones(50))
    np.testing.assert_allclose(FrozenFeatures(trunk, cases).of(cases), pieced + 1, atol=1e-3)
    trunk.layers[-1].bias.assign(np.zeros(50))
    monkeypatch.setenv("TFP_UQ_CACHE", "off")
    np.testing.assert_array_equal(FrozenFeatures(trunk, cases).of(cases), pieced)
