import pickle

import h5py
import numpy as np
import pytest

from tfp_uq.errors import Unreadable
from tfp_uq.inputs.vector.files import Features, peek, read_features, write_features

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    "stored", [VALUES, VALUES.astype(">f8"), VALUES.astype(np.float16), np.asfortranarray(VALUES), VALUES[None]]
)
def test_every_way_of_saving_gives_the_same_values(stored, tmp_path):
    np.save(tmp_path / "a.npy", stored)
    save_h5(tmp_path / "a.H5", features=stored, coords=VALUES[:, :2])
    for source in (tmp_path / "a.npy", tmp_path / "a.H5", stored):
        found = read_features(source).values
        assert found.dtype == np.float32 and found.tolist() == VALUES.tolist()
    assert peek(tmp_path / "a.npy") == peek(tmp_path / "a.H5") == ((3, 4), {})
    assert read_features(tmp_path / "a.H5").coords.tolist() == VALUES[:, :2].tolist()


def test_what_we_write_opens_in_numpy_and_h5py_and_keeps_its_notes(tmp_path):
    features = Features(VALUES, coords=np.ones((3, 2), int), notes={"encoder": "é", "patch_size": 224})
    for name in ("a.npy", "a.h5"):
        write_features(tmp_path / name, features)
        assert read_features(tmp_path / name).notes == peek(tmp_path / name)[1] == features.notes
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["coords"].attrs["patch_size"] == 224
        for values in (file["features"], np.load(tmp_path / "a.npy"), np.load(tmp_path / "a.npy", mmap_mode="r")):
            np.testing.assert_array_equal(values, VALUES)


def cut_short(path):
    np.save(path, VALUES)
    path.write_bytes(path.read_bytes()[:-4])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.npy", lambda path: np.save(path, [1, np.nan]), "NaN"),
        ("a.npy", lambda path: np.save(path, [1, -np.inf]), "NaN or infinite"),
        ("a.npy", lambda path: np.save(path, [1, 1e40]), "far too large"),
        ("a.npy", lambda path: np.save(path, {"features": VALUES}), "pickled"),
        ("a.npy", lambda path: path.write_bytes(pickle.dumps(VALUES)), "pickled"),
        ("a.npy", lambda path: np.save(path, ["a"]), "not numbers"),
        ("a.npy", lambda path: np.save(path, np.ones((2, 3, 4))), r"shaped \(2, 3, 4\)"),
        ("a.npy", lambda path: np.save(path, 1.0), r"shaped \(\)"),
        ("a.npy", lambda path: path.touch(), "is empty"),
        ("a.npy", cut_short, "cut short"),
        ("a.pt", lambda path: path.write_bytes(b"PK"), r"numpy\.save\(.*torch\.load"),
        ("a.h5", lambda path: path.write_text("text"), "not an HDF5"),
        ("a.h5", lambda path: save_h5(path, coords=VALUES), "no array named `features`, only coords"),
        ("a.h5", lambda path: save_h5(path, features=VALUES, coords=VALUES[:2, :2]), "coords shaped"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, write, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(Unreadable, match=cause):
        read_features(tmp_path / name)
