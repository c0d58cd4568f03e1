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
        fate: What befalls a harmed case, such as "cleared without review". Of the kept cases, the share's name.
        harm: From decisions and labels, whether each case would be harmed if it were kept.
        about: From labels, the cases that it is a share of. None for the kept cases.
        subject: The disease or class that it is about, and `classes` the outputs that stand for that.
    """

    goal: str
    fate: str
    harm: Callable[[np.ndarray, np.ndarray], np.ndarray]
    about: Callable[[np.ndarray], np.ndarray] | None = None
    subject: str = ""
    classes: tuple[int, ...] = ()


def claim(fate: str, subject: str, limit: str) -> str:
    """A risk's part of a promise. One with no subject is about the kept cases."""
    return f"for {subject}, at most {limit} of its cases are {fate}" if subject else f"{fate} is at most {limit}"
