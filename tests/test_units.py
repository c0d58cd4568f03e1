"""One decision for each patient, lesion or examination."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import tfp_uq as uq
from tests.helpers import changed, lesions, read_csv, save
from tfp_uq.data.units import with_units
from tfp_uq.policy.steps.units import Units
from tfp_uq.tasks import Roles, task_for

QUICKLY = ["--model", "compact-cnn", "--epochs", 4, "--batch-size", 16, "--width", 0.25, "--draws", 4]


def views(units, seed, *, all_show_it, each=4):
    """A diseased unit shows it in every image, faintly, or clearly in just one."""
    rng = np.random.default_rng(seed)
    is_ill = np.repeat(rng.random(units) < 0.4, each)
    shows = is_ill if all_show_it else is_ill & (np.arange(units * each) % each == 0)
    strength = 1.2 if all_show_it else 4
    risk = special.expit(strength * (rng.normal(size=len(shows)) + strength * (shows - 0.5)))
    return uq.Predictions.from_probabilities(risk, shows).with_columns(
        lesion=np.repeat([f"{seed}-{at}" for at in range(units)], each)
    )


def pooled(probabilities, labels, units, roles=None, **settings):
    raw = uq.Predictions.from_probabilities(probabilities, labels).with_columns(Lesion=units)
    return Units("lesion", **settings).prepare(raw, task_for(raw.class_names).with_roles(roles or Roles((0,))))


def test_pooling_gives_the_mean_or_the_worst_image():
    given = [0.1, 0.9, 0.5, 0.3], [0, 1, 0, 0], ["a", "b", " A", "b"]
    mean, worst = pooled(*given), pooled(*given, pooling="worst")
    assert mean.probabilities[:, 1] == pytest.approx([0.3, 0.6]) and worst.probabilities[:, 1] == pytest.approx(
        [0.5, 0.9]
    )
    assert {name: list(values) for name, values in mean.columns.items()} == {
        "Lesion": ["a", "b"],
        "images": [2, 2],
        "label": [0, 1],
    }


def test_a_units_label_is_the_most_severe_and_other_conflicts_are_listed():
    even, units = np.full((4, 3), 1 / 3), ["a", "a", "b", "b"]
    assert pooled(even, [0, 2, 1, 0], units).labels.tolist() == [2, 1]
    assert pooled(even, [1, 2, 1, 0], units, Roles.of("012", grades=["2", "0", "1"])).labels.tolist() == [1, 1]
    cases = uq.Predictions.from_probabilities(even, [0, 0, 1, 2]).with_columns(lesion=units)
    with pytest.raises(uq.InputError, match=r"1 units .*\(lesion b\)"):
        uq.Policy.fit(cases, per="lesion", healthy_class="0", keep=1)


@pytest.mark.parametrize(("all_show_it", "pooling"), [(True, "mean"), (False, "worst")])
def test_validation_chooses_the_pooling_and_units_get_the_exact_bound(all_show_it, pooling):
    population, errors = views(5000, 99, all_show_it=all_show_it), []
    for seed in range(12):
        parts = (views(count, 2 * seed + at, all_show_it=all_show_it) for at, count in enumerate((400, 500)))
        policy = uq.Policy.fit(*parts, per="lesion", max_error=0.05)
        decided = policy.apply(population)
        errors.append(uq.evaluation.metrics(decided)["kept_error"])
    assert policy.units.pooling == pooling and policy.bound.exact and policy.bound.cases == 500 and len(decided) == 5000
    assert np.sum(np.array(errors) > 0.05) <= 2 and decided.refer.mean() < 0.7
    assert decided.probabilities[:, 1].mean() == pytest.approx(decided.labels.mean(), abs=0.03)
    assert uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict()))) == policy


def test_more_unfamiliar_images_than_chance_explains_refer_a_unit():
    sizes = np.array([1, 2, 10, 100, 1000])
    independent = Units("lesion").unfamiliar_limits(sizes)
    assert independent[:4].tolist() == (stats.binom.isf(0.05, sizes, 0.02) + 0.5)[:4].tolist()
    clustered = Units("lesion", clustering=0.3).unfamiliar_limits(sizes)
    assert clustered[0] == 0.5 and clustered[-1] > 2 * independent[-1] and (clustered < sizes).all()


def test_units_that_are_empty_or_span_patients_or_parts_are_refused(tmp_path):
    cases = uq.data.load(*lesions(40, side=8)[:2], patients=np.arange(40) // 2)

    def having(**columns):
        return dataclasses.replace(cases, table=cases.table.assign(**columns))

    with pytest.raises(uq.InputError, match="belong to several: L, R"):
        with_units(having(eye=["L", "R"] * 20), "eye")
    with pytest.raises(uq.InputError, match="empty for 1 cases"):
        with_units(having(lesion=["", *map(str, range(39))]), "lesion")
    with pytest.raises(uq.InputError, match="Did you mean 'lesion'"):
        with_units(having(lesion="a"), "leson")
    by_image = dataclasses.replace(cases, table=cases.table.rename(columns={"patient": "lesion"})).split()
    with pytest.raises(uq.InputError, match="lie in several parts"):
        uq.train(by_image, tmp_path, per="lesion")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """80 lesions of three images each. Only the sheet names them."""
    folder, (images, _, _) = tmp_path_factory.mktemp("lesions"), lesions(480)
    rows = []
    for at in range(240):
        is_ill = at // 3 % 2
        save(folder / "images" / f"{at}.png", images[2 * at + is_ill])
        rows.append([f"{at}.png", ("normal", "lesion")[is_ill], f"L{at // 3}", "AB"[at // 6 % 2]])
    pd.DataFrame(rows, columns=["file", "label", "lesion_id", "site"]).to_csv(folder / "sheet.csv", index=False)
    return [folder / "images", "--labels", folder / "sheet.csv"]


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    from tfp_uq.cli import main

    out = tmp_path_factory.mktemp("runs") / "study"
    options = ["--subgroup", "site", "--out", out, *QUICKLY]
    assert not main(list(map(str, ["train", *data, "--per", "lesion_id", "--folds", 1, "--max-error", 0.6, *options])))
    return out


def test_a_study_of_units_reports_and_predicts_units(study, data, tmp_path, cli):
    reported, split = read_csv(study / "report" / "predictions.csv"), read_csv(study / "split.csv")
    assert list(reported)[:3] == ["lesion_id", "images", "prediction"] and "file" not in reported
    assert split.groupby("lesion_id").part.nunique().max() == 1 and set(reported.images) == {"3"}
    summary = json.loads((study / "report" / "metrics.json").read_bytes())["summary"]
    assert summary[0].startswith("On 12 test lesions") and "an exact bound from 12" in summary[-1]

    damaged = data[0] / f"{3 * int(reported.lesion_id[reported.refer == 'false'].iloc[0][1:])}.png"
    content, outputs = damaged.read_bytes(), ["--out", tmp_path / "units.csv", "--images-out", tmp_path / "images.csv"]
    damaged.write_bytes(content[:40])
    try:
        status, printed = cli("predict", study, *data, *outputs, "--worklist", tmp_path / "worklist")
    finally:
        damaged.write_bytes(content)
    units, images = read_csv(tmp_path / "units.csv"), read_csv(tmp_path / "images.csv")
    assert status == 3 and "80 lesions:" in printed and len(images) == 240
    assert list(units) == list(reported)
    again = units.set_index("lesion_id").loc[reported.lesion_id].reset_index()
    is_hit = again.refer_reason.str.startswith("unreadable")
    assert again[is_hit][["images", "refer"]].to_numpy().tolist() == [["3", "true"]]
    np.testing.assert_allclose(
        again.p_lesion[~is_hit].astype(float), reported.p_lesion[~is_hit].astype(float), atol=1e-5
    )
    assert images.refer.tolist() == units.set_index("lesion_id").refer[images.lesion_id].tolist()


def test_images_without_their_units_are_never_decided(study, data, tmp_path, cli):
    status, printed = cli("predict", study, data[0], "--out", tmp_path / "units.csv")
    assert status == 1 and "no column 'lesion_id'" in printed and "--labels" in printed
    with pytest.raises(uq.InputError, match="lesion_id"):
        uq.Study.load(study).decide(lesions(4)[0])


def test_the_other_commands_take_units(study, data, tmp_path, cli):
    for seed in (1, 2):
        views(150, seed, all_show_it=True).to_frame().to_csv(tmp_path / f"{seed}.csv", index=False)
    tables = ["--predictions", tmp_path / "1.csv", "--calibration", tmp_path / "2.csv"]
    for name, command, says in [
        ("outside", ["report", study, "--data", *data, "--subgroup", "site", "--anonymous"], "On 12 outside lesions"),
        (
            "table",
            ["report", *tables, "--per", "lesion", "--max-error", 0.2, "--max-missed", 1],
            "an exact bound from 90",
        ),
        ("explained", ["explain", study, data[0] / "0.png"], "Grad-CAM"),
        (
            "compared",
            ["compare", *data, "--per", "lesion_id", "--folds", 2, "--models", "compact-cnn:none:width=0.1:epochs=1"],
            "",
        ),
    ]:
        status, printed = cli(*command, "--out", tmp_path / name)
        assert status == 0 and says in printed, printed
    assert len(read_csv(next((tmp_path / "compared" / "predictions").iterdir()))) == 80


@pytest.mark.slow
@pytest.mark.parametrize(("pooling", "within"), [("worst", "site")])
def test_the_export_decides_a_unit_as_predict_does(pooling, within, study, data, tmp_path):
    import tensorflow as tf

    opened = uq.Study.load(study)
    policy = uq.Policy.fit(
        *map(opened.predictions, ("validation", "calibration")),
        per="lesion_id",
        within=within,
        max_error=0.8,
    )
    opened.policy = changed(policy, units=dataclasses.replace(policy.units, pooling=pooling))
    served = tf.saved_model.load(str(uq.export(opened, tmp_path).path)).signatures
    files, group = [data[0] / f"{at}.png" for at in (0, 3, 4)], {"group": tf.constant([" a"])} if within else {}
    local = opened.policy.apply(opened.predict(files).with_columns(lesion_id=["L"] * 3, site=["A"] * 3))
    request = tf.constant([file.read_bytes() for file in files])
    answer = served["unit"](image_bytes=request, **group)
    assert answer["probabilities"].numpy() == pytest.approx(local.probabilities, abs=1e-4)
    assert answer["refer_reason"].numpy().tolist() == [local.refer_reason[0].encode()]
    assert served["serving_default"](image_bytes=request)["refer"].numpy().all()
    pixels = np.stack([opened.preprocessing.read(file) for file in files])
    pixels[1, 0, 0] = np.nan
    assert b"NaN" in served["unit_pixels"](pixels=tf.constant(pixels), **group)["refer_reason"].numpy()[0]


@pytest.mark.parametrize("pooling", ["mean", "worst"])
def test_an_unfamiliar_image_has_no_say_in_its_unit(pooling):
    def cases(unfamiliarity):
        raw = uq.Predictions.from_probabilities([0.1, 0.2, 0.3, 0.999]).with_columns(lesion=["L"] * 4)
        return dataclasses.replace(raw, scores={"unfamiliarity": np.array(unfamiliarity, float)})

    policy = uq.Policy(("0", "1"), Roles((0,)), score="decision", threshold=1, unfamiliar_above=1)
    policy = changed(policy, units=Units("lesion", pooling, unfamiliar_above=2))
    for odd in (9, np.nan):
        decided = policy.apply(cases([0, 0, 0, odd]))
        assert not decided.refer[0] and decided.probabilities[0, 1] == pytest.approx(0.2 if pooling == "mean" else 0.3)
    assert policy.apply(cases([9] * 4)).refer[0]
