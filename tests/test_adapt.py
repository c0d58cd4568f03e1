import dataclasses
import hashlib
import itertools
import json
import math
import re
import shutil

import keras
import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, lesions, read_csv, save
from tfp_uq.data.units import with_units
from tfp_uq.errors import InputError
from tfp_uq.inference.sampler import Sampler
from tfp_uq.layers import curvature
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.models.adapting import from_pixels
from tfp_uq.models.conversion import cross_fitted
from tfp_uq.models.laplace import update as weight_update
from tfp_uq.models.laplace.last_layers import LastLayers, members_of
from tfp_uq.models.laplace.update import Head, Independent
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.policy import fit_policy
from tfp_uq.policy.reach import times_as_many
from tfp_uq.study import format as files
from tfp_uq.tasks import task_for
from tfp_uq.workflows.adapt import adapt
from tfp_uq.workflows.adapt.local_split import split_local

pytestmark = pytest.mark.filterwarnings("ignore::tfp_uq.errors.InputWarning")
TASK = task_for(("a", "b", "c"))
NAMES = np.array(["normal", "lesion"])


def softmax_cases(count, weights, rng):
    features = np.hstack([rng.normal(size=(count, len(weights) - 1)), np.ones((count, 1))])
    return features, (features @ weights + rng.gumbel(size=(count, weights.shape[1]))).argmax(axis=1)


def head_of(prior, features):
    return Head(prior, features[None], np.eye(3), np.zeros(3), True)


def test_from_a_prior_at_zero_the_update_is_ridge_logistic_regression():
    rng = np.random.default_rng(0)
    features, labels = softmax_cases(200, rng.normal(size=(5, 3)), rng)
    head = dataclasses.replace(head_of(Independent(np.zeros((5, 3)), np.full((5, 3), 0.1)), features), has_bias=False)
    weights, _ = weight_update.most_probable(head, np.arange(200), labels, TASK, widening=4)
    peer = LogisticRegression(C=0.4**2, fit_intercept=False, tol=1e-8).fit(features, labels)
    np.testing.assert_allclose(weights, peer.coef_.T, atol=2e-3)


@pytest.mark.parametrize("kind", ["independent", "full", "kronecker"])
def test_the_new_precision_is_the_widened_old_one_plus_the_hessian(kind):
    rng = np.random.default_rng(1)
    old = rng.normal(size=(4, 3))
    features, labels = softmax_cases(60, old, rng)
    if kind == "independent":
        prior = Independent(old, rng.uniform(0.1, 0.5, old.shape))
    else:
        earlier = softmax_cases(80, old, rng)[0]
        blocks = [(earlier, TASK.link.curvature(earlier @ old))]
        prior = curvature.Gaussian(old, getattr(curvature, f"{kind}_curvature")(blocks, old.shape), 2.0)

    def matrix(linear):
        return np.array([linear(unit.reshape(old.shape)).ravel() for unit in np.eye(old.size)])

    weights = old + 0.3
    new = weight_update.posterior_at(head_of(prior, features), weights, np.arange(60), labels, TASK, widening=2)
    p = special.softmax(features @ weights, axis=1)
    hessian = sum(np.kron(np.outer(x, x), np.diag(q) - np.outer(q, q)) for x, q in zip(features, p, strict=True))
    root = 2 * matrix(prior.deviation)
    np.testing.assert_allclose(matrix(new.precision_times), np.linalg.inv(root @ root) + hessian, atol=1e-6)


@pytest.mark.parametrize("count", [20, 700])
def test_a_wide_layer_of_two_classes_has_the_exact_precision_with_few_cases_or_many(count):
    rng = np.random.default_rng(4)
    weights, direction = rng.normal(0, 0.05, (2, 600, 2))
    features, labels = softmax_cases(count, weights, rng)
    head = Head(Independent(weights, np.full((600, 2), 0.5)), features[None], np.eye(2), np.zeros(2), True)
    new = weight_update.posterior_at(head, weights, np.arange(count), labels, task_for(("a", "b")), widening=1)
    p, moved = special.softmax(features @ weights, axis=1), features @ direction
    expected = 4 * direction + features.T @ (p * (moved - (p * moved).sum(axis=1, keepdims=True)))
    np.testing.assert_allclose(new.precision_times(direction), expected, atol=1e-6)
    assert new.curvature.rows.shape == (600, min(count, 600))


def test_a_narrow_prior_is_widened_only_where_the_site_differs():
    rng = np.random.default_rng(2)
    old = rng.normal(size=(11, 3))
    prior, distance = Independent(old, np.full(old.shape, 1e-4)), {}
    for site, truth in {"same": old, "other": old + rng.normal(size=old.shape)}.items():
        features, labels = softmax_cases(900, truth, rng)
        update = weight_update.best_update(
            [head_of(prior, features)], [np.arange(600)], np.arange(600, 900), labels, TASK
        )
        gaps = (
            special.softmax(features @ w, axis=1) - special.softmax(features @ truth, axis=1)
            for w in (old, update.posteriors[0].mean)
        )
        distance[site] = [np.abs(gap).mean() for gap in gaps] + [update.widening]
    assert distance["same"][1] < 0.025 and distance["other"][1] < distance["other"][0] / 3
    assert distance["other"][2] >= 4 * distance["same"][2]


def test_draws_of_the_update_stay_useful_where_the_cases_are_separable_and_the_features_noisy():
    rng = np.random.default_rng(3)
    labels = np.arange(300) % 3
    clean = np.hstack([np.eye(3)[labels], 0.3 * np.eye(3)[labels], rng.normal(size=(300, 30)), np.ones((300, 1))])
    clean[:, :3] += rng.normal(0, 0.3, (300, 3))  # so the next three look better, but the body's noise drowns them

    def noisy(draws):
        return clean + rng.normal(0, 2, (draws, *clean.shape)) * np.isin(np.arange(37), (3, 4, 5))

    def reliance_on_the_drowned(features):
        head = Head(Independent(np.zeros((37, 3)), np.full((37, 3), 0.01)), features, np.eye(3), np.zeros(3), True)
        weights, _ = weight_update.most_probable(head, np.arange(150), labels, TASK, widening=1024)
        return head, np.linalg.norm(weights[3:6]) / np.linalg.norm(weights[:3])

    head, reliance = reliance_on_the_drowned(noisy(4))
    assert reliance < reliance_on_the_drowned(clean[None])[1] / 2
    (posterior,), _ = weight_update.best_update([head], [np.arange(150)], np.arange(150, 200), labels, TASK)
    drawn = [each @ (posterior.mean + posterior.deviation(rng.normal(size=(37, 3)))) for each in noisy(30)]
    assert (special.softmax(drawn, axis=-1).mean(axis=0).argmax(axis=1) == labels)[200:].mean() > 0.85


def site_with_error(rng, count, surest, each=1):
    """The error grows from `surest` to 40% with the doubt. A patient's images are all alike."""
    doubt = np.repeat(rng.random(count), each)
    wrong = np.repeat(rng.random(count), each) < surest + (0.4 - surest) * doubt**4
    logits = np.stack([5 - 4 * doubt, 0 * doubt, 0 * doubt], -1)[None]
    names = np.repeat(rng.integers(1 << 60, size=count).astype(str), each)
    return uq.Predictions(logits, columns={"label": wrong.astype(int), "patient": names})


def factor_for(rng, count, surest, each=1):
    return times_as_many(
        uq.Policy(("0", "1", "2")).apply(site_with_error(rng, count, surest, each)), "decision", Goals(max_missed=1)
    )


@pytest.mark.parametrize(("count", "surest"), [(40, 0.0), (100, 0.015), (300, 0.03)])
def test_the_patients_said_to_be_needed_certify_about_half_of_the_time(count, surest):
    rng, goals = np.random.default_rng(0), Goals(score="decision", max_missed=1)

    def certifies(patients):
        validation, calibration = (site_with_error(rng, size, surest) for size in (patients * 15 // 65, patients))
        return fit_policy(validation, calibration, None, goals).threshold is not None

    factors = np.array([factor_for(rng, count, surest) for _ in range(120)])
    outcomes = [certifies(min(round(count * factor), 3000)) for factor in factors[np.isfinite(factors)]]
    assert np.isinf(factors).mean() < 0.05 and len(outcomes) >= 30
    assert 0.3 < np.mean(outcomes) < 0.8


def test_no_number_does_where_the_surest_cases_err_and_more_images_of_a_patient_do_not_count():
    rng = np.random.default_rng(0)
    assert np.mean([math.isinf(factor_for(rng, 400, 0.25)) for _ in range(20)]) >= 0.9
    one, four = (factor_for(np.random.default_rng(3), 60, 0.0, each) for each in (1, 4))
    assert math.isfinite(one) and four == pytest.approx(one, rel=0.25)


def site(seed, patients=40, inverted=False, **options):
    """At the other site, lesions are paler than their ground instead of darker."""
    images, labels, _ = lesions(patients * 4, seed=seed)
    images = np.where(images < (140, 95, 120), 255, images).astype(np.uint8) if inverted else images
    owners = [f"s{seed}-{at // 4}" for at in range(len(labels))]
    return uq.data.load(images, NAMES[labels], patients=owners, **options)


def network(dropout=False, units=2, activation=None):
    """Its features are each channel's highest and lowest value, and it knows only dark lesions."""
    pixels = keras.Input((16, 16, 3))
    x = keras.layers.Rescaling(1 / 64, -2.5)(pixels)
    x = keras.layers.Concatenate()([keras.layers.GlobalMaxPooling2D()(each) for each in (x, -x)])
    x = uq.layers.MonteCarloDropout(0.01)(x) if dropout else x
    model = keras.Model(pixels, keras.layers.Dense(units, activation)(x))
    dark = np.array([[-0.05, -0.05, -0.05, 1, 1, 1, -2.6]]).T
    weights = -dark if units == 1 else np.hstack([dark, -dark])
    model.layers[-1].set_weights([weights[:-1], weights[-1]])
    return model


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return uq.Study.from_model(network(), site(0).split(), tmp_path_factory.mktemp("plain") / "study", max_error=0.2)


def checksums(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_adapting_earns_the_promise_back_on_local_cases_alone(plain, tmp_path):
    stored, local = checksums(plain.path), site(1, 60, inverted=True)
    adapt(plain, local, tmp_path / "new")
    new = uq.Study.load(tmp_path / "new")
    assert checksums(plain.path) == stored

    later = site(2, inverted=True)
    before, after = plain.decide(later), new.decide(later)
    assert before.wrong.mean() > 0.3 and after.wrong.mean() < 0.1
    assert after.unfamiliar.mean() < 0.2 < before.unfamiliar.mean()
    assert new.policy.bound.folds == 5 and after.wrong[~after.refer].mean() <= new.policy.bound.upper <= 0.2

    patients = [set(new.predictions(part).columns["patient"]) for part in ("validation", "calibration", "test")]
    assert sum(map(len, patients)) == 60 and set.union(*patients) == set(local.patients)
    test = local[np.isin(local.patients, list(patients[-1]))]
    reported = json.loads((new.path / "report" / "metrics.json").read_bytes())
    facts = reported["facts"] | dict(sentence.split(": ", 1) for sentence in reported["summary"][-2:])
    for topic, study in (("Before adapting", plain), ("After adapting", new)):
        assert f"right in {1 - study.decide(test).wrong.mean():.1%}" in facts[topic]
    assert "had no posterior" in facts["Adaptation"]
    for name in ("seen/patient", "seen/digest"):
        assert set(plain.arrays[name]) < set(new.arrays[name])
    assert not np.isin(files.hashes(patients[-1]), new.arrays["seen/patient"]).any()


def test_a_study_of_units_adapts_and_selects_by_unit(plain, tmp_path):
    def by_lesion(cases):
        lesion = cases.patients + cases.labels.astype(str).astype(object)
        scanner = np.repeat(["a", "b"], len(cases) // 2)
        return dataclasses.replace(
            cases, table=cases.table.drop(columns="patient").assign(lesion=lesion, scanner=scanner)
        )

    local = by_lesion(site(1, 60, inverted=True))
    with pytest.raises(InputError, match="the same units"):
        plain.adapt(local, tmp_path / "new", per="lesion")
    split = with_units(by_lesion(site(0)), "lesion").split()
    old = uq.Study.from_model(network(), split, tmp_path / "old", per="lesion", max_error=0.2)
    new = old.adapt(local, tmp_path / "new", within="scanner")
    assert len(new.policy.groups) == 2 and "On 24 held-out local cases" in new.record.account.facts["Before adapting"]
    sheet = new.select(by_lesion(site(2, 10)), 12)
    assert set(sheet[sheet.selected_as == "random"].lesion.value_counts()) == {2}


def test_a_member_learns_nothing_from_the_cases_that_certify_it_or_are_reported(plain):
    local = split_local(plain, site(1), 5, seed=0)
    patients = local.cases.patients
    for fold in range(5):
        apart = np.concatenate([np.flatnonzero(local.fold_of == fold), local.rows("validation", "test")])
        assert not set(patients[local.training_rows(fold)]) & set(patients[apart])
        assert len(local.training_rows(fold)) + len(apart) == len(patients)


def test_chosen_rows_and_what_the_study_has_seen_only_train(plain):
    local = site(1)
    trained = sorted(set(plain.predictions("train").columns["patient"]))[0]
    table = local.table.assign(**{"Selected As": "random"})
    table.loc[[0, 40], "Selected As"] = " Chosen"  # the other images of their patients say random
    table.loc[8:11, "patient"] = trained.upper()
    table.loc[12, "digest"] = plain.predictions("validation").columns["digest"][0]
    for seed in range(3):
        divided = split_local(plain, dataclasses.replace(local, table=table), 5, seed)
        only_train = (divided.fold_of < 0) & (divided.cases.table.part == "train")
        assert np.flatnonzero(only_train).tolist() == [*range(4), *range(8, 16), *range(40, 44)]
    assert "seen 8 of these cases" in divided.cautions[0] and divided.judging == 36
    with pytest.raises(InputError, match="not choosen"):
        split_local(plain, dataclasses.replace(local, table=table.replace(" Chosen", "choosen")), 5, 0)


def test_what_cannot_work_is_refused_and_nothing_is_written(plain, tmp_path, cli):
    (tmp_path / "link").symlink_to(plain.path)
    for out in (plain.path, plain.path / "local", tmp_path / "link" / "report"):
        status, printed = cli("adapt", plain.path, tmp_path, "--out", out, "--overwrite")
        assert status == 1 and "must be a folder outside it" in printed
    with pytest.raises(InputError, match=r"Too few patients \(6\).*has seen"):
        adapt(plain, site(0), tmp_path / "new")
    with pytest.raises(InputError, match="Did you mean 'max_error'"):
        adapt(plain, site(1), tmp_path / "new", max_eror=0.1)
    assert not (tmp_path / "new").exists() and not (plain.path / "local").exists()


def kinds():
    images = site(0).images()
    return {
        "sigmoid": lambda: network(units=1, activation="sigmoid"),
        "dropout": lambda: network(dropout=True),
        "variational": lambda: uq.models.to_bayesian(network(), num_examples=100),
        "laplace": lambda: uq.models.to_laplace(network(), images),
        "ensemble": lambda: uq.models.ensemble([network(), network(), network()]),
        "cross-fitted": lambda: cross_fitted([network(dropout=True) for _ in range(2)]),
    }


@pytest.mark.parametrize("kind", ["sigmoid", "dropout", "variational", "laplace", "ensemble", "cross-fitted"])
def test_only_the_last_layer_of_any_model_is_replaced(kind, tmp_path):
    cases, task = site(1, 10, inverted=True), task_for(("lesion", "normal"))
    images, rows = cases.images(), np.arange(len(cases))
    model = from_pixels(kinds()[kind](), (16, 16, 3))
    for _ in range(2):  # an adapted model can be adapted again
        layers = LastLayers(model)
        heads = layers.heads(images.__getitem__, len(images)) * (3 if len(layers.each) == 1 else 1)
        fits = [
            weight_update.most_probable(head, rows[at:], cases.labels, task, 64)[0] for at, head in enumerate(heads)
        ]
        model = layers.replaced(
            [weight_update.posterior_at(h, w, rows, cases.labels, task, 64) for h, w in zip(heads, fits, strict=True)]
        )
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    for member, head, weights, last in zip(members_of(model), heads, fits, itertools.cycle(layers.each)):
        noiseless = dataclasses.replace(head, features=last.features(images)[None])
        expected = special.softmax(noiseless.logits(weights, rows)[0], axis=1)
        actual = special.softmax(member(images), axis=1)
        assert len(head.features) == (4 if kind in ("dropout", "cross-fitted") else 1)
        assert len(members_of(model)) == len(heads) and np.allclose(actual, expected, atol=1e-4)
        assert (actual.argmax(axis=1) == cases.labels).mean() > 0.9
    graph = Sampler(model, 12, 0).graph
    assert sum(isinstance(step.operation, DenseLaplace) for step in graph.tail) == len(heads)
    bodies = [step for step in graph.trunk if isinstance(step.operation, keras.layers.Concatenate)]
    assert len(bodies) == {"ensemble": 3, "cross-fitted": 2}.get(kind, 1)


@pytest.mark.slow
def test_a_frozen_trunk_runs_once_for_each_image_and_is_stored_once(preset, tmp_path, monkeypatch):
    old = uq.train(site(0, 20), tmp_path / "old", model=preset, epochs=1, folds=2, draws=4)
    monkeypatch.setattr("tfp_uq.workflows.making.shifted_predictions", lambda *_: {})
    through_trunk, call = [], Sampler.__call__

    def counting(sampler, images, **options):
        through_trunk.append(len(images) * (images.ndim == 4))
        return call(sampler, images, **options)

    monkeypatch.setattr(Sampler, "__call__", counting)
    local = site(3, 20, inverted=True)
    adapt(old, local, tmp_path / "new")
    # The image that identifies the trunk, and then one batch, filled up to its fixed length.
    assert [count for count in through_trunk if count] == [1, 204] and len(local) == 80
    new = uq.Study.load(tmp_path / "new")
    for ours, theirs in zip(*(study.model.get_layer("trunk").get_weights() for study in (new, old)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert [layer.name for layer in new.model.layers[:2]] == ["pixels", "trunk"] and len(new.model.layers) == 3
    stored = new.predictions("test")
    again = new.predict(local[np.isin(local.patients, stored.columns["patient"])])
    np.testing.assert_allclose(again.probabilities, stored.probabilities, atol=1e-3)


def test_a_first_release_study_adapts_to_few_cases_of_one_class_and_says_what_is_lacking(tmp_path, cli):
    old = uq.Study.load(shutil.copytree(FIXTURE_STUDY, tmp_path / "old"))
    for at, image in enumerate(lesions(60, seed=5)[0][::2]):
        save(tmp_path / "local" / old.class_names[1] / f"{at}.png", image)
    status, printed = cli("adapt", old.path, tmp_path / "local", "--out", tmp_path / "new", "--max-error", "2%")
    assert status == 0, printed
    assert f"No local case is of class {old.class_names[0]}" in printed and "Before adapting: On 6 held-out" in printed
    assert re.search(r"lowest target that can be certified is \d", printed)
    assert re.search(r"about \d+ more cases|cannot tell how many more cases", printed)
    assert set(read_csv(tmp_path / "new" / "split.csv").part) == {"train", "validation", "calibration", "test"}
