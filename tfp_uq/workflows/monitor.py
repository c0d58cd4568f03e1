"""Testing new images against a study's own, with no labels, and any audited verdicts against its promise."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions
from tfp_uq.drift import Drift
from tfp_uq.drift.audited import RULE, is_audited, rule_name, with_live_check
from tfp_uq.drift.comparing import DEFAULT_RATE, compare
from tfp_uq.drift.log import VERDICT
from tfp_uq.drift.result import conclude, counted
from tfp_uq.errors import InputError
from tfp_uq.io.storage import PathLike
from tfp_uq.predictions import Predictions
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.reference import measures_of, reference_of, side_by_side
from tfp_uq.workflows.arrivals import Arrivals, Dating, Pictures, gather, pictures_of_files


def monitor(
    study: StudyContents,
    images: Any,
    out: PathLike | None = None,
    *,
    rate: float = DEFAULT_RATE,
    date_column: str | None = None,
    date_order: str | None = None,
    **sheet: Any,
) -> Drift:
    """Test whether images come from the population that the study's rule was certified on.

    Where they have the columns `label` and `audited`, the promise is checked too, as `serve` checks it.

    Args:
        images: All that have arrived so far: files and folders, a predictions CSV, `Cases`, an array, or
            uncalibrated `Predictions`.
        out: A folder for the page.
        rate: Of false alarms, over all runs on a growing set together.
        date_column: Holds each image's date. With it, a change that starts late is noticed sooner.
        date_order: `"day-first"`, `"month-first"` or `"year-first"`, for dates that could be read in two ways.
        sheet: `data.load`'s options for a sheet that gives patients and dates.
    """
    if not 0 < rate < 1:
        raise InputError(f"The rate of false alarms must lie between 0 and 1, such as 0.05 or 5%. Received: {rate}")
    if date_order and not date_column:
        raise InputError("--date-order needs --date-column.")
    if out is not None:
        from tfp_uq.report import drift_page

        drift_page.check(Path(out))

    arrivals = gather(study, images, dating := Dating(date_column, date_order), sheet)
    reference, parts = reference_of(study)
    known, new = side_by_side(study, reference, arrivals.predictions, arrivals.is_calibrated)
    if arrivals.predictions.unit is not None:  # units beside units
        known = study.policy.apply(reference)
    comparison = compare(known, new, arrivals.days, measures_of(study))
    result = conclude(comparison, rate, study.policy.task.mix_names, [*arrivals.warnings, *_overlap(study, new)])
    if is_audited(arrivals.predictions.columns):
        table = _decided_table(study, images, arrivals, new)
        result = with_live_check(result, study.policy, table, dating.days_in(dict(table.items())))
    if out is None:
        return result
    result = dataclasses.replace(result, path=Path(out))
    sides = drift_page.Side(known, _stored_pictures(study, reference)), drift_page.Side(new, arrivals.pictures)
    drift_page.write(result, comparison, *sides, parts, study.policy.unfamiliar_above)
    return result


def _decided_table(study: StudyContents, images: Any, arrivals: Arrivals, new: Decisions) -> pd.DataFrame:
    if isinstance(images, Decisions):
        return images.to_frame()
    if not arrivals.is_calibrated:
        return study.policy.apply(arrivals.predictions).to_frame()
    table = pd.DataFrame(dict(arrivals.predictions.columns)).rename(columns={VERDICT: "label"})
    table["prediction"] = table.get("prediction", new.task.coding.decision_texts(new.prediction))
    return table[table[RULE] == rule_name(study.record.identity, study.policy)] if RULE in table else table


def _overlap(study: StudyContents, new: Decisions) -> list[str]:
    names = set(map(str, new.calibrated.columns.get("patient", ()))) - {""}
    shared = int(np.isin(files.hashes(names), study.arrays.get("seen/patient", [])).sum())
    told = (
        f"The study was trained or certified on {counted(shared, 'patient')} with the same ID as one of these. "
        "If they are the same people, they are not new, and the result may mislead."
    )
    return [told] if shared else []


def _stored_pictures(study: StudyContents, reference: Predictions) -> Pictures | None:
    if study.record.data is None:
        return None
    return pictures_of_files(study, reference, [study.path / study.record.data])
