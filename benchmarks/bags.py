"""Bags: slides stitched from IDC, bags beside `--per`, and time and memory as bags grow in number.

`slides IDC` trains on the slides' labels alone, and asks whether the attention lies on the tumour. It also tests on
smaller slides of the patients with too few patches for a large one, who had no part in choosing the defaults.
`units CSV` cross-validates each pooling on a set of the `mil` package, beside a model of single members that `--per`
pools. `scale` trains on made-up bags.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from benchmarks import stitching
from benchmarks.measuring import command, processor
from benchmarks.printing import cells, print_table

POOLINGS = ("attention", "mean", "max")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=("slides", "units", "scale"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, help="keeps the finished runs")
    parser.add_argument("--bags", type=int, default=1000, help="for scale, beside a tenth as many")
    parser.add_argument("--members", type=int, default=2000)
    parser.add_argument("--length", type=int, default=384)


def main(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        {"slides": slides, "units": units, "scale": scale}[given.what](given, given.out or Path(scratch))


def slides(given: argparse.Namespace, out: Path) -> None:
    used = stitching.stitch(given.data, out)
    fresh = stitching.stitch(given.data, out / "fresh", side=4, without=set(used.patient))
    tiles = pd.concat([used, fresh]).set_index(["slide", "x", "y"]).label == "tumour"

    def scored(study: Path, slides: Path, predictions: uq.Predictions) -> list[str]:
        diseased, maps = (
            predictions.columns["file"][predictions.columns["label"] == 1],
            slides.parent / "maps" / study.name,
        )
        command("explain", study, *(slides / file for file in diseased), "--limit", 2, "--out", maps)
        scores = pd.concat([pd.read_csv(path).assign(slide=path.parent.name) for path in maps.glob("*/tiles.csv")])
        truth = tiles[pd.MultiIndex.from_frame(scores[["slide", "x", "y"]])]
        found = [f"{roc_auc_score(truth, scores[c]):.3f}" if c in scores else "" for c in ("attention", "evidence")]
        return [str(len(predictions)), *cells(predictions, ["auc"]), *found]

    rows = []
    for model in (None, "mean"):
        if not ((study := out / (model or "default")) / "study.json").exists():
            uq.train(out / "slides", study, labels=out / "sheet.csv", size=stitching.SIDE, model=model)
        opened, others = uq.Study.load(study), out / "fresh" / "slides"
        name, held_out = (
            model or f"default ({opened.record.account.recipe['model']})",
            opened.predictions("calibration"),
        )
        new = opened.predict(opened.load_data(others, out / "fresh" / "sheet.csv"))
        rows.append([name, "Out of fold", len(held_out), *cells(held_out, ["auc"]), "", ""])
        rows.append([name, "Test part", *scored(study, out / "slides", opened.predictions("test"))])
        rows.append([name, "Other patients", *scored(study, others, new)])
    print_table(["Model", "Slides", "Number", "Slides' AUC", "Tiles' AUC, by attention", "By evidence"], rows)


def units(given: argparse.Namespace, out: Path) -> None:
    rows = pd.read_csv(given.data, header=None)
    (out / "vectors").mkdir(parents=True, exist_ok=True)
    for row, values in enumerate(rows.iloc[:, 2:].to_numpy(np.float32)):
        np.save(out / "vectors" / f"{row}.npy", values)
    sheet = pd.DataFrame({"file": rows.index.map("{}.npy".format), "label": rows[0].clip(0), "patient": rows[1]})
    shared = {"labels": sheet, "per": "patient"}
    print(uq.compare(out / "vectors", list(POOLINGS), out / "bags", bags=True, **shared))
    print(uq.compare(out / "vectors", ["linear"], out / "per", **shared))


def scale(given: argparse.Namespace, out: Path) -> None:
    """In every other bag, a fiftieth of the members are shifted."""
    rng, runs = np.random.default_rng(0), []
    print(processor())
    for count in (given.bags // 10, given.bags):
        for number in range(count):
            bag = rng.standard_normal((given.members, given.length), np.float32)
            bag[: given.members // 50 * (number % 2), :8] += 2
            (folder := out / f"{count} bags" / ("normal", "tumour")[number % 2]).mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number}.npy", bag)
        # By default a small set gets more epochs, which would hide how the time grows.
        options = ("--model", "attention", "--epochs", 8, "--folds", 1, "--overwrite")
        runs.append(command("train", folder.parent, "--out", out / f"study of {count}", *options))
        print(f"{count:>6,} bags {runs[-1][0]:7.1f} s {runs[-1][1]:5.2f} GB (target: under 2)", flush=True)
    print(f"Ten times the bags take {runs[1][0] / runs[0][0]:.1f} times as long (target: about 10).")
