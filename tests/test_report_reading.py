"""What a reviewer looks for: the opening picture, calibration lines, and a paragraph of methods."""

import json
import re

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit

import tfp_uq as uq
from benchmarks.interval_coverage import POPULATIONS, line_coverage
from tests.helpers import ROOT, simulated
from tfp_uq.evaluation.resampling import calibration_line
from tfp_uq.plots.doubt import apportioned
from tfp_uq.plots.probabilities import smooth_risk
from tfp_uq.plots.style import significant
from tfp_uq.report.opening import thousand


def miscalibrated(count, slope, intercept):
    rng = np.random.default_rng(0)
    odds = rng.normal(-1, 3, count)
    return expit(odds), rng.random(count) < expit(intercept + slope * odds)


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.3, 1.5), (3, -2)])
def test_the_slope_and_intercept_are_statsmodels(slope, intercept):
    stated, events = miscalibrated(2000, slope, intercept)
    line = calibration_line(stated, events, np.arange(2000), 200)
    free = sm.Logit(events, sm.add_constant(logit(stated))).fit(disp=0)
    held = sm.GLM(events, np.ones(2000), sm.families.Binomial(), offset=logit(stated)).fit()
    assert line.value.tolist() == pytest.approx([free.params[1], held.params[0]], rel=0.01, abs=0.003)
    assert line.high.slope == pytest.approx(free.conf_int()[1, 1], rel=0.05) and line.low.slope < free.params[1]


def test_a_slope_is_undefined_where_the_outcomes_are_parted_perfectly():
    line = calibration_line(np.array([0.1, 0.2, 0.7, 0.9]), np.arange(4) > 1, np.arange(4))
    assert line.loc["slope"].isna().all() and line.loc["intercept"].notna().all()


@pytest.mark.parametrize("size", [10, 50, 500])
@pytest.mark.parametrize("name", ["middling, overconfident", "patients, good, a few all wrong"])
def test_their_intervals_cover(name, size):
    cells = line_coverage(POPULATIONS[name], size, 40, units=10_000)
    assert cells.defined.intercept > 30
    assert (cells.too_low + cells.too_high <= stats.binom.ppf(0.999, cells.defined, 0.05)).all()


def test_the_smooth_curve_finds_the_true_risk():
    stated, observed = smooth_risk(*miscalibrated(20_000, 0.5, 0.5))
    assert np.abs(observed - expit(0.5 + 0.5 * logit(stated))).max() < 0.03
    assert smooth_risk(*miscalibrated(30, 1, 0)) is None


def test_the_thousand_counts_each_case_once_and_hides_no_rare_outcome():
    cases = uq.Policy.fit(simulated(3000, 1), simulated(3000, 2)).apply(simulated(3000, 3))
    kept, truth, decided = ~cases.refer, cases.labels, cases.prediction
    expected = [kept & (truth == decided), kept & (truth < decided), kept & (truth > decided), ~kept]
    assert [outcome.cases for outcome in thousand(cases, "images").outcomes] == [rows.sum() for rows in expected]
    assert apportioned(np.array([70_000, 0, 1, 29_999])).tolist() == [699, 0, 1, 300]


def test_a_small_uncertainty_does_not_read_as_none():
    assert [significant(value) for value in (0.00042, 0.256, 0, 3e-9)] == ["0.00042", "0.26", "0", "<0.0001"]


def test_a_report_opens_with_its_name_promise_and_warnings_and_tells_what_was_run(tmp_path):
    study = uq.Study.load(ROOT / "saved_models" / "idc")
    page = study.report(tmp_path).path.read_text("utf-8")
    found = json.loads((tmp_path / "metrics.json").read_bytes())
    opening = ["Study idc", "What happens to 1,000 cases", "With 95% confidence", "Contents"]
    assert sorted(opening, key=page.index) == opening
    assert page.count("h0") >= 1000 and page.count("<figure>") == page.count("How to read it.")
    for section in re.findall(r"<td>Under ([\w ]+)", page):
        assert f"<h2>{section}</h2>" in page
    tested = study.record.flow["test"]
    assert f"{tested['images']:,} images of {tested['patients']} patients for testing" in found["methods"]
    assert "compact-cnn" in found["methods"] and "[" not in found["methods"]
    assert "Each of 5 members" in found["methods"] and "predictions come from one of them" in found["methods"]
    assert np.sum(found["confusion_matrix_kept"]) == round(found["metrics"]["kept"]["value"] * found["cases"])
    top = found["risk_coverage"]["top_probability"]
    assert [top["aurc"], top["aurc_low"], top["aurc_high"]] == pytest.approx(list(found["metrics"]["aurc"].values()))


def test_methods_claim_nothing_that_was_not_done(tmp_path):
    few = simulated(20, 2)
    uq.report.write_report(simulated(200, 3), tmp_path, policy=uq.Policy.fit(simulated(200, 1), few))
    methods = json.loads((tmp_path / "metrics.json").read_bytes())["methods"]
    assert "No referral threshold could be certified at 5%" in methods and "[Describe the model" in methods
    assert "confidence" not in methods and "No patient" not in methods
