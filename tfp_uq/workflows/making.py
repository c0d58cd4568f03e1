"""The one road from a predictor and a split to a study, for every command and callback that makes one."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, Split, source_of
from tfp_uq.data.characteristics import flow_of
from tfp_uq.data.folds import pooled
from tfp_uq.data.units import unit_columns, used_columns
from tfp_uq.inference.contributions import contributions
from tfp_uq.inference.graph import Graph
from tfp_uq.inference.prediction import remember
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import posterior_summaries, shifted_predictions
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.policy import fit_context_policy, fit_policy
from tfp_uq.predictions import HELD_OUT_BY, Predictions, concatenated, sample_rows
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.describing import general_facts
from tfp_uq.study.record import ModelAccount, Record

_TRAINING_SAMPLE = 1000

Members = Sequence[tuple[Predictor, Cases]]


def make_study(
    predictor: Predictor,
    split: Split,
    goals: Goals,
    account: ModelAccount,
    *,
    members: Members = (),
    subgroups: Sequence[str] = (),
    with_shifts: bool = True,
) -> StudyContents:
    """Learn what is familiar, predict each part, and fit the policy. Nothing is written.

    Args:
        members: Of a cross-fitted study, each member with the cases that it held out. Those certify.
    """
    split, members = _with_used_columns(
        split, members, [*subgroups, goals.per, goals.within, *unit_columns(split.test.table)]
    )
    training = pooled(split) if members else split.train
    predictor = dataclasses.replace(predictor, preprocessing=training.preprocessing, task=training.task)
    members = [(dataclasses.replace(member, preprocessing=training.preprocessing), cases) for member, cases in members]
    reader = _for_features(members[-1][0] if members else predictor)  # a study reads its last member's features
    predictor = dataclasses.replace(predictor, familiarity=reader.familiar_with(training).familiarity)
    assert predictor.familiarity is not None
    remember(predictor)
    parts = {
        "train": predictor.predict(training[sample_rows(len(training), _TRAINING_SAMPLE)]),
        "validation": predictor.predict(split.validation),
        "calibration": _out_of_fold(predictor, members) if members else predictor.predict(split.calibration),
        "test": predictor.predict(split.test),
    }
    shifts = shifted_predictions(predictor, split.test) if with_shifts else {}

    used = pd.concat([part.table for part in split[:3]])
    arrays = {f"familiarity/{name}": array for name, array in predictor.familiarity.to_arrays().items()}
    for name in ("patient", "digest"):
        arrays[f"seen/{name}"] = np.unique(files.hashes(set(used[name].dropna()) - {""} if name in used else ()))
    for prefix, predictions in (parts | {f"shift_{at}": each for at, each in enumerate(shifts.values())}).items():
        arrays |= files.packed(prefix, predictions)

    flow = {name: flow_of(part) for name, part in split._asdict().items()}
    if members:
        flow = {"train and calibration": flow_of(training), "validation": flow["validation"], "test": flow["test"]}
    facts = account.facts | general_facts(training, len(parts["test"].logits), predictor.seed)
    facts |= contributions(predictor, reader, training, split.validation, split.test)
    origin = source_of(split.test).origin
    policy = fit_policy(parts["validation"], parts["calibration"], parts["train"], goals)
    record = Record(
        preprocessing=training.preprocessing,
        policy=policy,
        context=fit_context_policy(policy, parts["validation"], parts["calibration"]),
        draws=predictor.draws,
        seed=predictor.seed,
        data=None if origin is None else os.fspath(origin),
        subgroups=list(subgroups),
        flow=flow,
        shifts=list(shifts),
        posteriors=posterior_summaries(members[0][0].model if members else predictor.model),
        audit=dict(vars(split.test.audit)),
        account=dataclasses.replace(account, facts=facts),
        folds=len(members) or 1,
    )
    study = StudyContents(record)
    study.arrays, study.model = arrays, predictor.model
    return study


def _with_used_columns(split: Split, members: Members, named: Sequence[str | None]) -> tuple[Split, Members]:
    """A sheet's other columns may hold names and birth dates."""

    def trimmed(cases: Cases) -> Cases:
        return dataclasses.replace(cases, table=cases.table[used_columns(cases.table, named)])

    return Split(*map(trimmed, split)), [(member, trimmed(cases)) for member, cases in members]


def _for_features(predictor: Predictor) -> Predictor:
    """Features are those of the posterior means, so where draws are dear, as few as possible are made."""
    return dataclasses.replace(predictor, draws=2) if Graph(predictor.model).draws_maps else predictor


def _out_of_fold(study: Predictor, members: Members) -> Predictions:
    """Each case's logits from the member that held it out, and its unfamiliarity as the study judges it."""
    judge = dataclasses.replace(members[-1][0], familiarity=study.familiarity)
    folds = []
    for number, (member, cases) in enumerate(members, start=1):
        judged = (judge if number == len(members) else _for_features(judge)).predict(cases)
        logits = judged.logits if number == len(members) else member.predict(cases).logits
        folds.append(dataclasses.replace(judged, logits=logits).with_columns(**{HELD_OUT_BY: [number] * len(cases)}))
    return concatenated(folds)
