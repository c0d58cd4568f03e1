"""Recognising the patients and images that trained a study or fitted its policy."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents

COLUMNS = ("patient", "digest")
SAME_IDS = " If the two sites only number their patients alike, give the new IDs a prefix."


def was_seen(study: StudyContents, table: pd.DataFrame, column: str) -> np.ndarray:
    """For each row, whether the study knows its `"patient"` or its `"digest"`."""
    if column not in table:
        return np.zeros(len(table), bool)
    return np.isin(files.hashes(table[column]), study.arrays[f"seen/{column}"])


def linked_to_seen(study: StudyContents, table: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The rows that the study has seen in either way, and all in one of their `linked_groups`."""
    return np.isin(groups, groups[np.any([was_seen(study, table, column) for column in COLUMNS], axis=0)])
