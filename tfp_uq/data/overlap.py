"""Splitting cases that a trained model has never seen, and making sure that it has not."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, Split, check_classes, near_copies_of, sheet_of, source_of, split_as
from tfp_uq.data.marks import WAY_OUT, check_whole_sample, may_only_train
from tfp_uq.data.patients import stated_patients
from tfp_uq.data.splitting import STATED, check_apart, linked_groups, stratified_parts, without_leaks
from tfp_uq.errors import InputError
from tfp_uq.inputs.joined.rule import Joined
from tfp_uq.io.names import PARTS
from tfp_uq.io.progress import log

# Without the training images, a share of these shows what familiar images look like.
_SHARES = {"train": 0.15, "validation": 0.2, "calibration": 0.4, "test": 0.25}


def split_unseen(cases: Cases, trained_on: Cases | None, seed: int) -> tuple[Split, bool]:
    """A split, and whether its first part is the model's training images rather than a reference sample."""
    check_classes(cases)
    parts = without_leaks(cases.table) if "part" in cases.table else np.full(len(cases), "", object)
    knows_training = trained_on is not None or "train" in parts
    if "train" in parts:
        log.info("The data has a train part, so the model is taken to have seen it. Only the other parts judge it.")
    parts[may_only_train(cases.table, linked_groups(cases.table))] = "train"
    rest = parts != "train"
    shares = {name: share for name, share in _SHARES.items() if name != "train" or not knows_training}
    if {"validation", "test"} <= set(parts):  # the data set's own test part stays its test part
        rest, shares = rest & (parts != "test"), {name: shares[name] for name in shares if name != "test"}
    if rest.any():
        groups = linked_groups(cases.table)[rest]
        parts[rest] = np.array(list(shares), object)[
            stratified_parts(cases.labels[rest], groups, [*shares.values()], seed)
        ]
    if empty := [part for part in PARTS[knows_training:] if part not in parts]:
        raise InputError(
            f"There are too few patients or cases that the model has not seen: none is left for {empty[0]}."
        )
    split = split_as(cases, parts)
    if trained_on is not None:
        split = split._replace(train=dataclasses.replace(trained_on, table=trained_on.table.assign(part="train")))
    return split, knows_training


def without_chosen(cases: Cases) -> Cases:
    """Those that may judge a model. `select` chooses the cases that it finds hardest."""
    check_whole_sample(cases.audit)
    if (chosen := may_only_train(cases.table, linked_groups(cases.table))).all():
        raise InputError(f"`select` chose all of these cases, so they are no random sample. {WAY_OUT}")
    if not chosen.any():
        return cases
    log.info(said := f"{chosen.sum():,} cases that `select` chose are no random sample, and were left out.")
    return dataclasses.replace(
        cases[~chosen], audit=dataclasses.replace(cases.audit, warnings=[*cases.audit.warnings, said])
    )


def check_unseen(cases: Cases, trained_on: Cases | None, is_stated: bool, certifies: bool) -> None:
    """A bound holds only on cases that the model never saw. That is checked, or else the user must state it."""
    if is_stated or not certifies:
        return
    if trained_on is None:
        raise InputError(
            "A rule can be certified only on cases that the model never saw. Give its training cases with "
            "--trained-on, so that this is checked, or state with --unseen that it saw none of these cases or "
            "patients."
        )
    if (trained_on.patients is None) != (cases.patients is None):
        raise InputError(
            f"The patients of {'the training cases' if trained_on.patients is None else 'these cases'} are unknown, "
            "so overlap of patients cannot be checked. Name them, or state with --unseen that there is none."
        )


def check_no_overlap(trained_on: Cases, *unseen: Cases) -> None:
    why = "A model is judged only on cases that it has never seen: remove them."
    tables = pd.concat([_identified(part) for part in unseen])
    check_apart(_identified(trained_on), tables, "The data overlaps with what the model was trained on, in", why)


def _identified(cases: Cases) -> pd.DataFrame:
    """With the files' own patients, who have other names in each set that is loaded."""
    found = source_of(cases).found
    return cases.table.assign(**{STATED: pd.Series(stated_patients(list(found.values())), list(found), object)})


def kept_apart(split: Split) -> Split:
    """For parts that were put together by hand. One that was loaded alone loses its near copies of earlier parts."""
    parts = split._asdict()
    for earlier, later in itertools.combinations(parts, 2):
        opening = f"The parts of this split overlap: {earlier} and {later} share"
        check_apart(
            _identified(parts[earlier]), _identified(parts[later]), opening, "`Cases.split` keeps those together."
        )
        if source_of(parts[earlier]) is not source_of(parts[later]):
            groups = linked_groups(parts[later].table)
            is_seen = np.isin(groups, groups[near_copies_of(parts[earlier], parts[later])])
            if is_seen.all():
                raise InputError(f"The {later} cases overlap with the {earlier} cases: all are near copies of those.")
            if is_seen.any():
                log.info(f"{is_seen.sum():,} {later} cases are left out, for being near copies of {earlier} cases.")
                parts[later] = parts[later][~is_seen]
    if len({tuple(each.name for each in part.preprocessing.covariates) for part in split}) > 1:
        raise InputError("The parts of this split must be loaded with the same `covariates`.")
    if covariates := split.train.preprocessing.scaled_on(sheet_of(split.train)).covariates:
        parts = {
            name: dataclasses.replace(part, preprocessing=Joined(part.preprocessing.alone, covariates))
            for name, part in parts.items()
        }
    return Split(**parts)
