"""`embed`, with a tiny trunk."""

import shutil

import h5py
import keras
import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from PIL import Image

import tfp_uq as uq
from tests.helpers import lesions, save, write_patients
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.training import members


def tiny_trunk(shape, name, *_):
    layer = keras.layers.Conv2D(8, 3, activation="tanh", kernel_initializer=keras.initializers.HeNormal(len(name)))
    pixels = keras.Input(tuple(shape))
    return keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(layer(pixels / 255)))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(members, "pretrained_trunk", tiny_trunk)
    write_patients(tmp_path / "images", patients=4, each=4)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_files_are_the_cases_and_features_that_train_would_have():
    uq.embed("images", "features")
    images, vectors = uq.data.load("images"), uq.data.load("features")
    assert vectors.table[["label", "patient"]].equals(images.table[["label", "patient"]]) and not vectors.audit.skipped
    expected = FrozenFeatures(tiny_trunk(images.input_shape, "dinov2-small"), images).of(images)
    np.testing.assert_allclose(
        [np.load(f"features/{name[:-4]}.npy") for name in images.table.file], expected, atol=1e-6
    )


def test_shards_make_the_whole_and_a_second_run_does_only_what_is_new(tmp_path, cli):
    uq.embed("images", "whole")
    assert [cli("embed", "images", "--out", "parts", "--shard", shard)[0] for shard in ("2/2", "1/2")] == [0, 0]
    assert contents(tmp_path / "whole") == contents(tmp_path / "parts")
    first, second, *_ = sorted((tmp_path / "images").rglob("*.png"))
    save(first, lesions(1, seed=5)[0][0])
    second.write_text("damaged")
    save(tmp_path / "images" / "montage.png", lesions(1, side=200)[0][0])
    status, printed = cli("embed", "images", "--out", "parts")
    assert status == 3 and "Wrote 1 files, and kept 14" in printed and "far larger" in printed
    before, after = contents(tmp_path / "whole"), contents(tmp_path / "parts")
    assert len(after) == 15 and sum(after[name] != before[name] for name in after) == 1


def test_nothing_else_is_replaced_or_mixed_in(tmp_path):
    uq.embed("images", "features")
    before = contents(tmp_path / "features")
    write_patients(tmp_path / "namesakes", patients=1, each=1, seed=1)
    shutil.move(tmp_path / "namesakes" / "p1-00", tmp_path / "namesakes" / "p0-00")
    for data, options, cause in [
        ("images", {"model": "resnet18"}, "holds features from dinov2-small"),
        ("images", {"size": 12}, "--size 16x16"),
        ("namesakes", {}, "another file of that name"),
        ("images", {"model": "compact-cnn"}, "needs a pretrained backbone"),
    ]:
        with pytest.raises(uq.InputError, match=cause):
            uq.embed(data, "features", **options)
    assert contents(tmp_path / "features") == before
    assert uq.embed("images", "features", model="resnet18", overwrite=True).written == 16
    np.save(tmp_path / "features" / min(before), np.ones(8))
    with pytest.raises(uq.InputError, match="embed did not write"):
        uq.embed("images", "features", overwrite=True)
    save(min((tmp_path / "images").rglob("*.png")).with_suffix(".jpg"))
    with pytest.raises(uq.InputError, match="would both become"):
        uq.embed("images", "elsewhere")


def test_a_mirrored_copy_stays_with_its_original_though_their_vectors_differ(tmp_path):
    for row, coarse in enumerate(np.random.default_rng(0).integers(0, 256, (30, 6, 6, 3), np.uint8)):
        pixels = np.asarray(Image.fromarray(coarse).resize((32, 32)))
        save(tmp_path / "smooth" / "ab"[row % 2] / f"{row}.png", pixels)
    save(tmp_path / "smooth" / "b" / "mirrored.png", pixels[:, ::-1])
    for shard in (1, 2):
        uq.embed("smooth", "features", shard=(shard, 2))
    assert np.abs(np.load("features/b/29.npy") - np.load("features/b/mirrored.npy")).max() > 0.01
    assert uq.data.load("features").audit.near_copies == [["b/29.npy", "b/mirrored.npy"]]


def test_dicoms_patients_stay_together_and_their_ids_are_not_written(tmp_path):
    for row, image in enumerate(lesions(6)[0]):
        scan = pydicom.Dataset()
        scan.SOPClassUID, scan.PatientID = pydicom.uid.SecondaryCaptureImageStorage, f"SECRET{row // 2}"
        scan.set_pixel_data(image, "RGB", 8)
        (path := tmp_path / "scans" / "ab"[row % 2] / f"1.2.{row}").parent.mkdir(parents=True, exist_ok=True)
        pydicom.dcmwrite(path, scan, enforce_file_format=True)
    for shard in (1, 2):
        uq.embed("scans", "features", shard=(shard, 2))
    patients = uq.data.load("features").patients
    assert len(set(patients)) == 3 and list(patients[:3]) == list(patients[3:])
    hashed = uq.data.Preprocessing().decode(str(path), "").patient.encode()
    assert not any(b"SECRET" in content or hashed in content for content in contents(tmp_path / "features").values())


@pytest.mark.slow
def test_a_slide_becomes_a_bag_with_its_tiles_places(tmp_path, preset, cli):
    (tmp_path / "slides").mkdir()
    for number in range(3):
        pixels = np.full((512, 512, 3), 245, np.uint8)
        if number:
            pixels[128:384, 256:] = lesions(1, 256, number)[0][0]
        tifffile.imwrite(
            f"slides/{number}.svs",
            pixels,
            tile=(128, 128),
            metadata=None,
            description="Aperio Image Library\n|MPP = 0.5",
        )
    save(tmp_path / "slides" / "1.png")
    command = ("embed", "slides", "--out", "features", "--model", preset, "--size", 64, "--mpp", 1)
    status, printed = cli(*command)
    assert status == 3 and "no tissue" in printed and "kept 2" in cli(*command)[1]
    with h5py.File("features/1.h5") as file:
        assert sorted(file["coords"][()].tolist()) == [[256, 128], [256, 256], [384, 128], [384, 256]]
        assert len(file["features"]) == 4
    cases = uq.data.load("features", pd.DataFrame({"file": ["1.svs", "2.svs"], "label": ["a", "b"]}))
    assert len(cases) == 2 and cases.preprocessing.kind == "bag"
