import dataclasses
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from tests.helpers import lesions, python, read_csv, simulated
from tfp_uq.data.given import as_cases
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions_csv.reading import read_predictions
from tfp_uq.report.background import Background
from tfp_uq.report.opening import slider
from tfp_uq.report.privacy import Shown
from tfp_uq.report.writing import compose

HOSTILE = "<script>alert(1)</script>"
NAMES = (HOSTILE, "=$é^_{")


def table(count, seed, **options):
    p = simulated(count, seed, **options)
    frame = uq.Predictions(p.logits, NAMES, p.columns).to_frame().drop(columns=["aleatoric", "epistemic"])
    return frame.assign(
        file=[f"=HYPERLINK({seed}-{at})<img src=x>" for at in range(count)], site=HOSTILE, age=np.arange(count) % 90
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table(900, 1, patients=30).to_csv(folder / "test.csv", index=False)
    table(3000, 2, patients=150).to_csv(folder / "calibration.csv", index=False)
    code = "import sys, tfp_uq.cli as c; assert not c.main(sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    options = [
        "--max-error",
        "8%",
        "--positive-class",
        NAMES[1],
        "--subgroup",
        "site",
        "--subgroup",
        "Age",
        "--out",
        folder / "out",
    ]
    python(code, "report", "--predictions", folder / "test.csv", "--calibration", folder / "calibration.csv", *options)
    return folder / "out"


def test_the_numbers_match_the_cases(report):
    found, cases = json.loads((report / "metrics.json").read_bytes()), read_csv(report / "predictions.csv")
    kept = cases[cases.refer == "false"]
    assert found["metrics"]["kept"]["value"] == pytest.approx(len(kept) / 900)
    assert 0 < found["metrics"]["kept_error"]["value"] == pytest.approx((kept.label != kept.prediction).mean())
    expected = roc_auc_score(cases.label == HOSTILE, cases[f"p_{HOSTILE}"].astype(float))
    assert found["metrics"]["auc"]["low"] < found["metrics"]["auc"]["value"] == pytest.approx(expected)
    assert "an approximate bound from" in found["summary"][-1] and len(found["by_subgroup"]["age"]) == 4
    assert set(cases.epistemic) == set(cases.unfamiliar) == {""}
    assert not cases.map(lambda cell: cell.startswith("=")).any(axis=None)
    assert (report / "figures" / "reliability.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_works_offline_and_text_stays_text(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        trouble = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: trouble.append(happened))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request))
        page.goto((report / "index.html").as_uri())

        def tiles():
            return [page.inner_text(f"#{name}") for name in ("kept", "accuracy", "falseNegatives", "falsePositives")]

        before, marker = tiles(), page.get_attribute(".tiles circle", "cx")
        found = json.loads((report / "metrics.json").read_bytes())
        policys = found["metrics"]["kept"]["value"], 1 - found["metrics"]["kept_error"]["value"]
        assert before[:2] == [f"{share:.1%}" for share in policys]
        page.locator("#slider").press("End")
        (_, false_positives), (false_negatives, _) = found["confusion_matrix"]
        assert (
            tiles()
            == ["100.0%", f"{found['metrics']['accuracy']['value']:.1%}", str(false_negatives), str(false_positives)]
            != before
        )
        assert page.get_attribute(".tiles circle", "cx") != marker
        assert HOSTILE in page.inner_text("main") and page.locator("script").count() == 2
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not trouble


def test_without_calibration_cases_nothing_is_promised_and_sharing_hides_identifiers(report, tmp_path):
    again = uq.report.report_csv(report / "predictions.csv", tmp_path, anonymous=True, positive_class=NAMES[1])
    first = json.loads((report / "metrics.json").read_bytes())["metrics"]
    assert again.metrics.value.to_dict() == pytest.approx({name: row["value"] for name, row in first.items()}, abs=1e-6)
    assert "No bound" in again.summary[-1] and "<img" in again._repr_html_() and "<script" not in again._repr_html_()
    for name in ("index.html", "metrics.json", "predictions.csv"):
        assert not any(
            secret in (tmp_path / name).read_text("utf-8") for secret in ("HYPERLINK", '"1-17"', ">1-17<", ",1-17")
        )


def test_the_slider_opens_at_the_policys_figures_where_some_cases_are_unfamiliar():
    def scored(seed):
        return dataclasses.replace(
            simulated(3000, seed), scores={"unfamiliarity": np.random.default_rng(seed).normal(size=3000)}
        )

    policy = uq.Policy.fit(scored(1), scored(2))
    cases = policy.apply(scored(3))
    shown = slider(cases, cases.score_names, policy.score)
    curve = shown.curves[0]
    at = np.argmax(curve["kept"] >= shown.start)
    kept = cases[~cases.refer]
    assert cases.unfamiliar.any() and curve["kept"][at] == pytest.approx(len(kept) / 3000)
    assert curve["accuracy"][at] == pytest.approx(np.mean(kept.prediction == kept.labels))
    assert curve["falseNegatives"][at] == np.sum(kept.prediction < kept.labels)


def test_a_disease_that_fares_far_worse_than_the_whole_is_named_in_the_summary(tmp_path):
    labels = np.repeat([0, 1, 2], [900, 20, 80])
    answers = np.where((np.arange(1000) >= 900) & (np.arange(1000) < 910), 0, labels)
    sureness = np.where(np.arange(1000) % 10 == 9, 0.5, 0.97)[:, None]
    probabilities = np.where(np.eye(3)[answers], sureness, (1 - sureness) / 2)
    cases = uq.Predictions.from_probabilities(probabilities, labels, class_names=["nv", "mel", "bcc"])
    policy = uq.Policy.fit(cases, keep=0.9, healthy_class="nv")
    written = uq.report.write_report(cases, tmp_path, policy=policy)
    assert "By disease: 'mel' 9 of 20, 'bcc' 0 of 80." in " ".join(written.summary)
    assert "'nv' 90% kept, 0.0% of those wrong; 'mel' 90% kept, 50.0% of those wrong" in " ".join(written.summary)


def test_a_collapsed_model_and_a_missing_class_are_warned_of(tmp_path):
    p = uq.Predictions.from_probabilities([[0.8, 0.1, 0.1]] * 6, [0, 0, 0, 1, 1, 1], patients=list("aabbcc"))
    warnings = " ".join(uq.report.write_report(p, tmp_path).warnings)
    assert all(phrase in warnings for phrase in ("collapsed", "No case here is of class 2", "few patients"))


def test_what_would_spoil_a_bound_or_a_file_is_refused(report, tmp_path, cli):
    given = report.parent / "test.csv"
    status, printed = cli("report", "--predictions", given, "--calibration", given, "--out", tmp_path / "out")
    assert status == 1 and "reported cases 30 patients" in printed and not (tmp_path / "out").exists()
    assert "its own input" in cli("report", "--predictions", report / "predictions.csv", "--out", report)[1]
    (tmp_path / "index.html").write_text("mine")
    assert "no record of writing" in cli("report", "--predictions", given, "--out", tmp_path)[1]


def read(tmp_path, text):
    (tmp_path / "p.csv").write_text(text, encoding="utf-8")
    return read_predictions(tmp_path / "p.csv", Columns(), Goals()).predictions


@pytest.mark.parametrize(
    "text",
    [
        "label,p_normal,p_cancer\nnormal,0.75,0.25\ncancer,0.1,0.9\n",
        "Results;;\n\nTruth;P_CANCER;P_Normal\nnormal ;0,25;0,75\n;;\ncancer;0,9;0,1\n",
        "y_true\tprobability\nnormal\t25%\ncancer\t90 %\n",
        'label,p_normal\nnormal,"0,75"\ncancer,1e-1\n,0.5\n',
        "label,cancer,normal\nnormal,.25,.75\ncancer,.9,.1\n",
    ],
)
def test_predictions_as_people_save_them(text, tmp_path):
    p = read(tmp_path, text)
    assert p.class_names == ("cancer", "normal") and p.labels.tolist() == [1, 0]
    np.testing.assert_allclose(p.probabilities[:, 0], [0.25, 0.9])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,p_a,p_b\na,-1.2,3\n", "line 2.*Logits"),
        ("label,p_a,p_b\na,0.5,0.5\nb,0.9,0.9\n", "line 3.*sum to 1.8"),
        ("label,p_a,p_b\nc,0.5,0.5\n", "'c' is not one of the classes"),
        ("label,p_a,p_b\na,,0.5\n", "not a number"),
        ("p_a,p_b\n0.5,0.5\n", "--label-column"),
    ],
)
def test_bad_predictions_name_the_line_and_cause(text, cause, tmp_path):
    with pytest.raises(uq.InputError, match=cause):
        read(tmp_path, text)


def test_a_shared_report_hides_the_identifiers_in_its_audit(tmp_path):
    cases = uq.data.load(lesions(8)[0], [0, 1] * 4, patients=["Secret", "secret", *"bbccdd"])
    p, policy = simulated(8).with_columns(**as_cases(cases).columns), uq.Policy(("0", "1"))
    background = Background(audit=dataclasses.asdict(cases.audit), warnings=cases.audit.warnings, images=cases.images)
    assert "Secret" in str(cases.audit)
    compose(p, policy.apply(p), policy, background, tmp_path, shown=Shown.NOTHING)
    assert not any(b"Secret" in path.read_bytes() for path in tmp_path.glob("*.*"))
