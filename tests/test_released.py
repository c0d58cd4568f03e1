"""What the first release offered, and what users stored with it, must keep working."""

import json
import shutil

import pytest

import tfp_uq as uq
from tests import public_surface
from tests.helpers import FIXTURE_STUDY, ROOT, TINY, lesions

RELEASED = json.loads((ROOT / "tests" / "fixtures" / "public-v1.json").read_bytes())
SERVED = {
    "probabilities": "float32",
    "prediction": "string",
    "prediction_index": "int32",
    "class_names": "string",
    "aleatoric": "float32",
    "epistemic": "float32",
    "unfamiliarity": "float32",
    "unfamiliar": "bool",
    "refer": "bool",
    "refer_reason": "string",
    "prediction_set": "bool",
    **dict.fromkeys(("has_prediction", "has_epistemic", "has_unfamiliarity"), "bool"),
}
CHANGED = ("data.Cases", "--ordered")  # each has its upgrade step in the changelog


def test_every_released_name_takes_the_same_arguments():
    now = public_surface.python_names()
    assert set(RELEASED["python"]) - set(now) == set()
    for name, before in RELEASED["python"].items():
        if name in CHANGED:
            continue
        by_position = [parameter for parameter in before if "POSITIONAL" in parameter]
        assert now[name][: len(by_position)] == by_position and set(before) <= set(now[name]), name
        added = set(now[name]) - set(before)
        assert not [each for each in added if each.endswith("required") and " VAR_" not in each], name


def test_every_released_flag_is_still_taken():
    now = public_surface.flags()
    for name, before in RELEASED["flags"].items():
        if name.endswith(CHANGED):
            continue
        assert now[name]["nargs"] == before["nargs"] and now[name]["required"] <= before["required"], name
        assert not now[name]["choices"] or set(before["choices"]) <= set(now[name]["choices"]), name
    commands = {name.split()[0] for name in RELEASED["flags"]}
    assert not [
        name for name in set(now) - set(RELEASED["flags"]) if now[name]["required"] and name.split()[0] in commands
    ]


def test_the_released_signatures_are_served(tmp_path):
    import tensorflow as tf

    signatures = tf.saved_model.load(str(uq.export(FIXTURE_STUDY, tmp_path).path)).signatures
    for name, takes in (("serving_default", "image_bytes"), ("pixels", "pixels")):
        assert list(signatures[name].structured_input_signature[1]) == [takes]
        assert {key: spec.dtype.name for key, spec in signatures[name].structured_outputs.items()} == SERVED


def test_a_search_that_the_first_release_left_unfinished_resumes(tmp_path, caplog):
    out = shutil.copytree(ROOT / "tests" / "fixtures" / "search-v1", tmp_path / "search")
    before = json.loads((out / "unfinished" / "search.json").read_bytes())["trials"]
    with caplog.at_level("INFO", "tfp_uq"):
        uq.tuning.tune(uq.data.load(lesions(80)[:2]), out, model="bayesian-cnn", trials=3, epochs=1, options=TINY)
    trials = json.loads((out / "study.json").read_bytes())["trials"]
    assert [trial["score"] for trial in trials[:2]] == pytest.approx([trial["score"] for trial in before[:2]])
    assert len(trials) == 3 and "Trial 1/3" not in caplog.text
