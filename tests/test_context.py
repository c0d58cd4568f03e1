"""Deciding a patch among its neighbours."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import ndimage, special

import tfp_uq as uq
from tests.helpers import read_csv, save
from tfp_uq.policy.policy import fit_context_policy
from tfp_uq.policy.steps.context import Context
from tfp_uq.predictions import concatenated
from tfp_uq.tasks import Roles, task_for

TASK = task_for(("0", "1")).with_roles(Roles((0,)))


def tumour_map(rng, side):
    return ndimage.gaussian_filter(rng.normal(size=(side, side)), 4) > 0.02


def slides(count, seed, share=0.15, side=30):
    """Tumours are blobs, and the model sees each patch through noise of its own."""
    rng, parts = np.random.default_rng(seed), []
    for slide in range(count):
        y, x = np.nonzero(rng.random((side, side)) < share)
        labels = tumour_map(rng, side)[y, x]
        risk = special.expit(2 * (rng.normal(size=len(x)) + 2 * labels - 1) - 0.4)
        cases = uq.Predictions.from_probabilities(risk, labels, patients=[f"{seed}-{slide}"] * len(x))
        parts.append(cases.with_columns(x=1 + 50 * x, y=1 + 50 * y))
    return concatenated(parts)


@pytest.fixture(scope="module")
def policies():
    parts = slides(15, 1), slides(120, 2)
    alone = uq.Policy.fit(*parts)
    return alone, fit_context_policy(alone, *parts)


def test_neighbours_are_weighed_as_a_direct_sum_weighs_them():
    cases = slides(1, 0, side=9, share=0.5)
    own, places = np.log(cases.probabilities), np.transpose([cases.columns["x"], cases.columns["y"]]) / 50
    squares, others = np.square(places[:, None] - places).sum(axis=-1), 1 - np.eye(len(cases))
    expected = own
    for weights in (others, others * np.exp(-squares / 32), others * np.exp(-squares / 4.5)):
        expected = (weights @ own + 0.25 * expected) / (weights.sum(axis=1, keepdims=True) + 0.25)
    nearest = Context(50, None, (0, 0, 0, 1), (0, 0), density=0.2).prepare(cases, TASK)
    np.testing.assert_allclose(nearest.logits[0], expected, atol=0.02)


@pytest.mark.parametrize("share", [0.15, 1.0])
def test_context_helps_on_sparse_and_whole_slides_and_its_bound_holds(policies, share):
    new = slides(60 if share < 1 else 20, 3, share)
    alone, together = (uq.evaluation.metrics(policy.apply(new)) for policy in policies)
    assert together["auc"] > alone["auc"] + 0.02 and together["kept"] > alone["kept"] and together["kept_error"] < 0.05
    assert policies[1].context.pitch == 50


def test_it_is_learned_from_validation_labels_alone(policies):
    calibration = slides(120, 2)
    other = fit_context_policy(policies[0], slides(15, 1), calibration.with_columns(label=1 - calibration.labels))
    assert other.context == policies[1].context and other.threshold is None
    assert uq.Policy.from_dict(json.loads(json.dumps(policies[1].to_dict()))) == policies[1]


def test_only_a_patchs_own_slide_counts_in_any_order_and_unit(policies):
    cases, decide = slides(3, 5), policies[1].apply
    expected, order = decide(cases).probabilities, np.random.default_rng(0).permutation(len(cases))
    first = cases.columns["patient"] == "5-0"
    rescaled = cases.with_columns(x=4 * cases.columns["x"] + 7, y=4 * cases.columns["y"], tile_side=[200] * len(cases))
    one_patient = cases.with_columns(Slide=cases.columns["patient"], patient=["p"] * len(cases))
    for rows, same in (
        (first, cases[first]),
        (order, cases[order]),
        (slice(None), rescaled),
        (slice(None), one_patient),
    ):
        np.testing.assert_allclose(decide(same).probabilities, expected[rows], atol=1e-9)


def test_an_unfamiliar_patch_tells_its_neighbours_nothing(policies):
    cases, context = slides(1, 5), dataclasses.replace(policies[1].context, unfamiliar_above=1.0)
    is_odd = np.arange(len(cases)) % 5 == 0
    cases = dataclasses.replace(cases, scores={"unfamiliarity": 9.0 * is_odd})
    np.testing.assert_allclose(
        context.prepare(cases, TASK).logits[:, ~is_odd], context.prepare(cases[~is_odd], TASK).logits
    )


def test_patches_without_usable_places_are_refused(policies):
    cases = slides(2, 5, share=0.5)
    for changed, cause in (
        ({"x": None}, "needs each patch's place"),
        ({"y": ["", *cases.columns["y"][1:]]}, "1 patches lack"),
        ({"patient": ["p"] * len(cases)}, "the same x and y"),
    ):
        with pytest.raises(uq.InputError, match=cause):
            policies[1].apply(cases.with_columns(**changed))


def test_a_study_learns_it_and_uses_it_only_when_asked(tmp_path, cli):
    rng = np.random.default_rng(0)
    for patient in range(24):
        for (y, x), label in np.ndenumerate(tumour_map(rng, 8) ^ (np.arange(8) < patient % 8)):
            pixels = rng.normal(170 + rng.normal(-20 * label, 12), 8, (8, 8, 3)).clip(0, 255).astype(np.uint8)
            save(
                tmp_path
                / "idc"
                / str(patient)
                / str(int(label))
                / f"{patient}_idx5_x{8 * x}_y{8 * y}_class{int(label)}.png",
                pixels,
            )
    study, one = tmp_path / "study", tmp_path / "idc" / "3"
    options = [
        "--epochs",
        2,
        "--width",
        0.25,
        "--draws",
        2,
        "--folds",
        1,
        "--augment",
        "none",
        "--keep",
        0.8,
        "--mpp",
        4,
    ]
    status, printed = cli("train", tmp_path / "idc", "--out", study, "--model", "compact-cnn", *options)
    assert status == 0 and "With slide context" in printed and uq.Study.load(study).preprocessing.mpp == 4, printed
    for name, flags in (("alone", []), ("context", ["--context"])):
        assert cli("predict", study, one, "--out", tmp_path / f"{name}.csv", *flags)[0] == 0
    alone, together = (read_csv(tmp_path / f"{name}.csv") for name in ("alone", "context"))
    opened = uq.Study.load(study)
    assert opened.decide(alone.file[5]).probabilities[0, 1] == pytest.approx(float(alone.p_1[5]), abs=1e-5)
    assert opened.decide(one, context=True).probabilities[:, 1] == pytest.approx(together.p_1.astype(float), abs=1e-5)
    assert not alone.p_1.equals(together.p_1)
    opened.set_policy(keep=0.5)
    assert uq.Study.load(study).record.context.goals.keep == 0.5


def test_context_is_applied_at_the_density_that_it_was_certified_at():
    dense, context = slides(1, 0, side=40, share=1), Context(50, None, (0, 0, 0, 1), (0, 0), density=0.8)
    whole, thinned = (dataclasses.replace(context, density=own).prepare(dense, TASK) for own in (0.8, 0.1))
    assert np.abs(whole.logits - thinned.logits).max() > 0.1
    backwards = dataclasses.replace(context, density=0.1).prepare(dense[::-1], TASK)
    np.testing.assert_allclose(backwards.logits[:, ::-1], thinned.logits, atol=1e-9)
    with pytest.raises(uq.InputError, match="more sparsely"):
        context.prepare(slides(1, 0, side=40, share=0.1), TASK)
