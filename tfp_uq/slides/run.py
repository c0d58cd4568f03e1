"""A run over several slides, which goes on past a damaged one and resumes if it is killed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from tfp_uq.data.files import share_of
from tfp_uq.errors import InputWarning, Unreadable
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.tables import write_table
from tfp_uq.slides.classifying import classify_slide
from tfp_uq.slides.folder import SUMMARY, SlideFolder, plan_folders, withdraw_outdated
from tfp_uq.slides.outcome import UNREADABLE, Outcome
from tfp_uq.slides.plan import Plan
from tfp_uq.slides.summary import describe, drift_of, table_of_slides, warnings_of, write_slides_worklist


def classify_slides(
    plan: Plan,
    files: Sequence[Path],
    out: Path,
    *,
    overwrite: bool = False,
    shard: tuple[int, int] = (1, 1),
    tell: Callable[[str], object] = log.info,
) -> pd.DataFrame | None:
    """Write the folder `out`, and return its `slides.csv`, unless the shard is empty.

    `tell` gets a line for each slide.
    """
    folders = plan_folders(out, files, plan.settings, overwrite, share_of(shard))
    if not folders:
        return None
    with unfinished_work(out, plan.settings, overwrite) as work:
        withdraw_outdated(out, folders)
        results = []
        for folder in folders:
            results.append((folder, _outcome(plan, folder, work)))
            if len(folders) > 1:
                log.info(f"Slide {len(results):,} of {len(folders):,} is done.")
        drifted = drift_of(plan, results)
        results = [
            (folder, _outcome(plan, folder, work, bool(drifted)) if own.sample else own) for folder, own in results
        ]
        for folder, outcome in results:
            tell(describe(folder.path.name, outcome))
        table, doubts = table_of_slides(results), [*warnings_of(plan, results), *filter(None, [drifted])]
        write_table(out / SUMMARY, table)
        write_slides_worklist(plan, results, out, doubts)
    for doubt in doubts:
        warnings.warn(doubt, InputWarning, stacklevel=2)
    return table


def _outcome(plan: Plan, folder: SlideFolder, work: Path, has_drifted: bool | None = None) -> Outcome:
    """Drift is known only once all slides are predicted. A slide that was written under the other answer is redone."""
    if (stored := folder.finished()) and has_drifted in (None, Outcome(**stored).has_drifted):
        return Outcome(**stored)
    try:
        return classify_slide(plan, folder, work, bool(has_drifted))
    except Unreadable as error:
        return Outcome(UNREADABLE, error.reason)
