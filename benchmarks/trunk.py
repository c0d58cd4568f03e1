"""One view of dinov2-small beside PyTorch and ONNX Runtime, in float32, from JPEG files to features."""

import argparse
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measuring import processor, race, start_peer
from tfp_uq.data.given import as_cases
from tfp_uq.inference.frozen import Encoder
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.models.backbones.downloading import fetched
from tfp_uq.models.registry import PRESETS
from tfp_uq.models.transfer import pretrained_trunk
from tfp_uq.tasks import task_for

MODEL = "dinov2-small"
IMAGES = {126: 80, 224: 24}
BATCHES = (2, 8)  # each peer is judged by its better one


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--torch-python", required=True, help="a Python with torch, transformers, onnx and onnxruntime")
    parser.add_argument("--rounds", type=int, default=5)


def main(given: argparse.Namespace) -> None:
    print(processor())
    peer = start_peer(given.torch_python, "trunk_peer.py")
    for side, count in IMAGES.items():
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/{at}.jpg" for at in range(count)]
            for file, coarse in zip(
                files, np.random.default_rng(0).integers(256, size=(count, 30, 30, 3)), strict=True
            ):
                Image.fromarray(coarse.astype(np.uint8)).resize((side, side)).save(file, quality=92)
            job = {"weights": fetched(MODEL, PRESETS[MODEL]), "side": side, "files": files}
            Path(folder, "job.json").write_text(json.dumps(job))
            ours = functools.partial(features, Encoder(pretrained_trunk((side, side, 3), MODEL)), files, side)
            peers = {
                f"{runner} by {batch}": functools.partial(peer, runner, batch, folder)
                for runner in ("torch", "onnx")
                for batch in BATCHES
            }
            seconds = race(f"{count} images of {side} pixels", {"tfp-uq": ours, **peers}, given.rounds)
            theirs = np.load(Path(folder, "torch.npy"))
            apart = np.abs(ours()[:, -theirs.shape[1] :] - theirs).max()
        print("  Images a second:", ", ".join(f"{name} {count / each:.1f}" for name, each in seconds.items()))
        ratio = min(seconds[name] for name in peers) / seconds["tfp-uq"]
        print(
            f"  Our rate over the faster peer's: {ratio:.2f} (target 1). Features are within {apart:.0e} of PyTorch's."
        )


def features(encoder: Encoder, files: list[str], side: int) -> np.ndarray:
    return np.concatenate([encoder(chunk) for chunk in as_cases(files, task_for(), Preprocessing(side)).chunks()])
