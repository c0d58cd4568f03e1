"""The marks on a sheet that `select` wrote. Chosen cases are no random sample, so they may only train."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import same_form
from tfp_uq.io.tables import key

if TYPE_CHECKING:
    from tfp_uq.data.audit import Audit

MARK, CHOSEN, RANDOM = "selected_as", "chosen", "random"
DRAW = "random_draw"  # "7 of 40", which shows later whether any is missing
WAY_OUT = "Label every case of some period, or the random sample that `tfp-uq select` draws."


def may_only_train(table: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The chosen rows, and all in one of their `linked_groups`."""
    marks = _column(table, MARK)
    if strangers := sorted(set(marks) - {CHOSEN, RANDOM, ""}):
        raise InputError(f"The column '{MARK}' may hold only '{CHOSEN}' or '{RANDOM}', not {listing(strangers)}.")
    return np.isin(groups, groups[np.array([mark == CHOSEN for mark in marks], bool)])


def count_unlabelled(table: pd.DataFrame) -> int:
    """Of rows whose `label` is still text. A chosen row may stay blank."""
    return int(sum(not label and mark != CHOSEN for label, mark in zip(table.label, _column(table, MARK), strict=True)))


def is_drawn_at_random(table: pd.DataFrame) -> bool:
    return RANDOM in _column(table, MARK)


def is_only_referred(refer: Iterable[str], reasons: Iterable[str]) -> bool:
    """Whether a rule that keeps some cases referred all of these."""
    return {same_form(cell) for cell in refer} <= {"true", "yes", "1"} and "uncertain" in map(same_form, reasons)


def check_whole_sample(audit: Audit) -> None:
    if audit.sample_fault:
        raise InputError(audit.sample_fault)


def sample_fault(table: pd.DataFrame) -> str:
    """Why the labelled rows cannot certify, if they cannot. Cases that are passed over tend to be the hard ones."""
    unlabelled = count_unlabelled(table)
    totals = (re.fullmatch(r"\d+ of ([1-9]\d*)", cell) for cell in _column(table, DRAW))
    present = collections.Counter(int(total[1]) for total in totals if total)
    missing = sum(-count % total for total, count in present.items())  # several sheets may have been joined
    if (missing := missing + unlabelled * is_drawn_at_random(table)) > 0:
        return (
            f"{missing:,} of the sheet's random rows are unlabelled or missing. The others are then no random sample, "
            "and cannot certify a rule. Label every row that `select` drew, the hard ones too."
        )
    refer = _column(table, "sheet_refer")
    if any(refer) and (unlabelled or is_only_referred(refer, _column(table, "sheet_refer_reason"))):
        return (
            "This is a table of decisions in which only some cases, such as the referred ones, have a label. Those "
            f"are no random sample, and cannot certify a rule. {WAY_OUT}"
        )
    return ""


def _column(table: pd.DataFrame, name: str) -> list[str]:
    spelled = next((column for column in table if key(column) == key(name)), None)
    return [""] * len(table) if spelled is None else [same_form(str(cell)) for cell in table[spelled].fillna("")]
