"""`policy`: another target for a finished study, from its stored predictions."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_uq.data.units import column_named, unit_numbers
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import PARTS
from tfp_uq.io.progress import log
from tfp_uq.io.storage import write_json
from tfp_uq.policy import Policy
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.policy.policy import fit_context_policy, fit_policy
from tfp_uq.policy.wording import cases_noun, caveat, promise
from tfp_uq.predictions import HELD_OUT_BY
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents

_OF_REFERRAL = ["refer", "refer_reason", "prediction_set", "in_doubt", "ruled_out"]


def change_policy(study: StudyContents, stored: Policy, goals: dict[str, Any]) -> StudyContents:
    """Write the study with a new policy, and its report, unless the policy on disk is no longer the `stored` one."""
    from tfp_uq.workflows.report import check_stored, report_test_part  # the report package is slow to import

    goals_from({name: value for name, value in goals.items() if name != "within"})
    validation, calibration, training = study.predictions("validation"), study.certifying(), study.predictions("train")
    wanted = (study.policy.goals or Goals()).updated(**goals)
    study.policy.task.under(wanted)
    check_stored(study, [wanted.within] if wanted.within else [])
    if wanted.per not in (None, (study.policy.goals or Goals()).per):
        _check_units_apart(study, str(wanted.per))
    policy = fit_policy(validation, calibration, training, wanted)
    changed = study.with_record(policy=policy, context=fit_context_policy(policy, validation, calibration))
    with files.changing(study.path):
        study.check_not_replaced()
        if files.read_record(study.path).policy != stored:
            raise InputError(f"The policy of {study.path} has been changed since it was opened. Open it again.")
        if (study.path / files.REPORT).is_dir():
            if (earlier := _figures_to_keep(study, stored, policy)) is None:
                log.info("Drawing the whole report again, since more than the threshold has changed.")
            report_test_part(changed, study.path / files.REPORT, study.record.subgroups, earlier=earlier)
        write_json(study.path / files.RECORD, changed.record.to_dict())
    return changed


def _check_units_apart(study: StudyContents, name: str) -> None:
    """The split was made without them, so they must happen to lie whole in it, as a patient's do."""
    parts = {part: study.predictions(part).columns for part in PARTS}
    why = "--per needs a column that the study has stored: of its patients, units or subgroups"
    column = column_named(parts["test"], name, why, "")
    if HELD_OUT_BY in parts["calibration"]:  # then those are all the training cases
        del parts["train"]
    table = pd.concat(
        [pd.DataFrame(dict(own)).assign(part=part) for part, own in parts.items() if column in own], ignore_index=True
    )
    places = table.part + table.get(HELD_OUT_BY, table.part).map(str)
    if (is_cut := places.groupby(unit_numbers(table, name)).transform("nunique") > 1).any():
        raise InputError(
            f"Values of '{column}' lie in several parts or folds of this study's split, so their cases are not all "
            f"held out: {listing(table[column][is_cut].unique())}. Train or calibrate again with --per."
        )


def _figures_to_keep(study: StudyContents, stored: Policy, new: Policy) -> Path | None:
    """The report's, if it is of the test part under the stored policy, and only what is referred will change."""
    report, cases = study.path / files.REPORT, study.predictions("test")
    try:
        reported = json.loads((report / "metrics.json").read_bytes())
        if Policy.from_dict(reported["policy"]) != stored or list(reported["flow"]) != list(study.record.flow):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    before, after = (own.apply(cases).to_frame().drop(columns=_OF_REFERRAL, errors="ignore") for own in (stored, new))
    return report / "figures" if stored.task == new.task and before.equals(after) else None


def describe_policy(study: StudyContents, earlier: Policy) -> str:
    from tfp_uq.report.nouns import Nouns

    lines, nouns = [str(study.policy)], Nouns()
    with contextlib.suppress(InputError):  # a study without its stored predictions still has a policy
        # Not of the test part, since users choose their target by this share.
        cases = study.certifying()
        nouns = Nouns.of(cases, study.policy, study.record.audit)

        def kept(policy: Policy) -> str | None:
            refer, noun = policy.apply(cases).refer, cases_noun(policy, study.preprocessing.noun)
            return None if refer is None else f"{1 - refer.mean():.0%} of the {len(refer):,} calibration {noun}"

        if now := kept(study.policy):
            before = None if earlier is study.policy else kept(earlier)
            lines.append(f"Kept: {now}." + (f" The earlier rule kept {before}." if before else ""))
    if (second := study.record.context) is not None:
        lines.append(f"With --context: {promise(second) or caveat(second) or 'a second rule, with no promise.'}")
    if warning := caveat(study.policy):
        lines.append(f"Warning: {warning}")
    return nouns.of_patients("\n".join(lines))
