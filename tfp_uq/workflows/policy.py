"""`policy`: another target for a finished study, from its stored predictions."""

from __future__ import annotations

import contextlib
from typing import Any

from tfp_uq.errors import InputError
from tfp_uq.io.storage import write_json
from tfp_uq.policy import Policy
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.policy.policy import fit_context_policy, fit_policy
from tfp_uq.policy.wording import cases_noun, caveat, promise
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents


def change_policy(study: StudyContents, stored: Policy, goals: dict[str, Any]) -> StudyContents:
    """Write the study with a new policy, and its report, unless the policy on disk is no longer the `stored` one."""
    from tfp_uq.workflows.report import check_stored, report_test_part  # the report package is slow to import

    goals_from({name: value for name, value in goals.items() if name != "within"})
    validation, calibration, training = study.predictions("validation"), study.certifying(), study.predictions("train")
    wanted = (study.policy.goals or Goals()).updated(**goals)
    if wanted.per != (study.policy.goals or Goals()).per:
        raise InputError("--per shapes the split, so a finished study cannot change it. Train or calibrate again.")
    study.policy.task.under(wanted)
    check_stored(study, [wanted.within] if wanted.within else [])
    policy = fit_policy(validation, calibration, training, wanted)
    changed = study.with_record(policy=policy, context=fit_context_policy(policy, validation, calibration))
    with files.changing(study.path):
        study.check_not_replaced()
        if files.read_record(study.path).policy != stored:
            raise InputError(f"The policy of {study.path} has been changed since it was opened. Open it again.")
        if (study.path / files.REPORT).is_dir():
            report_test_part(changed, study.path / files.REPORT, study.record.subgroups)
        write_json(study.path / files.RECORD, changed.record.to_dict())
    return changed


def describe_policy(study: StudyContents, earlier: Policy) -> str:
    lines = [str(study.policy)]
    with contextlib.suppress(InputError):  # a study without its stored predictions still has a policy
        # Not of the test part, since users choose their target by this share.
        cases = study.certifying()
        now = study.policy.apply(cases).refer
        before = None if earlier is study.policy else earlier.apply(cases).refer
        if now is not None:
            was = "" if before is None else f" The earlier rule kept {1 - before.mean():.0%}."
            nouns = cases_noun(study.policy, study.preprocessing.noun)
            lines.append(f"Kept: {1 - now.mean():.0%} of the {len(now):,} calibration {nouns}.{was}")
    if (second := study.record.context) is not None:
        lines.append(f"With --context: {promise(second) or caveat(second) or 'a second rule, with no promise.'}")
    if warning := caveat(study.policy):
        lines.append(f"Warning: {warning}")
    return "\n".join(lines)
