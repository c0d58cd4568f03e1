"""A report on any other model, from its probabilities."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfp_uq.data.sheets.columns import Columns
from tfp_uq.data.splitting import check_apart, stratified_parts
from tfp_uq.data.units import column_named, forms_of
from tfp_uq.errors import InputError, Notice, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike
from tfp_uq.policy import Policy
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.policy.policy import fit_policy
from tfp_uq.policy.steps.units import Units
from tfp_uq.predictions import Predictions, patient_numbers
from tfp_uq.predictions_csv.reading import read_predictions
from tfp_uq.report.background import Background
from tfp_uq.report.folder import check_folder
from tfp_uq.report.people import flow_in
from tfp_uq.report.privacy import Shown
from tfp_uq.report.writing import FILES, Report, compose
from tfp_uq.tasks.kinds import take_kind

_CHOICES_AND_BOUND = (0.4, 0.6)
_ROLES = {"positive_class", "healthy_class", "grades", "tolerance", "refer_from", "per"}


def report_csv(
    predictions: PathLike,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    subgroups: Sequence[str] = (),
    anonymous: bool = False,
    identifiers: bool = False,
    file_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    encoding: str | None = None,
    multi_label: bool = False,
    **goals: Any,
) -> Report:
    """Report a table of `label` and `p_<class>` columns. `goals` are `Policy.fit`'s.

    With `calibration`, a like table of other patients, a policy is fitted: 40% of those patients make its
    choices and 60% bound it. Without it, the table's own decisions are described and nothing is promised.
    `encoding`, such as `"cp1250"`, is for tables that are not Unicode. With `multi_label`, each column is a
    finding's own probability, and `label` lists the true findings, joined by `|`.
    """
    check_folder(Path(out), FILES)
    for source in filter(None, (predictions, calibration)):
        if Path(source).resolve() in {(Path(out) / name).resolve() for name in FILES}:
            raise InputError(f"The report would replace its own input, {source}. Choose another folder.")
    kind = take_kind(goals := goals | {"multi_label": multi_label})
    wanted, named = goals_from(goals), Columns(file_column, label_column, patient_column)
    given = read_predictions(predictions, named, wanted, encoding, kind)
    if given.is_of_referred_cases and "audited" in map(same_form, given.predictions.columns):
        raise InputError(
            f"In {predictions}, the labelled rows are referred cases and a few audited ones. Those are no random "
            "sample, so their figures would mislead. `tfp-uq monitor STUDY` measures the promise from such a table."
        )
    read_as = {"The table": " ".join(given.notes)}
    cases, warnings = _with_units(given.predictions, wanted), list(given.warnings)
    task = cases.task.under(wanted)
    flow, bounding = {"test": flow_in(cases)}, None

    if calibration is None:
        if set(goals) - _ROLES:
            warnings.append("No target was applied: a policy needs cases apart from these, given as --calibration.")
        policy, decisions = Policy.of(task), given.decisions(task.roles)
        if wanted.per is not None:
            warnings.append(f"Each '{wanted.per}' takes the mean of its cases, with no calibration and no referral.")
            policy = policy.with_steps([Units(wanted.per)])
            decisions = policy.apply(cases)
    else:
        held_out = read_predictions(calibration, named, wanted, encoding, cases.task.kind)
        if wanted.bounded and held_out.is_of_referred_cases:
            raise InputError(
                f"{calibration} has labels for only some of the cases that it kept and referred, or for referred "
                "cases alone. Those are no random sample, so they cannot certify: label every case of some period."
            )
        read_as["The calibration table"] = " ".join(held_out.notes)
        warnings += [Notice.of(warning).after("In the calibration file: ") for warning in held_out.warnings]
        choosing, bounding = _halves(_checked(_with_units(held_out.predictions, wanted), cases, calibration))
        policy = fit_policy(choosing, bounding, None, wanted)
        decisions = policy.apply(cases)
        flow = {"validation": flow_in(choosing), "calibration": flow_in(bounding), **flow}
    facts = {"Source": "A table of probabilities. The model, its training and the cases are unknown here."}
    for table, notes in read_as.items():
        log.info(f"{table}: {notes}")
    background = Background(
        subject=Path(predictions).name, facts=facts | read_as, flow=flow, warnings=warnings, certifying=bounding
    )
    return compose(cases, decisions, policy, background, out, subgroups, Shown.of(anonymous, identifiers))


def _with_units(cases: Predictions, goals: Goals) -> Predictions:
    """Where patients are unknown, each unit stands for one."""
    if goals.per is None or "patient" in cases.columns:
        return cases
    return cases.with_columns(patient=forms_of(cases.columns[column_named(cases.columns, goals.per, "--per needs it")]))


def _checked(held_out: Predictions, cases: Predictions, source: PathLike) -> Predictions:
    if held_out.class_names != cases.class_names:
        raise InputError(f"{source} has classes {listing(held_out.class_names)}, not {listing(cases.class_names)}.")
    if ("patient" in cases.columns) and "patient" not in held_out.columns:
        raise InputError(f"{source} needs its patients too: without them a bound would take its cases as independent.")
    check_apart(
        cases.columns,
        held_out.columns,
        f"{source} shares with the reported cases",
        "A bound needs calibration cases apart.",
    )

    def identities(part: Predictions) -> set[tuple[Any, bytes]]:
        return set(zip(part.columns.get("file", range(len(part))), map(bytes, part.logits[0]), strict=True))

    # Row numbers and rounded probabilities can coincide now and then.
    repeated = len(identities(held_out) & identities(cases))
    if repeated > (0 if "file" in cases.columns and not str(cases.columns["file"][0]).isdigit() else len(held_out) / 2):
        raise InputError(
            f"{source} shares {repeated:,} cases with the reported ones. A bound needs calibration cases apart."
        )
    return dataclasses.replace(held_out, scores={n: s for n, s in held_out.scores.items() if n in cases.scores})


def _halves(held_out: Predictions) -> tuple[Predictions, Predictions]:
    bounding = stratified_parts(held_out.labels, patient_numbers(held_out), _CHOICES_AND_BOUND, seed=0) == 1
    if bounding.all() or not bounding.any():
        raise InputError("The calibration cases must come from at least two patients.")
    return held_out[~bounding], held_out[bounding]
