"""Writing a page and its files into a folder, without harming anything else in it."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfp_uq.errors import InputError, listing
from tfp_uq.io.storage import staged
from tfp_uq.report import page

PAGE = "index.html"
_MARK = b'<meta name="generator" content="tfp-uq'
_FIGURE_LIST = ".figures"


def check_folder(out: Path, names: Iterable[str], title: str = "Uncertainty report") -> None:
    """Refuse, before any work, to replace files that an earlier page of this title did not write."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if _holds_page(out, title):
        return
    if taken := [name for name in (PAGE, *names) if (out / name).exists()]:
        raise InputError(f"{out} already holds {listing(taken)}, which this would replace. Choose another folder.")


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
    out.mkdir(parents=True, exist_ok=True)
    _sweep(out)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        stage = Path(scratch)
        (stage / "figures").mkdir()
        for figure in page.figures(sections):
            figure.save(stage / "figures")
        text = page.render(title, summary, warnings, sections, opening)
        (stage / PAGE).write_text(text, "utf-8", "backslashreplace")
        yield stage
        figures = sorted(path.name for path in (stage / "figures").iterdir())
        (stage / "figures" / _FIGURE_LIST).write_text("\n".join(figures), encoding="utf-8")
        check_collisions(stage, out)
        move_in(stage, out)


def withdraw_page(out: Path, names: Iterable[str], title: str = "Uncertainty report") -> None:
    """Take away an earlier page's images and identifiers now, in case the page that replaces it is never finished."""
    _sweep(out)
    if _holds_page(out, title):
        _remove_figures(out)
        with staged(out / PAGE) as partial:
            partial.write_text(
                page.render(title, ["This page was not finished. Run the command again."], [], {}), "utf-8"
            )
        for name in names:
            (out / name).unlink(missing_ok=True)


def check_collisions(stage: Path, out: Path) -> None:
    others = set(_listed_figures(stage)) - set(_listed_figures(out))
    if taken := sorted(name for name in others if (out / "figures" / name).exists()):
        raise InputError(
            f"{out / 'figures'} already holds {listing(taken)}, which this would replace. Choose another folder."
        )


def move_in(stage: Path, out: Path) -> None:
    (out / "figures").mkdir(parents=True, exist_ok=True)
    _remove_figures(out)
    # The page and the list first: they tell a later run what is ours, if this one is killed.
    for path in sorted(stage.rglob("*"), key=lambda path: path.name not in (PAGE, _FIGURE_LIST)):
        if path.is_file():
            (out / path.relative_to(stage)).parent.mkdir(exist_ok=True)
            path.replace(out / path.relative_to(stage))


def _holds_page(out: Path, title: str) -> bool:
    head = (out / PAGE).read_bytes()[:1000] if (out / PAGE).is_file() else b""
    return _MARK in head and f"<title>{title}<".encode() in head


def _listed_figures(folder: Path) -> list[str]:
    listed = folder / "figures" / _FIGURE_LIST
    return [Path(name).name for name in listed.read_text(encoding="utf-8").splitlines()] if listed.exists() else []


def _remove_figures(out: Path) -> None:
    for name in _listed_figures(out):
        (out / "figures" / name).unlink(missing_ok=True)


def _sweep(out: Path) -> None:
    """What a killed run left of its page."""
    for figures in list(out.glob(".partial-*/figures")):
        shutil.rmtree(figures.parent, ignore_errors=True)
