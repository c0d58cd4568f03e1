"""An export's outputs, from what a policy decided. `xp` is `keras.ops` in the graph, and NumPy in the server."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfp_uq.decisions import REASONS
from tfp_uq.formulas import Array
from tfp_uq.tasks import Task

_STAND_IN = -1.0
_BY_LABEL = "_by_label"
_FLAGS = {"aleatoric": "prediction", "epistemic": "epistemic", "unfamiliarity": "unfamiliarity", "low": "interval"}


def outputs_of(
    task: Task, outcome: Mapping[str, Array], unfamiliarity: Array, faults: Array, xp: Any = np
) -> dict[str, Array]:
    """A case with a fault is referred, with no number, no class, and no class ruled out."""
    draws, failed = outcome["draws"], faults > 0
    # A model without a referral rule promises nothing, so it clears no case.
    reason = xp.array(outcome.get("reason", REASONS.index("no certified threshold")), dtype="int32")
    reason = xp.where(failed, len(REASONS) - 1 + faults, reason)
    numbers = task.served(outcome) | {
        "aleatoric": task.link.score("aleatoric", draws, xp),
        "epistemic": task.link.score("epistemic", draws, xp) * (math.nan if draws.shape[0] == 1 else 1),
        "unfamiliarity": unfamiliarity,
    }
    return {
        **(_chosen(task, outcome, failed, xp) if task.coding.choices else {}),
        **{name: _unless(failed, math.nan, values, xp) for name, values in numbers.items()},
        "unfamiliar": xp.logical_or(failed, outcome.get("unfamiliar", False)),
        "refer": reason > 0,
        "reason": reason,
    }


def without_nan(outputs: Mapping[str, Array], xp: Any = np) -> dict[str, Array]:
    """The same outputs with -1 for what is undefined, and flags that say where that is. JSON has no NaN."""
    defined = {name: xp.isfinite(values) for name, values in outputs.items() if "float" in str(values.dtype)}
    return {
        **outputs,
        **{name: xp.where(is_defined, outputs[name], _STAND_IN) for name, is_defined in defined.items()},
        **{f"has_{flag}": defined[name] for name, flag in _FLAGS.items() if name in defined},
    }


def _chosen(task: Task, outcome: Mapping[str, Array], failed: Array, xp: Any) -> dict[str, Array]:
    """What is said of each of a task's choices."""
    everything = outcome["probabilities"] >= 0
    sets = xp.logical_or(failed[:, None], outcome.get("prediction_set", everything))
    in_doubt = xp.logical_or(failed[:, None], outcome.get("in_doubt", everything))
    details = task.details({"draws": outcome["draws"], "prediction_set": sets, "in_doubt": in_doubt}, xp)
    flags = {name: values for name, values in details.items() if values.dtype == sets.dtype}
    indices = xp.array(task.coding.indices(outcome["prediction"], xp), dtype="int32")
    return {
        **flags,
        **{name + _BY_LABEL: _unless(failed, math.nan, details[name], xp) for name in details if name not in flags},
        # Past the last class, where indexing fails. -1 would name a class in Python.
        "prediction_index": _unless(failed, len(task.names), indices, xp),
        "prediction_set": sets,
    }


def _unless(failed: Array, instead: float, values: Array, xp: Any) -> Array:
    return xp.where(xp.reshape(failed, (-1, 1)[: len(values.shape)]), instead, values)
