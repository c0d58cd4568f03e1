"""Writing a page and its files into a folder, without harming anything else in it."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfp_uq.errors import InputError
from tfp_uq.io.manifest import PAGE, Outputs
from tfp_uq.io.storage import scratch_for
from tfp_uq.report import page

REPORT = "Uncertainty report"


def check_folder(out: Path, names: Iterable[str], title: str = REPORT) -> None:
    """Refuse, before any work, to replace anything but an earlier page of this title, as it was written."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    outputs = Outputs(out, title)
    outputs.check([PAGE, *names, *outputs.names()])


@contextlib.contextmanager
def writing_page(
    out: Path,
    title: str,
    summary: list[str],
    warnings: list[str],
    sections: page.Sections,
    opening: page.Opening | None = None,
) -> Iterator[Path]:
    """A folder that holds a page and its figures, for more files. All move into `out` once they are written."""
    _sweep(out)
    with scratch_for(out / PAGE) as stage:
        (stage / "figures").mkdir()
        for figure in page.figures(sections):
            figure.save(stage / "figures")
        text = page.render(title, summary, warnings, sections, opening)
        (stage / PAGE).write_text(text, "utf-8", "backslashreplace")
        yield stage
        Outputs(out, title).replace_all(stage)


def withdraw_report(out: Path) -> None:
    """Take away an earlier page's images and identifiers now, in case the page that replaces it is never finished."""
    _sweep(out)
    outputs = Outputs(out, REPORT)
    outputs.remove(outputs.names())


def _sweep(out: Path) -> None:
    """What a killed run left of its page."""
    for figures in list(out.glob(".partial-*/figures")):
        shutil.rmtree(figures.parent, ignore_errors=True)
