"""A label that is a number: its reading, its distribution, its intervals and its bound."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

import tfp_uq as uq
from benchmarks import measurements
from tests.helpers import read_csv, save
from tfp_uq.decisions import all_referred
from tfp_uq.errors import InputError
from tfp_uq.policy.steps.intervals import Intervals, conformal_quantile
from tfp_uq.policy.wording import caveat, promise
from tfp_uq.tasks import task_for

TASK = task_for(kind="measurement")
USUAL = ["61", "47", "55.5", "70"]


def predictions(count, seed, noise=4.0, draws=1):
    rng = np.random.default_rng(seed)
    means, hardness = rng.normal(100, 10, count), rng.normal(0, 0.4, count)
    logits = np.stack([means, hardness], axis=-1) + rng.normal(0, 0.1, (draws, count, 2))
    labels = means + noise * np.exp(hardness) * rng.normal(size=count)
    return uq.Predictions(logits, columns={"label": labels}, task=TASK)


def covered(cases):
    return (cases.low <= cases.labels) & (cases.labels <= cases.high)


@pytest.fixture
def load(tmp_path):
    def from_cells(cells, **options):
        (tmp_path / "cases").mkdir(exist_ok=True)
        for row in range(len(cells)):
            np.save(tmp_path / "cases" / f"c{row}.npy", np.random.default_rng(row).normal(size=8))
        (tmp_path / "sheet.csv").write_text(
            "file;age\n" + "".join(f"c{row};{cell}\n" for row, cell in enumerate(cells))
        )
        return uq.data.load(tmp_path / "cases", tmp_path / "sheet.csv", **{"continuous": True} | options)

    return from_cells


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1,5", "", "-2,25", "n/a", "7", "-", "1.050,5"], [1.5, -2.25, 7, 1050.5]),
        (["34.125", "35.250", "33.000"], [34.125, 35.25, 33]),
        (["55%", "60 %", "47.5"], [55, 60, 47.5]),
        (["-1", "0", "1", "2e0", "unknown"], [-1, 0, 1, 2]),
    ],
)
def test_numbers_are_read_as_they_are_meant(load, cells, labels):
    cases = load(cells)
    assert cases.labels.tolist() == labels and len(cases.audit.skipped) == len(cells) - len(labels)
    assert "'age'" in repr(cases) and "Classes" not in str(cases.audit)


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        ([*USUAL, "<5"], "row 6: '<5'"),
        (["90+", *USUAL], r"row 2: '90\+'"),
        ([*USUAL, "62 years"], "row 6"),
        ([*USUAL, "inf"], "row 6"),
        (["950", "1,050", "990"], "could be 1050 or 1.05"),
        (["55%", "60%", "0.5"], "may be a fraction"),
        ([*USUAL, "999"], "--unknown-label=999"),
        (["0", "1", "1"], "leave out --continuous"),
    ],
)
def test_what_is_no_measurement_is_refused(load, cells, says):
    with pytest.raises(InputError, match=says):
        load(cells)


def test_a_code_is_left_out_or_kept_as_told_and_classes_name_the_option(load):
    assert load([*USUAL, "999.0"], unknown_labels="999").labels.max() == 70
    assert load([*USUAL, "999"], keep_labels="999").labels.max() == 999
    with pytest.raises(InputError, match="--continuous"):
        load([f"{at}.5" for at in range(12)], continuous=False, label_column=["age"])


def test_class_weights_are_refused_before_any_work(load, tmp_path):
    cases = load(USUAL * 10)
    with pytest.raises(InputError, match="--class-weights is for classes"):
        uq.train(cases, tmp_path / "study", model="linear", class_weights=True, folds=1)
    assert not (tmp_path / "study").exists()


def test_the_split_spreads_the_range_and_a_restated_label_is_no_covariate():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(400, 8)), rng.exponential(size=400)
    split = uq.data.load(vectors, labels, continuous=True).split()
    assert all(abs(np.mean(part.labels > np.quantile(labels, 0.8)) - 0.2) < 0.03 for part in split)
    with pytest.raises(InputError, match="the label under another name"):
        uq.data.load(vectors, labels, continuous=True, covariates=pd.DataFrame({"months": 12 * labels}))


def test_batches_hold_the_covariates_and_the_labels_fractions():
    rng = np.random.default_rng(0)
    columns = pd.DataFrame({"weight": rng.normal(70, 9, 40)})
    test = uq.data.load(rng.normal(size=(40, 8)), rng.random(40), continuous=True, covariates=columns).split().test
    cases, labels = next(iter(test.batches(64)))
    np.testing.assert_allclose(cases, test.images())
    np.testing.assert_allclose(labels, test.labels, rtol=1e-6)


def test_the_loss_its_slopes_and_its_curvature_are_the_logistic_distributions():
    rng, link = np.random.default_rng(0), TASK.link
    logits = np.tile([3.0, 0.7], (50_000, 1))
    truth = stats.logistic(3, np.exp(0.7) * 3**0.5 / np.pi)
    labels = truth.rvs(len(logits), random_state=rng)
    losses, slopes = link.likelihood(logits, labels)
    np.testing.assert_allclose(losses, -truth.logpdf(labels))
    np.testing.assert_allclose(uq.models.measurement_loss(labels[:9], np.float32(logits[:9])), losses[:9], rtol=1e-5)
    by_steps = optimize.approx_fprime(logits[0], lambda at: link.likelihood(at[None], labels[:1])[0][0])
    np.testing.assert_allclose(slopes[0], by_steps, atol=1e-5)
    np.testing.assert_allclose(link.curvature(logits[:1])[0], np.cov(slopes.T), atol=0.03)


def test_the_two_variances_sum_to_that_of_the_mixture_and_metrics_are_scikit_learns():
    raw = predictions(50, 0, draws=6)
    mixture, scores = raw.to_distribution(), uq.evaluation.metrics(raw)
    np.testing.assert_allclose(raw.aleatoric + raw.epistemic, mixture.variance(), rtol=1e-4)
    np.testing.assert_allclose(raw.epistemic, raw.logits[..., 0].var(axis=0))
    means = raw.to_frame().prediction
    assert scores["mae"] == pytest.approx(mean_absolute_error(raw.labels, means))
    assert scores["rmse"] == pytest.approx(root_mean_squared_error(raw.labels, means))
    assert np.isnan(predictions(5, 0).epistemic).all()


def test_the_intervals_of_error_and_bias_hold_their_true_values():
    truth = pd.Series(uq.evaluation.metrics(predictions(100_000, 0)))[["mae", "bias"]]
    found = [uq.evaluation.intervals(predictions(60, seed), resamples=200).loc[truth.index] for seed in range(1, 61)]
    assert (np.mean([(each.low <= truth) & (truth <= each.high) for each in found], axis=0) >= 0.9).all()


@pytest.mark.parametrize(("noise", "by_truth"), [(4, True), (15, False)])
def test_intervals_hold_at_both_ends_and_are_wider_where_it_is_harder(noise, by_truth):
    policy = uq.Policy.fit(predictions(500, 1, noise), predictions(4000, 2, noise))
    cases = policy.apply(raw := predictions(20_000, 3, noise))
    values, inside = cases.labels if by_truth else cases.prediction, covered(cases)
    ends = values < np.quantile(values, 0.1), values > np.quantile(values, 0.9)
    assert policy.step(Intervals).by_truth == by_truth and ("--cover-ends" in str(policy)) != by_truth
    assert 0.89 < inside.mean() < 0.925 and all(inside[rows].mean() > 0.865 for rows in ends)
    assert stats.spearmanr(cases.high - cases.low, raw.logits[0, :, 1])[0] > 0.85
    assert ((cases.low <= cases.prediction) & (cases.prediction <= cases.high)).all()


def test_a_weak_models_intervals_cover_the_true_ends_when_asked():
    parts, new = (predictions(500, 1, 15), predictions(4000, 2, 15)), predictions(20_000, 3, 15)
    lowest = new.labels < np.quantile(new.labels, 0.1)
    usual, asked = (covered(uq.Policy.fit(*parts, cover_ends=each).apply(new))[lowest].mean() for each in (None, True))
    assert usual < 0.75 and asked > 0.865


def test_intervals_from_single_members_cover_for_their_mean():
    def of_members(count, seed, members):
        """Five members err by themselves in the mean and in the spread. Each case meets `members` of them."""
        raw, rng = predictions(count, seed), np.random.default_rng([seed, 1])
        logits = raw.logits + rng.normal(0, [1.0, 0.2], (members, count, 2)) + [0, np.log(4)]
        folds = {"held_out_by": np.arange(count) % 5} if members == 1 else {}
        return uq.Predictions(logits, raw.class_names, {**raw.columns, **folds})

    policy = uq.Policy.fit(of_members(500, 1, 5), of_members(8000, 2, 1), cover_ends=False)
    assert 0.895 < covered(policy.apply(of_members(20_000, 3, 5))).mean() < 0.93 and "approximate" in str(policy)


def test_the_quantile_counts_patients_however_many_cases_they_have():
    scores = np.arange(1.0, 20)
    assert conformal_quantile(scores, np.arange(19), 0.9) == 18  # the usual rank
    assert conformal_quantile(np.append(scores, [1] * 500), np.append(np.arange(19), [0] * 500), 0.9) == 18
    assert conformal_quantile(np.append(scores, [19] * 500), np.append(np.arange(19), [18] * 500), 0.9) == 19
    assert conformal_quantile(np.arange(800.0), np.arange(800) % 8, 0.9) == np.inf
    policy = uq.Policy.fit(predictions(50, 0), predictions(8, 1))
    assert "at least 9 calibration patients" in caveat(policy) and policy.apply(predictions(3, 2)).low is None


def test_without_a_tolerance_only_unfamiliar_cases_are_referred_and_theirs_is_the_usual_range():
    def scored(raw):
        return uq.Predictions(raw.logits, raw.class_names, raw.columns, {"unfamiliarity": np.linspace(0, 1, len(raw))})

    parts = scored(predictions(500, 1)), scored(predictions(2000, 2))
    policy = uq.Policy.fit(*parts)
    cases = policy.apply(scored(predictions(1000, 3)))
    assert promise(policy) is None and (cases.refer == cases.unfamiliar).all() and cases.refer.any()
    for opened in (cases[cases.refer], all_referred(cases, "drift")):
        assert opened.low.max() < 83 and opened.high.min() > 117
    suggested = uq.Policy.fit(*parts, tolerance=policy.roles.tolerance)
    assert "95% confidence" in promise(suggested) and suggested.apply(scored(predictions(500, 4))).refer.mean() < 0.2


def test_a_model_in_another_unit_is_corrected_and_says_so():
    def shrunk(raw):
        return uq.Predictions(raw.logits / [100, 1], raw.class_names, raw.columns)

    policy, new = uq.Policy.fit(shrunk(predictions(200, 1)), shrunk(predictions(500, 2))), predictions(500, 3)
    assert "corrected to" in caveat(policy) and caveat(uq.Policy.fit(predictions(200, 1), predictions(500, 2))) is None
    assert np.abs(policy.apply(shrunk(new)).prediction - new.logits[0, :, 0]).mean() < 1


@pytest.mark.parametrize(
    "goals",
    [
        {"max_error": 0.1},
        {"within": "site"},
        {"tolerance": 0},
        {"tolerance": np.nan},
        {"max_missed": 0.1},
        {"grades": "0,1"},
    ],
)
def test_a_goal_that_cannot_apply_is_refused(goals):
    with pytest.raises(InputError, match="--" + next(iter(goals)).replace("_", "-")):
        uq.Policy.fit(predictions(20, 1), predictions(20, 2), **goals)


def test_a_verdict_is_a_plain_number():
    assert [TASK.coding.verdict([text]) for text in ("62", " 0,5", "-1.250", "55%")] == ["62", "0.5", "-1.25", "55"]
    for text in ("", "<5", "1,050", "nan"):
        with pytest.raises(InputError):
            TASK.coding.verdict([text])


@pytest.mark.slow
@pytest.mark.parametrize("noise", measurements.NOISES)
def test_the_bound_seldom_fails_with_heavy_tails_and_several_cases_each(noise):
    certified, failed, *coverage = measurements.simulated(noise, 8, 60)
    assert certified > 0.05 and failed <= 0.1 and min(coverage) > 0.885


def brightness(count, seed=0):
    """Images whose brightness, in thousands, is the label. The dark ones' labels are noisier."""
    rng = np.random.default_rng(seed)
    levels = rng.uniform(60, 190, count)
    images = (levels[:, None, None, None] + rng.normal(0, 12, (count, 8, 8, 3))).clip(0, 255).astype(np.uint8)
    return images, 1000 * (levels + rng.normal(size=count) * np.where(levels < 125, 12, 3))


@pytest.mark.slow
def test_one_of_our_networks_learns_the_number_and_its_spread_with_stock_fit(tmp_path):
    split = uq.data.load(*brightness(1500), continuous=True).split()
    model = uq.models.measuring(uq.models.compact_cnn((8, 8, 3), 2, num_examples=900, width=0.25), split.train.labels)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, 870)), uq.models.measurement_loss)
    metrics = uq.callbacks.UncertaintyMetrics(split.validation)
    logs = model.fit(split.train.batches(32), epochs=30, shuffle=False, verbose=0, callbacks=[metrics]).history
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    raw = uq.predict(model, split.test.images())
    is_dark = split.test.labels < 115_000
    assert logs["val_mae"][-1] < 9000 and np.median(raw.aleatoric[is_dark]) > 2 * np.median(raw.aleatoric[~is_dark])
    study = uq.Study.from_model(model, split, tmp_path / "study", tolerance=30_000)
    assert covered(cases := study.decide(split.test)).mean() > 0.82 and (cases.epistemic > 0).all()
    for format in ("savedmodel", "onnx"):  # each is checked against `predict`
        assert uq.export(study, tmp_path / format, format=format).largest_difference < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "options"), [(".keras", ("--posterior", "laplace")), (".onnx", ("--pixels", "0-255"))]
)
def test_a_users_regressor_is_calibrated_explained_and_adapted(tmp_path, cli, suffix, options):
    def written(name, count, seed):
        images, labels = brightness(count, seed)
        for row, image in enumerate(images):
            save(tmp_path / name / f"{row}.png", image)
        pd.DataFrame({"file": [f"{row}.png" for row in range(count)], "glow": labels}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
        return tmp_path / name, "--labels", tmp_path / f"{name}.csv"

    layers = keras.layers.Conv2D(1, 1, use_bias=False), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)
    model, path, study = (
        keras.Sequential([keras.Input((8, 8, 3)), *layers]),
        tmp_path / f"model{suffix}",
        tmp_path / "study",
    )
    model.set_weights([np.full((1, 1, 3, 1), 1 / 3), np.array([[1000.0]]), np.zeros(1)])
    own = model.predict((test := brightness(60, 1))[0], verbose=0)[:, 0]
    model.save(path) if suffix == ".keras" else model.export(path, format="onnx", verbose=False)
    new = written("new", 60, 1)
    for command in [
        ("calibrate", path, *written("known", 900, 0), "--continuous", "--unseen", *options, "--out", study),
        ("predict", study, *new, "--out", tmp_path / "new-answers.csv", "--worklist", tmp_path / "worklist"),
        ("monitor", study, tmp_path / "new-answers.csv", "--out", tmp_path / "drift"),
        ("report", "--predictions", tmp_path / "new-answers.csv", "--out", tmp_path / "of-table"),
        ("adapt", study, *written("local", 300, 2), "--out", tmp_path / "adapted"),
        *[("explain", study, new[0], "--limit", 2, "--out", tmp_path / "maps")] * (suffix == ".keras"),
    ]:
        status, printed = cli(*command)
        assert status == 0, printed
    table = pd.read_csv(tmp_path / "new-answers.csv")
    table = table.sort_values("file", key=lambda files: files.str.extract(r"(\d+)\.png")[0].astype(int))
    np.testing.assert_allclose(table[["prediction", "label"]], np.column_stack([own, test[1]]), rtol=1e-4)
    widths, is_dark = table.high - table.low, table.prediction < 125_000
    assert (
        table.label.between(table.low, table.high).mean() > 0.8
        and widths[is_dark].median() > 1.5 * widths[~is_dark].median()
    )
    assert table.epistemic.notna().all() == (suffix == ".keras")
    adapted = read_csv(tmp_path / "adapted" / "report" / "predictions.csv")
    assert np.abs(adapted.prediction.astype(float) - adapted.label.astype(float)).mean() < 9000

    with pytest.raises(InputError, match="`--pixels 0-255`"):
        uq.Study.from_model(model, brightness(300), tmp_path / "refused", continuous=True, unseen=True, pixels="0-1")
    classifier = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    with pytest.raises(InputError, match="one linear output"):
        uq.Study.from_model(classifier, test, tmp_path / "refused", continuous=True, unseen=True)


@pytest.mark.slow
def test_tune_and_compare_take_it_and_covariates_are_judged_by_the_whole_study(tmp_path):
    rng = np.random.default_rng(0)
    vectors, weights = rng.normal(size=(500, 8)), rng.normal(70, 10, 500)
    labels = 0.01 * (vectors[:, 0] + weights / 10 + rng.normal(0, 0.3, 500)) - 0.07
    cases = uq.data.load(vectors, labels, continuous=True, covariates=pd.DataFrame({"weight": weights}))
    study = uq.tuning.tune(cases, tmp_path / "study", trials=2, objective="mae", folds=3)
    scores = uq.evaluation.metrics(study.predictions("test"))
    assert scores["mae"] < 0.003 and f"NLL {scores['nll']:.3f}. If" in study.record.account.facts["Covariates"]
    with pytest.raises(InputError, match="one of nll, mae"):
        uq.tuning.tune(cases, tmp_path / "other", objective="auc")
    compared = uq.compare(cases, ["linear", "linear:laplace"], tmp_path / "compared", folds=2, epochs=10)
    assert float(str(compared).splitlines()[2].split()[1]) == pytest.approx(compared.table.mae["linear"], rel=1e-3)
