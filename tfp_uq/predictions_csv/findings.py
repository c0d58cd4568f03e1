"""A table of several labels: a probability for each finding, and the true ones as cells or as columns."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.data.codings import SEPARATOR, LabelNames
from tfp_uq.data.findings import Findings
from tfp_uq.data.names import same_form
from tfp_uq.data.sheets.columns import Columns, named_label_columns
from tfp_uq.errors import InputError, listing
from tfp_uq.io.tables import key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import sums_to_one
from tfp_uq.predictions_csv.cells import as_numbers, numbers_in, refuse

_OF_FINDING = re.compile(r"(?:probability|proba|prob|p)[_ ](.+)", re.IGNORECASE | re.DOTALL)
_OUR_OWN = {"indoubt", "ruledout"}


class FindingsTable(NamedTuple):
    """`table` has only the rows that can be used, and `read` names the columns that the rest came from."""

    table: pd.DataFrame
    names: LabelNames
    probabilities: np.ndarray
    labels: np.ndarray
    read: list[str]
    said: list[str]
    warnings: list[str]


def holds_findings(table: pd.DataFrame) -> bool:
    """Whether no other reading fits: we wrote it so, or a cell joins findings whose probabilities do not sum to 1."""
    of_finding = _probability_columns(table)
    if len(of_finding) < 2:
        return False
    if set(map(key, table)) >= _OUR_OWN:
        return True
    forms = set(map(same_form, of_finding))
    cells = {cell for column in table if "label" in key(column) for cell in set(table[column]) if SEPARATOR in cell}
    if not any(set(map(same_form, cell.split(SEPARATOR))) <= forms for cell in cells):
        return False
    return not sums_to_one(table[list(of_finding.values())].apply(as_numbers).dropna().to_numpy(float)).all()


def read_findings(table: pd.DataFrame, named: Columns, goals: Goals, path: Path, typed: pd.DataFrame) -> FindingsTable:
    """`typed` has the cells as they were typed, since an empty list of findings is not an unknown one."""
    of_finding = _probability_columns(table)
    if len(of_finding) < 2:
        raise InputError(f"{path}: name a column p_<label> for each finding. Its columns are {listing(table, 20)}.")
    findings = Findings.if_wanted(True, LabelNames(of_finding), goals.healthy_class)
    assert findings is not None
    decided = [column for column in table if key(column) in {"prediction", "predictionset", *_OUR_OWN}]
    others = typed.drop(columns=[*of_finding.values(), *decided])
    truth = (
        named_label_columns(table, named.label, path.name)
        if named.label
        else findings.likely_columns(others, str(path))
    )
    if len(truth) == 1 and set(map(key, table)) >= _OUR_OWN:  # we leave only an unknown label empty
        typed = typed.replace({truth[0]: {"": "NA"}})
    names, labels = findings.coded(findings.texts(typed, truth, path), str(path))

    usable = (labels >= 0).any(axis=1) & (table[list(of_finding.values())] != "").any(axis=1).to_numpy()
    if not usable.any():
        raise InputError(f"{path}: no row has both a label and probabilities.")
    if not usable.all():
        findings.warnings.append(
            f"Left out for having no label or probabilities: line {listing(table.index[~usable])}."
        )
    table = table[usable]
    probabilities = np.transpose([numbers_in(table[column], path) for column in of_finding.values()])
    for column, values in zip(of_finding.values(), probabilities.T, strict=True):
        refuse(
            (values < 0) | (values > 1),
            table[column],
            path,
            "is not between 0 and 1. Logits and percentages are not probabilities.",
        )
    said = [
        f"Several labels. True findings in {listing(map(repr, truth), 20)}",
        f"probabilities in {listing(map(repr, of_finding.values()), 20)}",
    ]
    ours = [f"{kind}_{name}" for kind in ("aleatoric", "epistemic") for name in names]
    read = [*truth, *of_finding.values(), *(column for column in table if column in ours)]
    return FindingsTable(table, names, probabilities, labels[usable], read, said, findings.warnings)


def _probability_columns(table: pd.DataFrame) -> dict[str, str]:
    matches = {column: _OF_FINDING.fullmatch(column) for column in table}
    return {match[1].strip(): column for column, match in matches.items() if match and key(column) != "pvalue"}
