"""dinov2-small in PyTorch and in ONNX Runtime, from files to pooled features. Needs transformers and onnxruntime."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from transformers import Dinov2Model

MEAN, STDDEV = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


class Pooled(torch.nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.network = Dinov2Model.from_pretrained(folder)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.network(images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def session_of(network: Pooled, shape: tuple[int, ...]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(network, torch.zeros(shape), path := f"{folder}/trunk.onnx", input_names=["x"], dynamo=False)
        return onnxruntime.InferenceSession(path, options)


network, sessions = None, {}
for line in sys.stdin:
    runner, batch, folder = line.strip().split(maxsplit=2)
    job = json.loads(Path(folder, "job.json").read_text())
    network = network or Pooled(job["weights"]).eval()
    shape = (int(batch), 3, job["side"], job["side"])
    if runner == "onnx" and shape not in sessions:
        sessions[shape] = session_of(network, shape)
    started, features = time.perf_counter(), []
    for at in range(0, len(job["files"]), shape[0]):
        pixels = np.stack([Image.open(file).convert("RGB") for file in job["files"][at : at + shape[0]]])
        images = np.ascontiguousarray(((pixels - MEAN) / STDDEV).transpose(0, 3, 1, 2))
        with torch.inference_mode():
            answer = sessions[shape].run(None, {"x": images})[0] if runner == "onnx" else network(torch.tensor(images))
        features.append(np.asarray(answer))
    seconds = time.perf_counter() - started
    np.save(Path(folder, f"{runner}.npy"), np.concatenate(features))
    print(seconds, flush=True)
