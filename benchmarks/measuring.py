"""What the benchmarks share."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    return f"{name}, {os.cpu_count()} logical cores"


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of one `tfp-uq` command."""
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "tfp_uq", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    printed = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(printed[-2000:])
    return time.monotonic() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
