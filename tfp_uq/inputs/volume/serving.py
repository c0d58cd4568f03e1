"""How an export takes volumes: on the study's grid."""

import numpy as np
from keras import ops

from tfp_uq.inputs.image.gate import is_off_scale
from tfp_uq.inputs.serving import Fault, Serving, Tensor, fault_if, first_fault


class VolumeServing(Serving):
    name = "voxels"

    def screened(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        batch, faults = super().screened(batch)
        ends = (extreme(batch, (1, 2, 3, 4)) for extreme in (ops.min, ops.max))
        return ops.clip(batch, 0.0, 255.0), first_fault(faults, fault_if(is_off_scale(*ends), Fault.OFF_SCALE))

    def varied(self, count: int) -> np.ndarray:
        rng, each = np.random.default_rng(0), (count, 1, 1, 1, 1)
        voxels = rng.normal(rng.uniform(40, 215, each), 2 ** rng.uniform(0, 6, each), (count, *self.rule.shape))
        return voxels.clip(5, 250).astype(np.float32)

    def describe(self, signatures: bool) -> str:
        return f"{super().describe(signatures)} `study.preprocessing.read(path)` gives one volume in that form."
