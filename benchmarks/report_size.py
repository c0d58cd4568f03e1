"""A report from a CSV of 55,000 cases and 55 patients (target: 30 s), and of ten times both."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.measuring import command, processor


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--each", type=int, default=1000, help="cases for each patient")


def main(given: argparse.Namespace) -> None:
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        seconds = []
        for patients in (55, 550):
            rng, count = np.random.default_rng(0), given.each * patients
            owner, risk = rng.integers(patients, size=count), rng.normal(-1, 2.5, count)
            label = rng.random(count) < expit(risk + rng.normal(size=patients)[owner])
            table = pd.DataFrame(
                {"patient": owner, "label": label.astype(int), "p_0": expit(-risk), "p_1": expit(risk)}
            )
            table.to_csv(Path(scratch, "cases.csv"), index_label="file")
            took, memory = command(
                "report", "--predictions", Path(scratch, "cases.csv"), "--out", Path(scratch, "report")
            )
            seconds.append(took)
            print(f"{count:>7,} cases: {took:.1f} s, {memory:.2f} GB", flush=True)
    print(f"Ten times the cases took {seconds[1] / seconds[0]:.1f} times as long.")
