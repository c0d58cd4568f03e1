"""`train` on a folder of 100,000 vectors of 1,024 numbers (target: 120 s), and on a half and a quarter of them."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import command, processor

_FACTORS, _EACH = 64, 5  # hidden factors that the numbers share, and cases for each patient


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--length", type=int, default=1024)


def write_cases(folder: Path, count: int, length: int) -> pd.Series:
    """Vectors and their sheet. Returns each file's true probability."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(_FACTORS, length)) / np.sqrt(np.arange(1, _FACTORS + 1))[:, None]
    factors = rng.normal(size=(count, _FACTORS))
    risk = expit(6 * factors.sum(axis=1) / np.sqrt(_FACTORS) - 2)
    names = [f"{row:06}.npy" for row in range(count)]
    (folder / "vectors").mkdir(parents=True)
    for name, own in zip(names, factors, strict=True):
        np.save(folder / "vectors" / name, np.float32(own @ mixing + rng.normal(0, 0.5, length)))
    labels = np.where(rng.random(count) < risk, "tumour", "normal")
    sheet = pd.DataFrame({"file": names, "label": labels, "patient": np.arange(count) // _EACH})
    sheet.to_csv(folder / "sheet.csv", index=False)
    return pd.Series(risk, names)


def main(given: argparse.Namespace) -> None:
    print(processor())
    measured = []
    for count in (given.count // 4, given.count // 2, given.count):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            risk = write_cases(folder, count, given.length)
            measured.append(
                command("train", folder / "vectors", "--labels", folder / "sheet.csv", "--out", folder / "s")
            )
            tested = pd.read_csv(folder / "s" / "report" / "predictions.csv")
            ours, best = (
                roc_auc_score(tested.label == "tumour", each) for each in (tested.p_tumour, risk[tested.file])
            )
        seconds, memory = measured[-1]
        print(f"{count:>7,} vectors: {seconds:.0f} s, {memory:.2f} GB; AUC {ours:.4f}, of a possible {best:.4f}")
    seconds, memory = np.transpose(measured)
    print(f"Four times the vectors took {seconds[2] / seconds[0]:.1f} times as long.")
    print("The doublings added {:.2f} and {:.2f} GB (1 to 2, if it grows linearly).".format(*np.diff(memory)))
