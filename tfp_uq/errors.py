"""How the package says that something needs the user's attention."""

from __future__ import annotations

import difflib
import numbers
import re
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or data set cannot be used. The message names the cause and, if it can, the fix."""


class InputWarning(UserWarning):
    """The work can go on, but its result may not be what the user expects."""


class Unreadable(InputError):
    """One case cannot be used. Others may be."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"{name}: {reason}.")
        self.reason = reason


class Notice(str):
    """A sentence that travels with a result. Outputs go by its `kind`, and never by its words.

    `anonymous` says the same with no identifier.
    """

    kind: str
    anonymous: str

    def __new__(cls, text: str, kind: str = "", anonymous: str = "") -> Notice:
        notice = super().__new__(cls, text)
        notice.kind, notice.anonymous = kind, anonymous or str(text)
        return notice

    @classmethod
    def of(cls, text: str) -> Notice:
        return text if isinstance(text, Notice) else cls(text)

    def after(self, opening: str) -> Notice:
        return Notice(opening + self, self.kind, opening + self.anonymous)


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few of `items`, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def gist(error: BaseException) -> str:
    """The line of a library's error that gives its cause."""
    plain = re.sub(r"\x1b\[\d+m", "", str(error))  # Keras sets the cause in bold
    lines = [line for line in plain.splitlines() if line.strip() and not line.startswith("Exception encountered when")]
    return lines[0].strip()[:400] if lines else type(error).__name__


class Diverged(InputError):
    def __init__(self) -> None:
        super().__init__(
            "Training stopped: the loss is no longer finite. Lower the learning rate, and check that the "
            "cases hold no NaN and that the labels are class indices."
        )


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A question to end a message with, if one of `known` is spelled nearly like `name`."""
    spellings = {str(each).casefold(): each for each in known}
    close = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    return f" Did you mean '{spellings[close[0]]}'?" if close else ""


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"--{name.replace('_', '-')} must be a whole number from {low} to {high:,}, not {value}.")


def check_seed(seed: object) -> None:
    check_whole("seed", seed, 0, 2**31 - 1)
