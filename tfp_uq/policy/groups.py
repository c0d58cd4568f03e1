"""A threshold for each group, certified for all groups together."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_uq.data.units import check_not_the_label, column_named, forms_of
from tfp_uq.errors import InputError
from tfp_uq.io.tables import as_text
from tfp_uq.policy.bounds import lowest_in_reach
from tfp_uq.policy.certifier import Bound, Evidence
from tfp_uq.policy.choosing import Walk, certified, walks
from tfp_uq.policy.goals import Goals

MOST_GROUPS = 60
_FEWEST_TO_FORESEE = 30  # validation cases; a group with fewer borrows everyone's


@dataclasses.dataclass(frozen=True)
class Group:
    """One value of the column that the promise is certified `within`. It has no bounds if it was too small to test."""

    name: str
    threshold: float | None = None
    bounds: tuple[Bound, ...] = ()

    @property
    def bound(self) -> Bound | None:
        return next(iter(self.bounds), None)


def group_column(columns: Any, name: str) -> np.ndarray:
    return np.asarray(columns[column_named(columns, name, f"The rule has a threshold for each '{name}'")], object)


def group_names(values: np.ndarray, column: str) -> dict[str, str]:
    """Each group's first spelling, by its form."""
    names = {form: as_text(value) for form, value in zip(forms_of(values)[::-1], values[::-1], strict=True) if form}
    if not 0 < len(names) <= MOST_GROUPS:
        raise InputError(f"Column '{column}' has {len(names):,} values; --within takes from 1 to {MOST_GROUPS} groups.")
    return dict(sorted(names.items()))


def certify_groups(validation: Evidence, pooled: Walk, goals: Goals) -> Sequence[Group]:
    """Under the doubt and the cap of the `pooled` walk.

    The chance of a false promise is shared equally (Bonferroni) among the groups that are large enough to use it.
    """
    assert goals.within is not None
    calibration, doubt = pooled.calibration, 1 - goals.confidence
    values = [group_column(part.cases.calibrated.columns, goals.within) for part in (validation, calibration)]
    labels = [part.cases.calibrated.columns["label"] for part in (validation, calibration)]
    check_not_the_label(np.concatenate(values), np.concatenate(labels), goals.within)
    choosing, bounding = map(forms_of, values)
    sizes = {form: len(set(calibration.patients[bounding == form])) for form in sorted(set(bounding) - {""})}
    # Which groups are tested follows from their patients alone, not from the model's errors.
    tested = [
        form
        for rank, form in enumerate(sorted(sizes, key=lambda form: -sizes[form]), 1)
        if lowest_in_reach(sizes[form], 1 - doubt / rank) <= next(iter(goals.bounded.values()))
    ]

    def group(form: str, name: str) -> Group:
        if form not in tested:
            return Group(name)
        own = validation[choosing == form] if (choosing == form).sum() >= _FEWEST_TO_FORESEE else validation
        settings = pooled.foresight.risks, [pooled.doubt], pooled.cap, 1 - doubt / len(tested)
        walk, bounds = certified(walks(own, calibration[bounding == form], *settings), goals.bounded)
        return Group(name, walk.threshold(goals.bounded), bounds)

    return [group(*named) for named in group_names(np.concatenate(values), goals.within).items()]
