"""A 12-trial search on every seventh IDC patient, killed halfway and restarted, beside the defaults.

python benchmarks/search_idc.py IDC_FOLDER OUT
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from measuring import command

idc, out = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
(out / "sample").mkdir(parents=True)
for patient in sorted(path for path in idc.iterdir() if path.name.isdigit())[::7]:
    (out / "sample" / patient.name).symlink_to(patient)
shared = [str(out / "sample"), "--model", "bayesian-cnn", "--epochs", "3", "--draws", "10"]
search = [sys.executable, "-m", "tfp_uq", "tune", *shared, "--trials", "12", "--out", str(out / "tuned")]

state = out / "tuned" / "unfinished" / "search.json"
with subprocess.Popen(search, stderr=subprocess.PIPE, text=True) as first:
    while first.poll() is None and not (state.exists() and len(json.loads(state.read_bytes())["trials"]) > 6):
        time.sleep(0.5)
    first.kill()
    logs = [first.stderr.read()]
logs.append(subprocess.run(search, capture_output=True, text=True, check=True).stderr)
for run, log in zip(("before the kill", "after it"), logs, strict=True):
    print(run, *(line[line.index("Trial ") :] for line in log.splitlines() if "Trial " in line), sep="\n  ")

command("train", *shared, "--out", out / "defaults")
for name in ("defaults", "tuned"):
    report = json.loads((out / name / "report" / "metrics.json").read_bytes())
    figures = (
        "{} {value:.3f} ({low:.3f} to {high:.3f})".format(metric, **report["metrics"][metric])
        for metric in ("nll", "auc")
    )
    print(f"{name}, on {report['cases']} images of {report['patients']} test patients:", ", ".join(figures))
