"""laplace-torch on the problem in an `.npz` file, run by laplace.py in an environment of its own.

For each line on standard input, `FILE STRUCTURE LINK`, it fits and predicts, saves the probabilities beside the
file, and prints the seconds taken.
"""

import sys
import time

import numpy as np
import torch
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset

SAMPLES = 100_000


def probabilities(problem: dict[str, torch.Tensor], structure: str, link: str) -> torch.Tensor:
    dense = torch.nn.Linear(*problem["kernel"].shape)
    dense.load_state_dict({"weight": problem["kernel"].T, "bias": problem["bias"]})
    fitted = Laplace(
        torch.nn.Sequential(torch.nn.Identity(), dense),
        "classification",
        subset_of_weights="last_layer",
        hessian_structure=structure,
        prior_precision=problem["prior_precision"].item(),
    )
    fitted.fit(DataLoader(TensorDataset(problem["train"], problem["labels"]), batch_size=512))
    if link == "probit":
        return fitted(problem["test"])
    return torch.cat([fitted(some, link_approx="mc", n_samples=SAMPLES) for some in problem["test"].split(50)])


torch.manual_seed(0)
for line in sys.stdin:
    path, structure, link = line.strip().rsplit(maxsplit=2)
    problem = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    started = time.perf_counter()
    answer = probabilities(problem, structure, link)
    seconds = time.perf_counter() - started
    np.save(f"{path}.npy", answer.detach().numpy())
    print(seconds, flush=True)
