"""Bayesian medical-image classifiers that know when to hand a case to a doctor. For research only."""

from __future__ import annotations

import importlib
import sys
from typing import Any

__version__ = "0.1.0"

# Everything is imported on first use, so that `import tfp_uq` loads no Keras.
_MODULES = ("callbacks", "data", "evaluation", "layers", "models", "report", "tuning")
_HOMES = {
    "Decisions": "decisions",
    "InputError": "errors",
    "Policy": "policy",
    "Predictions": "predictions",
    "Study": "study",
    "compare": "training.comparison",
    "explain": "inference.gradcam",
    "export": "serving.exporting",
    "predict": "inference.prediction",
    "set_kl_weight": "layers.base",
    "train": "training.workflow",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"tfp_uq.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"tfp_uq.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tfp_uq' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(__all__)


if "keras" in sys.modules:
    importlib.import_module("tfp_uq.layers")
