"""From a study and labelled cases of a new site to a study that is certified there."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.loading import load
from tfp_uq.data.marks import is_drawn_at_random
from tfp_uq.data.units import with_units
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError, InputWarning, check_seed, listing
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.startup import before_keras
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.predictions import sample_rows
from tfp_uq.report.writing import subgroup_columns
from tfp_uq.server.store import is_store
from tfp_uq.study import seen
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.record import ADAPTED, ModelAccount
from tfp_uq.workflows.adapt import wording
from tfp_uq.workflows.adapt.local_split import LocalSplit, check_not_only_referred, check_outside, split_local
from tfp_uq.workflows.adapt.stored import stored_cases
from tfp_uq.workflows.planning import announce, check_columns, check_plan, reading_options
from tfp_uq.workflows.saving import check_destination, save_study

_FOLDS = 5
_LOOKED_AT = 500


def adapt(
    study: StudyContents,
    data: Any,
    out: PathLike,
    *,
    seed: int = 0,
    subgroups: Sequence[str] = (),
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Update the last layer on labelled cases of a new site, and certify a new rule there. `study` is left as it is.

    Args:
        data: `Cases`, the store of `serve`, or anything that `data.load` takes. Rows that `select` marked as
            chosen only train, and so do a store's cases outside its random sample.
        out: The new study's folder.
        seed: Of the split.
        options: Those of `Policy.fit`'s goals that should differ from the study's own, and for a folder
            `data.load`'s sheet options, such as `labels`.
    """
    reading = {} if isinstance(data, Cases) else reading_options(options)
    goals_from(options)
    check_seed(seed)
    out, wanted = Path(out), (study.policy.goals or Goals()).updated(**options)
    if wanted.per != (study.policy.goals or Goals()).per:
        raise InputError("Before and after must count the same units, so `adapt` cannot change --per.")
    check_outside(study, out)
    check_destination(out, overwrite)
    if isinstance(data, Split):
        raise InputError("Give the local cases whole, not a `Split`. A sheet's `split` column is followed.")
    cases = data
    if is_store(data):
        if reading:
            raise InputError(f"A store has its own labels, so {listing(reading)} does not apply.")
        cases = stored_cases(study, Path(data))
        log.info(cases.audit)
    elif not isinstance(data, Cases):
        stored = {"class_names": study.class_names, "healthy_class": wanted.healthy_class}
        stored["read_as"] = study.preprocessing.alone.kind
        cases = load(data, **stored | study.preprocessing.options | reading)
        log.info(cases.audit)
    cases = with_units(cases, wanted.per)
    check_destination(out, overwrite, cases)
    check_columns(cases, wanted)
    subgroup_columns([*cases.table, "part"], subgroups)

    before_keras()
    from tfp_uq.workflows.adapt.updating import Updater
    from tfp_uq.workflows.making import make_study

    updater = Updater(study)
    members = len(updater.layers.each)
    local = split_local(study, cases, _FOLDS if members == 1 else members, seed)
    split = local.split
    columns = check_plan(split, wanted, subgroups or [name for name in study.record.subgroups if name in cases.table])
    announce(split, wanted, local.cases[local.fold_of >= 0])
    for note in local.notes:
        log.info(note)
    for caution in local.cautions:
        warnings.warn(caution, InputWarning, stacklevel=3)

    with unfinished_work(out, {"command": "adapt"}, overwrite, resumes=False) as work:
        earlier = updater.earlier(local.cases)
        if wanted.bounded and not is_drawn_at_random(cases.table):
            check_not_only_referred(
                study, earlier.predict(local.cases[sample_rows(len(local.cases), _LOOKED_AT)]), cases.audit.unlabelled
            )
        predictor, held_out, head, widening = updater.updated(local)
        log.info("Predicting held-out cases and fitting the policy.")
        recipe = study.record.account.recipe | {"adapted_from": study.record.identity, "widening": widening}
        account = ModelAccount(ADAPTED, recipe, wording.method(study, head.plain_width, local, widening))
        new = make_study(predictor, split, wanted, account, members=held_out, subgroups=columns)
        for name in (f"seen/{column}" for column in seen.COLUMNS):
            new.arrays[name] = np.union1d(new.arrays[name], study.arrays[name])
        new = _with_outcome(new, study, local, study.policy.apply(earlier.predict(split.test)))
        log.info("Writing the study and its report.")
        save_study(new, split, out, work)


def _with_outcome(new: StudyContents, old: StudyContents, local: LocalSplit, before: Decisions) -> StudyContents:
    after = new.policy.apply(new.predictions("test"))
    account = new.record.account
    cautions = [
        *filter(None, [wording.patients_needed(new, local), wording.no_gain(before, after)]),
        *local.cautions,
        *(f"Of the earlier study: {text}" for text in old.record.account.warnings),
    ]
    facts = wording.before_and_after(before, after) | account.facts
    return new.with_record(account=dataclasses.replace(account, facts=facts, warnings=cautions))
