"""A table's probabilities as numbers, and the class that a lone column of them is of."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.columns import sounds_predicted
from tfp_uq.data.names import class_index, class_order, same_form, unify
from tfp_uq.errors import InputError, listing
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import sums_to_one
from tfp_uq.predictions_csv.cells import as_classes, classes_in, numbers_in, refuse
from tfp_uq.predictions_csv.probability_columns import OfClass
from tfp_uq.tasks import Roles


class Probabilities(NamedTuple):
    class_names: tuple[str, ...]
    values: np.ndarray  # [case, class]
    description: str
    warnings: list[str]


def read_probabilities(table: pd.DataFrame, label: str, of_class: OfClass, goals: Goals, path: Path) -> Probabilities:
    values = {name: numbers_in(table[column], path) for name, column in of_class.items()}
    for name, column in of_class.items():
        outside = (values[name] < 0) | (values[name] > 1)
        refuse(outside, table[column], path, "is not between 0 and 1. Logits and percentages are not probabilities.")
    spelled = {same_form(name): name for name in unify(table[label], "")[0]}  # headers are often recased
    description = f"probabilities in {listing(map(repr, of_class.values()), 20)}"
    warnings: list[str] = []
    if len(values) == 1:
        ((name, given),) = values.items()
        seen = ({same_form(name): name} if name else {}) | spelled
        names = ("0", "1") if set(seen) <= {"0", "1"} else class_order(seen.values())
        if len(names) != 2:
            raise InputError(
                f"{path}: one column of probabilities, '{of_class[name]}', needs two classes, but here are "
                f"{listing(names)}. Name a column p_<label> for each."
            )
        if name:
            own = class_index(name, names, "The class")
        else:
            own, warnings = _class_of_lone_column(table, label, of_class[name], given, names, goals, path)
        values = {names[own]: given, names[1 - own]: 1 - given}
        description = f"the probability of class '{names[own]}' in '{of_class[name]}'"
    values = {spelled.get(same_form(name), name): column for name, column in values.items()}
    class_names = class_order(values)
    probabilities = np.stack([values[name] for name in class_names], axis=1)
    classes_in(table[label], class_names, path)  # a missing class explains a wrong sum
    if len(off := np.flatnonzero(~sums_to_one(probabilities))):
        raise InputError(
            f"{path}, line {table.index[off[0]]}: {listing(of_class.values())} "
            f"sum to {probabilities[off[0]].sum():.3g}, not 1. If they are of separate findings, give --multi-label."
        )
    return Probabilities(class_names, probabilities, description, warnings)


def _class_of_lone_column(
    table: pd.DataFrame, label: str, column: str, given: np.ndarray, names: tuple[str, ...], goals: Goals, path: Path
) -> tuple[int, list[str]]:
    """The disease or, as scikit-learn and Keras have it, the second class. Labels may stop this, but never turn it."""
    healthy = Roles.of(names, goals.positive_class, goals.healthy_class).healthy
    own = 1 - (healthy or 0)
    rename = f"Name the column p_{names[0]} or p_{names[1]}, after its class."
    answers = [as_classes(table[name], names) for name in table if name != label and sounds_predicted(name)]
    answers = [decided == own for decided in answers if set(decided) == {0, 1}]
    if answers and not any(given[decided].min() >= given[~decided].max() for decided in answers):
        raise InputError(
            f"{path}: the model's answers do not follow from '{column}' as the probability of '{names[own]}'. {rename} "
            "If it is the confidence in whichever class was predicted, give one class's probability instead."
        )
    warnings = []
    is_own = as_classes(table[label], names) == own
    ranks = pd.Series(given).rank().to_numpy()
    runs_against = 0 < is_own.mean() < 1 and ranks[is_own].mean() < ranks[~is_own].mean()
    if healthy is None and runs_against and not answers:
        raise InputError(
            f"{path}: '{column}' could be the probability of '{names[0]}' or of '{names[1]}'. "
            f"Say which with --positive-class. Or: {rename}"
        )
    if healthy is None and not answers:
        warnings.append(f"'{column}' was read as the probability of '{names[own]}'. If not, give --positive-class.")
    elif runs_against and not answers:
        raise InputError(
            f"{path}: '{column}' should be the probability of '{names[own]}', but is lower for it. {rename}"
        )
    if not answers and len(given) >= 10 and given.min() >= 0.5:
        raise InputError(
            f"{path}: '{column}' is never under 0.5. If it is the confidence in whichever class was predicted, give "
            f"the probability of '{names[own]}' instead. Otherwise: {rename}"
        )
    return own, warnings
