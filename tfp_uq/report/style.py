"""Figures as a page holds them: planned, and then rendered."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tfp_uq.plots.style import NothingToDraw, styled


@dataclasses.dataclass(frozen=True)
class RenderedFigure:
    """A rendered figure, with a caption that says what it shows and a line on how to read it."""

    name: str
    caption: str
    png: bytes
    pdf: bytes
    reading: str = ""

    @classmethod
    def of(cls, name: str, figure: Figure, caption: str, reading: str) -> RenderedFigure:
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=150)
        figure.set_layout_engine("none")  # already laid out
        figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
        return cls(name, caption, png.getvalue(), pdf.getvalue(), reading)

    def save(self, folder: Path) -> None:
        (folder / f"{self.name}.png").write_bytes(self.png)
        (folder / f"{self.name}.pdf").write_bytes(self.pdf)


@dataclasses.dataclass(frozen=True)
class Planned:
    """Panels that are not yet drawn.

    Attributes:
        draws: For each panel, a function of `ax`.
        titles: In place of the panels' own.
        legend: Where one legend stands for those of all panels that have the first one's entries.
        is_stable: Whether it looks the same at any referral threshold, so that an earlier picture will do.
    """

    name: str
    draws: Sequence[Callable[..., Any]]
    caption: str
    reading: str
    height: float = 3.1
    rows: int = 1
    titles: Sequence[str] = ()
    legend: Any = None
    shares_axes: bool = False
    is_stable: bool = False

    def rendered(self, earlier: Path | None = None) -> RenderedFigure | None:
        """`earlier` is a folder of figures of the same answers, under another threshold."""
        if earlier and self.is_stable:
            png, pdf = (earlier / f"{self.name}.{suffix}" for suffix in ("png", "pdf"))
            if png.is_file() and pdf.is_file():
                return RenderedFigure(self.name, self.caption, png.read_bytes(), pdf.read_bytes(), self.reading)
        with styled():
            try:
                return RenderedFigure.of(self.name, self._drawn(), self.caption, self.reading)
            except NothingToDraw:
                return None

    def _drawn(self) -> Figure:
        columns = -(-len(self.draws) // self.rows)
        figure, axes = panels(columns, self.rows, height=self.height)
        for at, ax in enumerate(axes):
            if at >= len(self.draws):
                ax.remove()
                continue
            self.draws[at](ax=ax)
            if self.titles:
                ax.set_title(self.titles[at])
            if self.shares_axes and at % columns:
                ax.set(ylabel="", yticklabels=[])
        if self.shares_axes:
            figure.set_layout_engine("constrained", w_pad=0.14)  # or one panel's 100% meets the next one's 0%
        if self.legend:
            handles, labels = axes[0].get_legend_handles_labels()
            for ax in figure.axes:
                if (own := ax.get_legend()) and set(ax.get_legend_handles_labels()[1]) <= set(labels):
                    own.remove()
            figure.legend(handles, labels, loc="outside " + self.legend, ncols=1 if "right" in self.legend else 5)
        return figure


def panels(
    columns: int, rows: int = 1, *, height: float = 3.1, width: float = 9.0, **options: Any
) -> tuple[Figure, Any]:
    figure = Figure((width, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()
