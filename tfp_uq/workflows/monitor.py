"""Testing new images against a study's own, with no labels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.data.sheets.columns import Columns
from tfp_uq.decisions import Decisions
from tfp_uq.drift import Drift
from tfp_uq.drift.comparing import DEFAULT_RATE, MEASURES, compare
from tfp_uq.drift.result import conclude, counted, stated
from tfp_uq.drift.samples import UNFAMILIARITY
from tfp_uq.errors import InputError
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.policy import Policy
from tfp_uq.predictions import Predictions, concatenated, count_folds
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.workflows.arrivals import Arrivals, Pictures, Reading, gather, pictures_of_files

REFERENCE = "reference"  # the only predictions that an exported file carries
_RATE_IN_PREDICT = 0.01  # of ordinary batches that may be referred


def monitor(
    study: StudyContents,
    images: Any,
    out: PathLike | None = None,
    *,
    rate: float = DEFAULT_RATE,
    date_column: str | None = None,
    date_order: str | None = None,
    labels: Any = None,
    file_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    patient_pattern: str | None = None,
    layout: str | None = None,
    encoding: str | None = None,
) -> Drift:
    """Test whether images come from the population that the study's rule was certified on.

    Args:
        images: All that have arrived so far: files and folders, a predictions CSV, `Cases`, an array, or
            uncalibrated `Predictions`.
        out: A folder for the page.
        rate: Of false alarms, over all runs on a growing set together.
        date_column: Holds each image's date. With it, a change that starts late is noticed sooner.
        date_order: `"day-first"`, `"month-first"` or `"year-first"`, for dates that could be read in two ways.
        labels: A sheet that gives patients and dates. It and the other options are as for `data.load`.
    """
    if not 0 < rate < 1:
        raise InputError(f"The rate of false alarms must lie between 0 and 1, such as 0.05 or 5%. Received: {rate}")
    if date_order and not date_column:
        raise InputError("--date-order needs --date-column.")
    if out is not None:
        from tfp_uq.report import drift_page

        drift_page.check(Path(out))

    columns = Columns(file_column, label_column, patient_column)
    arrivals = gather(
        study, images, Reading(labels, columns, patient_pattern, layout, encoding, date_column, date_order)
    )
    reference, parts = reference_of(study)
    known, new = _decided(study, reference, arrivals)
    comparison = compare(known, new, arrivals.days, _measures(study))
    result = conclude(comparison, rate, study.class_names, [*arrivals.warnings, *_overlap(study, new)])
    if out is None:
        return result
    result = dataclasses.replace(result, path=Path(out))
    sides = drift_page.Side(known, _stored_pictures(study, reference)), drift_page.Side(new, arrivals.pictures)
    drift_page.write(result, comparison, *sides, parts, study.policy.unfamiliar_above)
    return result


def drift_notice(study: StudyContents, raw: Predictions) -> str | None:
    """A sentence if these uncalibrated predictions of images have drifted, so that the rule must not decide them."""
    if not len(raw) or len(raw.class_names) != len(study.class_names):
        return None
    try:
        reference = reference_of(study)[0]
    except InputError:  # a study without its stored predictions can still predict
        return None
    comparison = compare(*_decided(study, reference, Arrivals(raw)), measures=_measures(study))
    if comparison.p_value > _RATE_IN_PREDICT:
        return None
    return (
        f"These images differ from those that the rule was certified on ({stated(comparison.p_value)}), so the rule "
        "decides none of them. `tfp-uq monitor` shows what changed, and `tfp-uq adapt` certifies a rule for them."
    )


def reference_of(study: StudyContents) -> tuple[Predictions, tuple[str, ...]]:
    """The stored predictions that new images should resemble, without their labels, and the parts that they are of."""
    if f"{REFERENCE}/logits" in study.arrays:
        return study.unpacked(REFERENCE), ()
    validation, calibration = study.predictions("validation"), study.predictions("calibration")
    parts = {"validation": validation, "calibration": calibration}
    # Cross-fitted calibration cases were each predicted by one member, and most of them shaped what is familiar.
    if study.record.folds > 1 or count_folds(calibration) > 1:
        parts = {"validation": validation, "test": study.predictions("test")}
        if compare(*_decided(study, validation, Arrivals(parts["test"]))).p_value <= DEFAULT_RATE:
            del parts["test"]  # a data set's own test part may be another hospital's
    shared = set.intersection(*(set(part.columns) for part in parts.values())) - {"label"}
    unlabelled = [
        dataclasses.replace(part, columns={name: part.columns[name] for name in shared}) for part in parts.values()
    ]
    return concatenated(unlabelled), tuple(parts)


def _decided(study: StudyContents, reference: Predictions, arrivals: Arrivals) -> tuple[Decisions, Decisions]:
    """Image by image, with patients named in one way on both sides."""
    new, policy = arrivals.predictions, study.policy
    unit = "" if policy.units is None else policy.units.column
    if unit in reference.columns and not {"patient"} <= reference.columns.keys() & new.columns.keys():
        reference = reference.with_columns(patient=reference.columns[unit])
    if unit in new.columns and "patient" not in new.columns:
        new = new.with_columns(patient=new.columns[unit])
    rule = Policy(policy.class_names, policy.roles, policy.temperature, policy.operating_point, scaling=policy.scaling)
    for_new = (
        Policy(policy.class_names, policy.roles, operating_point=policy.operating_point)
        if arrivals.is_calibrated
        else rule
    )
    return rule.apply(reference), for_new.apply(dataclasses.replace(new, class_names=policy.class_names))


def _measures(study: StudyContents) -> Sequence[str]:
    """One member is surer than the mean of all, which the reference has. Unfamiliarity is the same for both."""
    return (UNFAMILIARITY,) if study.one_member and study.record.folds > 1 else MEASURES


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
