"""Columns of the sheet beside an image or a vector. The contract suite holds every road to one answer."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from tests.helpers import lesions, read_csv, save
from tfp_uq.data.overlap import kept_apart
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.inputs.joined.covariate import Covariate
from tfp_uq.models.columns import with_columns

LIFTED = {"max_error": 0.3, "max_missed": 1}


def patients(count, seed=0):
    """Vectors, labels and columns, of which the first number, the age and the site each tell something."""
    rng = np.random.default_rng(seed)
    vectors, age = rng.normal(size=(count, 6)).astype(np.float32), rng.integers(20, 90, count)
    site = rng.choice(["Back", "Face", "Upper arm"], count)
    odds = vectors[:, 0] + (age - 55) / 12 + 1.5 * (site == "Face") - 0.5
    return (
        vectors,
        (rng.random(count) < scipy.special.expit(odds)).astype(int),
        pd.DataFrame({"age": age, "site": site}),
    )


def loaded(**columns):
    vectors, labels, _ = patients(120)
    table = pd.DataFrame(
        {name: make(labels) if callable(make) else np.resize(make, 120) for name, make in columns.items()}
    )
    return uq.data.load(vectors, labels, covariates=table)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    vectors, labels, columns = patients(2000)
    columns.loc[::10, "age"] = None
    cases = uq.data.load(vectors, labels, covariates=columns.assign(age=columns.age + 0.4375))
    return uq.train(cases, tmp_path_factory.mktemp("covariates") / "study", folds=1, draws=4, **LIFTED)


def test_cells_are_read_as_people_type_them():
    cases = loaded(
        size=["1,5", " 2 ", "NA", "3,25", "unknown", ""], sex=["Male", " male", "FEMALE", "n/a", "Not known", "female"]
    )
    size, sex = cases.preprocessing.covariates
    assert "Covariates: size (numbers; 60 missing), sex (categories FEMALE, Male; 40 missing)." in str(cases.audit)
    assert (size.mean, size.spread) == pytest.approx((2.25, np.std([1.5, 2, 3.25])))
    assert [name.lower() for name in sex.categories] == ["female", "male"]
    expected = [[-0.75 / size.spread, 0, 0, 1, 0, 0], [-0.25 / size.spread, 0, 0, 1, 0, 0], [0, 1, 1, 0, 0, 0]]
    np.testing.assert_allclose(cases.images([0, 1, 2])[:, 6:], expected, atol=1e-6)
    assert loaded(stage=["1", "2a", "2b", "3.0", "3"]).preprocessing.covariates[0].categories == (
        "1",
        "2a",
        "2b",
        "3.0",
    )


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (lambda labels: np.where(labels, "M", "B"), "label under another name"),
        (lambda labels: 10 * labels + np.arange(120) % 3, "label under another name"),
        (lambda labels: np.where(np.arange(120) % 4, labels, np.nan), "label under another name"),
        (lambda labels: np.where(labels, np.arange(120) / 7, np.nan), "label under another name"),
        ([*map(str, range(20, 60)), ">89"], "holds numbers, but also '>89'"),
        ([f"{age} years" for age in range(20, 35)], "without their unit"),
        ([*range(20, 60), 999], "999 lies far"),
        ([*range(20, 60), -1], "-1 lies far"),
        (["1,250", "2,500"], "could be"),
        (["one", "ONE"], "same for every case"),
    ],
)
def test_a_column_that_would_mislead_is_refused(cells, says):
    with pytest.raises(InputError, match=says):
        loaded(column=cells)


def test_a_column_that_only_tells_much_is_taken():
    cases = loaded(near=lambda labels: labels ^ (np.arange(120) < 5), own=np.arange(120), score=[-1, 0, 1, 2])
    assert len(cases.preprocessing.covariates) == 3


def test_scales_and_categories_are_those_of_the_training_cases():
    vectors, labels, columns = patients(200)
    columns.loc[199, "site"] = "Ear"
    cases = uq.data.load(vectors, labels, covariates=columns)
    by_hand = kept_apart(uq.data.Split(cases[:100], cases[100:130], cases[130:160], cases[160:]))
    for split in (cases.split(), by_hand):
        training = columns.iloc[split.train.table.index]
        age, site = split.test.preprocessing.covariates
        assert (age.mean, age.spread) == pytest.approx((training.age.mean(), training.age.std(ddof=0)))
        assert set(site.categories) == set(training.site)
    assert by_hand.test.images()[:, -1].tolist() == [0] * 39 + [1]


def test_the_training_range_tells_a_decimal_point_from_a_thousands_mark():
    assert Covariate("bmi").fitted([18.5, 40]).codes([23.456]) == pytest.approx([23.456])
    assert Covariate("cells").fitted([20000, 30000]).codes(["23.456", ""]) == pytest.approx(
        [23456, np.nan], nan_ok=True
    )
    with pytest.raises(InputError, match="could be"):
        Covariate("cells").fitted([0, 40000]).codes(["23.456"])


def test_an_export_is_asked_with_the_values_that_were_encoded():
    for covariate, cells in [
        (Covariate("age").fitted([0, 33, 85]), [0, 7.5, np.nan, 128]),
        (Covariate("sex", ()).fitted(["F", "M"]), ["M", "", "F", "\ufffd"]),
    ]:
        again = covariate.cells(*covariate.encoded(covariate.codes(cells)))
        assert list(again) == pytest.approx(cells, nan_ok=True, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"deterministic": True}])
def test_a_widened_network_starts_with_its_own_answers(options):
    model, images = uq.models.compact_cnn((8, 8, 3), 3, num_examples=9, width=0.1, **options), lesions(4, 8)[0]
    cases = np.hstack([images.reshape(4, -1), np.ones((4, 5))]).astype(np.float32)
    np.testing.assert_allclose(with_columns(model, 5)(cases), model(images.astype(np.float32)), atol=1e-6)


def test_the_study_and_its_report_score_as_logistic_regressions_do(study):
    vectors, labels, columns = patients(2000)
    known = np.c_[columns.age.where(columns.index % 10 > 0, 55) / 20, pd.get_dummies(columns.site)]
    test = study.predictions("test").columns["file"].astype(int)
    rest, expected = np.setdiff1d(np.arange(2000), test), []
    for inputs in (known, vectors, np.c_[known, vectors]):
        fitted = LogisticRegression().fit(inputs[rest], labels[rest])
        expected.append(roc_auc_score(labels[test], fitted.decision_function(inputs[test])))
    page = (study.path / "report" / "index.html").read_text()
    stated = [
        re.search(f"With {name}: AUC (0.\\d+)", page)[1] for name in ("the columns alone", "the vector alone", "both")
    ]
    assert list(map(float, stated)) == pytest.approx(expected, abs=0.015)
    assert uq.evaluation.metrics(study.predictions("test"))["auc"] == pytest.approx(expected[2], abs=0.02)


def test_only_a_foreign_value_makes_a_case_unfamiliar(study):
    columns = pd.DataFrame(
        {"Age": [50, None, 50, 50, 600, "old"], "site": ["Face", "Face", " upper  ARM", "Ear", "Face", "Face"]}
    )
    with pytest.warns(InputWarning, match="training did not see") as said:
        decided = study.decide(np.repeat(patients(1, 3)[0] * 0 + [1, -1, 1, -1, 0.5, 0], 6, axis=0), covariates=columns)
    assert decided.unfamiliar.tolist() == [False] * 3 + [True] * 3 and "'Ear'" in str(said[1].message)
    assert np.isfinite(decided.probabilities).all()


def test_an_empty_cell_is_trusted_only_as_far_as_training_had_them(study):
    vectors, _, columns = patients(12, 3)
    with pytest.warns(InputWarning, match="'site' has a value that training did not see"):
        assert study.decide(vectors[:1], covariates=columns[:1].assign(site="?")).refer.all()
    with pytest.raises(InputError, match=r"'age' is missing for every case, and was for [\d.]+% in training"):
        study.decide(vectors, covariates=columns.assign(age=None))


def test_foreign_values_among_validation_cases_do_not_lift_the_limit():
    scores = {"unfamiliarity": np.r_[np.linspace(0, 1, 80), [100] * 20]}
    validation = uq.Predictions(
        np.random.default_rng(0).normal(size=(1, 100, 2)), ("0", "1"), {"label": np.arange(100) % 2}, scores
    )
    assert uq.Policy.fit(validation, keep=0.5).unfamiliar_above == pytest.approx(1, abs=0.01)


def test_cases_without_their_columns_are_refused(study):
    vectors, _, columns = patients(8, 1)
    for ask, says in [
        (lambda: study.predict(vectors), "reads the column 'age'"),
        (lambda: study.predict(vectors, covariates=columns[["age"]]), "no column 'site'"),
        (lambda: study.predict(vectors, covariates=columns[:7]), "8 cases but 7 rows"),
        (lambda: uq.predict(study.model, vectors), "also reads the columns age, site"),
    ]:
        with pytest.raises(InputError, match=says):
            ask()


def test_one_labelled_case_is_loaded_as_the_study_reads_it(study):
    vectors, labels, columns = patients(1, 2)
    loaded, bare = study.load_data(vectors, labels, covariates=columns), study.predict(vectors, covariates=columns)
    np.testing.assert_allclose(uq.predict(study.model, loaded, draws=4).logits, bare.logits, atol=1e-6)


def test_a_study_holds_no_patients_own_values(study):
    assert not {"age", "site"} & {
        *read_csv(study.path / "split.csv"),
        *read_csv(study.path / "report" / "predictions.csv"),
    }
    assert not any(name.endswith(("/age", "/site")) for name in study.arrays)
    age = json.loads((study.path / "study.json").read_text())["preprocessing"]["covariates"][0]
    assert (age["low"], age["high"]) == (0, 130)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """The dark square and the age together tell the label. The first file is damaged."""
    folder, (images, has_square, _) = tmp_path_factory.mktemp("photographs"), lesions(240)
    for at, image in enumerate(images):
        save(folder / "images" / f"{at:03}.png", image)
    (folder / "images" / "000.png").write_text("damaged")
    age = np.random.default_rng(0).integers(20, 90, 240)
    sheet = pd.DataFrame(
        {"file": [f"{at:03}" for at in range(240)], "Age (years)": age, "grade": np.arange(240) // 2 % 2}
    )
    sheet[::-1].to_csv(folder / "unlabelled.csv", index=False)
    sheet.assign(truth=(age + 30 * has_square > 70).astype(int)).to_csv(folder / "sheet.csv", index=False)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ("frozen", "--folds", 2),
        ("frozen", "--fine-tune"),
        ("compact-cnn", "--posterior", "laplace", "--augment", "flips"),
    ],
)
def test_every_command_takes_images_with_columns(photographs, preset, model, cli, tmp_path):
    name, out = preset if model[0] == "frozen" else model[0], tmp_path / "study"
    data = (photographs / "images", "--labels", photographs / "sheet.csv", "--label-column", "truth")
    new = (photographs / "images", "--labels", photographs / "unlabelled.csv")
    quickly = (
        "--covariates",
        "age (years),grade",
        "--epochs",
        20,
        "--batch-size",
        16,
        "--learning-rate",
        0.005,
        "--draws",
        4,
    )
    for command, expected in [
        (
            (
                "train",
                *data,
                "--model",
                name,
                "--folds",
                1,
                *model[1:],
                *quickly,
                "--max-error",
                0.4,
                "--max-missed",
                1,
                "--out",
                out,
            ),
            0,
        ),
        (("predict", out, *new, "--out", tmp_path / "new.csv", "--worklist", tmp_path / "work"), 3),
        (("explain", out, *new, "--limit", 2, "--out", tmp_path / "maps"), 3),
        (("monitor", out, *new, "--out", tmp_path / "drift"), 0),
        (("report", out, "--out", tmp_path / "again"), 0),
        (("export", out, "--out", tmp_path / "served"), 0),
        (("export", out, "--format", "onnx", "--out", tmp_path), 0),
        (("predict", tmp_path / "model.onnx", *new, "--out", tmp_path / "onnx.csv"), 3),
    ]:
        status, printed = cli(*command)
        assert status == expected, printed
    reported = pd.read_csv(out / "report" / "predictions.csv").set_index("file")
    assert roc_auc_score(reported.label, reported.p_1) > 0.85
    for table in (pd.read_csv(tmp_path / name) for name in ("new.csv", "onnx.csv")):
        np.testing.assert_allclose(table.set_index(table.file.str[-7:]).p_1[reported.index], reported.p_1, atol=1e-4)


@pytest.mark.slow
def test_tune_and_compare_take_them(photographs, preset, cli, tmp_path):
    data = (photographs / "images", "--labels", photographs / "sheet.csv", "--label-column", "truth", "--epochs", 2)
    for command in [
        ("tune", *data, "--model", preset, "--trials", 1, "--folds", 1, "--max-missed", 1),
        ("compare", *data, "--models", f"{preset},compact-cnn:width=0.1", "--folds", 2),
    ]:
        status, printed = cli(*command, "--covariates", "Age (years)", "--out", tmp_path / command[0])
        assert status == 0 and "Age (years) (numbers)" in printed, printed
