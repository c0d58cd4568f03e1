"""From a study and labelled cases of a new site to a study that is certified there."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.loading import load
from tfp_uq.data.marks import is_drawn_at_random
from tfp_uq.data.units import with_units
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.inference.familiarity import Mixture
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.inputs import as_model_input
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.storage import PathLike
from tfp_uq.models.laplace.last_layers import LastLayers, fixed_trunk, members_of
from tfp_uq.models.laplace.update import Head, best_update
from tfp_uq.models.transfer import joined
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.predictions import sample_rows
from tfp_uq.study import seen
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.record import ModelAccount
from tfp_uq.tasks import Task
from tfp_uq.workflows.adapt import wording
from tfp_uq.workflows.adapt.local_split import LocalSplit, check_not_only_referred, check_outside, split_local
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.planning import announce, check_plan, task_of
from tfp_uq.workflows.saving import check_destination, save_study

_FOLDS = 5
_LOOKED_AT = 500
_READING = (
    "labels",
    "patients",
    "file_column",
    "label_column",
    "patient_column",
    "patient_pattern",
    "layout",
    "encoding",
)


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
        data: `Cases`, or anything that `data.load` takes. Rows that `select` marked as chosen only train.
        out: The new study's folder.
        seed: Of the split.
        options: Those of `Policy.fit`'s goals that should differ from the study's own, and for a folder
            `data.load`'s sheet options, such as `labels`.
    """
    reading = {name: options.pop(name) for name in _READING if name in options and not isinstance(data, Cases)}
    goals_from(options)
    out, wanted = Path(out), (study.policy.goals or Goals()).updated(**options)
    if wanted.per != (study.policy.goals or Goals()).per:
        raise InputError("Before and after must count the same units, so `adapt` cannot change --per.")
    check_outside(study, out)
    check_destination(out, overwrite)
    if isinstance(data, Split):
        raise InputError("Give the local cases whole, not a `Split`. A sheet's `split` column is followed.")
    stored: dict[str, Any] = {
        "class_names": study.class_names,
        "frame": study.preprocessing.frame,
        "healthy_class": wanted.healthy_class,
    }
    cases = data if isinstance(data, Cases) else load(data, **stored, **reading)
    cases = with_units(cases, wanted.per)
    trunk = fixed_trunk(study.model)
    layers = LastLayers(study.model if trunk is None else study.model.layers[-1], study.policy.task)
    local = split_local(study, cases, _FOLDS if len(layers.each) == 1 else len(layers.each), seed)
    split = local.split
    check_destination(out, overwrite, *split)
    columns = check_plan(split, wanted, subgroups or [name for name in study.record.subgroups if name in cases.table])
    announce(split, wanted, local.cases[local.fold_of >= 0])
    for note in local.notes:
        log.info(note)
    for caution in local.cautions:
        warnings.warn(caution, InputWarning, stacklevel=3)

    with unfinished_work(out, {"command": "adapt"}, overwrite, resumes=False) as work:
        frozen = None if trunk is None else FrozenFeatures(trunk, local.cases)
        # The first release judged familiarity by other pixel statistics than `frozen` holds.
        earlier = dataclasses.replace(
            study.predictor, frozen=frozen if isinstance(study.familiarity.pixels, Mixture) else None
        )
        if wanted.bounded and not is_drawn_at_random(cases.table):
            check_not_only_referred(
                study, earlier.predict(local.cases[sample_rows(len(local.cases), _LOOKED_AT)]), cases.audit.unlabelled
            )
        read = local.cases.images if frozen is None else frozen.of(local.cases).__getitem__
        heads = layers.heads(lambda rows: as_model_input(layers.model, read(rows)), len(local.cases))
        log.info("Updating the last layer.")
        updated, widening = _updated(layers, heads, local, task_of(split.test, wanted))
        model, *members = (each if trunk is None else joined(trunk, each) for each in (updated, *members_of(updated)))

        log.info("Predicting held-out cases and fitting the policy.")
        predictor = Predictor(model, study.draws, study.seed, frozen=frozen)
        held_out = [
            (dataclasses.replace(predictor, model=member), local.cases[local.fold_of == fold])
            for fold, member in enumerate(members)
        ]
        account = ModelAccount(
            study.record.account.recipe | {"adapted_from": study.record.identity, "widening": widening},
            wording.method(study, heads[0], local, widening),
        )
        new = make_study(predictor, split, wanted, account, members=held_out, subgroups=columns)
        for name in (f"seen/{column}" for column in seen.COLUMNS):
            new.arrays[name] = np.union1d(new.arrays[name], study.arrays[name])
        new = _with_outcome(new, study, local, study.policy.apply(earlier.predict(split.test)))
        log.info("Writing the study and its report.")
        save_study(new, split, out, work)


def _updated(layers: LastLayers, heads: list[Head], local: LocalSplit, task: Task) -> tuple[keras.Model, float]:
    labels, folds = local.cases.labels, int(local.fold_of.max()) + 1
    heads, training = heads * (folds // len(heads)), [local.training_rows(fold) for fold in range(folds)]
    update = best_update(heads, training, local.rows("validation"), labels, task)
    return layers.replaced(update.posteriors), update.widening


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
