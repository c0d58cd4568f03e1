"""A 12-trial search on every seventh IDC patient, killed halfway and restarted, beside the defaults.

python benchmarks/search_idc.py IDC_FOLDER OUT
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from measuring import command

import tfp_uq as uq


def linked(folder: Path, patients: list[Path]) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        for patient in patients:
            (folder / patient.name).symlink_to(patient)
    return folder


def killed_and_restarted(search: list[str], state: Path) -> None:
    with subprocess.Popen(search, stderr=subprocess.PIPE, text=True) as first:
        while first.poll() is None and not (state.exists() and len(json.loads(state.read_bytes())["trials"]) > 6):
            time.sleep(0.5)
        first.kill()
        logs = [first.stderr.read()]
    logs.append(subprocess.run(search, capture_output=True, text=True, check=True).stderr)
    for run, log in zip(("before the kill", "after it"), logs, strict=True):
        print(run, *(line[line.index("Trial ") :] for line in log.splitlines() if "Trial " in line), sep="\n  ")


idc, out = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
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
for title, predict in (("Test part", lambda study: study.predictions()), (others, lambda study: study.predict(others))):
    decided = {name: study.policy.apply(predict(study)) for name, study in studies.items()}
    tables = {name: uq.evaluation.intervals(cases) for name, cases in decided.items()}
    print(title)
    for name, table in (tables | {"difference": uq.evaluation.paired_bootstrap(*decided.values())}).items():
        print(f"  {name}:", *("{} {:.3f} ({:.3f} to {:.3f})".format(at, *table.loc[at]) for at in ("nll", "auc")))
