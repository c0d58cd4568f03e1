"""The Bayesian CNN in bayesian-torch, run by speed.py in an environment of its own.

It times one task for each line on standard input, so that its turns interleave with the others'.
"""

import sys
import time

import torch
from bayesian_torch.layers import Conv2dReparameterization, LinearFlipout

FILTERS = (3, 16, 32, 32, 64, 128, 256)


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = torch.nn.ModuleList(Conv2dReparameterization(*FILTERS[at : at + 2], 3) for at in range(6))
        self.hidden, self.logits = LinearFlipout(1024, 512), LinearFlipout(512, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = (x - 127.5) / 64
        for at, convolution in enumerate(self.convolutions):
            x = torch.relu_(convolution(x, return_kl=False))
            x = torch.nn.functional.max_pool2d(x, 2) if at % 2 else x
        return self.logits(torch.relu_(self.hidden(x.flatten(1), return_kl=False)), return_kl=False)


# Its fastest settings: channels last, no KL and no autograd in prediction, and a fused optimiser.
network = Network().to(memory_format=torch.channels_last)
images = (255 * torch.rand(128, 3, 50, 50)).contiguous(memory_format=torch.channels_last)
labels, optimizer = torch.arange(128) % 2, torch.optim.Adam(network.parameters(), 1e-6, fused=True)


def predict(count: int) -> None:
    with torch.inference_mode():
        torch.stack([network(images[:count]) for _ in range(30)]).softmax(-1).mean(0)


def step() -> None:
    optimizer.zero_grad()
    kl = sum(layer.kl_loss() for layer in network.modules() if hasattr(layer, "kl_loss"))
    (torch.nn.functional.cross_entropy(network(images), labels) + 1e-6 * kl).backward()
    optimizer.step()


TASKS = {"one": lambda: predict(1), "batch": lambda: predict(128), "step": step}
for line in sys.stdin:
    started = time.perf_counter()
    TASKS[line.strip()]()
    print(time.perf_counter() - started, flush=True)
