"""Folds that keep patients and copies together: for cross-fitting a study, and for comparing models."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, Split, check_classes, split_as
from tfp_uq.data.marks import may_only_train
from tfp_uq.data.splitting import linked_groups, stratified_parts
from tfp_uq.errors import InputError


def pooled(split: Split) -> Cases:
    return dataclasses.replace(split.train, table=pd.concat([split.train.table, split.calibration.table]).sort_index())


def may_certify(cases: Cases) -> np.ndarray:
    return ~may_only_train(cases.table, linked_groups(cases.table))


def _folds_of(cases: Cases, count: int, seed: int) -> np.ndarray:
    """-1 for cases that may only train."""
    fold_of, is_free = np.full(len(cases), -1), may_certify(cases)
    if is_free.any():
        groups = linked_groups(cases.table)[is_free]
        fold_of[is_free] = stratified_parts(cases.labels[is_free], groups, [1] * count, seed)
    return fold_of


def certifying(split: Split, folds: int) -> Cases:
    return split.calibration if folds == 1 else (pool := pooled(split))[may_certify(pool)]


def member_splits(split: Split, count: int, seed: int) -> list[Split]:
    """For each member, the same validation and test parts, and its own fold as the calibration part."""
    if count == 1:
        return [split]
    pool = pooled(split)
    fold_of = _folds_of(pool, count, seed)
    held_out = dataclasses.replace(split.calibration, table=pool.table)
    return [split._replace(train=pool[fold_of != fold], calibration=held_out[fold_of == fold]) for fold in range(count)]


def cross_validation_splits(cases: Cases, count: int, seed: int) -> list[Split]:
    """Each fold is the test part once, and all the rest trains. The other two parts are empty."""
    check_classes(cases)
    groups = linked_groups(cases.table)
    if not 2 <= count <= groups.max() - 2:
        raise InputError(
            f"--folds must be at least 2, and leave three of the {groups.max() + 1} patients or cases over."
        )
    fold_of = _folds_of(cases, count, seed)
    if any(len(set(groups[fold_of != fold])) < 2 or fold not in fold_of for fold in range(count)):
        raise InputError(f"There are too few patients or cases ({groups.max() + 1}) for {count} folds.")
    return [split_as(cases, np.where(fold_of == fold, "test", "train").astype(object)) for fold in range(count)]
