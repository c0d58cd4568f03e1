"""What slide context adds, beside the same patches decided alone."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import caveat, promise
from tfp_uq.predictions import Predictions
from tfp_uq.report.page import Block, Table, interval, number

_COMPARED = ("auc", "accuracy", "balanced_accuracy", "kept", "kept_error", "missed")
_PAPERS_SHARE = 0.77


@dataclasses.dataclass(frozen=True, eq=False)
class InContext:
    policy: Policy
    scores: pd.DataFrame
    gain: pd.DataFrame
    surest_accuracy: dict[str, float]

    @classmethod
    def of(cls, raw: Predictions, alone: Decisions, policy: Policy | None) -> InContext | None:
        if policy is None or policy.context is None:
            return None
        try:
            cases = policy.apply(raw)
        except InputError:  # these patches have no places, or lie too sparsely
            return None
        surest = {"alone": _accuracy_of_surest(alone), "in_context": _accuracy_of_surest(cases)}
        gain = evaluation.paired_bootstrap(cases, alone)
        return cls(policy, evaluation.intervals(cases), gain, surest)

    def sentence(self) -> str:
        value = self.scores.value
        kept = f"keeps {value['kept']:.1%} at an error of {value['kept_error']:.1%}" if value["kept"] else "keeps none"
        return (
            f"With slide context (`predict --context`), the ROC-AUC is {number('auc', value['auc'])}, and a second "
            f"rule {kept}."
        )

    def blocks(self) -> list[Block]:
        rows = [
            [
                evaluation.METRICS[name].title,
                number(name, self.scores.value[name] - self.gain.value[name]),
                number(name, self.scores.value[name]),
                interval(name, self.scores.low[name], self.scores.high[name]),
            ]
            for name in _COMPARED
            if name in self.gain.index
        ]
        surest = [number("accuracy", value) for value in self.surest_accuracy.values()]
        rows.append([f"Accuracy of the surest {_PAPERS_SHARE:.0%}", *surest, ""])
        opening = (
            "A patch's neighbours on the slide say much about it. Validation cases taught a small model to use them, "
            "and a second rule was made for patches that are decided so."
        )
        return [
            " ".join(filter(None, [opening, promise(self.policy), caveat(self.policy)])),
            Table(("Metric", "Alone", "In context", "95% interval in context"), rows),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "metrics": self.scores.to_dict("index"),
            "gain": self.gain.to_dict("index"),
            "accuracy_of_surest_77_percent": self.surest_accuracy,
            "policy": self.policy.to_dict(),
        }


def _accuracy_of_surest(cases: Decisions) -> float:
    """As the first paper reports it: deciding for the most probable class, and ranking by that probability."""
    curve = evaluation.risk_coverage(cases.calibrated)
    return float(1 - curve.risk[np.searchsorted(curve.coverage, _PAPERS_SHARE)])
