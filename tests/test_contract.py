"""Every registered input, task and step gives the same answer by every road. A new kind needs only an example here."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_uq as uq
from tests import toys
from tests.helpers import read_csv, save
from tests.served import b64, serving
from tests.volumes import write_nifti
from tfp_uq.cli import main
from tfp_uq.inputs import INPUTS
from tfp_uq.inputs.feeding import stacked
from tfp_uq.policy.steps import STEPS
from tfp_uq.tasks.kinds import TASKS

COUNT, SIDE = 1080, 6
SIGNS = np.array(["a", "b", "c"])
LABELS = {  # from each case's three hidden signs
    "classes": lambda signs: np.where(signs[:, 0] > 0, "lesion", "normal"),
    "grades": lambda signs: np.digitize(signs[:, 0], (-0.5, 0.5)),
    "findings": lambda signs: ["|".join(SIGNS[row]) or "No Finding" for row in signs > 0],
    "triage": lambda signs: np.digitize(signs[:, 0], (-0.5, 0.5)),
    "measurement": lambda signs: (50 + 10 * signs[:, 0]).round(2),
}
WRITERS = {  # a file that shows the signs, and the model to train on such files
    "image": (
        ".png",
        lambda path, values: save(path, np.uint8(128 + 20 * values)),
        ("compact-cnn", "--width", 0.25, "--epochs", 4),
    ),
    "vector": (".npy", lambda path, values: np.save(path, values[:2, :2].ravel()), ("linear", "--epochs", 12)),
    "volume": (
        ".nii",
        lambda path, values: write_nifti(path, np.kron(values, np.ones((2, 2, 4)))),
        ("linear", "--epochs", 4, "--learning-rate", 0.001),
    ),
    "bag": (
        ".npy",
        lambda path, values: np.save(path, values[0, : 2 + int(path.stem) % 5]),
        ("attention", "--epochs", 3),
    ),
    "trace": (".trace", lambda path, values: np.savetxt(path, values[:2, :2].ravel()), ("linear", "--epochs", 12)),
}


@dataclasses.dataclass(frozen=True)
class Example:
    input: str
    task: str
    options: tuple[str, ...] = ()
    signature: str = "serving_default"


EXAMPLES = {
    "images of patches": Example("image", "classes"),
    "grades by site, with covariates": Example(
        "trace",
        "grades",
        ("--grades", "0,1,2", "--tolerance", "1", "--within", "site", "--covariates", "age,smoker"),
        "in_group",
    ),
    "findings": Example("vector", "findings", ("--multi-label", "--rule-out", "0.3")),
    "bags": Example("bag", "classes"),
    "triage of units": Example("volume", "triage", ("--triage", "--per", "visit"), "unit"),
    "a number": Example("vector", "measurement", ("--continuous", "--tolerance", "5")),
}
NUMBER = ("--continuous", "--tolerance", "8.5")
SLOW_EXAMPLES = {
    "a number for images": Example("image", "measurement", NUMBER),
    "a number for bags": Example("bag", "measurement", NUMBER),
    "a number for units": Example("volume", "measurement", (*NUMBER, "--per", "visit"), "unit"),
    "a number by site, with covariates": Example(
        "trace", "measurement", (*NUMBER, "--within", "site", "--covariates", "age,smoker"), "in_group"
    ),
}


def write_cases(folder, example, count, seed):
    """Each visit has two cases with the same signs."""
    rng, rows = np.random.default_rng(seed), np.arange(count)
    signs = np.repeat(rng.normal(size=(count // 2, 3)), 2, axis=0)
    suffix, write, _ = WRITERS[example.input]
    (folder / "cases").mkdir()
    for row, shown in enumerate(signs + rng.normal(0, 0.3, signs.shape)):
        write(folder / "cases" / f"{row:03}{suffix}", (shown + rng.normal(0, 0.3, (SIDE, SIDE, 3))).clip(-6, 6))
    sheet = {
        "file": [f"{row:03}{suffix}" for row in rows],
        "label": LABELS[example.task](signs),
        "patient": [f"P{seed}-{row // 6}" for row in rows],
        "visit": [f"V{seed}-{row // 2}" for row in rows],
        "site": np.where(rows // 6 % 2, "North", "South"),
        "age": np.where(rows % 7, (50 + 5 * signs[:, 0] + rng.normal(0, 5, count)).round(), np.nan),
        "smoker": np.where((rows == 5) & (seed == 1), "pipe", rng.choice(["Never", "NOW", "now", "unknown"], count)),
    }
    places = {"x": rows % 2 * SIDE, "y": rows // 2 % 3 * SIDE} if example.input == "image" else {}
    pd.DataFrame(sheet | places).to_csv(folder / "sheet.csv", index=False)
    return [folder / "cases", "--labels", folder / "sheet.csv"]


def run(*words):
    assert main(list(map(str, words))) == 0


@dataclasses.dataclass
class Made:
    """A study, new cases, and what the command `predict` says of them."""

    example: Example
    path: Path
    trained_on: list
    new: list
    table: pd.DataFrame

    @property
    def study(self):
        return uq.Study.load(self.path)

    @property
    def files(self):
        return sorted(self.new[0].iterdir())

    def check(self, answers, reasons, rows=slice(None)):
        np.testing.assert_allclose(answers, numbers_in(self.table)[rows], rtol=1e-5, atol=1e-4)
        assert list(reasons) == self.table.refer_reason[rows].tolist()


def numbers_in(table):
    """Each class's probability, or a measurement with its interval."""
    return (
        table.filter(regex="^(prediction|low|high)$" if "low" in table else "^p_")
        .replace("", "nan")
        .astype(float)
        .to_numpy()
    )


@pytest.fixture(scope="module", autouse=True)
def with_toys():
    with toys.registered():
        yield


@pytest.fixture(scope="module")
def studies(with_toys, tmp_path_factory):
    @functools.cache
    def make(name):
        example = (EXAMPLES | SLOW_EXAMPLES)[name]
        folder = tmp_path_factory.mktemp("contract")
        data, new = write_cases(folder, example, COUNT, 0), write_cases(tmp_path_factory.mktemp("new"), example, 40, 1)
        quickly = ("--folds", 1, "--augment", "none", "--batch-size", 32, "--learning-rate", 0.02, "--draws", 4)
        options = ("--model", *WRITERS[example.input][2], "--max-error", 0.45)
        options += () if "--continuous" in example.options else ("--max-missed", 0.45)
        run("train", *data, *quickly, *options, *example.options, "--out", folder / "study")
        run("predict", folder / "study", *new, "--out", folder / "new.csv")
        return Made(example, folder / "study", data, new, read_csv(folder / "new.csv"))

    return make


@pytest.fixture(params=[*EXAMPLES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_EXAMPLES)])
def made(request, studies):
    return studies(request.param)


def test_every_registered_kind_has_an_example_that_keeps_some_cases(studies):
    opened = [made.study for made in map(studies, EXAMPLES)]
    policies = [policy for study in opened for policy in (study.policy, study.record.context) if policy]
    assert {rule.kind for study in opened for rule in (study.preprocessing, study.preprocessing.alone)} == set(INPUTS)
    assert {policy.task.kind for policy in policies} == set(TASKS)
    assert {type(step) for policy in policies for step in policy.steps} == set(STEPS)
    assert all("false" in set(made.table.refer) for made in map(studies, EXAMPLES))


def test_a_policy_is_plain_data_and_says_each_steps_sentence(made):
    for policy in filter(None, (made.study.policy, made.study.record.context)):
        assert uq.Policy.from_dict(json.loads(json.dumps(policy.to_dict(), allow_nan=False))) == policy
        assert "Modesty: Logits stop at" in str(policy) and "95% confidence" in str(policy)


def test_the_reopened_study_repeats_its_report(made, tmp_path):
    run("predict", made.path, *made.trained_on, "--out", tmp_path / "all.csv")
    reported, again = read_csv(made.path / "report" / "predictions.csv"), read_csv(tmp_path / "all.csv")
    again = again.set_index(again.iloc[:, 0].map(lambda name: Path(name).name)).loc[reported.iloc[:, 0]]
    np.testing.assert_allclose(numbers_in(again), numbers_in(reported), rtol=1e-5, atol=1e-5)
    for column in ("refer_reason", "label", *["prediction", "prediction_set"] * ("low" not in again)):
        assert again[column].tolist() == reported[column].tolist()


def test_python_agrees_with_the_command_in_any_batch(made):
    study = made.study
    cases = study.load_data(made.new[0], made.new[2])
    decided = study.decide(cases)
    made.check(numbers_in(decided.to_frame()), decided.refer_reason)
    some = study.decide(cases[np.arange(4)])
    made.check(numbers_in(some.to_frame()), some.refer_reason, slice(len(some)))


def test_the_savedmodel_agrees(made, tmp_path):
    study = made.study
    signature = tf.saved_model.load(str(uq.export(study, tmp_path).path)).signatures[made.example.signature]
    spec = study.preprocessing.serving.requests()[0].spec
    rule, sheet = study.preprocessing, pd.read_csv(made.new[2])
    cases = [
        file.read_bytes() if spec.dtype == tf.string else rule.prepare(rule.decode(str(file), ""))
        for file in made.files
    ]
    named = {"group": tf.constant(sheet.site.str.upper())} if study.policy.groups else {}
    named |= {"age": tf.constant(sheet.age, tf.float32), "smoker": tf.constant(sheet.smoker)} if rule.covariates else {}
    requests = [cases[at : at + 2] for at in range(0, len(cases), 2)] if study.policy.units else [cases]
    requests = requests if spec.dtype == tf.string else [stacked(each, rule.alone.shape) for each in requests]
    answers = [signature(**{spec.name: tf.constant(each)}, **named) for each in requests]
    answer = {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}
    assert all(np.isfinite(values).all() for values in answer.values() if values.dtype.kind == "f")
    if "low" in made.table:
        assert answer["has_interval"].all() and "probabilities" not in answer
        return made.check(
            np.column_stack([answer[name] for name in ("prediction", "low", "high")]),
            answer["refer_reason"].astype(str),
        )
    made.check(answer["probabilities"], answer["refer_reason"].astype(str))
    named = answer["prediction"].astype(str).reshape(len(made.table), -1)
    assert ["|".join(filter(None, row)) for row in named] == made.table.prediction.tolist()


def test_the_onnx_file_writes_the_same_table(made, tmp_path):
    pytest.importorskip("tf2onnx")
    run("export", made.path, "--format", "onnx", "--out", tmp_path)
    run("predict", tmp_path / "model.onnx", *made.new, "--out", tmp_path / "new.csv")
    pd.testing.assert_frame_equal(*map(pd.read_csv, (tmp_path / "new.csv", made.path.parent / "new.csv")), atol=1e-3)


def test_the_service_agrees_and_takes_verdicts(made, tmp_path):
    study, sheet = made.study, read_csv(made.new[2])
    sent = ["file", "patient", *study.policy.columns, *(each.name for each in study.preprocessing.covariates)]
    instances = [
        b64(file.read_bytes()) | row for file, row in zip(made.files, sheet[sent].to_dict("records"), strict=True)
    ]
    truth = dict(zip(sheet.visit if study.policy.units else sheet.file, sheet.label, strict=True))
    with serving(study, tmp_path / "store", audit=1) as client:
        *answers, damaged = client.predict(
            [*instances, instances[0] | b64(b"x") | dict.fromkeys(study.policy.columns, "x")]
        )
        assert "gave no answer" in client.judge(client.next(), None)["why"]
        for case in (client.next() for _ in range(3)):
            assert client.judge(case, [own for own in truth[case["name"]].split("|") if own != "No Finding"])["answer"]
        assert client.send(f"/review/cases/{case['id']}/heat/0")[0] == (
            200 if study.preprocessing.has_pictures else 404
        )
        (tmp_path / "cases.csv").write_bytes(client.send("/cases.csv")[1])
    assert damaged["refer"] and not damaged["has_prediction"]
    answers, names = answers[:: len(answers) // len(made.table)], ("prediction", "low", "high")
    numbers = [each.get("probabilities") or [each[name] for name in names] for each in answers]
    made.check(numbers, [each["refer_reason"] for each in answers])
    stored, predicted = (pd.read_csv(path) for path in (tmp_path / "cases.csv", made.path.parent / "new.csv"))
    same = predicted.loc[:, "prediction":"refer_reason"]
    pd.testing.assert_frame_equal(stored[list(same)][:-1].astype(same.dtypes), same, atol=1e-3)
    assert stored.label.count() == 3 and study.monitor(tmp_path / "cases.csv").promise_broken is False


def test_an_unreadable_case_is_referred_and_the_rest_are_decided(made, tmp_path):
    new = write_cases(tmp_path, made.example, 40, 1)
    min(new[0].iterdir()).write_text("damaged")
    assert main(list(map(str, ["predict", made.path, *new, "--out", tmp_path / "new.csv"]))) == 3
    table = read_csv(tmp_path / "new.csv")
    assert table.refer[0] == "true" and table.refer_reason[0].startswith("unreadable")
    made.check(numbers_in(table)[1:], table.refer_reason[1:], slice(1, None))


def test_the_later_commands_take_it(made, tmp_path, cli):
    local = write_cases(tmp_path, made.example, 240, 2)
    for command, says in [
        (("monitor", made.path, *made.new, "--out", tmp_path / "drift"), "No drift"),
        (("report", made.path, "--data", *made.new, "--out", tmp_path / "outside"), "outside"),
        (("select", made.path, *made.new, "--count", 8, "--out", tmp_path / "next.csv"), "next.csv"),
        (("adapt", made.path, *local, "--out", tmp_path / "local"), "Report"),
        (("policy", tmp_path / "local", "--max-error", 0.6), "Kept: "),
    ]:
        status, printed = cli(*command)
        assert status == 0 and says in printed, printed
