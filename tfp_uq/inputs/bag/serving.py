"""How an export takes bags: as their vectors, one bag alone or several that are padded with zeros."""

import numpy as np
from keras import ops

from tfp_uq.inputs.serving import Fault, Serving, Tensor, fault_if, first_fault

_MEMBERS = 5  # of a made-up bag


class BagServing(Serving):
    name = "features"

    def screened(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        batch, faults = super().screened(batch)
        return batch, first_fault(faults, fault_if(ops.sum(ops.abs(batch), axis=(1, 2)) <= 0, Fault.EMPTY))

    def varied(self, count: int) -> np.ndarray:
        bags = np.random.default_rng(0).normal(size=(count, _MEMBERS, self.rule.shape[1])).astype(np.float32)
        bags[::2, -1] = 0
        return bags

    def describe(self, signatures: bool) -> str:
        return (
            f"`{self.name}` takes a bag's vectors as float32, shaped [1, members, {self.rule.shape[1]}]. Several bags "
            f"may be padded to one length with rows of zeros. Bags are {self.rule}."
        )
