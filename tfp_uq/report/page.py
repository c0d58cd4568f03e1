"""Turning sections of text, tables and figures into one self-contained page."""

from __future__ import annotations

import base64
import dataclasses
import datetime
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jinja2
import numpy as np

from tfp_uq import __version__
from tfp_uq.evaluation import METRICS
from tfp_uq.io.storage import plain
from tfp_uq.plots.doubt import Outcome
from tfp_uq.report.style import RenderedFigure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfp_uq.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()
_TEMPLATES.filters["plain"] = plain


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are text. A table with no `header` lists facts; a `folded` one opens on a click."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    folded: bool = False
    is_text: bool = False  # so its columns are aligned left


@dataclasses.dataclass(frozen=True)
class Slider:
    curves: list[dict[str, Any]]
    start: float


@dataclasses.dataclass(frozen=True)
class Thousand:
    outcomes: list[Outcome]
    caption: str
    noun: str = "case"


@dataclasses.dataclass(frozen=True)
class Opening:
    """What stands above a page's warnings."""

    subject: str = ""
    thousand: Thousand | None = None
    promise: str = ""


Block = str | Table | RenderedFigure | Slider
Sections = dict[str, list[Block]]


def number(metric: str, value: float) -> str:
    if np.isnan(value) or METRICS[metric].is_share:
        return "undefined" if np.isnan(value) else f"{value:.1%}"
    if np.isfinite(METRICS[metric].limits).all() or 0.1 <= abs(value) < 10:
        return f"{value:.3f}"
    return np.format_float_positional(value, 4, fractional=False, trim="-")  # in a unit of any size


def interval(metric: str, low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{number(metric, low)} to {number(metric, high)}"


def reworded(block: Block, reword: Callable[[str], str]) -> Block:
    """Its sentences and headings, and not the cells that hold the user's text."""
    if isinstance(block, Table):
        rows = block.rows if block.header else [[topic, reword(text)] for topic, text in block.rows]
        header = list(map(reword, block.header))
        return dataclasses.replace(block, header=header, rows=rows, caption=reword(block.caption))
    if isinstance(block, RenderedFigure):
        return dataclasses.replace(block, caption=reword(block.caption), reading=reword(block.reading))
    return reword(block) if isinstance(block, str) else block


def figures(sections: Sections) -> list[RenderedFigure]:
    return [block for blocks in sections.values() for block in blocks if isinstance(block, RenderedFigure)]


def render(
    title: str,
    summary: Iterable[str],
    warnings: Iterable[str],
    sections: Sections,
    opening: Opening | None = None,
    *,
    whole: bool = True,
) -> str:
    """The page or, for a notebook, only its content."""
    return _TEMPLATES.get_template("page.html" if whole else "content.html").render(
        title=title,
        summary=list(summary),
        warnings=list(warnings),
        sections={heading: blocks for heading, blocks in sections.items() if blocks},
        opening=opening or Opening(),
        date=datetime.date.today().isoformat(),
        version=__version__,
    )


def chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
