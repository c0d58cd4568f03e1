"""A 12-trial search on every seventh IDC patient, killed halfway and restarted, beside the defaults."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import tfp_uq as uq
from benchmarks.measuring import command, linked
from benchmarks.printing import formatted


def killed_and_restarted(search: list[str], state: Path) -> None:
    with subprocess.Popen(search, stderr=subprocess.PIPE, text=True) as first:
        while first.poll() is None and not (state.exists() and len(json.loads(state.read_bytes())["trials"]) > 6):
            time.sleep(0.5)
        first.kill()
        logs = [first.stderr.read()]
    logs.append(subprocess.run(search, capture_output=True, text=True, check=True).stderr)
    for run, log in zip(("before the kill", "after it"), logs, strict=True):
        print(run, *(line[line.index("Trial ") :] for line in log.splitlines() if "Trial " in line), sep="\n  ")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("idc", type=Path)
    parser.add_argument("out", type=Path)


def main(given: argparse.Namespace) -> None:
    idc, out = given.idc, given.out
    patients = sorted(path for path in idc.iterdir() if path.name.isdigit())
    shared = [str(linked(out / "sample", patients[::7])), "--model", "bayesian-cnn", "--epochs", "3", "--draws", "10"]
    if not (out / "tuned" / "study.json").exists():
        search = [sys.executable, "-m", "tfp_uq", "tune", *shared, "--trials", "12", "--out", str(out / "tuned")]
        killed_and_restarted(search, out / "tuned" / "unfinished" / "search.json")
    if not (out / "defaults" / "study.json").exists():
        command("train", *shared, "--out", out / "defaults")

    # The sample leaves only four test patients, so another seventh is tested too.
    studies = {name: uq.Study.load(out / name) for name in ("tuned", "defaults")}
    others = studies["tuned"].load_data(linked(out / "others", patients[3::7]))
    for title, predict in (
        ("Test part", lambda study: study.predictions()),
        (others, lambda study: study.predict(others)),
    ):
        decided = {name: study.policy.apply(predict(study)) for name, study in studies.items()}
        tables = {name: uq.evaluation.intervals(cases) for name, cases in decided.items()}
        print(title)
        for name, table in (tables | {"difference": uq.evaluation.paired_bootstrap(*decided.values())}).items():
            print("  {}: NLL {}, AUC {}".format(name, *formatted(table, ["nll", "auc"])))
