"""Every command names a mistake in its options, paths or sheet before TensorFlow is imported."""

import json
import shutil

import pytest

from tests.helpers import FIXTURE_STUDY, lesions, python, save
from tfp_uq.cli.parser import make_parser
from tfp_uq.models.registry import APPLICATION_NAMES, ARCHITECTURES
from tfp_uq.training.recipes import Recipe

MISTAKES = {
    "embed {absent} --out {out}": "no such",
    "demo --out {file}": "is a file",
    "audit {data} --labels {absent}": "absent",
    "train {data} --out {out} --subgroup sex": "sex",
    "train {data} --out {out} --model bucann": "Did you mean 'bucan'",
    "train {data} --out {out} --model {absent}.keras": "no such file",
    "train {data} --out {out} --model resnet18 --weights {absent}": "no such file",
    "train {data} --out {out} --model bucan --option widht=1": "Did you mean 'width'",
    "train {data} --out {out} --option filters=1": "no option filters",
    "train {data} --out {out} --folds 90": "cannot exceed",
    "train {data} --out {out} --folds 3 --fold 4": "no fold 4 of 3",
    "train {data} --out {data}/study": "inside the data folder",
    "train {data} --out {out} --healthy-class well": "well",
    "tune {data} --out {out} --trials 0": "must be positive",
    "tune {data} --out {out} --subgroup sex": "sex",
    "compare {data} --out {file} --models bucan": "is a file",
    "compare {data} --out {out} --models bucan,resnet19": "no model 'resnet19'",
    "compare {data} --out {out} --models bucan:depth=2": "no option depth",
    "compare {data} --out {out} --models bucan --folds 1": "at least 2",
    "calibrate {study}/model.keras {data} --out {out} --subgroup sex": "sex",
    "calibrate {study}/model.keras {data} --out {out} --classes a,b": "not one of the classes",
    "calibrate {study}/model.keras {data} --out {out} --draws 0": "--draws",
    "predict {study} {new} --out {out}.csv --labels {sheet} --patient-column who": "who",
    "predict {study} {absent} --out {out}.csv": "absent",
    "explain {study} {new} --out {file}": "is a file",
    "explain {study} {new} --out {out} --limit -1": "negative",
    "export {study} --out {file}": "is a file",
    "export {study} --out {file}/models --format onnx": "is a file",
    "slide {study} {new}/0/0.png --mpp 1 --study-mpp 1 --out {file}": "is a file",
    "slide {study} {new}/0/0.png --mpp 1 --study-mpp 1 --out {out} --shard 3/2": "no shard 3",
    "monitor {study} {new} --out {file}": "is a file",
    "monitor {study} {new} --out {out} --rate 2": "between 0 and 1",
    "monitor {study} {new} --out {out} --labels {sheet} --date-column day": "day",
    "monitor {study} {absent} --out {out}": "absent",
    "select {study} {new} --count 2 --out {out}.xlsx": ".csv",
    "adapt {study} {new} --out {out} --subgroup sex": "sex",
    "adapt {study} {new} --out {out} --max-error 2": "max-error",
    "report {study} --out {file}": "is a file",
    "report {study} --out {out} --subgroup sex": "sex",
    "report {study} --out {out} --data {new} --subgroup sex": "sex",
    "serve {study} --store {file} --port 0": "file",
    "serve {study} --store {out} --port 70000": "--port",
    "policy {study} --per lesion": "--per",
    "policy {study} --within site": "site",
    "policy {study} --score hunch": "hunch",
}
RUN_ALL = """
import contextlib, io, json, sys
from tfp_uq.cli import main
class Refusing:
    def find_spec(self, name, *_):
        if name in ("tensorflow", "keras"):
            raise ImportError(name)
sys.meta_path.insert(0, Refusing())
told = []
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(printed := io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        try:
            main(arguments)
            told.append(printed.getvalue().partition("error:")[2])
        except ImportError:
            told.append("TensorFlow came first.")
print(json.dumps(told))
"""


def test_every_command_names_a_mistake_before_tensorflow_is_imported(patients_folder, tmp_path):
    paths = {name: tmp_path / name for name in ("study", "new", "out", "file", "absent")}
    paths |= {"data": patients_folder, "sheet": tmp_path / "sheet.csv"}
    shutil.copytree(FIXTURE_STUDY, paths["study"])
    paths["file"].write_text("mine")
    for at, image in enumerate(lesions(8, side=37)[0]):
        save(paths["new"] / str(at % 2) / f"{at}.png", image)
    paths["sheet"].write_text("file,age\n" + "".join(f"{at}.png,5\n" for at in range(8)))

    commands = [[word.format(**paths) for word in line.split()] for line in MISTAKES]
    told = dict(zip(MISTAKES, json.loads(python(RUN_ALL, json.dumps(commands))), strict=True))
    assert not {line: message for line, message in told.items() if MISTAKES[line] not in message}
    assert not paths["out"].exists()
    declared = make_parser()._subparsers._group_actions[0].choices
    assert {command[0] for command in commands} >= set(declared) - {"cache"}


@pytest.mark.parametrize("model", [*ARCHITECTURES, "resnet18", "trained.keras"])
def test_the_options_that_are_known_without_keras_are_the_functions_own(model):
    from tfp_uq.training.building import defaults

    recipe = Recipe(model)
    passed_on = {"prior", "initial_width", "rho_scale"} if recipe.is_saved_model else {"normalization"}
    if recipe.is_backbone:
        passed_on.add("views")
    if "pooling" in defaults(recipe):  # the name chooses it, and the rest go on to the head
        assert set(recipe.option_names) <= {*defaults(recipe), *defaults(Recipe("linear")), *passed_on}
    else:
        assert set(recipe.option_names) == {*defaults(recipe), *passed_on}


def test_the_applications_that_are_known_without_keras_are_its_own():
    from tfp_uq.models.backbones.applications import APPLICATIONS

    assert set(APPLICATION_NAMES) == set(APPLICATIONS)
