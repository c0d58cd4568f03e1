"""Sheets shaped as the large public sets ship them, and the dates and numbers in them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import save
from tfp_uq.data import load
from tfp_uq.data.sheets.label_checks import MOST_CLASSES
from tfp_uq.drift.dates import read_days
from tfp_uq.io.numbers import read_numbers


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(files, header, rows, **options):
    for file in files:
        save(Path("data", file))
    Path("s.csv").write_text("\n".join([header, *rows]))
    return load("data", "s.csv", **options)


def of_cells(cells, **options):
    rows = ['{}.png,"{}"'.format(at, cell.replace('"', '""')) for at, cell in enumerate(cells)]
    return loaded([f"{at}.png" for at in range(len(cells))], "file,label", rows, **options)


def texts(cases):
    return cases.task.coding.texts(cases.labels).tolist()


def labelled(cases):
    return dict(zip(cases.table.file, texts(cases), strict=True))


@pytest.mark.parametrize("mark", ["unknown", "Not known", "UNK", "unlabeled", "not_specified", "TBD", "n.a."])
def test_a_mark_for_not_known_is_no_class_unless_it_is_named(mark):
    cases = of_cells(["nevus", mark, "melanoma"])
    assert labelled(cases) == {"0.png": "nevus", "2.png": "melanoma"} and repr(mark) in str(cases.audit)
    for option in ("keep_labels", "healthy_class"):
        assert texts(of_cells(["nevus", mark, "melanoma"], **{option: mark})) == ["nevus", mark, "melanoma"]


@pytest.mark.parametrize(
    "mark", ["-1.0", "-1.000", "\u22121", "-1.0E+00", "-99", "9", "999", "Uncertain", "ungradable", "-"]
)
def test_a_label_that_may_be_a_mark_is_asked_about(mark):
    cells = ["0", mark, "1"]
    with pytest.raises(uq.InputError, match=r"--unknown-label.*--keep-label"):
        of_cells(cells)
    assert texts(of_cells(cells, unknown_labels=mark)) == texts(of_cells(cells, class_names="01")) == ["0", "1"]
    assert texts(of_cells(cells, keep_labels=[mark])) == cells


def test_marks_are_known_in_folders_and_arrays_and_signed_classes_stay(cli):
    for name in ("0/a.png", "1/b.png", "-1/c.png", "unlabelled/d.png"):
        save(Path("set", name))
    assert "Classes:  0 (1), 1 (1)\n" in cli("audit", "set", "--unknown-label", "-1")[1]
    for labels in ([-1, 1], [-2, -1, 0, 1, 2], [4, 9], range(10), "+-"):
        assert len(load(np.zeros((len(labels), 8, 8), np.uint8), list(labels)).class_names) == len(labels)
    with pytest.raises(uq.InputError, match="-1 could be a class"):
        of_cells(["1", "-1", ""])


@pytest.mark.parametrize(
    "cells",
    [
        ["['a b', ' c']", "['c']", "['normal']"],
        ['["a b","c"]', '["c"]', "[]"],
        ["['a b' 'c']", "('c',)", "['']"],
        ["{a b,c}", "{c}", "{}"],
        ['c("a b", "c")', "c", "No Finding"],
        ["a b, c", "c", "No Finding"],
        ["a b\nc", "c", "none"],
    ],
)
def test_a_list_in_a_cell_gives_its_findings(cells):
    assert texts(of_cells(cells, multi_label=True)) == ["a b|c", "c", "No Finding"]
    assert texts(of_cells(cells, multi_label=True, class_names=["a b", "c"])) == ["a b|c", "c", "No Finding"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["16 0", "7", "0 7"], ["0|16", "7", "0|7"]),
        (["[1, 0, 1]", "[0, 0, 0]", "[0. 1. 0.]"], ["0|2", "No Finding", "1"]),
        (["a+b", "a", "b", "c/d"], ["a|b", "a", "b", "c/d"]),
        (["a, mild|b", "b"], ["a, mild|b", "b"]),
        (["a|unknown", "unknown", "b"], ["a|?b", "b"]),
    ],
)
def test_other_marks_split_a_cell_only_where_the_column_shows_it(cells, expected):
    assert texts(of_cells(cells, multi_label=True)) == expected


@pytest.mark.parametrize("cells", [["a b", "a", "b", "a c"], ["{'a': 1, 'b': 0}", "{'a': 0, 'b': 1}"]])
def test_a_cell_that_may_not_be_a_list_is_refused(cells):
    with pytest.raises(uq.InputError, match="Join each"):
        of_cells(cells, multi_label=True)


def test_lists_in_a_data_frame_and_lists_of_one_class():
    assert texts(of_cells(["['normal']", "['mass']"])) == ["normal", "mass"]
    frame = pd.DataFrame({"file": ["0.png", "1.png"], "labels": [["a", "b"], []]})
    assert texts(load("data", frame, multi_label=True)) == ["a|b", "No Finding"]


def test_several_rows_give_an_image_all_their_findings_and_no_reader_is_a_patient():
    rows = [f"{at},Mass,R{at % 5},1" for at in range(12)] + ["0,Cyst,R2,5", "1,Mass,R4,6"]
    files = [f"{at}.png" for at in range(12)]
    cases = loaded(files, "image_id,class_name,rad_id,x", rows, multi_label=True)
    assert labelled(cases) == dict.fromkeys(files, "Mass") | {"0.png": "Cyst|Mass"}
    assert cases.patients is None and cases.table.x.tolist()[:3] == ["", "", "1"]
    with pytest.raises(uq.InputError, match=r"0\.png in rows 2, 14.*--multi-label"):
        load("data", "s.csv")
    assert texts(loaded([], "file,A,B", ["0,1,0", "0,0,", "1,0,0", "1,0,1"], multi_label=True)) == ["A|?B", "B"]
    assert texts(loaded([], "file,label", ["0,", "0,a", "1,b", "1,B"])) == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("file,label,present", ["0,a,1", "0,b,0", "1,a,0", "1,b,1"], "which are present"),
        ("file,label,patient", ["0,a,P1", "0,b,P2", "1,a,P3"], "agreed patient"),
    ],
)
def test_rows_that_cannot_be_merged_are_refused(header, rows, cause):
    with pytest.raises(uq.InputError, match=cause):
        loaded(["0.png", "1.png"], header, rows, multi_label=True, label_column="label")


@pytest.mark.parametrize(
    ("path", "header", "row", "patients"),
    [
        ("p1{p}/s5{n}/{view}.png", "subject_id,study_id,label", "1{p},5{n},{label}", 4),
        ("P{p}/visit{v}/{view}.png", "patient,visit,label", "P{p},{v},{label}", 4),
        ("P{p}/v{v}/{view}.png", "path,label", "set/data/P{p}/v{v}/,{label}", 8),
        ("{n}/{view}{n}.png", "Case,age,label", "{n},{v},{label}", 8),
        ("{n}/{number}.png", "patient_id,label", "{n},{label}", 8),
    ],
)
def test_a_row_for_a_folder_labels_all_its_images(path, header, row, patients):
    studies = [{"p": n // 2, "v": n % 2, "n": n, "label": "ab"[n % 3 == 0]} for n in range(9)]
    truth = {
        path.format(**study, view=view, number=2 * study["n"] + at): study["label"]
        for study in studies[:8]
        for at, view in enumerate(("front", "side"))
    }
    cases = loaded(truth, header, [row.format(**study) for study in studies])
    assert labelled(cases) == truth and cases.audit.patients == patients and "folders in" in str(cases.audit)
    assert len(cases.audit.skipped) == 1


def test_a_folder_in_one_column_and_a_file_in_another_name_one_image():
    files = [f"P{p}/{eye}.png" for p in range(4) for eye in ("left", "right")]
    truth = {file: "ab"[at % 3 == 0] for at, file in enumerate(files[1:])}
    rows = [f"{file[:-4].replace('/', ',')},{label}" for file, label in truth.items()]
    assert labelled(loaded(files, "patient,eye,label", rows)) == truth


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("case,slide,label", "{n},{back},a", "case, slide.*--file-column"),
        ("patient,image,label", "{n},other{n},a", "names these files"),
        ("data/0/,1", "data/{n}/,0", "no header"),
    ],
)
def test_folders_are_not_guessed(header, row, cause):
    with pytest.raises(uq.InputError, match=cause):
        loaded([f"{n}/scan.png" for n in range(4)], header, [row.format(n=n, back=3 - n) for n in range(4)])


@pytest.mark.parametrize("suffix", [".png", ""])
def test_file_names_under_the_heading_patient_are_asked_about(suffix):
    names = [f"P{p}_node{node}" for p in range(3) for node in range(2)]
    with pytest.raises(uq.InputError, match="--patient-pattern, such as") as refusal:
        loaded([f"{name}.png" for name in names], "patient,label", [f"{name}{suffix},{name[-1]}" for name in names])
    pattern = str(refusal.value).split("such as '")[1].split("'")[0]
    assert load("data", "s.csv", patient_pattern=pattern).patients.tolist() == [name[:2] for name in names]
    assert load("data", "s.csv", patient_column="patient").audit.patients == 6


def test_one_image_under_two_lesions_does_not_undo_the_others():
    rows = [f"{at},{at // 2 % 2},L{at // 2}" for at in range(12)]
    cases = loaded([f"{at}.png" for at in range(12)], "file,label,lesion_id", [*rows, "0,0,L9"])
    assert cases.patients[0] == "" and cases.audit.patients == 6


def test_a_part_of_the_split_may_be_typed_loosely():
    cases = loaded(["a.png", "b.png"], "file,label,split", ["a,0,Train.", "b,1,\uff54\uff45\uff53\uff54"])
    assert cases.table.part.tolist() == ["train", "test"]


def test_patients_who_are_not_known_are_not_one_patient():
    cases = loaded(["a.png", "b.png", "c.png"], "file,label,patient", ["a,0,unknown", "b,1,Unknown", "c,1,7"])
    assert cases.patients.tolist() == ["", "", "7"]


@pytest.mark.parametrize("multi_label", [False, True])
def test_too_many_classes_are_refused_before_any_image_is_opened(multi_label):
    Path("data").mkdir()
    for at in range(count := 3 * (MOST_CLASSES + 1)):
        Path("data", f"{at}.png").touch()
    with pytest.raises(uq.InputError, match=f"{MOST_CLASSES + 1} classes.*limit is {MOST_CLASSES}"):
        loaded([], "file,label", [f"{at},type {at // 3}" for at in range(count)], multi_label=multi_label)


def test_a_byte_order_mark_outranks_an_encoding_that_was_named():
    cases = loaded(["a.png", "b.png"], "\ufefffile,label", ["a,bénin", "b,肺炎"], encoding="cp1252")
    assert texts(cases) == ["bénin", "肺炎"]


@pytest.mark.parametrize(
    "form", ["Tue {}/{}/2025", "14:05 {}.{}.2025", "2:05:09 PM, {}-{}-25", "{}/{}/2025 14.05 CET", "Di., {}. {}. 2025"]
)
def test_the_order_of_a_date_is_obeyed_or_asked_for_whatever_stands_around_it(form):
    assert str(read_days([form.format("04", "03")], "date", "day-first")[0]) == "2025-03-04"
    assert str(read_days([form.format("04", "03")], "date", "month-first")[0]) == "2025-04-03"
    with pytest.raises(uq.InputError, match="--date-order"):
        read_days([form.format("04", "03")], "date")


@pytest.mark.parametrize(
    ("cell", "order"),
    [("04032025", "day-first"), ("250304", "year-first"), ("25-Mar-04", "year-first"), ("2025年3月4日", "day-first")],
)
def test_other_dates_follow_the_order(cell, order):
    assert str(read_days([cell], "date", order)[0]) == "2025-03-04"


@pytest.mark.parametrize(
    ("cells", "beside"),
    [
        (["1,050", "2.5"], []),
        (["1.050", "2,5"], []),
        (["1\u202f050", "2,5"], []),
        (["1'050.0", "250%"], []),
        (["1,050", "25e-1"], ["1,000,000"]),
    ],
)
def test_a_thousands_separator_is_read_as_the_table_shows(cells, beside):
    np.testing.assert_equal(read_numbers([*cells, "", "1,2,3"], "x", beside), [1050, 2.5, np.nan, np.nan])


@pytest.mark.parametrize("cell", ["1,050", "1.050"])
def test_a_separator_that_nothing_settles_is_asked_about(cell):
    with pytest.raises(uq.InputError, match=r"could be .*thousands separator"):
        read_numbers(["50", cell], "x")
