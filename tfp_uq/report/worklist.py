"""The worklist: one offline page of what was referred, the most urgent first."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from tfp_uq import __version__
from tfp_uq.io.manifest import Outputs
from tfp_uq.plots import planes
from tfp_uq.report import page
from tfp_uq.report.folder import PAGE, check_folder
from tfp_uq.tasks import Task

Pictures = Callable[[list[Any]], Sequence[np.ndarray | None] | None]  # from some of a table's row labels

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfp_uq.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
WORKLIST = "Worklist"
_MOST_SHOWN = 1000
_SHOWN_OF_EACH_GROUP = 20
_PICTURES_AT_ONCE = 250
_PICTURE_SIDE = 256
_LOSSLESS_UP_TO = 64
_REASONS = {
    "uncertain": "The model's doubt is over the study's limit.",
    "unfamiliar": "It is unlike the training cases, so the answer and its doubt may be far off.",
    "no certified threshold": "The study could not certify its target, so it refers everything.",
    "drift": "These cases as a whole differ from those that the rule was certified on, so it decides none of them.",
}


def check_worklist_folder(out: Path) -> None:
    """Refuse, before any work, to replace anything but an earlier worklist."""
    check_folder(out, (), WORKLIST)


def most_urgent(table: pd.DataFrame, task: Task, group: str | None = None) -> pd.DataFrame:
    """The referred rows of a predictions table that a worklist shows, in its order.

    Rows without a diagnosis have a cap of their own, so that neither kind crowds out the other.
    """
    referred = table[_is_referred(table)]
    undecided = _has_no_diagnosis(referred)
    decided = referred[~undecided]
    decided = decided.iloc[np.argsort(-task.reporter.urgency(decided), kind="stable")]
    shown = np.arange(len(decided)) < _MOST_SHOWN
    if group is not None:
        shown |= decided.groupby(group, dropna=False).cumcount().to_numpy() < _SHOWN_OF_EACH_GROUP
    return pd.concat([referred[undecided].iloc[:_MOST_SHOWN], decided[shown]])


def write_worklist(
    table: pd.DataFrame,
    pictures: Pictures,
    out: Path,
    task: Task,
    *,
    noun: str = "image",
    of_units: bool = False,
    group: str | None = None,
    counts: tuple[int, int] | None = None,
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
    overview: page.Table | None = None,
) -> Path:
    """Write the page into the folder `out`, and return its path.

    Args:
        table: A predictions table, whose first column names each row. Its row labels are unique.
        pictures: Gives pixels from 0 to 255, or None, for each of some row labels. Only rows shown are asked for.
        noun: What a row is.
        group: A column to filter by. Each of its values has some rows shown, however many others are more urgent.
        counts: How many rows were referred and how many there are, if `table` is only their `most_urgent`.
    """
    check_worklist_folder(out)
    referred, total = counts or (int(_is_referred(table).sum()), len(table))
    shown = most_urgent(table, task, group)
    cards = list(_cards(shown, pictures, task, group, of_units))
    summary = [f"{referred:,} of {total:,} {noun}{'s' * (total != 1)} {'is' if referred == 1 else 'are'} referred."]
    if cards:
        summary.append(f"Whatever has no diagnosis comes first. The rest are ordered {task.reporter.order}.")
    if left_out := max(referred - (len(shown) if counts is None else int((~_has_no_diagnosis(shown)).sum())), 0):
        of_each = "" if group is None else f", and at least the first {_SHOWN_OF_EACH_GROUP} of each {group}"
        summary.append(
            f"This page shows the {_MOST_SHOWN:,} most urgent{of_each}, after up to {_MOST_SHOWN:,} with no diagnosis. "
            f"The other {left_out:,} need review too, and are in the table of predictions."
        )
    reasons = list(dict.fromkeys(card["kind"] for card in cards))
    text = _TEMPLATES.get_template("worklist.html").render(
        version=__version__,
        title=WORKLIST,
        summary=[*summary, *notes],
        warnings=list(warnings),
        sections={} if overview is None else {overview.caption: [page.Table(overview.header, overview.rows)]},
        meanings={reason: _REASONS[reason] for reason in reasons if reason in _REASONS},
        filters={"kind": ("reason", reasons), "group": (group, list(dict.fromkeys(card["group"] for card in cards)))},
        cards=cards,
        has_pictures=any(card["picture"] for card in cards),
    )
    with Outputs(out, WORKLIST).writing(PAGE) as partial:
        partial.write_text(text, "utf-8", "backslashreplace")
    return out / PAGE


def _is_referred(table: pd.DataFrame) -> np.ndarray:
    return table.refer.astype("boolean").fillna(False).to_numpy(bool)


def _has_no_diagnosis(table: pd.DataFrame) -> np.ndarray:
    is_unread = table.refer_reason.astype(str).str.startswith("unreadable")
    is_blank = (table.prediction == "") & ("in_doubt" not in table)  # among several labels, that is no finding
    return (table.prediction.isna() | is_blank | is_unread).to_numpy(bool)


def _cards(
    shown: pd.DataFrame, pictures: Pictures, task: Task, group: str | None, of_units: bool
) -> Iterator[dict[str, Any]]:
    # In the table's own order, which is the cheapest to read.
    labels = shown.index.sort_values().tolist()
    encoded: dict[Any, str] = {}
    for start in range(0, len(labels), _PICTURES_AT_ONCE):
        some = labels[start : start + _PICTURES_AT_ONCE]
        if (images := pictures(some)) is not None:
            encoded |= {label: _data_url(image) for label, image in zip(some, images, strict=True) if image is not None}
    reporter = task.reporter
    rows = zip(shown.index, shown.to_dict("records"), _has_no_diagnosis(shown), reporter.urgency(shown), strict=True)
    for label, row, undecided, urgency in rows:
        facts = {} if undecided else reporter.card(row, urgency)
        if of_units:
            facts["Pooled from"] = f"{int(row['images']):,}"
        yield {
            "name": row[shown.columns[0]],
            "picture": encoded.get(label),
            "kind": "no diagnosis" if undecided else row["refer_reason"],
            "group": "" if group is None else row[group],
            "facts": facts | {"Reason": row["refer_reason"]},
        }


def _data_url(pixels: np.ndarray) -> str:
    pixels = np.clip(np.round(planes.flat(pixels)), 0, 255).astype(np.uint8)
    image, content = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    kind = "png" if max(image.size) <= _LOSSLESS_UP_TO else "jpeg"
    image.save(content, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
