"""Timing, and running other processes. It imports nothing of ours."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

Task = Callable[[], object]


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    return f"{name}, {os.cpu_count()} logical cores"


def race(title: str, tasks: Mapping[str, Task], rounds: int) -> dict[str, float]:
    """Each task's median seconds over interleaved rounds, after a warm-up. One that returns a float timed itself."""
    seconds = np.empty((rounds + 1, len(tasks)))
    for times in seconds:
        for at, task in enumerate(tasks.values()):
            time.sleep(0.03)  # lets the last task's threads stop spinning
            started = time.perf_counter()
            own = task()
            times[at] = own if type(own) is float else time.perf_counter() - started
    print(f"\n{title}: median ms (quartiles), and the same of its ratio to the first in each round")
    for name, times in zip(tasks, seconds[1:].T, strict=True):
        milliseconds, ratio = (
            np.quantile(values, [0.5, 0.25, 0.75]) for values in (1000 * times, times / seconds[1:, 0])
        )
        print(
            "  {:<16}{:9.1f} ({:.1f} to {:.1f})  {:.2f} ({:.2f} to {:.2f})".format(name, *milliseconds, *ratio),
            flush=True,
        )
    return dict(zip(tasks, np.median(seconds[1:], axis=0).tolist(), strict=True))


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of one `tfp-uq` command."""
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "tfp_uq", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stderr
    printed = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(printed[-2000:])
    return time.monotonic() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def start_peer(python: str, script: str) -> Callable[..., float]:
    """Another library in its own environment. It answers each line of words with the seconds that it took."""
    arguments = [python, str(Path(__file__).with_name("peers") / script)]
    process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(*words: object) -> float:
        assert process.stdout
        print(*words, file=process.stdin, flush=True)
        return float(process.stdout.readline() or sys.exit(f"{script} stopped under {python}."))

    return ask


def linked(folder: Path, patients: Iterable[Path]) -> Path:
    """A data set of some patients' folders, for a command to read."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for patient in patients:
            (folder / patient.name).symlink_to(patient.resolve())
    return folder
