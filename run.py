"""Run a command in the project's locked environment, which is made on first use.

python run.py tfp-uq demo
python run.py pytest
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LOCK = ROOT / "requirements.lock"
WARM_UP = "import tfp_uq.cli, tfp_uq.workflows.export, tfp_uq.workflows.train, tfp_uq.tuning"


def install() -> None:
    stamp = ENVIRONMENT / "installed"
    wanted = hashlib.sha256(LOCK.read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing the locked dependencies into .venv (a few minutes, once).", file=sys.stderr)
    if not shutil.which("pip", path=PROGRAMS):  # made again, it would fail on any Python that is running from it
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    if subprocess.call([*pip, "--requirement", str(LOCK), "--editable", str(ROOT)]):
        sys.exit("The installation failed; pip's message is above.")
    # Compiling every installed file would take minutes. This compiles those that commands use, and Python the rest
    # when it first meets them.
    subprocess.run([str(PROGRAMS / "python"), "-c", WARM_UP], capture_output=True, check=False)
    stamp.write_text(wanted)


if __name__ == "__main__":
    if not (3, 11) <= sys.version_info < (3, 14):
        sys.exit(f"tfp-uq needs Python 3.11, 3.12 or 3.13, not {sys.version.split()[0]}.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile TensorFlow again
    install()
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    program = shutil.which(sys.argv[1]) or sys.exit(f"{sys.argv[1]}: no such command.")
    if os.name == "posix":  # so that Ctrl-C reaches the command alone
        os.execv(program, [program, *sys.argv[2:]])
    sys.exit(subprocess.call([program, *sys.argv[2:]]))
