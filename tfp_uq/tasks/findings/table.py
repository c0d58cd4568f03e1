"""A table of several labels: a probability for each finding, and the true ones as cells or as columns."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.sheets.columns import named_columns
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import SEPARATOR, same_form
from tfp_uq.io.tables import key
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.cells import as_numbers, probabilities_in
from tfp_uq.tasks.classes.probability_columns import sums_to_one
from tfp_uq.tasks.classes.table import Answers, Table, TableReader

_OF_FINDING = re.compile(r"(?:probability|proba|prob|p)[_ ](.+)", re.IGNORECASE | re.DOTALL)
_OUR_OWN = {"indoubt", "ruledout"}


class FindingsTable(TableReader):
    may_decide_nothing = True

    def is_surely_own(self, table: pd.DataFrame) -> bool:
        """We wrote it so, or a cell joins findings whose probabilities do not sum to 1."""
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

    def decided(self, cells: pd.Series, listed: np.ndarray | None, path: Path) -> np.ndarray:
        if listed is None:
            raise InputError(
                f"{path}: 'prediction' must list findings among {listing(self.task.names, 20)}, joined by |."
            )
        return listed.astype(int)

    def read(self, source: Table, goals: Goals) -> Answers:
        table, typed, path, named, *_ = source  # an empty list of findings is not an unknown one
        of_finding = _probability_columns(table)
        if len(of_finding) < 2:
            raise InputError(f"{path}: name a column p_<label> for each finding. Its columns are {listing(table, 20)}.")
        findings = self.task.named(of_finding).label_reader(goals.healthy_class)
        decided = [column for column in table if key(column) in {"prediction", "predictionset", *_OUR_OWN}]
        others = typed.drop(columns=[*of_finding.values(), *decided])
        truth = (
            named_columns(table, named.label, path.name) if named.label else findings.likely_columns(others, str(path))
        )
        task, labels = findings.coded(findings.texts(typed, truth, path), str(path))

        usable = (labels >= 0).any(axis=1) & (table[list(of_finding.values())] != "").any(axis=1).to_numpy()
        if not usable.any():
            raise InputError(f"{path}: no row has both a label and probabilities.")
        table = table[usable]
        probabilities = np.transpose([probabilities_in(table[column], path) for column in of_finding.values()])
        said = [
            f"Several labels. True findings in {listing(map(repr, truth), 20)}",
            f"probabilities in {listing(map(repr, of_finding.values()), 20)}",
        ]
        ours = [f"{kind}_{name}" for kind in ("aleatoric", "epistemic") for name in task.names]
        read = [*truth, *of_finding.values(), *(column for column in table if column in ours)]
        predictions = Predictions(
            task.link.logits_of(probabilities)[None], columns={"label": labels[usable]}, task=task
        )
        return Answers(predictions, usable, read, said, findings.warnings)


def _probability_columns(table: pd.DataFrame) -> dict[str, str]:
    matches = {column: _OF_FINDING.fullmatch(column) for column in table}
    return {match[1].strip(): column for column, match in matches.items() if match and key(column) != "pvalue"}
