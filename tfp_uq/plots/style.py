"""One look for every figure."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar, cast

import matplotlib
import numpy as np
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError, listing
from tfp_uq.predictions import Predictions

Results = Predictions | Decisions
Drawing = TypeVar("Drawing", bound=Callable[..., Any])

# The first six are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#444444", "#999933", "#882255")
BLUE, RED = COLOURS[:2]
GREY = "#888888"

_SETTINGS: Any = {
    "text.parse_math": False,  # a "$" in a class name is text
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,
}


class NothingToDraw(InputError):
    """A report leaves such a figure out."""


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's text still shows such names
        yield


def _sized(width: float, height: float) -> Callable[[Drawing], Drawing]:
    def decorate(draw: Drawing) -> Drawing:
        @functools.wraps(draw)
        def on_axes(*arguments: Any, ax: Any = None, **options: Any) -> Any:
            with styled():
                if ax is not None:
                    return draw(*arguments, ax=ax, **options)
                from matplotlib import pyplot  # which chooses a backend, and a report needs none

                figure, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
                try:
                    return draw(*arguments, ax=ax, **options)
                except InputError:
                    pyplot.close(figure)
                    raise

        return cast(Drawing, on_axes)

    return decorate


# A function under either is given a new `ax` if its caller gave none, and draws in the style.
plot, wide_plot = _sized(4.8, 3.6), _sized(9, 4.4)


def inset(ax: Any, box: Sequence[float], **options: Any) -> Any:
    """At a fixed place, since laying out dozens of axes is slow."""
    inner = ax.inset_axes(box, **options)
    inner.set_in_layout(False)
    return inner


def chosen(name: str, known: Collection[str]) -> str:
    if name not in known:
        raise InputError(f"There is no '{name}' to draw. These have {listing(map(repr, known), 12)}.")
    return name


def as_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def short(name: object, length: int = 18) -> str:
    """With its end, which is often all that tells two long names apart."""
    text, end = " ".join(str(name).split()), length // 3
    return text if len(text) <= length else f"{text[: length - end - 1]}…{text[-end:]}"


def significant(value: float) -> str:
    """Two significant digits, so that a small uncertainty does not read as none."""
    return "<0.0001" if 0 < value < 1e-4 else np.format_float_positional(value, 2, fractional=False, trim="-")


def thinned(length: int, most: int = 400) -> np.ndarray:
    """Evenly spread positions, with both ends: enough of a curve to draw it."""
    return np.unique(np.linspace(0, length - 1, min(length, most)).round().astype(int))
