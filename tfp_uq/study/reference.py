"""The stored cases that new ones should resemble, and the check of a batch against them."""

import dataclasses
from collections.abc import Sequence

from tfp_uq.decisions import Decisions, all_referred
from tfp_uq.drift.comparing import DEFAULT_RATE, MEASURES, compare
from tfp_uq.drift.result import stated
from tfp_uq.drift.samples import UNFAMILIARITY
from tfp_uq.errors import InputError, Notice
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions, concatenated, count_folds
from tfp_uq.study.contents import StudyContents

REFERENCE = "reference"  # the only predictions that an exported file carries
_RATE_IN_PREDICT = 0.01  # of ordinary batches that may be referred


def decided(study: StudyContents, policy: Policy, raw: Predictions) -> Decisions:
    """Under one of the study's policies, unless the batch has drifted."""
    cases, drifted = policy.apply(raw), drift_notice(study, raw)
    if drifted is None:
        return cases
    return dataclasses.replace(all_referred(cases, "drift"), notices=(*cases.notices, drifted))


def drift_notice(study: StudyContents, raw: Predictions) -> Notice | None:
    """A sentence if these uncalibrated predictions of images have drifted, so that the rule must not decide them."""
    if not len(raw) or len(raw.class_names) != len(study.class_names):
        return None
    try:
        reference = reference_of(study)[0]
    except InputError:  # a study without its stored predictions can still predict
        return None
    comparison = compare(*side_by_side(study, reference, raw), measures=measures_of(study))
    if comparison.p_value > _RATE_IN_PREDICT:
        return None
    return Notice(
        f"These cases differ from those that the rule was certified on ({stated(comparison.p_value)}), so the rule "
        "decides none of them. `tfp-uq monitor` shows what changed, and `tfp-uq adapt` certifies a rule for them.",
        "drift",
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
        if compare(*side_by_side(study, validation, parts["test"])).p_value <= DEFAULT_RATE:
            del parts["test"]  # a data set's own test part may be another hospital's
    shared = set.intersection(*(set(part.columns) for part in parts.values())) - {"label"}
    unlabelled = [
        dataclasses.replace(part, columns={name: part.columns[name] for name in shared}) for part in parts.values()
    ]
    return concatenated(unlabelled), tuple(parts)


def side_by_side(
    study: StudyContents, reference: Predictions, new: Predictions, is_calibrated: bool = False
) -> tuple[Decisions, Decisions]:
    """Image by image, with patients named in one way on both sides."""
    policy = study.policy
    unit = "" if policy.units is None else policy.units.column
    if unit in reference.columns and not {"patient"} <= reference.columns.keys() & new.columns.keys():
        reference = reference.with_columns(patient=reference.columns[unit])
    if unit in new.columns and "patient" not in new.columns:
        new = new.with_columns(patient=new.columns[unit])
    policy = for_lone_images(policy)  # as `predict --images-out` writes them
    as_given = Policy.of(policy.task, operating_point=policy.operating_point)
    rule = Policy.of(
        policy.task, temperature=policy.temperature, operating_point=policy.operating_point, scaling=policy.scaling
    )
    rule = rule.with_steps([*(step for step in policy.steps if step.only_calibrates), *rule.steps])
    return rule.apply(reference), (as_given if is_calibrated else rule).apply(new.with_task(policy.task))


def measures_of(study: StudyContents) -> Sequence[str]:
    """One member is surer than the mean of all, which the reference has. Unfamiliarity is the same for both."""
    return (UNFAMILIARITY,) if study.one_member and study.record.folds > 1 else MEASURES
