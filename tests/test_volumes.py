import itertools

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from scipy.spatial.transform import Rotation

import tfp_uq as uq
from tests.helpers import read_csv
from tests.volumes import write_nifti, write_series
from tfp_uq.errors import InputError, Unreadable
from tfp_uq.inputs.volume.variation import moved
from tfp_uq.inputs.volume.volume import Volume
from tfp_uq.plots import planes
from tfp_uq.report.style import RenderedFigure

SHAPE, AFFINE = (20, 16, 6), np.diag([1.5, 2.0, 5.0, 1.0])
RULE = Volume(size=(16, 16, 16), spacing=2.0, intensity=(-1000, 1000))
LESION = np.array([7.0, -5.0, 3.0])  # millimetres from the centre


def phantom(shape=SHAPE, affine=AFFINE, lesion=LESION):
    """A smooth lump in air, in Hounsfield units."""
    places = (np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2) @ affine[:3, :3].T
    return np.rint(1500 * np.exp(-np.square(places - lesion).sum(axis=-1) / 50) - 1000)


def read(path, rule=RULE):
    return rule.prepare(rule.decode(str(path), str(path)), gated=False)


def series_set(root, names, change=lambda paths: None):
    for at, name in enumerate(names):
        change(write_series(root / name, phantom(lesion=LESION + at / 2), AFFINE, f"P{at}"))
    return root


def test_every_orientation_reads_alike_as_nifti_and_as_dicom(tmp_path):
    image = nibabel.Nifti1Image(phantom(), AFFINE)
    expected = RULE.decode(str(write_nifti(tmp_path / "plain.nii.gz", phantom(), AFFINE)), "")
    for at, turn in enumerate(
        itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    ):
        turned = image.as_reoriented(np.transpose(turn))
        paths = [write_nifti(tmp_path / f"{at}.nii", turned.get_fdata(), turned.affine)]
        if at % 5 == 0:
            paths.append(write_series(tmp_path / str(at), turned.get_fdata(), turned.affine)[0].parent)
        for path in paths:
            assert RULE.inspect(RULE.decode(str(path), "")).digest == RULE.inspect(expected).digest
            np.testing.assert_allclose(read(path), RULE.prepare(expected, gated=False), atol=1e-4)


@pytest.mark.parametrize(("spacing", "degrees"), [((1, 1, 1), 0), ((0.8, 1.1, 2), 0), ((1, 1, 1.5), 25)])
def test_spacing_and_oblique_planes_are_obeyed_and_ct_keeps_its_units(spacing, degrees, tmp_path):
    affine = nibabel.affines.from_matvec(Rotation.from_rotvec([degrees, degrees / 2, 0], True).as_matrix() * spacing)
    values = phantom(np.rint(40 / np.array(spacing)).astype(int), affine)
    truth = (phantom((16, 16, 16), np.diag([2, 2, 2, 1])) + 1000) * 255 / 2000
    write_series(tmp_path / "series", values, affine, WindowCenter=40, WindowWidth=80)
    for path in (write_nifti(tmp_path / "a.nii", values, affine), tmp_path / "series"):
        np.testing.assert_allclose(read(path)[..., 0], truth, atol=0.07 * truth.max())


def edit(path, **tags):
    scan = pydicom.dcmread(path)
    scan.update(tags)
    scan.save_as(path)


def tilt(paths):
    for at, path in enumerate(paths):
        edit(path, ImagePositionPatient=[0, at * 1.34, at * 5])


FAULTS = {
    "missing slice or uneven spacing: two slices lie 10 mm apart, and most 5": lambda paths: paths[2].unlink(),
    "lean by 15.0 degrees, as with a tilted gantry": tilt,
    "holds 2 series": lambda paths: write_series(paths[0].parent, phantom(), AFFINE),
    "several orientations": lambda paths: edit(paths[0], ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
    "several slices at one position": lambda paths: paths[0].with_name("copy").write_bytes(paths[0].read_bytes()),
    "differ in size or pixel spacing": lambda paths: edit(paths[1], PixelSpacing=[1, 1]),
    "along one line": lambda paths: edit(paths[1], ImagePositionPatient=[9, 0, 5]),
    "without a position": lambda paths: edit(paths[-1], ImagePositionPatient=None),
    "has a damaged file": lambda paths: paths[-1].write_text("damaged"),
    "has a slice, .*, that cannot be read": lambda paths: paths[-1].write_bytes(paths[-1].read_bytes()[:-99]),
    "several patients": lambda paths: edit(paths[0], PatientID="Q"),
    "only 3 of the 4 slices": lambda paths: [path.unlink() for path in paths[3:]],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_series_that_cannot_be_a_volume_is_named_with_the_cause(cause, tmp_path):
    with pytest.raises(Unreadable, match=f"scan7: .*{cause}"):
        read(series_set(tmp_path, ["scan7"], FAULTS[cause]) / "scan7")


def test_a_nifti_file_that_cannot_be_a_volume_is_named_with_the_cause(tmp_path):
    whole = write_nifti(tmp_path / "whole.nii.gz", phantom()[..., None]).read_bytes()
    assert read(tmp_path / "whole.nii.gz").shape == RULE.shape
    (tmp_path / "cut.nii.gz").write_bytes(whole[: len(whole) // 2])
    nibabel.Nifti1Image(phantom(), None).to_filename(tmp_path / "bare.nii")
    for path, cause in [
        (tmp_path / "cut.nii.gz", "cannot be read|not a readable"),
        (tmp_path / "bare.nii", "no orientation"),
        (write_nifti(tmp_path / "time.nii", np.zeros((8, 8, 8, 2))), "several volumes"),
        (write_nifti(tmp_path / "nan.nii", np.full(SHAPE, np.nan)), "NaN"),
        (write_nifti(tmp_path / "tilt.nii", phantom(), np.eye(4) + np.diag([0, 0.3, 0], 1)), "tilted gantry"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read(path)


def test_series_are_cases_by_their_folders_or_a_sheet_and_every_other_file_is_listed(tmp_path):
    names = [f"{label}/case{at}" for at, label in enumerate(["lesion", "normal"] * 3)]
    root = series_set(tmp_path / "ct", names)
    scout = write_series(root / names[0], phantom()[..., :1], AFFINE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0]
    FAULTS["holds 2 series"](sorted((root / names[5]).iterdir()))
    write_nifti(root / "normal" / "case6.nii.gz", phantom(lesion=-LESION), AFFINE)
    sheet = pd.DataFrame({"scan": [f"case{at}" for at in range(7)], "label": ["lesion", "normal"] * 3 + ["normal"]})
    for cases in (uq.data.load(root), uq.data.load(root, sheet)):
        assert sorted(cases.table.file) == sorted([*names[:5], "normal/case6.nii.gz"])
        assert [cases.class_names[label] for label in cases.labels] == [file[:6] for file in cases.table.file]
        skipped = {entry["file"]: entry["reason"] for entry in cases.audit.skipped}
        assert skipped == {
            f"{names[0]}/{scout.name}": "is a scout",
            names[5]: "holds 2 series; give each its own folder",
        }
        assert cases.preprocessing.intensity[0] == -1000 and cases.images().shape == (6, 32, 32, 32, 1)
    assert len(uq.data.load(root, read_as="image")) == 7 * SHAPE[2] + 1


def test_slices_with_labels_of_their_own_stay_images(tmp_path):
    root = series_set(tmp_path / "ct", ["a1", "b2", "c3"])
    files = [path.relative_to(root) for path in sorted(root.glob("*/*"))]
    labels = {"label": ["lesion", "normal"] * (len(files) // 2)}
    for places in ({"file": list(map(str, files))}, {"file": [file.stem for file in files]}):
        cases = uq.data.load(root, pd.DataFrame(places | labels))
        assert (cases.preprocessing.kind, len(cases)) == ("image", len(files))
    assert uq.data.load(root).preprocessing.kind == "image"  # the folders are the classes
    radiographs = series_set(
        tmp_path / "cr", ["ill/a1", "well/b2"], lambda paths: [edit(each, Modality="CR") for each in paths]
    )
    assert uq.data.load(radiographs).preprocessing.kind == "image"


def test_where_slices_and_series_both_fit_it_asks(tmp_path):
    gap = next(iter(FAULTS.values()))
    root = series_set(tmp_path, ["ill/a1", "well/b2"], gap)
    assert "ill/a1 has a missing slice" in str(uq.data.load(root).audit)
    with pytest.raises(InputError, match=r"ill/a1 has a missing slice.*--read-as volume.*--read-as image"):
        uq.data.load(series_set(root, ["ill/c3", "well/d4"]))
    assert uq.data.load(root, read_as="volume").table.file.tolist() == ["ill/c3", "well/d4"]


def test_a_volume_of_another_extent_or_scale_is_refused_and_mr_has_no_scale(tmp_path):
    for at in range(4):
        write_nifti(tmp_path / "ct" / "ab"[at % 2] / f"{at}.nii", phantom(lesion=LESION + at), AFFINE)
        write_nifti(tmp_path / "mr" / "ab"[at % 2] / f"{at}.nii", (phantom() + 1000) * 10.0**at, AFFINE)
    ct, mr = (uq.data.load(tmp_path / name) for name in ("ct", "mr"))
    assert np.ptp(mr.images(), axis=0).max() < 1e-2 and mr.images().max() > 200
    for values, affine, cause in [
        (phantom() + 1024, AFFINE, "another scale"),
        ((phantom() + 1000) / 1500, AFFINE, "another scale"),
        (phantom(), AFFINE * [2, 2, 2, 1], "spans 60x64x60 mm, more than"),
        (phantom(), AFFINE / [3, 3, 3, 1], "far less than"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            ct.preprocessing.read(write_nifti(tmp_path / "new.nii", values, affine))
    assert ct.preprocessing.changed(any_size=True).read(tmp_path / "new.nii").shape == ct.input_shape
    write_nifti(tmp_path / "ct" / "a" / "microns.nii", phantom(), AFFINE * [1000, 1000, 1000, 1])
    with pytest.raises(InputError, match=r"microns\.nii spans"):
        uq.data.load(tmp_path / "ct")


def test_a_large_scan_is_shrunk_whole_and_arrays_keep_their_voxels(tmp_path):
    volumes = np.random.default_rng(0).integers(0, 256, (4, 28, 28, 28), np.uint8)
    np.savez(tmp_path / "made.npz", train_images=volumes, train_labels=np.arange(4)[:, None] % 2)
    images = uq.data.load(tmp_path / "made.npz").images()
    np.testing.assert_allclose(images[:, 2:30, 2:30, 2:30, 0], volumes, atol=1e-4)
    rule = uq.data.load(volumes, [0, 1, 0, 1], size=16).preprocessing
    assert (rule.size, rule.spacing) == ((16, 16, 16), 28 / 16)


def test_training_mirrors_no_volume_unless_asked():
    batch = np.tile(np.arange(1.0, 21)[:, None, None, None], (40, 1, 20, 20, 1))
    for flips in (False, True):
        middles = moved(batch, np.random.default_rng(0), flips=flips)[:, 9:11, 10, 10, 0]
        assert len(set(middles[:, 0])) > 2 and (np.diff(middles) < 0).any() == flips


def test_the_planes_cross_at_the_map_with_the_patients_right_on_the_left():
    volume, heat = np.zeros((10, 12, 14, 1)), np.zeros((10, 12, 14))
    volume[1, 1, 1], volume[8, 11, 13], heat[8, 11, 13] = 255, 9, 1  # the second is to the right, front and head
    axial, coronal, sagittal = planes.cut(volume, planes.crossing(volume, heat))
    assert axial[0, 1] == coronal[0, 1] == sagittal[0, 0] == 9
    assert planes.flat(volume).shape == (12 + 14 + 1, 10 + 12 + 1, 1)


def test_grad_cam_finds_a_lump_in_three_dimensions():
    import keras

    layers = [keras.layers.Conv3D(1, 2, 2, kernel_initializer="ones"), keras.layers.GlobalAveragePooling3D()]
    last = keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant([[0.0, 1.0]]))
    volume = np.zeros((1, 8, 12, 16, 1), np.float32)
    volume[0, 2:4, 8:10, 4:6] = 1
    heat = uq.explain(keras.Sequential([keras.Input(volume.shape[1:]), *layers, last]), volume, classes=1).mean
    np.testing.assert_array_equal(heat > 0.9, volume[..., 0] > 0)


@pytest.mark.slow
@pytest.mark.parametrize("model", [(), ("--model", "dinov2-small")])
def test_a_study_of_series_gives_one_answer_for_a_volume_in_any_form(model, tmp_path, cli, monkeypatch):
    rng, written, render = np.random.default_rng(0), {}, RenderedFigure.of

    def reading(name, figure, *rest):
        written[name] = " ".join(text.get_text() for ax in figure.axes for text in ax.texts)
        return render(name, figure, *rest)

    monkeypatch.setattr(RenderedFigure, "of", reading)
    for at in range(60):
        values = phantom(lesion=rng.normal(0, 3, 3)) + 300 * (at % 2) * (phantom(lesion=-LESION) > 0)
        write_series(tmp_path / "ct" / ("normal", "lesion")[at % 2] / f"case{at}", values, AFFINE, f"P{at}")
    study, new = tmp_path / "study", tmp_path / "new"
    assert cli("train", tmp_path / "ct", *model, "--epochs", 10, "--folds", 1, "--out", study)[0] == 0
    turned = nibabel.Nifti1Image(values, AFFINE).as_reoriented([[2, -1], [0, -1], [1, 1]])
    write_nifti(new / "plain.nii.gz", values, AFFINE)
    write_nifti(new / "turned.nii", turned.get_fdata(), turned.affine)
    write_series(new / "series", turned.get_fdata(), turned.affine)
    assert cli("predict", study, new, tmp_path / "ct" / "lesion" / "case59", "--out", tmp_path / "new.csv")[0] == 0
    table = read_csv(tmp_path / "new.csv")
    assert len(table) == 4 and table.file[3].endswith("case59") and np.ptp(table.p_lesion.astype(float)) < 1e-5
    assert cli("explain", study, new, "--out", tmp_path / "maps")[0] == 0
    for kind in ("savedmodel", "onnx"):  # each is compared with the study before it is kept
        assert cli("export", study, "--format", kind, "--out", tmp_path / kind)[0] == 0
    assert "sagittal" in written["gallery_outcomes"]


@pytest.mark.slow
def test_a_users_own_3d_model_is_calibrated_and_models_are_compared_and_tuned(tmp_path, cli):
    import keras

    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    volumes = (rng.integers(0, 200, (120, 12, 12, 12)) + 40 * labels[:, None, None, None]).astype(np.uint8)
    np.savez(data := tmp_path / "made.npz", images=volumes, labels=labels)
    first = uq.layers.Convolution3DFlipout(
        1, 1, kernel_initializer="ones", bias_initializer=keras.initializers.Constant(-120)
    )
    last = keras.layers.Dense(1, "sigmoid", kernel_initializer=keras.initializers.Constant(0.1))
    model = keras.Sequential([keras.Input((12, 12, 12, 1)), first, keras.layers.GlobalAveragePooling3D(), last])
    model.save(tmp_path / "own.keras")
    for command in [
        ("calibrate", tmp_path / "own.keras", data, "--unseen", "--out", tmp_path / "own"),
        ("compare", data, "--models", "compact-cnn-3d,linear", "--epochs", 1, "--folds", 2, "--out", tmp_path / "both"),
        ("tune", data, "--epochs", 1, "--folds", 1, "--trials", 1, "--out", tmp_path / "tuned"),
    ]:
        status, printed = cli(*command)
        assert status == 0, printed
    decided = uq.Study.load(tmp_path / "own").decide(volumes)
    assert (decided.prediction == labels).all()
    assert "this study reads volumes" in cli("slide", tmp_path / "own", tmp_path, "--out", tmp_path / "slides")[1]
