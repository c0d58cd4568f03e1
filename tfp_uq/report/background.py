"""What a report can show beyond the predictions, where a model and images are at hand."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions


@dataclasses.dataclass(frozen=True)
class Background:
    """Each part is optional, and the report leaves out what it is not given."""

    cases_are: str = "test"
    subject: str = ""  # the study's name, or the table's
    noun: str = "case"  # the input's
    model: str = ""  # its sentences in the methods paragraph
    withdrawn: str | None = None  # what stands in place of the promise, where that is known not to hold
    findings: list[str] = dataclasses.field(default_factory=list)  # more sentences for the summary
    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    flow: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    audit: dict[str, Any] | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    trace: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    posteriors: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    trials: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    shifts: dict[str, Predictions] = dataclasses.field(default_factory=dict)
    certifying: Predictions | None = None  # the calibration or out-of-fold cases, of the same population
    earlier: Path | None = None  # a folder of figures of the same answers, under another threshold
    context: Policy | None = None  # the second policy, for patches among their neighbours
    images: Callable[[np.ndarray], np.ndarray] | None = None  # rows to pixels
    maps: Callable[[np.ndarray, np.ndarray], np.ndarray | None] | None = None  # rows and classes to Grad-CAM
