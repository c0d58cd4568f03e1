"""A row labels only its own file, and a column is inferred only where one reading fits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import save
from tfp_uq.data import load
from tfp_uq.data.folders.reading import open_sheet, read_folder
from tfp_uq.data.given import as_listed
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.sheets.label_checks import check_are_classes, label_warnings
from tfp_uq.tasks import Roles, task_for

FILES = [f"{number}.png" for number in range(1, 13)]
TRUTH = dict(zip(FILES, ["cyst"] * 6 + ["mass"] * 6, strict=True))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def images(tmp_path):
    def write(names=FILES, root="data"):
        for name in names:
            save(tmp_path / root / name)
        return root

    return write


def sheet(header, rows, encoding="utf-8"):
    with open("s.csv", "w", encoding=encoding) as file:
        file.write("\n".join([header, *rows, ""]))
    return "s.csv"


def rows_like(pattern):
    """`n` numbers the file, `back` counts the other way, and `odd` and `even` are flags."""
    return [
        pattern.format(file=file, label=label, n=n, back=13 - n, odd=n % 2, even=1 - n % 2, sex="MF"[n % 2])
        for n, (file, label) in enumerate(TRUTH.items(), start=1)
    ]


def labelled(cases):
    return {file: cases.class_names[label] for file, label in zip(cases.table.file, cases.labels, strict=True)}


def warned(cases):
    return " ".join(cases.audit.warnings)


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("id,scan_file,label", "{back},{file},{label}"),
        (",image_id,label", "{back},{n},{label}"),
        ("id,age,label", "{n},{back},{label}"),
        ("id,label", "{n}.0,{label}"),
        ("file,male,female,finding", "{file},{odd},{even},{label}"),
        ("Image Index,Finding Labels,Patient Gender", "{file},{label},{sex}"),
        ("file,label,dx", "{file},{label},{label}"),
        ("file,verdict,comment", "{file},{label},"),
        ("file,y_true,y_pred", "{file},{label},cyst"),
        ("file,label,self,row,prediction", "{file},{label},a,b,c"),
        ("file,label,note", '{file},{label},"two\nlines, and a comma"'),
    ],
)
def test_the_one_reading_that_fits_is_taken_and_told(header, pattern, images):
    cases = load(images(), sheet(header, rows_like(pattern)))
    assert labelled(cases) == TRUTH and "From s.csv: files in" in str(cases.audit) and not cases.audit.skipped


@pytest.mark.parametrize(
    ("header", "pattern", "cause"),
    [
        ("id,scan,label", "{back},{n},{label}", "id, scan.*--file-column"),
        ("file,male,female,verdict", "{file},{odd},{even},{label}", "verdict.*--label-column"),
        ("file,site_a,site_b", "{file},{odd},{even}", "--label-column"),
        ("file,gender", "{file},{sex}", "--label-column"),
        ("file,predicted", "{file},{label}", "--label-column"),
        ("file,label,y_true", "{file},cyst,{label}", "label, y_true.*--label-column"),
        ("file,level,Final diagnosis", "{file},{odd},{label}", "level, Final diagnosis"),
        ("file,label,patient,subject", "{file},{label},{n},{odd}", "patient, subject.*--patient-column"),
        ("file,label,note", '{file},{label},"open', "line 2: a quote opens"),
    ],
)
def test_several_readings_are_listed_with_the_option(header, pattern, cause, images):
    with pytest.raises(uq.InputError, match=cause):
        load(images(), sheet(header, rows_like(pattern)))


def test_a_quote_that_is_never_closed_is_refused(images):
    rows = rows_like("{file},{label},clear")
    rows[8] = '9.png,mass,"blurred'
    with pytest.raises(uq.InputError, match="line 10: a quote opens and is never closed"):
        load(images(), sheet("file,label,note", rows))


def test_a_value_that_could_be_a_heading_is_not_the_header(images):
    groups = {file: "control" if label == "cyst" else "patient" for file, label in TRUTH.items()}
    assert labelled(load(images(), sheet("scan,group", map(",".join, groups.items())))) == groups


def test_a_mistyped_name_gets_a_suggestion(images):
    table = sheet("file,diagnosis", rows_like("{file},{label}"))
    with pytest.raises(uq.InputError, match="Did you mean 'diagnosis'"):
        load(images(), table, label_column="diagnossis")
    with pytest.raises(uq.InputError, match="Did you mean 'cysts'"):
        load("data", table, class_names=("cysts", "mass"))


@pytest.mark.parametrize(
    ("on_disk", "in_sheet", "root"),
    [("train/", "train/", "data"), ("", "train/", "data/train"), ("train/", "C:\\old\\train\\", "data")],
)
def test_a_row_does_not_label_a_namesake(on_disk, in_sheet, root, images):
    images([on_disk + file for file in FILES], root)
    rows = [f"{in_sheet}{file},{label}" for file, label in TRUTH.items() if file != "2.png"]
    cases = load(root, sheet("file,label", [*rows, f"{in_sheet.replace('train', 'test')}2.png,mass"]))
    assert labelled(cases) == {on_disk + file: label for file, label in TRUTH.items() if file != "2.png"}
    assert "namesake" in str(cases.audit)


def test_a_row_does_not_label_another_patients_view(images):
    frontal = [f"p{number}/study1/frontal.jpg" for number in range(8)]
    root = images([*frontal, "p3/study1/lateral.jpg"])
    rows = [f"set/{file},{at % 2}" for at, file in enumerate([*frontal, "p77/study1/lateral.jpg"])]
    assert list(labelled(load(root, sheet("Path,label", rows)))) == frontal
    rows = [f"{file},{file[:2]},1" for file in frontal] + ["lateral.jpg,p5,0"]
    assert list(labelled(load(root, sheet("Path,patient,label", rows)))) == frontal


def test_a_sheet_of_another_part_is_refused_and_a_moved_one_is_warned_of(images):
    with pytest.raises(uq.InputError, match=r"namesake.*--file-column"):
        load(images(root="test"), sheet("file,label", rows_like("train/{file},{label}")))
    cases = load(images(f"png/{file}" for file in FILES), sheet("file,label", rows_like("jpeg/{file},{label}")))
    assert list(map(labelled(cases).get, (f"png/{file}" for file in FILES))) == list(TRUTH.values())
    assert "by file name alone" in warned(cases)


def test_a_join_that_loses_much_is_warned_of(images):
    root = images(f"{number:02}.png" for number in range(1, 13))
    assert "9 of 12 cases have no row" in warned(load(root, sheet("id,label", rows_like("{n},{label}"))))


def test_a_unit_that_the_sheet_names_stays_on_one_side(images):
    root = images(f"{n}.png" for n in range(40))
    rows = [f"L{n // 2},{n},{'ab'[n // 20]},S{n // 4},V{n % 9}" for n in range(40)]
    cases = load(root, sheet("lesion_id,image_id,dx,study_id,note", [row.rsplit(",", 1)[0] + "," for row in rows]))
    assert "each 'study_id' counts as a patient" in str(cases.audit) and not cases.audit.warnings
    assert sum(part.table.lesion_id.nunique() for part in cases.split()) == 20
    with pytest.raises(uq.InputError, match=r"'lesion_id', 'study_id', 'slide_id'.*--patient-column"):
        load(root, sheet("lesion_id,image_id,dx,study_id,slide_id", rows))
    some = [f"L{n // 2},{n},{'ab'[n // 20]},{f'P{n // 4}' * (n < 7)}" for n in range(40)]
    assert len(set(load(root, sheet("lesion_id,image_id,dx,patient", some)).patients)) == 18


def test_a_sheet_of_patients_among_class_folders_is_not_passed_over(images):
    root = images(f"{'ab'[n // 10]}/{n}.png" for n in range(20))
    Path(root, "meta.csv").write_text("file,patient_id\n" + "".join(f"{n}.png,P{n // 2}\n" for n in range(20)))
    with pytest.raises(uq.InputError, match=r"groups these cases by 'patient_id'.*--labels"):
        load(root)
    assert len(load(root, layout="class")) == 20


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1250", ("łagodny", "złośliwy")), ("big5", ("正常", "肺炎")), ("gbk", ("正常", "肺炎"))],
)
def test_an_encoding_is_named_or_warned_of(encoding, names, images):
    truth = {file: names[at % 2] for at, file in enumerate(FILES)}
    table = sheet("file,label", map(",".join, truth.items()), encoding)
    cases = load(images(), table, encoding=encoding)
    assert labelled(cases) == truth and "Unicode" not in warned(cases)
    try:
        assert "--encoding" in warned(load("data", table))
    except uq.InputError as error:
        assert "--encoding" in str(error)
    for saved, named in (("utf-8", None), ("utf-16", None), ("utf-8-sig", "utf-8-sig")):
        cases = load("data", sheet("file,label", map(",".join, truth.items()), saved), encoding=named)
        assert labelled(cases) == truth and "Unicode" not in warned(cases)


@pytest.mark.parametrize("encoding", ["klingon", "utf-8"])
def test_a_wrong_encoding_is_refused(encoding, images):
    with pytest.raises(uq.InputError, match="--encoding"):
        load(images(), sheet("file,label", rows_like("{file},złośliwy"), "cp1250"), encoding=encoding)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        *((["Effusion", "Mass", f"Effusion{joint}Mass"], "several findings") for joint in ("|", "; ", ",", "+", " ")),
        (["['N']", "['N', 'D']"], "several findings"),
        (["[1, 0, 0]", "[0, 1, 1]"], "several findings"),
        (list(map(str, range(21, 81))), "continuous"),
        (list(map(str, np.linspace(0.1, 9.7, 9))), "continuous"),
        ([f"patient{number}" for number in range(30)], "--layout"),
        (list("0123456789"), None),
        (["0", "0.5", "1", "2"], None),
        (["3+3", "3+4", "4+3"], None),
        (["normal", "abnormal", "carcinoma, in situ", "basal cell carcinoma"], None),
    ],
)
def test_labels_that_are_not_classes_are_refused_and_doubtful_ones_are_named(names, cause):
    counts = dict.fromkeys(names, 20)
    if cause and cause != "--layout" and names[-1] != "Effusion Mass":
        with pytest.raises(uq.InputError, match=cause):
            check_are_classes(counts)
        return
    check_are_classes(counts)
    warnings = label_warnings(counts)
    assert cause in warnings[0] if cause else not warnings


def test_numbers_are_classes_however_they_are_typed(images):
    cells = ["0.5", "0.25", "\uff11", "1", "1.0", "#DIV/0!", "about 1", *["1"] * 5]
    cases = load(images(), sheet("file,grade", map(",".join, zip(FILES, cells, strict=True))))
    assert cases.audit.classes == {"0.25": 1, "0.5": 1, "1": 8, "about 1": 1} and "but for 'about 1'" in warned(cases)
    assert load(np.zeros((3, 8, 8), np.uint8), [0.5, 0.25, 10]).class_names == ("0.25", "0.5", "10")


@pytest.mark.parametrize(
    ("name", "classes", "healthy"),
    [
        ("BreastMNIST_64", ("malignant", "normal or benign"), 1),
        ("pneumoniamnist", ("normal", "pneumonia"), 0),
        ("mine", ("class 0", "class 1"), None),
    ],
)
def test_a_medmnist_files_classes_get_their_real_roles_or_none(name, classes, healthy):
    np.savez(path := f"{name}.npz", train_images=np.zeros((2, 8, 8), np.uint8), train_labels=[0, 1])
    cases = load(path)
    assert (
        cases.class_names == classes
        and cases.labels.tolist() == [0, 1]
        and Roles.of(classes).healthy == (() if healthy is None else (healthy,))
    )
    assert Roles.of(classes, positive_class=0).healthy == (1,)
    assert load(path, class_names=("0", "1")).labels.tolist() == [0, 1]  # for a stored study


def test_a_rare_misspelling_of_a_class_is_warned_of():
    assert "Did you mean 'melanoma'" in label_warnings({"melanoma": 50, "melanmoa": 1, "nevus": 60})[0]


@pytest.mark.parametrize(
    ("pattern", "is_skipped"),
    [("masks/{c}/{n}.png", True), ("scans/{c}/{n}_mask.png", True), ("scans/drawn/x{c}{n}.png", False)],
)
def test_masks_are_set_aside_or_asked_about(pattern, is_skipped, tmp_path):
    rng = np.random.default_rng(0)
    for n, c in enumerate("aaabbb"):
        save(tmp_path / f"data/scans/{c}/{n}.png", rng.integers(0, 256, (16, 16), np.uint8))
        save(tmp_path / "data" / pattern.format(c=c, n=n), 255 * np.tri(16, k=-n, dtype=np.uint8))
    if is_skipped:
        assert "segmentation masks" in warned(cases := load("data")) and cases.audit.classes == {"a": 3, "b": 3}
        return
    with pytest.raises(uq.InputError, match=r"may be segmentation masks.*--layout"):
        load("data")
    assert len(load("data", layout="*/class")) == 12


def test_photographs_of_masks_stay_a_class(images):
    cases = load(images(f"{c}/{c}{n}.png" for c in ("mask", "bare") for n in range(4)))
    assert cases.audit.classes == {"bare": 4, "mask": 4} and "segmentation" not in warned(cases)


def test_links_neither_rename_a_class_nor_give_an_image_two(images, tmp_path):
    truth = {f"{label}/{file}": label for file, label in TRUTH.items()}
    images(truth)
    (tmp_path / "data/latest").symlink_to("mass", target_is_directory=True)
    (tmp_path / "data/cyst/best.png").symlink_to("../mass/12.png")
    assert labelled(load("data")) == truth


@pytest.mark.parametrize(
    ("outer", "inner"),
    [(("east", "west"), "abcdefghi"), ("abcdefghi", ("axial", "coronal")), ("01", "01"), ("01", ("normal", "mass"))],
)
def test_two_levels_that_could_be_classes_are_asked_about(outer, inner, images):
    with pytest.raises(uq.InputError, match="--layout"):
        load(images(f"{first}/{second}/a.png" for first in outer for second in inner))


def test_a_level_chosen_by_its_names_is_warned_of(images):
    cases = load(images(f"{scan}/{c}/a.png" for scan in ("contrast", "no_contrast") for c in ("cyst", "mass")))
    assert "--layout */class" in warned(cases)


def test_idc_patches_in_patients_folders_take_their_class_from_their_names(images):
    cases = load(images(f"{p}/{p}_idx5_x{c}_y1_class{c}.png" for p in (8863, 8864) for c in (0, 1)))
    assert cases.labels.tolist() == [0, 1, 0, 1] and cases.audit.patients == 2


def test_a_sheet_beside_the_images_is_pointed_to(images, tmp_path):
    images(root="set/images")
    (tmp_path / "set/train.csv").write_text("file,label")
    for root in ("set", "set/images"):
        with pytest.raises(uq.InputError, match=r"--labels set.train\.csv"):
            load(root)


@pytest.mark.parametrize("paths", [["data"], [f"data/{file}" for file in FILES]], ids=["folder", "files"])
@pytest.mark.parametrize(("heading", "cell"), [("", ""), (",label", ","), (",category", ",skin")])
def test_images_to_predict_take_a_sheets_columns_and_need_no_label(paths, heading, cell, images):
    images()
    table = sheet(
        "image,Patient ID,date,x,flag" + heading, rows_like("{n},0{odd},2024-01-{n:02},{back},{odd}" + cell)[1:]
    )
    found = as_listed(paths, task_for(("0", "1")), uq.data.Preprocessing(), labels=table)
    row = found.table.set_index("file").loc["data/3.png"]
    assert (row.patient, row.date, row.x) == ("01", "2024-01-03", "10") and not {"label", "sheet_label"} & {*row.index}
    assert len(found.table) == 11 and found.skipped[0]["file"].endswith("1.png") and "patient" in found.table


def test_images_to_predict_keep_the_labels_that_the_model_knows(images):
    frame = pd.DataFrame({"file": FILES[:4], "dx": ["mass", "", "Cyst", "masss"]})
    found = as_listed([images()], task_for(("cyst", "mass")), uq.data.Preprocessing(), labels=frame)
    assert found.table.label.tolist() == [1, -1, 0, -1] and "Did you mean 'mass'" in found.warnings[-1]


def test_images_to_predict_take_patients_from_a_pattern_or_a_layout(images):
    root = images(["a/p1_x.png", "b/p2_x.png"])
    assert as_listed(
        [root], task_for("01"), uq.data.Preprocessing(), patient_pattern=r"(p\d)_"
    ).table.patient.tolist() == ["p1", "p2"]
    assert as_listed([root], task_for("01"), uq.data.Preprocessing(), layout="patient").table.patient.tolist() == [
        "a",
        "b",
    ]
    assert as_listed([root], task_for("01"), uq.data.Preprocessing()).table.to_dict("list") == {
        "file": ["data/a/p1_x.png", "data/b/p2_x.png"]
    }


def test_the_public_sheets_load_or_name_the_option(shared):
    def read(name, **options):
        catalogue = read_folder(shared / name / "images", uq.data.Preprocessing(), None, None, for_sheet=True)
        open_sheet(shared / name / "labels.csv", Columns(**options), None, None).join(
            catalogue, task_for().label_reader()
        )
        return catalogue

    ham, known = read("ham"), pd.read_csv(shared / "ham" / "labels.csv", index_col="image_id")
    assert len(ham.table) == 7562 and ham.table.label.tolist() == known.dx[ham.table.file.str[:-4]].tolist()
    assert list(ham.table.patient) == list(ham.table.lesion_id)
    with pytest.raises(uq.InputError, match=r"labels, target.*--label-column"):
        read("odir")
    odir = read("odir", label="labels")
    assert len(odir.table) == 4753 and odir.table.patient.nunique() == 2502
