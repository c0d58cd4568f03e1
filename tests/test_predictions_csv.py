"""Another model's table is read in the one way that fits, or refused."""

import json

import numpy as np
import pytest

import tfp_uq as uq
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions_csv.reading import read_predictions

TRUE = np.arange(20) % 2
SECOND = np.where((TRUE == 1) == (np.arange(20) < 15), 0.8, 0.2)  # right in 15 rows of 20


@pytest.fixture
def table(tmp_path):
    def write(header, pattern, names="01", encoding="utf-8"):
        rows = [
            pattern.format(
                true=names[t], said=names[round(p)], t=t, u=1 - t, p=p, q=round(1 - p, 1), top=0.6 + n / 100, n=n // 2
            )
            for n, (t, p) in enumerate(zip(TRUE, SECOND, strict=True))
        ]
        (tmp_path / "p.csv").write_text("\n".join([header, *rows]), encoding)
        return tmp_path / "p.csv"

    return write


def read(path, label=None, **goals):
    return read_predictions(path, Columns(label=label), Goals(**goals))


@pytest.mark.parametrize(
    ("header", "pattern", "names"),
    [
        ("label,p0,p1", "{true},{q},{p}", "01"),
        ("label,prob_class_1,prob_class_0", "{true},{p},{q}", "01"),
        ("label,p_0,p_1,p_value", "{true},{q},{p},0.3", "01"),
        ("label,p_0,p_1,p_value", "{true},{q},{p},0.001", "01"),
        ("label,p_1,p_value", "{true},{p},0.3", "01"),
        ("label,probability,p_value,score", "{true},{p},0.3,{n}", "01"),
        ("label,p_-1", "{true},{q}", ("-1", "1")),
        ("y_true,y_pred", "{true},{p}", "01"),
        ("label,prediction", "{true},{p}", "01"),
        ("y_true,y_pred,y_score", "{true},{said},{p}", "01"),
        ("label,target,probability", "{true},{t},{p}", ("benign", "malignant")),
        ("label,grade,probability", "{true},G{n},{p}", "01"),
        ("x,y,class,probability", "{n},{n},{true},{p}", "01"),
        ("dx,no_tumour_score,tumour_score", "{true},{q},{p}", ("no tumour", "tumour")),
        ("label,is_a,is_b,net_a,net_b", "{true},{u},{t},{q},{p}", "ab"),
        ("label,a,b,probability_a,probability_b", "{true},{u},{t},{q},{p}", "ab"),
    ],
)
def test_the_one_reading_that_fits_is_taken(header, pattern, names, table):
    given = read(table(header, pattern, names))
    p = given.predictions
    assert set(p.class_names) == set(names) and [p.class_names[at] for at in p.labels] == [names[at] for at in TRUE]
    np.testing.assert_allclose(p.probabilities[:, p.class_names.index(names[1])], SECOND)
    assert not given.warnings


def test_a_class_that_no_case_has_keeps_its_column(table):
    p = read(table("label,p_a,p_b,p_c,p_value", "{true},0.5,0.49,0.01,0.3", "ab")).predictions
    assert p.class_names == ("a", "b", "c") and "p_value" in p.columns


@pytest.mark.parametrize(
    ("header", "pattern", "cause"),
    [
        ("y_true,label,probability", "{true},{said},{p}", "label, y_true.*--label-column"),
        ("biopsy,label,p_0,p_1", "{true},{said},{q},{p}", "label, biopsy.*model's answers"),
        ("diagnosis,class,probability", "{true},{said},{p}", "diagnosis, class"),
        ("ground truth,label,probability", "c{true},{said},{p}", "label, ground truth"),
        ("label,target,probability", "{true},{said},{p}", "label, target"),
        ("label,old_0,old_1,new_0,new_1", "{true},{q},{p},{p},{q}", "old_0, old_1 or in new_0, new_1"),
        ("label,prob_1,prob_2", "{true},{p},{p}", "'0' is not one of the classes"),
        ("label,predicted,probability", "{true},{said},{top}", "confidence in whichever"),
        ("label,predicted,probability", "{true},{said},{q}", "do not follow"),
        ("label,p_0,p_1", "{true},{p},{p}", "sum to"),
    ],
)
def test_several_readings_are_refused(header, pattern, cause, table):
    with pytest.raises(uq.InputError, match=cause):
        read(table(header, pattern))


def test_labels_that_repeat_the_model_are_warned_of_and_the_named_truth_is_used(table):
    path = table("y_true,label,probability", "{true},{said},{p}")
    assert "own answers" in read(path, "label").warnings[0]
    p = read(path, "y_true").predictions
    assert (p.probabilities.argmax(axis=1) == p.labels).mean() == 0.75


def test_a_lone_probability_of_classes_without_roles_is_not_turned_round(table):
    path = table("label,probability", "{true},{p}", ("nevus", "melanoma"))
    with pytest.raises(uq.InputError, match="--positive-class"):
        read(path)
    np.testing.assert_allclose(read(path, positive_class="melanoma").predictions.probabilities[:, 0], SECOND)
    assert "of 'M'" in read(table("label,probability", "{true},{p}", "BM")).warnings[0]
    for cells, cause in (("{true},{q}", "lower for it"), ("{true},{top}", "never under 0.5|lower for it")):
        with pytest.raises(uq.InputError, match=cause):
            read(table("label,probability", cells))


def test_rows_that_are_not_independent_count_as_one_patients(table):
    for header, cells in (("lesion_id,label,p", "{n},{true},{p}"), ("file,label,p", "{n}.png,{true},{p}")):
        cases = read(table(header, cells)).predictions
        assert len(set(cases.columns["patient"])) == len(cases) - 10


def test_a_mistyped_label_gets_a_suggestion(table):
    with pytest.raises(uq.InputError, match="Did you mean 'melanoma'"):
        read(table("label,p_nevus,p_melanoma", "{true},{q},{p}", ("nevus", "melanmoa")))


def test_the_report_says_how_the_table_was_read(table, tmp_path, caplog):
    names = ("łagodny", "złośliwy")
    path = table("Wyniki\ntruth,p_łagodny,p_złośliwy,self", "{true},{q},{p},a", names, "cp1250")
    with pytest.raises(uq.InputError, match="--encoding"):
        read(path)
    with caplog.at_level("INFO", "tfp_uq"):
        report = uq.report.report_csv(path, tmp_path / "out", encoding="cp1250", positive_class="złośliwy")
    facts = json.loads((tmp_path / "out" / "metrics.json").read_bytes())["facts"]["The table"]
    assert "True labels in 'truth'" in facts and "p_złośliwy" in facts and "line 2" in facts and facts in caplog.text
    assert report.metrics.value["accuracy"] == 0.75


@pytest.mark.parametrize("mark", ["unknown", "-1"])
@pytest.mark.parametrize("columns", [("probability", "{p}"), ("p_0,p_1", "{q},{p}")])
def test_a_row_whose_label_is_not_known_is_left_out(mark, columns, table):
    path = table(f"label,{columns[0]}", "{true}," + columns[1])
    path.write_text(path.read_text() + f"\n{mark}," + columns[1].format(p=0.5, q=0.5))
    given = read(path)
    assert given.predictions.labels.tolist() == TRUE.tolist() and "line 22" in given.warnings[0]


def test_a_score_is_read_with_the_tables_decimal_mark(table):
    for cells, score in (("{true};{p};1,250", 1250), ("{true};{p};1.250", 1.25)):
        assert set(read(table("label;p_1;unfamiliarity", cells)).predictions.scores["unfamiliarity"]) == {score}
