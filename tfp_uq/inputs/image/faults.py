"""The gate as `keras.ops`: a graph cannot raise for one image of a batch, so it gives each a number."""

from __future__ import annotations

import enum
import functools

from keras import ops

from tfp_uq.inputs.image import gate
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.layers.randomness import Tensor


class Fault(enum.IntEnum):
    NONE = 0
    NOT_FINITE = 1
    OFF_SCALE = 2
    TOO_SMALL = 3
    TOO_LARGE = 4
    NO_ANSWER = 5


CAUSES = {
    Fault.NOT_FINITE: "holds NaN or infinite pixels",
    Fault.OFF_SCALE: "has pixels on another scale than the training images",
    Fault.TOO_SMALL: "is far smaller than the training images",
    Fault.TOO_LARGE: "is far larger than the training images",
    Fault.NO_ANSWER: "makes the model's output NaN or infinite",
}


def screened(pixels: Tensor, preprocessing: Preprocessing) -> tuple[Tensor, Tensor]:
    """A batch of any one size held to 0 to 255, and each image's fault. An image with a fault becomes black."""
    within = (1, 2, 3)
    faults = first_fault(
        fault_if(ops.logical_not(ops.all(ops.isfinite(pixels), within)), Fault.NOT_FINITE),
        fault_of_size(ops.shape(pixels)[1], ops.shape(pixels)[2], preprocessing),
        fault_if(gate.is_off_scale(ops.min(pixels, within), ops.max(pixels, within)), Fault.OFF_SCALE),
    )
    return ops.where(faults[:, None, None, None] > 0, 0.0, ops.clip(pixels, 0.0, 255.0)), faults


def fault_of_size(height: Tensor, width: Tensor, preprocessing: Preprocessing) -> Tensor:
    if preprocessing.source_sizes is None:
        return fault_if(False, Fault.NONE)
    is_smaller, is_larger = gate.size_misses(height, width, preprocessing, ops)
    return first_fault(fault_if(is_smaller, Fault.TOO_SMALL), fault_if(is_larger, Fault.TOO_LARGE))


def fault_of_deep_values(values: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Of one 16-bit image, before it is scaled."""
    if preprocessing.intensity == "stretch":
        return fault_if(False, Fault.NONE)
    if isinstance(preprocessing.intensity, tuple):
        low, high = preprocessing.intensity
        return fault_if(gate.is_off_range(values, low, high, ops), Fault.OFF_SCALE)
    return fault_if(gate.is_left_flat(ops.min(values), ops.max(values)), Fault.OFF_SCALE)


def fault_if(condition: Tensor, fault: Fault) -> Tensor:
    return ops.cast(condition, "int32") * int(fault)


def first_fault(*faults: Tensor) -> Tensor:
    return functools.reduce(lambda first, second: ops.where(first > 0, first, second), faults)
