"""Each public plot draws on the `ax` that it is given, and draws the right numbers."""

import inspect

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from tests.helpers import ROOT, simulated

OF_MEASUREMENTS = {"predicted_against_true", "bland_altman", "coverage_by_range"}
TRIALS = [{"trial": 1, "score": 0.5, "source": "random", "direction": "min", "objective": "nll"}]


@pytest.fixture(scope="module")
def study():
    return uq.Study.load(ROOT / "saved_models" / "idc")


@pytest.fixture(scope="module")
def decisions():
    return uq.Policy.fit(simulated(3000, 1), simulated(3000, 2)).apply(simulated(500, 3))


def new_ax():
    return Figure().subplots()


@pytest.mark.parametrize("name", sorted(set(uq.plots.__all__) - OF_MEASUREMENTS))
def test_a_plot_draws_on_its_ax_and_on_no_other(name, study):
    cases, images = (
        study.policy.apply(study.predictions())[::80],
        np.random.default_rng(0).uniform(0, 255, (99, 4, 4, 3)),
    )
    searched = type("Searched", (), {"trials": TRIALS})
    known = {"results": cases, "images": images[: len(cases)], "pixels": images[0]}
    known["study"] = searched if name == "search" else study
    draw, (ax, other) = getattr(uq.plots, name), Figure().subplots(2)
    assert draw(**{each: known[each] for each in inspect.signature(draw).parameters if each in known}, ax=ax) is ax
    assert (ax.has_data() or ax.child_axes) and not other.has_data() and not ax.figure.legends


def test_the_lines_are_scikit_learns_and_the_star_is_the_rule(decisions):
    top, right = decisions.probabilities.max(axis=1), decisions.probabilities.argmax(axis=1) == decisions.labels
    came_true, stated = calibration_curve(right, top, n_bins=15)
    np.testing.assert_allclose(uq.plots.reliability(decisions, ax=new_ax()).lines[-1].get_data(), (stated, came_true))

    false_rate, true_rate = uq.plots.roc(decisions, ax=new_ax()).lines[0].get_data()
    expected = roc_auc_score(decisions.labels, decisions.probabilities[:, 1])
    assert np.trapezoid(true_rate, false_rate) == pytest.approx(expected)

    curve, star = uq.plots.risk_coverage(decisions, ax=new_ax()).lines
    wrong = decisions.prediction != decisions.labels
    assert curve.get_xydata()[-1] == pytest.approx([1, wrong.mean()])
    assert star.get_xydata()[0] == pytest.approx([1 - decisions.refer.mean(), wrong[~decisions.refer].mean()])


def test_a_plot_makes_its_own_figure_or_says_why_it_cannot(decisions):
    matplotlib.use("agg")
    from matplotlib import pyplot

    pyplot.close("all")
    for draw, cause in (
        (lambda: uq.plots.uncertainty(decisions, "aleatory"), "These have .*'aleatoric'"),
        (lambda: uq.plots.gallery(decisions, np.zeros((3, 4, 4, 3))), "500 results, and 3 pictures"),
        (lambda: uq.plots.roc(decisions[decisions.labels == 0]), "some do not"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            draw()
    assert not pyplot.get_fignums() and uq.plots.reliability(decisions).figure.number in pyplot.get_fignums()
    pyplot.close("all")
