"""A predictions CSV for files, including those that cannot be read."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.unlabelled import Unlabelled
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.policy.policy import Policy
from tfp_uq.predictions import Predictions

_OWN_HEADER = re.compile(rb"[^\n]*,prediction,[^\n]*,unfamiliarity,unfamiliar,refer,refer_reason,prediction_set")
_HEADER_BYTES = 2**16


def check_table_path(out: Path) -> None:
    """Refuse to replace anything but an earlier table of predictions."""
    if out.is_dir() or (out.suffix.lower() != ".csv" and (out.exists() or out.suffix.lower() in (".xlsx", ".xls"))):
        raise InputError(f"--out must name a .csv file, which {out} is not.")
    if out.name == "predictions.csv" and (out.parent / "index.html").exists() and out.exists():
        raise InputError(f"{out} belongs to the report beside it. Choose another file.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as earlier:
            if not _OWN_HEADER.match(earlier.read(_HEADER_BYTES)):
                raise InputError(f"{out} exists and is not a table that `predict` wrote. Choose another file.")


def table_of_files(files: Unlabelled, decisions: Decisions | None, policy: Policy) -> pd.DataFrame:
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
            table["label"] = policy.task.label_texts(files.table.label.to_numpy())
        table.loc[rows, "refer"] = True
        table.loc[rows, "refer_reason"] = [f"unreadable: {reason}" for reason in files.unreadable.values()]
    return table
