"""The service's rate beside `predict`'s, its memory over many cases, and how fast its page opens.

It needs Linux. The clients share the machine with the service. `scale` serves one member of the study, to be quick, and
needs `chromium` and 2 GB of temporary disk.
"""

import argparse
import base64
import collections
import contextlib
import functools
import http.client
import io
import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.measuring import Task, processor, race
from benchmarks.printing import print_table
from tfp_uq.cli.predicting import opened_study
from tfp_uq.workflows.predict import Request, predict_to_files

_CLIENTS = 16
_PREDICT = "/v1/models/uq:predict"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=("rate", "scale"))
    parser.add_argument("study", help="or its .onnx file")
    parser.add_argument("images", type=Path)
    parser.add_argument("--cases", type=int, help="in each round of `rate` (1,024), or in all for `scale` (100,000)")
    parser.add_argument("--rounds", type=int, default=5)


@contextlib.contextmanager
def service(*study: str) -> Iterator[tuple[str, int]]:
    """Its address and process."""
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "tfp_uq", "serve", *study, "--store", store, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                line = next(line for line in process.stdout or () if line.startswith("Review page"))
                yield line.split("//")[1].strip("/\n"), process.pid
            finally:
                process.terminate()


def ask(address: str, path: str, bodies: Sequence[bytes | None] = (None,)) -> Any:
    """In turn, over one connection. Returns the last reply."""
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        for body in bodies:
            connection.request("POST" if body else "GET", path, body)
            content = (reply := connection.getresponse()).read()
            assert reply.status == 200, content
    return json.loads(content)


def request(files: Sequence[Path], change: int = 0) -> bytes:
    """A `change` to one pixel makes them new images."""

    def content(file: Path) -> bytes:
        if not change:
            return file.read_bytes()
        pixels = np.array(Image.open(file))
        pixels[0, 0] ^= change
        Image.fromarray(pixels).save(changed := io.BytesIO(), "png", compress_level=0)
        return changed.getvalue()

    instances = [{"b64": base64.b64encode(content(file)).decode(), "file": file.name} for file in files]
    return json.dumps({"instances": instances}).encode()


def rate(given: argparse.Namespace, files: list[Path]) -> None:
    """Neither side's start-up is timed. Each round has images of its own, while they last."""
    study, count = opened_study({"study": given.study}, may_be_onnx=True), given.cases or 1024
    rounds = np.resize(np.array(files, object), (3 * (given.rounds + 1), count)).tolist()
    used = collections.defaultdict(list)
    with service(given.study) as (address, _), tempfile.TemporaryDirectory() as out:

        def service_time() -> float:
            with urllib.request.urlopen(f"http://{address}/metrics") as reply:
                return float(next(line for line in reply if line.startswith(b"process_cpu")).split()[1])

        def counted(name: str, task: Task) -> object:
            clock = time.process_time if name == "predict" else service_time
            before, result = clock(), task()
            used[name].append(1000 * (clock() - before) / count)
            return result

        def served(each: int) -> float:
            some = rounds.pop()
            bodies, started = [request(some[at : at + each]) for at in range(0, count, each)], time.perf_counter()
            with ThreadPoolExecutor(_CLIENTS) as pool:
                shares = filter(None, (bodies[at::_CLIENTS] for at in range(_CLIENTS)))
                list(pool.map(lambda share: ask(address, _PREDICT, share), shares))
            return time.perf_counter() - started

        tasks = {
            "predict": lambda: predict_to_files(study, study.listed(rounds.pop()), Request(Path(out, "a.csv"))),
            "1 a request": lambda: served(1),
            "16 a request": lambda: served(16),
        }
        each = {name: functools.partial(counted, name, task) for name, task in tasks.items()}
        seconds = race(f"{count:,} images, from {_CLIENTS} clients", each, given.rounds)
        print("Stopped:", ask(address, "/status")["stopped"])
    rows = (
        [name, f"{count / own:.0f}", f"{seconds['predict'] / own:.0%}", f"{np.median(used[name]):.1f}"]
        for name, own in seconds.items()
    )
    print_table(["", "Images a second", "Of predict's rate", "Processor ms an image"], rows)


def scale(given: argparse.Namespace, files: list[Path]) -> None:
    from playwright.sync_api import sync_playwright

    count = given.cases or 100_000
    quickly = given.study, "--one-member"
    with service(*quickly) as (small, _), service(*quickly) as (large, process):

        def memory() -> Iterator[list[str]]:
            for at in range(0, count, 100):
                some = [files[row % len(files)] for row in range(at, at + 100)]
                ask(large, _PREDICT, [request(some, at // len(files))])
                if (at + 100) % max(count // 10, 100) == 0:
                    lines = dict(line.split(":") for line in Path(f"/proc/{process}/status").read_text().splitlines())
                    yield [
                        f"{at + 100:,}",
                        *(f"{int(lines[name].split()[0]) / 1000:.0f}" for name in ("VmRSS", "VmHWM")),
                    ]

        print_table(["Cases", "Memory, MB", "Peak, MB"], memory())
        print("Stopped:", ask(large, "/status")["stopped"])
        ask(small, _PREDICT, [request(files[:100])])
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()

            def opened(address: str) -> float:
                page.goto("about:blank")
                page.goto(f"http://{address}/", wait_until="commit")
                is_shown = "() => document.querySelector('#pictures img')?.naturalWidth && performance.now()"
                return float(page.wait_for_function(is_shown).json_value()) / 1000

            tasks = {"100 cases": lambda: opened(small), f"{count:,} cases": lambda: opened(large)}
            race("From opening the page to its first picture", tasks, 4 * given.rounds)


def main(given: argparse.Namespace) -> None:
    print(processor())
    files = sorted(path for path in given.images.rglob("*") if path.suffix in (".png", ".jpg"))
    {"rate": rate, "scale": scale}[given.part](given, np.random.default_rng(0).permutation(files).tolist())
