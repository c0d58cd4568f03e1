"""What can go wrong under a referral rule, as data that one certifier can test."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

MAX_ERROR, MAX_MISSED = "max_error", "max_missed"


@dataclasses.dataclass(frozen=True, eq=False)
class Risk:
    """The share of some cases that is kept and harmed.

    Attributes:
        goal: The goal that limits it.
        claim: Its part of a promise, with `{}` for the limit.
        harm: From decisions and labels, whether each case would be harmed if it were kept.
        about: From labels, the cases that it is a share of. None for the kept cases.
        subject: The disease or class that it is about, and `classes` the outputs that stand for that.
    """

    goal: str
    claim: str
    harm: Callable[[np.ndarray, np.ndarray], np.ndarray]
    about: Callable[[np.ndarray], np.ndarray] | None = None
    subject: str = ""
    classes: tuple[int, ...] = ()
