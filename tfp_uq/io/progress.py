"""Progress bars and status lines, which only the command turns on."""

from __future__ import annotations

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("tfp_uq")


def bar(description: str, total: int | None, unit: str = "case") -> Any:
    """A bar that appears once the work has taken a while. In a log file it updates seldom."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        leave=False,
        delay=1 if terminal else 5,
        mininterval=0.2 if terminal else 15,
        maxinterval=60,
        disable=not log.isEnabledFor(logging.INFO),
    )


def duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    amount, unit = (round(seconds / 60), "minute") if seconds < 5400 else (round(seconds / 3600, 1), "hour")
    return f"about {amount:g} {unit}{'s' * (amount != 1)}"
