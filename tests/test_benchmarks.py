import dataclasses
import re
import sys

import keras
import numpy as np
import pytest

import tfp_uq as uq
from benchmarks import bound, interval_coverage, measuring, populations, reproducing
from benchmarks.__main__ import main, parse, summaries
from tests.helpers import ROOT, lesions
from tfp_uq.training.recipes import Recipe

SHIPPED = ROOT / "saved_models" / "idc"
README = ROOT / "benchmarks" / "README.md"
TABLE = README.read_text("utf-8").partition("\n## ")[0]
COMMANDS = [command.split() for command in re.findall(r"^\| `([a-z][^`]*)`", TABLE, re.MULTILINE)]


@pytest.fixture
def printed(capsys):
    """Runs a benchmark. Returns its tables' rows, by their first cells."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        rows = (row.split(" | ") for row in re.findall(r"^\| (.*) \|$", capsys.readouterr().out, re.MULTILINE))
        return {first: rest for first, *rest in rows}

    return run


def share(cell):
    return float(cell.partition("%")[0]) / 100


def test_the_list_and_the_readme_name_the_same_benchmarks(capsys):
    main([])
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]}
    assert listed == {name for name, *_ in COMMANDS}
    assert all(summaries().values())
    with pytest.raises(SystemExit, match="no benchmark 'populations'"):
        main(["populations"])


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_each_imports_and_parses_its_options(command, capsys):
    assert parse(*command).main.__module__ == f"benchmarks.{command[0]}"
    with pytest.raises(SystemExit, match="0"):
        parse(command[0], "--help")
    assert f"usage: python -m benchmarks {command[0]}" in capsys.readouterr().out


def test_the_bound_is_seldom_under_the_truth(printed, monkeypatch):
    name = "Patient effects of 0.5 on the logit"
    monkeypatch.setattr(bound, "POPULATIONS", {name: populations.POPULATIONS[name]})
    monkeypatch.setattr(bound, "PATIENTS", (100,))
    cells = printed("bound", "--runs", 2)[name]
    assert len(cells) == 4 and max(map(share, cells)) <= 0.1


def test_the_simulation_notices_a_false_promise():
    rng = np.random.default_rng(0)
    population = populations.predictions(populations.POPULATIONS["Patient effects of 0.5 on the logit"], rng, 1000)
    policy = uq.Policy.fit(*(populations.drawn(population, rng, *part) for part in ((50, "v"), (400, "c"))))
    keeping_all = dataclasses.replace(policy.referral, threshold=np.inf)
    lax = policy.with_steps([keeping_all if step is policy.referral else step for step in policy.steps])
    assert policy.threshold is not None
    assert not populations.is_broken(policy, population) and populations.is_broken(lax, population)


def test_the_shipped_study_keeps_its_promise_and_some_cases(printed):
    _, certified, kept, broken = printed("promise", SHIPPED, "--runs", 2)["idc"]
    assert share(certified) > 0 and 0 < share(kept) < 1 and share(broken) == 0


def test_another_mix_raises_more_alarms_than_the_same_one(printed):
    rows = printed("drift", SHIPPED, "--samples", 2)
    same = rows["A random half of the held-out patients, against the rest"]
    assert share(same[0]) < share(rows["The same, keeping a tenth of the commonest class"][0])


def test_most_intervals_cover(printed, monkeypatch):
    graded = interval_coverage.POPULATIONS["five grades, screened"]  # which has every metric
    monkeypatch.setattr(interval_coverage, "POPULATIONS", {"graded": graded})
    accuracy = printed("interval_coverage", "--runs", 2)["Accuracy"]
    assert np.mean([share(cell) for cell in accuracy if "%" in cell]) > 0.8


def test_a_finished_run_is_read_back_and_other_settings_are_refused(tmp_path):
    split = uq.data.load(*lesions(40)[:2]).split()
    recipe = Recipe("compact-cnn", epochs=1, draws=2)
    layers = [keras.Input(split.train.input_shape), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    first = reproducing.run(tmp_path, split, recipe, lambda: keras.Sequential(layers))
    again = reproducing.run(tmp_path, split, recipe, lambda: pytest.fail("It was trained again."))
    assert first.history == again.history and again.test.labels.tolist() == split.test.labels.tolist()
    with pytest.raises(SystemExit, match="other settings"):
        reproducing.run(tmp_path, split, dataclasses.replace(recipe, seed=1))


def test_a_peer_answers_each_line_until_it_stops(tmp_path):
    script = tmp_path / "peer.py"
    script.write_text("print(len(input().split()), flush=True); input()")
    ask = measuring.start_peer(sys.executable, script)
    assert ask("two", "words") == 2
    with pytest.raises(SystemExit, match="stopped"):
        ask("again")
