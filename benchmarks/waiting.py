"""The waits that users notice, each as a ratio beside its target."""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tfp_uq as uq
from benchmarks.measuring import command, processor, race
from benchmarks.printing import print_table
from tfp_uq.exports.runtime import ExportedStudy
from tfp_uq.io.startup import start

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ROOT / "saved_models" / "idc"
Row = list[str]


def row(what: str, ours: float, other: float, target: float | None) -> Row:
    verdict = "**Missed:** " if target and ours / other > target else ""
    return [what, f"{verdict}{ours / other:.2f}", str(target or ""), f"{ours:.3g} s, {other:.3g} s"]


def python(*arguments: object, status: int = 0, **changes: str | None) -> float:
    """With bytecode, as after a pip install, unless `changes` to the environment say otherwise."""
    changed = os.environ | {"PYTHONDONTWRITEBYTECODE": None} | changes
    environment, started = {name: value for name, value in changed.items() if value is not None}, time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment)
    if done.returncode != status:
        sys.exit(done.stderr[-2000:])
    return time.perf_counter() - started


def start_up(study: Path, exported: Path, image: Path, work: Path, rounds: int) -> list[Row]:
    predict, one, bare = ("-m", "tfp_uq", "predict"), (image, "--out", work / "one.csv"), ("-c", "import tensorflow")
    mistake = ("-m", "tfp_uq", "train", image.parent, "--out", work / "no", "--model", "bucann")
    tasks = {
        "import": lambda: python(*bare),
        "onnx": lambda: python(*predict, exported, *one),
        "study": lambda: python(*predict, study, *one),
        "mistake": lambda: python(*mistake, status=1),
    }
    if (ROOT / ".venv").exists():
        forbidding = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": None}
        tasks["run.py"] = lambda: python(ROOT / "run.py", "python", *bare, **forbidding)
    seconds = race("Start-up", tasks, rounds)
    told = {
        "onnx": ("`predict`, one image, from the ONNX file", 0.2),
        "study": ("The same from the study", None),
        "mistake": ("Being told of a misspelt `--model`", None),
        "run.py": ("The same import through `run.py`, with bytecode forbidden", 1.05),
    }
    return [
        row(f"{what}, to `import tensorflow`", seconds[name], seconds["import"], target)
        for name, (what, target) in told.items()
        if name in seconds
    ]


def rates(study: uq.Study, exported: Path, files: list[Path], rounds: int) -> list[Row]:
    import tensorflow as tf

    from tfp_uq.models.laplace.last_layers import members_of

    images = np.stack([study.preprocessing.read(file) for file in files])
    predictor, onnx = study.predictor, ExportedStudy(exported).predictor
    bare = type(predictor)(study.model, study.draws, study.seed)
    passes = [tf.function(member) for member in members_of(study.model)]

    def plain(size: int) -> None:
        for one_pass, at in itertools.product(passes, range(0, len(images), size)):
            one_pass(images[at : at + size]).numpy()

    tasks = {
        "draws": lambda: bare.predict_read(images),
        "plain by 16": lambda: plain(16),
        "plain by 64": lambda: plain(64),
        "study": lambda: predictor.predict_read(images),
        "onnx": lambda: onnx.predict_read(images),
    }
    seconds = race(f"{len(images)} images in memory", tasks, rounds)
    fastest, members = min(seconds["plain by 16"], seconds["plain by 64"]), f"its {len(passes)} members' plain passes"
    return [
        row(f"{len(images)} images through ONNX Runtime, to TensorFlow", seconds["onnx"], seconds["study"], None),
        row(f"A cross-fitted study's {study.draws} draws, to {members}", seconds["draws"], fastest, 1.1),
        row("The same with unfamiliarity", seconds["study"], fastest, 1.1),
    ]


def second_train(images: Path, sheet: Path, work: Path) -> list[Row]:
    os.environ["TFP_UQ_CACHE"] = str(work / "cache")
    train = ("train", images, "--labels", sheet, "--out")
    first = command(*train, work / "first")[0]
    return [
        row("A second `train` on APTOS, to the first", command(*train, work / "second", "--seed", 1)[0], first, 0.2)
    ]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("idc", type=Path)
    parser.add_argument("study", type=Path, help="a cross-fitted study of IDC; its accuracy does not matter")
    parser.add_argument("--aptos", type=Path, nargs=2, metavar=("IMAGES", "SHEET"))
    parser.add_argument("--work", type=Path, required=True, help="a new folder")
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)


def main(given: argparse.Namespace) -> None:
    files, work = list(itertools.islice(given.idc.rglob("*.png"), given.images)), given.work
    work.mkdir(parents=True)
    start("tensorflow")
    shipped = uq.export(uq.Study.load(SHIPPED), work / "shipped", format="onnx").path
    rows = start_up(SHIPPED, shipped, files[0], work, given.rounds)
    study = uq.Study.load(given.study)
    rows += rates(study, uq.export(study, work / "members", format="onnx").path, files, 2 * given.rounds - 1)
    rows += second_train(*given.aptos, work) if given.aptos else []
    print(f"\n{processor()}")
    print_table(["Time of", "Ratio", "At most", "Times"], rows)
