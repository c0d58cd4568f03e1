"""A predictions CSV for files or their units, including those that cannot be read."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tfp_uq.data.given import Listed
from tfp_uq.data.units import unit_numbers
from tfp_uq.decisions import Decisions
from tfp_uq.policy.policy import Policy, for_lone_images
from tfp_uq.policy.steps.units import pooled_columns, shown_images
from tfp_uq.predictions import Predictions


def table_of_files(files: Listed, decisions: Decisions | None, policy: Policy) -> pd.DataFrame:
    """A row for each file. `decisions` are of the readable ones; the others get no diagnosis, and are referred."""
    if decisions is not None:
        table = decisions.to_frame().set_axis(files.readable.index)
    else:
        blank = Predictions(np.zeros((1, 1, len(policy.class_names))), policy.class_names)
        standard = list(Policy(policy.class_names).apply(blank).to_frame())
        known = [name for name in files.table if name not in standard]
        table = pd.DataFrame(columns=[*standard, *sorted(known, key=lambda name: name != "label")])
    if files.unreadable:
        rows = list(files.unreadable)
        table = table.astype({"refer": "boolean", "unfamiliar": "boolean"}).reindex(files.table.index)
        for name in files.table:
            table[name] = files.table[name]
        if "label" in files.table:
            table["label"] = policy.task.coding.texts(files.table.label.to_numpy())
        table.loc[rows, "refer"] = True
        table.loc[rows, "refer_reason"] = [f"unreadable: {reason}" for reason in files.unreadable.values()]
    return table


def tables_of_units(
    files: Listed, raw: Predictions | None, units: Decisions | None, policy: Policy
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The units' table, indexed by the row of each one's worst image, and the images', with their units' referral.

    A unit with an unreadable image is referred.
    """
    assert policy.units is not None
    task, column = policy.task, policy.units.column
    numbers = pd.Series(unit_numbers(files.table, column), files.table.index)
    images = table_of_files(files, None if raw is None else for_lone_images(policy).apply(raw), policy)
    known = pd.DataFrame(pooled_columns(dict(files.table.items()), task, column))
    if "label" in known:
        known["label"] = task.coding.texts(known.label.to_numpy())

    decided = images.loc[[], "prediction":"refer_reason"].join(images.filter(["prediction_set"]))
    shown = pd.Series(numbers.index).groupby(numbers.to_numpy()).first()
    if raw is not None and units is not None:
        own, answered = pd.factorize(numbers[files.readable.index])
        decided = units.to_frame().set_axis(answered)[list(decided)]
        shown[answered] = files.readable.index[shown_images(raw.probabilities, own, task)]
    decided = decided.astype({"refer": "boolean", "unfamiliar": "boolean", "refer_reason": object}).reindex(known.index)
    for row, reason in sorted(files.unreadable.items(), reverse=True):
        decided.loc[numbers[row], ["refer", "refer_reason"]] = True, f"unreadable: {files.table.file[row]} {reason}"

    is_readable = ~images.index.isin(list(files.unreadable))
    images["refer"] = decided.refer.to_numpy()[numbers]
    images["refer_reason"] = np.where(is_readable, decided.refer_reason.to_numpy()[numbers], images.refer_reason)
    rest = sorted(known.columns[2:], key=lambda name: (name != "label", name != "patient"))
    return pd.concat([known.iloc[:, :2], decided, known[rest]], axis=1).set_axis(shown.to_numpy()), images
