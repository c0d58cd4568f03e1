"""What is kept of one slide for the summary of them all."""

from __future__ import annotations

import dataclasses
from typing import Any

DONE, NO_TISSUE, UNREADABLE = "done", "no tissue", "unreadable"


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Plain data, which JSON can hold.

    Attributes:
        cause: Why it is not `DONE`, as the end of a sentence about the slide.
        figures: Its cells in `slides.csv`.
        urgent: By column, those of its tiles that a worklist could show.
        sample: Some tiles' raw `logits` and scores, for the test of drift.
        has_drifted: Whether that test, over all of the run's slides, had every tile referred.
    """

    status: str
    cause: str = ""
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    urgent: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    sample: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_drifted: bool = False
