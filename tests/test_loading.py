import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfp_uq as uq
from tests.helpers import lesions, python, read_csv, save
from tfp_uq.data import load
from tfp_uq.data.splitting import SHARES, assign_parts
from tfp_uq.io.tables import read_table, write_table


def tree(root, names):
    for name in names:
        save(root / name)
    return root


def labelled(cases):
    return {file: cases.class_names[label] for file, label in zip(cases.table.file, cases.labels, strict=True)}


@pytest.mark.parametrize(
    ("pattern", "by_patient"),
    [
        ("{c}/{p}.png", False),
        ("archive/v1/{c}/{p}.png", False),
        ("{c}/batch{c}/{p}.png", False),
        ("{p}/{c}/a.png", True),
        ("{c}/{p}/a.png", True),
        ("{p}/visit/{c}/a.png", True),
    ],
)
def test_class_folders_at_any_depth(pattern, by_patient, tmp_path):
    truth = {pattern.format(c=c, p=f"{p:03}"): c for c in ("2", "10") for p in range(9)}
    cases = load(tree(tmp_path, truth))
    assert labelled(cases) == truth and cases.class_names == ("2", "10")
    assert (set(cases.patients) == {f"{p:03}" for p in range(9)}) if by_patient else "by image" in str(cases.audit)


def test_an_ambiguous_layout_asks(tmp_path):
    tree(tmp_path, [f"{site}/{c}/a.png" for site in ("east", "west") for c in ("cyst", "mass")])
    with pytest.raises(uq.InputError, match="--layout"):
        load(tmp_path)
    assert load(tmp_path, layout="*/class").class_names == ("cyst", "mass")


def test_every_file_is_used_or_listed(tmp_path):
    tree(tmp_path, ["a/1.png", "b/1.PNG", "a/._1.png", "__MACOSX/a/1.png", "a/.ipynb_checkpoints/1.png", "stray.png"])
    for name in ("a/Thumbs.db", "a/.DS_Store", "b/notes.txt", "b/broken.jpg"):
        (tmp_path / name).write_text("x")
    audit = load(tmp_path).audit
    assert audit.classes == {"a": 1, "b": 1} and len(audit.skipped) == 8


def test_the_idc_archive_counts_once_and_varies_its_stains(tmp_path):
    tree(tmp_path, [f"{p}/{c}/{p}_idx5_x{50 * c}_y1_class{c}.png" for p in (8863, 8864) for c in (0, 1)])
    shutil.copytree(tmp_path, tmp_path / "IDC_regular_ps50_idx5", ignore=shutil.ignore_patterns("IDC*"))
    cases = load(tmp_path)
    assert (len(cases), cases.audit.patients, cases.audit.duplicate_groups, cases.augment) == (4, 2, 0, "stain")
    assert cases.table.x.tolist() == [0, 50, 0, 50] and "--augment" in str(cases.audit)


def test_a_given_split_is_kept_but_for_its_leaks(tmp_path):
    tree(
        tmp_path, [f"{part}/{c}/{part}{n}_{c}.png" for part in ("Train", "VAL", "test") for c in "ab" for n in range(4)]
    )
    shutil.copy(tmp_path / "Train/a/Train0_a.png", tmp_path / "test/a/copy_a.png")
    cases = load(tmp_path, patient_pattern=r"(\w+)_")
    split = cases.split()
    assert [(len(part), {file.split("/")[0] for file in part.table.file}) for part in split] == [
        (9, {"Train", "test"}),
        (4, {"VAL"}),
        (4, {"VAL"}),
        (8, {"test"}),
    ]
    assert cases.audit.leaks["images"] == ["Train/a/Train0_a.png", "test/a/copy_a.png"] and "leaks" in str(cases.audit)


@given(st.integers(0, 1000), st.integers(12, 80), st.integers(2, 5))
def test_no_patient_or_copy_lies_on_two_sides(seed, patients, classes):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"patient": rng.integers(patients, size=300).astype(str), "label": rng.integers(classes, size=300)}
    )
    table["digest"] = np.r_[np.arange(297), 0, 1, 2].astype(str)
    parts = assign_parts(table, SHARES, seed)
    assert len(set(parts)) == 4 and np.array_equal(parts, assign_parts(table, SHARES, seed))
    for column in ("patient", "digest"):
        assert table.assign(part=parts).groupby(column).part.nunique().max() == 1


def test_the_split_is_stratified_in_its_shares():
    cases = load((lesions(400)[0], np.arange(400) % 10 == 0))
    assert [(len(part), part.labels.sum()) for part in cases.split()] == [(240, 24), (40, 4), (60, 6), (60, 6)]
    assert set(cases.split(1).test.table.file) != set(cases.split(0).test.table.file)


def test_npz_with_keras_or_medmnist_keys(tmp_path):
    images, labels, _ = lesions(60)
    np.savez(
        tmp_path / "k.npz",
        x_train=images[:50, ..., 0],
        y_train=labels[:50],
        x_test=images[50:, ..., 0],
        y_test=labels[50:],
    )
    np.testing.assert_array_equal(load(tmp_path / "k.npz").split().test.images(), images[50:, ..., [0, 0, 0]])
    parts = {"train": slice(40), "val": slice(40, 52), "test": slice(52, 60)}
    np.savez(
        tmp_path / "m.npz",
        **{f"{p}_{k}": v[s] for p, s in parts.items() for k, v in (("images", images), ("labels", labels[:, None]))},
    )
    assert list(map(len, load(tmp_path / "m.npz").split())) == [40, 6, 6, 8]


def test_batches_reshuffle_and_only_training_images_are_augmented():
    split = load(lesions(40)[:2], augment="flips").split()
    batches = split.train.batches(64)
    (first, labels), (second, _) = (next(batches.as_numpy_iterator()) for _ in range(2))
    assert len(batches) == 1 and not np.array_equal(first, second) and labels.sum() == split.train.labels.sum()
    assert sorted(first.sum((1, 2, 3))) == sorted(split.train.images().sum((1, 2, 3)))
    assert not {image.tobytes() for image in first} <= {image.tobytes() for image in split.train.images()}
    np.testing.assert_array_equal(next(split.test.batches(64).as_numpy_iterator())[0], split.test.images())
    stained = next(split.test.batches(64, augment="stain").as_numpy_iterator())[0]
    assert 0.1 < np.abs(stained.mean((1, 2)) - split.test.images().mean((1, 2))).mean() < 20


def test_batches_start_no_tuning_thread_for_an_epoch_to_wait_on():
    assert load(lesions(8)[:2]).batches(4).options().autotune.enabled is False


TRUTH = {"007.png": "bénin", "7.png": "malin", "sub/x y.jpg": "malin"}
SHEETS = {
    "plain": "file,label\n007.png,bénin\n7.png,malin\nsub/x y.jpg,malin\n",
    "reordered, bare": "grade,id_code\nmalin,x y\nmalin,7\nbénin,007\n",
    "excel": "Étude 2;\r\n;\r\n File ; Diagnosis \r\n007; bénin \r\n\r\n7;malin\r\nC:\\scans\\sub\\x y.JPG;malin\r\n",
    "tabs": "name\tverdict\n007\tbénin\n7\tmalin\nx y\tmalin",
    "one-hot": "image,bénin,malin\n007,1.0,0.0\n7,0.0,1.0\nx y,0.0,1.0\n",
    "titled": "Exported by,the lab\nimage,class\n007,bénin\n7,malin\nx y,malin\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", SHEETS)
def test_sheets_as_people_save_them(name, encoding, tmp_path):
    (tree(tmp_path, TRUTH) / "labels.csv").write_bytes(SHEETS[name].encode(encoding))
    cases = load(tmp_path, tmp_path / "labels.csv", encoding=encoding if encoding == "cp1252" else None)
    assert labelled(cases) == TRUTH and not cases.audit.skipped


def test_workbooks_and_data_frames(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Labels"], [], ["Image", "Label", "Patient ID", "Age"], ["007", 0, "01", 40], [7, 1, "1", 52.5]):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    root = tree(tmp_path / "images", ["007.png", "7.png"])
    cases = load(root, tmp_path / "labels.xlsx")
    assert labelled(cases) == {"007.png": "0", "7.png": "1"}
    assert cases.patients.tolist() == ["01", "1"] and cases.table.Age.tolist() == ["40", "52.5"]
    frame = pd.DataFrame({"path": [root / "7.png", root / "007.png", root / "gone.png"], "label": [1, 0, 0]})
    assert load(frame).labels.tolist() == [0, 1] and len(load(frame).audit.skipped) == 1


def test_what_does_not_pair_off_is_reported(tmp_path):
    root = tree(tmp_path / "images", [f"{name}.png" for name in "abcdef"])
    (tmp_path / "s.csv").write_text("file,label\na,Cyst\nb,cyst \nc,\nz,cyst\ne,cyst\ne,mass\nf,cyst\n")
    with pytest.raises(uq.InputError, match=r"rows that disagree, such as e\.png in rows 6, 7"):
        load(root, tmp_path / "s.csv")
    (tmp_path / "s.csv").write_text("file,label\na,Cyst\nb,cyst \nc,\nz,cyst\nf,cyst\nf,cyst\n")
    audit = load(root, tmp_path / "s.csv").audit
    reasons = {entry["file"]: entry["reason"] for entry in audit.skipped}
    assert audit.classes == {"cyst": 3} and "case or spacing" in " ".join(audit.warnings)
    assert all(
        cause in reasons[file] for file, cause in {"z": "no file", "d.png": "no row", "c.png": "empty label"}.items()
    )


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("file,reader1,reader2\na,x,y\nb,y,y\n", "reader1, reader2.*--label-column"),
        ("file,label\nq,x\nr,y\n", "names these files"),
        ("a,x\nb,y\n", "no header"),
        ("file,label\na,x,1\nb,y\n", "line 2"),
        ("", "no rows"),
        ("file,age\n" + "".join(f"{name},{40 + at}\n" for at, name in enumerate("abcdefgh")), "--label-column"),
    ],
)
def test_an_unclear_sheet_names_the_cause(sheet, cause, tmp_path):
    (tree(tmp_path, ["a.png", "b.png"]) / "s.csv").write_text(sheet)
    with pytest.raises(uq.InputError, match=cause):
        load(tmp_path, tmp_path / "s.csv")


def test_written_text_stays_text_and_comes_back(tmp_path):
    cells = ["=1+1", "+x", "-x", "@x", "'=x", 'é, "ü"']
    write_table(tmp_path / "t.csv", pd.DataFrame({"=name": cells, "number": -1.5}))
    written = read_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf'=name") and set(written.number) == {"-1.5"}
    assert not any(cell[0] in "=+-@" for cell in written.iloc[:, 0])
    assert read_table(tmp_path / "t.csv", lambda cell: False)["=name"].tolist() == cells


def test_audit_finds_copies_in_any_format_without_tensorflow(tmp_path):
    pixels = lesions(2)[0]
    for name, at in (("a/1.png", 0), ("a/2.bmp", 0), ("a/3.png", 1), ("b/4.tif", 1)):
        save(tmp_path / name, pixels[at])
    code = "import sys, tfp_uq.cli as c; c.main(sys.argv[1:]); assert not {'tensorflow', 'keras'} & set(sys.modules)"
    found = json.loads(python(code, "audit", tmp_path, "--json"))
    assert [found[name] for name in ("images", "patients", "duplicate_groups", "conflicting_groups")] == [4, 0, 2, 1]


def test_aptos_has_its_known_copies(shared):
    audit = load(shared / "aptos" / "images", shared / "aptos" / "train.csv").audit
    assert (audit.images, audit.duplicate_groups, audit.conflicting_groups) == (3662, 123, 30)
