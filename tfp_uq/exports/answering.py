"""From pixels to an export's outputs, over `keras.ops` alone: the fixed draws, familiarity and the policy."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from tfp_uq.decisions import REASONS
from tfp_uq.exports.contract import RAW_LOGITS, RAW_UNFAMILIARITY
from tfp_uq.exports.outputs import outputs_of
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.feeding import input_shape_of
from tfp_uq.inputs.input import Input
from tfp_uq.inputs.serving import CAUSES, Fault, fault_if, first_fault
from tfp_uq.layers.randomness import Tensor
from tfp_uq.policy import Policy

# The policy's reasons, and then the faults, worded as in a predictions CSV.
SERVED_REASONS = (*REASONS, *(f"unreadable: {CAUSES[fault]}" for fault in Fault if fault))
LARGEST_UNIT = 1024


@dataclasses.dataclass(frozen=True)
class Served:
    """All that decides an answer. The predictor knows its preprocessing, with a size."""

    predictor: Predictor
    policy: Policy

    @property
    def preprocessing(self) -> Input:
        assert self.predictor.preprocessing is not None
        return self.predictor.preprocessing


class Observation(NamedTuple):
    logits: Tensor  # [draw, case, class]
    unfamiliarity: Tensor  # NaN where the predictor has no familiarity
    faults: Tensor


def observe(
    predictor: Predictor, sampler: Sampler, kept: Sequence[Tensor] | None, images: Tensor, faults: Tensor
) -> Observation:
    familiarity = predictor.familiarity
    if (input_shape_of(predictor.model) or (0,))[-1] == 1 < images.shape[-1]:
        images = ops.mean(images, axis=-1, keepdims=True)
    logits, features = sampler.forward(images, kept, with_features=familiarity is not None)
    is_finite = ops.all(ops.isfinite(logits), axis=(0, 2))
    if familiarity is None:
        unfamiliarity = ops.full_like(faults, math.nan, "float32")
    else:
        unfamiliarity = familiarity.score(predictor.statistics(images, ops), features, ops)
        is_finite = ops.logical_and(is_finite, ops.isfinite(unfamiliarity))
    faults = first_fault(faults, fault_if(ops.logical_not(is_finite), Fault.NO_ANSWER))
    return Observation(logits, unfamiliarity, faults)


def raw_outputs(served: Served, seen: Observation) -> dict[str, Tensor]:
    """What `predict` starts from, before calibration and any check."""
    scores = {} if served.predictor.familiarity is None else {RAW_UNFAMILIARITY: seen.unfamiliarity}
    return {RAW_LOGITS: ops.transpose(seen.logits, (1, 0, 2)), **scores}


def as_one_unit(policy: Policy, seen: Observation) -> Observation:
    """All the images pooled into one case, which has a fault if any of them has."""
    units, task = policy.units, policy.task
    assert units is not None
    draws = task.link.probabilities(seen.logits / units.temperature, ops)
    unfamiliarity, familiar = seen.unfamiliarity[:1], ops.ones_like(seen.unfamiliarity)
    if units.unfamiliar_above is not None:
        limits = units.unfamiliar_limits(np.arange(LARGEST_UNIT + 1)).astype(np.float32)
        familiar = ops.cast(seen.unfamiliarity <= units.unfamiliar_above, "float32")
        unfamiliarity = ops.sum(1 - familiar, keepdims=True) / ops.take(limits, ops.shape(seen.faults)[0])
    pooled = units.pooled(draws[:, None], familiar[None], task, ops)
    return Observation(units.logits_of(pooled, task, ops), unfamiliarity, ops.max(seen.faults, keepdims=True))


def decide(policy: Policy, seen: Observation, groups: Tensor | None = None, xp: Any = ops) -> dict[str, Tensor]:
    outcome = policy.decide(seen.logits, {"unfamiliarity": seen.unfamiliarity}, xp, groups=groups)
    return outputs_of(policy.task, outcome, seen.unfamiliarity, seen.faults, ops)
