"""Dividing cases into parts, stratified, with each patient and each image's copies kept together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.marks import may_only_train
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import PARTS, same_form

SHARES = (0.60, 0.10, 0.15, 0.15)
_ATTEMPTS = 200
STATED = "patient as the file states"  # a column that is only ever compared, and never kept


def linked_groups(table: pd.DataFrame, by: Sequence[str] = ("patient", "digest", "copy_group")) -> np.ndarray:
    """A number for each case, shared by cases that a patient or a copy links."""
    rows = np.arange(len(table))
    links = [np.stack([rows, rows])]
    for column in set(by) & set(table):
        values = table[column].astype(object).fillna("").to_numpy()
        first = pd.Series(rows).groupby(values).transform("first").to_numpy()
        links.append(np.stack([rows, first])[:, values != ""])
    return components(np.concatenate(links, axis=1), len(rows))


def check_apart(one: Any, other: Any, opening: str, why: str) -> None:
    """Refuse two sets of cases that share an image or a patient. Each is a table, or a mapping of columns."""
    shared = {"digest": "cases", "copy_group": "cases", "patient": "patients", STATED: "cases by PatientID"}
    for column, what in shared.items():
        known = {same_form(str(value)) for value in set(one.get(column, ())) if pd.notna(value)} - {""}
        shown = other.get(column if column == "patient" else "file", other.get(column, ()))
        pairs = set(zip(other.get(column, ()), shown, strict=False))
        if names := sorted({str(name) for value, name in pairs if same_form(str(value)) in known}):
            raise InputError(f"{opening} {len(names):,} {what} ({listing(names)}). {why}")


def components(links: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` things, shared by those that a chain of `[2, link]` joins."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def stratified_parts(labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    """The index of a part for each case. Of many random assignments, the one closest to `shares` in every class.

    `labels` are `[case]`, or `[case, label]` with 1 for a finding. Floats are stratified by their fifths.
    """
    rng = np.random.default_rng(seed)
    wanted = np.asarray(shares) / np.sum(shares)
    groups, (rows, kinds) = np.unique(groups, return_inverse=True)[1], _kinds(np.asarray(labels))
    counts = np.zeros((groups.max() + 1, kinds.max() + 1))
    np.add.at(counts, (groups[rows], kinds), 1)
    totals = counts.sum(axis=0)
    strata = np.where(counts > 0, totals, np.inf).argmin(axis=1)  # each group's rarest class

    part_of = np.empty(len(counts), int)
    assigned = np.zeros(len(wanted))
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for rows in members:
        quotas = _quotas(len(rows), wanted, assigned)
        part_of[rows] = np.repeat(np.arange(len(wanted)), quotas)
        assigned += quotas

    best, least = part_of, np.inf
    for _ in range(int(np.clip(2e6 // len(counts), 1, _ATTEMPTS))):
        part_of = part_of.copy()
        for rows in members:
            part_of[rows] = rng.permutation(part_of[rows])
        got = np.eye(len(wanted))[part_of].T @ counts / totals
        distance = np.square(got / wanted[:, None] - 1).sum()
        if distance < least:
            best, least = part_of, distance
    return best[groups]


def _kinds(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a case and a number for its class or for one of its findings. Having none is a kind too."""
    if labels.dtype.kind == "f":
        rows, kinds = np.arange(len(labels)), np.digitize(labels, np.quantile(labels, [0.2, 0.4, 0.6, 0.8]))
    elif labels.ndim == 1:
        rows, kinds = np.arange(len(labels)), labels
    else:
        rows, kinds = np.nonzero(np.column_stack([labels == 1, (labels != 1).all(axis=1)]))
    return rows, np.unique(kinds, return_inverse=True)[1]


def _quotas(count: int, wanted: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """Groups for each part: one for training first, one for each if there are enough, the rest by share."""
    quotas = np.maximum(np.floor(wanted * (count - len(wanted))), 0).astype(int) + (count >= len(wanted))
    if count < len(wanted) and wanted[0] > wanted[1:].max():
        quotas[0] = 1
    while quotas.sum() < count:
        had = assigned + quotas
        quotas[np.argmax(np.where(had == 0, np.inf, wanted * (assigned.sum() + count) - had))] += 1
    return quotas


def without_leaks(table: pd.DataFrame) -> np.ndarray:
    """A given split's parts, with whatever is linked across them in the earliest, so that later ones stay unseen."""
    ranks = table.part.map({part: rank for rank, part in enumerate(PARTS)})
    return np.array(PARTS, object)[ranks.groupby(linked_groups(table)).transform("min").to_numpy(int)]


def assign_parts(
    table: pd.DataFrame, shares: Sequence[float], seed: int, labels: np.ndarray | None = None
) -> np.ndarray:
    """Each case's part. A given split is kept but for its leaks, and only what it lacks is made."""
    if len(shares) != 4 or min(shares) <= 0:
        raise InputError(f"`shares` must be four positive numbers, for {', '.join(PARTS)}. Received: {shares}")
    share = dict(zip(PARTS, shares, strict=True))
    parts = without_leaks(table) if "part" in table else np.full(len(table), "train", object)
    groups, labels = linked_groups(table), table.label.to_numpy() if labels is None else labels

    only_train = may_only_train(table, groups)
    parts[only_train] = "train"

    def divide(source: str, portions: dict[str, float]) -> None:
        rows = np.flatnonzero((parts == source) & ~only_train)
        if len(rows) and len(portions) > 1:
            part_of = stratified_parts(labels[rows], groups[rows], list(portions.values()), seed)
            parts[rows] = np.array(list(portions), object)[part_of]

    if "calibration" not in parts and len(set(groups[parts == "validation"])) > 1:
        divide("validation", {"validation": 1, "calibration": 1})
    divide("train", {part: share[part] for part in PARTS if part == "train" or part not in parts})
    if empty := [part for part in PARTS if part not in parts]:
        unit = "patients" if "patient" in table else "distinct cases"
        raise InputError(
            f"Too few {unit} ({groups.max() + 1}) to split four ways: none is left for {' or '.join(empty)}."
        )
    return parts
