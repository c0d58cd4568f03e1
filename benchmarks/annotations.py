"""A tile model from stitched slides and their outlines, beside one from the same patches with the same split."""

import argparse
from pathlib import Path

import tfp_uq as uq
from benchmarks.printing import cells, print_table
from benchmarks.stitching import MPP, SIDE, stitch

METRICS = ("auc", "accuracy", "nll")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("idc", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--model", help="default: that of train")


def main(given: argparse.Namespace) -> None:
    work, rows = given.work, []
    tiles = stitch(given.idc, data := work / "stitched")
    split = uq.data.load(data / "slides", data / "sheet.csv", annotations=data / "annotations", size=SIDE).split()
    parts = {patient: name for name, part in split._asdict().items() for patient in part.patients}
    sheet = tiles[["patch", "patient", "label"]].assign(split=tiles.patient.map(parts))
    patches = uq.data.load(data / "patches", sheet, file_column="patch", mpp=MPP)
    for name, cases in (("Outlines", split), ("Patches", patches.split())):
        study = uq.train(cases, work / name, model=given.model)
        test = study.policy.apply(study.predictions("test"))
        rows.append([name, sum(map(len, cases)), len(set(cases.test.patients)), *cells(test, METRICS)])
    print_table(["Trained from", "Tiles", "Test patients", *METRICS], rows)
