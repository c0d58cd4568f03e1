"""Which of a table's columns hold each class's probability, and reading them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.sheets.columns import forms_of, sounds_predicted
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import class_index, class_order, is_number, same_form, unify
from tfp_uq.io.tables import key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions_csv.cells import as_classes, as_numbers, classes_in, probabilities_in
from tfp_uq.tasks import Roles, Task
from tfp_uq.tasks.classes.link import Softmax

OfClass = dict[str, str]  # each class's column

_ONE_PROBABILITY = {"probability", "prob", "proba", "p", "yprob", "yproba", "yscore", "score", "risk"}
_OF_CLASS = re.compile(r"(?:probability|proba|prob|p)(?:[_ ](.+)|\((.+)\))", re.IGNORECASE | re.DOTALL)
_MOST_LABELS = 50
sums_to_one = Softmax().are_probabilities


def is_probability_heading(cell: str) -> bool:
    return key(cell) in _ONE_PROBABILITY or bool(_OF_CLASS.fullmatch(cell))


def probability_columns(table: pd.DataFrame, labels: pd.Series, path: Path) -> OfClass:
    """The column of each class; of the class "" where one column does not name its class."""
    # Our own tables carry a patch's answer without context, and the answers in the sheet that they were given.
    table = table.loc[:, ~table.columns.str.match(r"(alone_|sheet_)+p_")]
    numbers = functools.cache(lambda column: as_numbers(table[column])[table[column] != ""])
    forms = forms_of(labels)
    seen = list(forms[forms != ""].value_counts().index)
    seen = ["0", "1"] if set(seen) <= {"0", "1"} else seen

    def is_soft(column: str) -> bool:
        return bool(numbers(column).between(0, 1).all() and not numbers(column).isin((0, 1)).all())

    families = {
        affixes: _best_fitting(_family(list(table), *affixes, seen), seen, numbers)
        for affixes in _affixes(list(table), seen[:_MOST_LABELS])
    }
    named = [family for affixes, family in families.items() if _says_probability("".join(affixes))]
    summing = [
        family for family in families.values() if len(family) > 1 and sums_to_one(_values(family, numbers)).mean() > 0.5
    ]
    lone = [family for family in named if len(family) == 1 and numbers(*family.values()).notna().any()]
    bare = [column for column in table if key(column) in _ONE_PROBABILITY]
    bare = [column for column in bare if len(bare) == 1 or is_soft(column)] or bare
    by_strength = (
        [family for family in summing if any(map(is_soft, family.values()))],  # 0s and 1s alone may be the labels
        [family for family in named if len(family) > 1],
        [family for family in lone if all(map(_OF_CLASS.fullmatch, family.values()))],
        [*lone, *({"": column} for column in bare)],
        [{"": column} for column in table if sounds_predicted(column) and is_soft(column)],
        [family for family in [families.get(("", ""), {})] if len(family) > 1],
    )
    readings = next(filter(None, by_strength), [])
    if len(readings) > 1:
        sets = " or in ".join(listing(family.values(), 3) for family in readings)
        raise InputError(f"{path}: probabilities could be in {sets}. Keep only the columns of one of them.")
    if readings:
        return readings[0]
    matches = {column: _OF_CLASS.fullmatch(column) for column in table}
    if unseen := {(match[1] or match[2]).strip(): column for column, match in matches.items() if match}:
        return unseen
    raise InputError(
        f"{path}: which columns hold probabilities is not clear from {listing([labels.name, *table], 20)}. Name them "
        f"p_<class> after the labels ({listing(seen)}), or for two classes give one column named probability."
    )


def _affixes(columns: Sequence[str], seen: Sequence[str]) -> list[tuple[str, str]]:
    """What stands before and after a class's name in a heading."""

    def pattern_of(name: str) -> str:
        before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" for end in (name[0], name[-1]))
        return f"(?<!{before}){'[ _]+'.join(map(re.escape, re.split('[ _]+', name)))}(?!{after})"

    pattern = re.compile("|".join(map(pattern_of, sorted(seen, key=len, reverse=True))), re.IGNORECASE)
    matches = ((column, match) for column in columns for match in pattern.finditer(column))
    return list(dict.fromkeys((name[: at.start()].lower(), name[at.end() :].lower()) for name, at in matches))


def _family(columns: Sequence[str], prefix: str, suffix: str, seen: Sequence[str]) -> OfClass:
    """The columns that are named in one way. Some may be of classes that no case has, and some of no class."""
    pattern = re.compile(f"{re.escape(prefix)}(.+){re.escape(suffix)}", re.IGNORECASE | re.DOTALL)
    spellings = {name.replace("_", " "): name for name in seen}
    family = {}
    for column in columns:
        if match := pattern.fullmatch(column):
            name = match[1].strip()
            if same_form(name) not in seen:
                name = spellings.get(same_form(name.replace("_", " ")), name)
            if same_form(name) in seen or prefix or suffix:
                family[name] = column
    return family


def _says_probability(affix: str) -> bool:
    return re.sub(r"\.0$|class|label|pred(icted)?|of|[\W_]", "", affix) in _ONE_PROBABILITY


def _values(family: OfClass, numbers: Callable[[str], pd.Series]) -> np.ndarray:
    values = pd.concat([numbers(column) for column in family.values()], axis=1).dropna().to_numpy(float)
    return values if len(values) else np.full((1, len(family)), np.inf)


def _best_fitting(family: OfClass, seen: Sequence[str], numbers: Callable[[str], pd.Series]) -> OfClass:
    """A column of no label's name, such as `p_value`, is a class only if the sums need it."""
    certain = {name: column for name, column in family.items() if same_form(name) in seen}
    family = {name: column for name, column in family.items() if name in certain or numbers(column).notna().any()}
    doubtful = [name for name in family if name not in certain]
    if not doubtful or not certain:
        return family
    choices = [family, *({name: family[name] for name in family if name != odd} for odd in doubtful), certain]
    misfits = [np.abs(_values(choice, numbers).sum(axis=1) - 1).mean() for choice in choices]
    if min(misfits) > 0.1:  # one probability for two classes, or columns that will be refused
        return certain if len(certain) == 1 and len(seen) == 2 and not any(map(is_number, doubtful)) else family
    return next(choice for choice, misfit in zip(choices, misfits, strict=True) if misfit <= 2 * min(misfits) + 1e-9)


class Probabilities(NamedTuple):
    class_names: tuple[str, ...]
    values: np.ndarray  # [case, class]
    description: str
    warnings: list[str]


def read_probabilities(table: pd.DataFrame, label: str, of_class: OfClass, goals: Goals, path: Path) -> Probabilities:
    values = {name: probabilities_in(table[column], path) for name, column in of_class.items()}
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
    own = 1 - (healthy[0] if healthy else 0)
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
    if not healthy and runs_against and not answers:
        raise InputError(
            f"{path}: '{column}' could be the probability of '{names[0]}' or of '{names[1]}'. "
            f"Say which with --positive-class. Or: {rename}"
        )
    if not healthy and not answers:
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


def study_columns(table: pd.DataFrame, task: Task, path: Path) -> dict[int, str]:
    """By each class's index. One column will do for two classes, if it names its class."""
    class_names = task.names
    expected = listing((f"p_{name}" for name in class_names), 20)
    try:
        named = probability_columns(table, pd.Series(class_names, name="", dtype=object), path)
    except InputError:
        named = {}
    known = {same_form(name): at for at, name in enumerate(class_names)}
    of_class = {known.get(same_form(name), -1): column for name, column in named.items()}
    is_binary = task.link.free_outputs(len(class_names)) == 1
    if -1 in of_class or len(of_class) < (1 if is_binary else len(class_names)):
        raise InputError(
            f"{path} should have one column of probabilities for each of this study's classes ({expected}), "
            f"but its columns are {listing(table, 20)}. A sheet that describes cases goes with --labels."
        )
    # The study's own cases were decided without their neighbours.
    return {at: f"alone_{name}" if f"alone_{name}" in table else name for at, name in of_class.items()}


def study_probabilities(table: pd.DataFrame, of_class: dict[int, str], task: Task, path: Path) -> np.ndarray:
    values = {at: probabilities_in(table[column], path) for at, column in of_class.items()}
    rest = 1 - sum(values.values())
    probabilities = np.stack([values.get(at, rest) for at in range(len(task.names))], axis=1)
    if len(off := np.flatnonzero(~task.link.are_probabilities(probabilities))):
        total = probabilities[off[0]].sum()
        raise InputError(f"{path}, line {table.index[off[0]]}: {listing(of_class.values())} sum to {total:.3g}, not 1.")
    return probabilities
