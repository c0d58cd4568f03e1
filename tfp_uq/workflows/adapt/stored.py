"""The judged cases of a service's store. Only those of its random sample may certify: the others were referred."""

from __future__ import annotations

import json
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.audit import summarise
from tfp_uq.data.cases import Cases
from tfp_uq.data.folders.catalogue import Catalogue
from tfp_uq.data.marks import CHOSEN, MARK, RANDOM
from tfp_uq.data.source import Source
from tfp_uq.data.splitting import linked_groups
from tfp_uq.drift.result import counted
from tfp_uq.errors import InputError
from tfp_uq.inputs.feeding import stacked
from tfp_uq.inputs.input import Input, Inspection
from tfp_uq.server.store import Store, read_by, unpacked
from tfp_uq.study.contents import StudyContents

_FEWEST = 10
_QUERY = """
    SELECT cases.id, position, members.name AS file, cases.name, patient, columns, found, sampled, waiting, label
    FROM cases JOIN members ON members.case_id = cases.id LEFT JOIN verdicts ON verdicts.id = verdict
    WHERE study IN (SELECT name FROM studies WHERE reads = ?) AND (sampled OR label != '') AND prepared IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM members AS others WHERE others.case_id = cases.id AND others.prepared IS NULL)
    ORDER BY cases.id, position
"""


class _Stored(Source):
    def __init__(self, store: Store, table: pd.DataFrame) -> None:
        super().__init__(table.file)
        self.origin, self._database, self._keys = None, store, table[["id", "position"]].to_numpy().tolist()
        weakref.finalize(self, store.close)

    def prepared(self, row: int, rule: Input, *, gated: bool = True) -> np.ndarray:
        query = "SELECT prepared FROM members WHERE case_id = ? AND position = ?"
        return unpacked(self._database.value(query, *self._keys[row]))

    def read(self, rows: Sequence[int], rule: Input, *, gated: bool = True) -> np.ndarray:
        return stacked([self.prepared(row, rule) for row in rows], rule.alone.shape)


def stored_cases(study: StudyContents, folder: Path) -> Cases:
    store, rule = Store(folder, study), study.preprocessing
    if not (rows := store.rows(_QUERY, read_by(study))):
        raise InputError(f"The store {folder} has no judged case that was read as this study reads them.")
    # Cases from before the latest change are of another population.
    since = store.value("SELECT max(stop_since) FROM studies") or 0
    stored, notes, warnings = _marked(pd.DataFrame(list(map(dict, rows))), since)
    sheet = pd.DataFrame(list(map(json.loads, stored["columns"]))).fillna("").drop(columns="patient", errors="ignore")
    names = "case " + stored.id.astype(str) + "." + stored.position.astype(str) + "/" + stored.file
    table = sheet.assign(file=names, **stored[["label", "patient", "digest", MARK]]).astype(object)
    if (units := study.policy.units) is not None and units.column != "patient":
        table[units.column] = "case " + stored.id.astype(str)
    elif units is not None:
        table["patient"] = table.patient.where(table.patient != "", "case " + stored.id.astype(str))
    if not table.patient.any():
        del table["patient"]

    source = _Stored(store, stored.assign(file=names))
    found = [Inspection(digest, tuple(size), depth) for digest, size, depth in map(json.loads, stored.found)]
    source.sheet, source.found = sheet.add_prefix("sheet_").reindex(table.index), dict(enumerate(found))
    task, labels = study.policy.task.label_reader().coded(table.label, f"The store {folder}")
    catalogue = Catalogue(table, notes=notes, warnings=warnings)
    audit = summarise(catalogue, rule, found, task.coding.choices, task.coding.present(labels))
    coded = task.coding.column(labels)
    return Cases(table.assign(label=pd.Series(coded, table.index, coded.dtype)), task, rule, "none", audit, source)


def _marked(stored: pd.DataFrame, since: int) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The sample ends at its first case that still waits. Urgent cases are judged first, so the rest are no sample."""
    stored["digest"] = [json.loads(found)[0] for found in stored.found]
    is_drawn, is_judged = (stored.sampled > 0) & (stored.id >= since), stored.label.fillna("") != ""
    waiting = stored.id[is_drawn & (stored.waiting > 0)].unique()
    is_drawn &= stored.id < waiting.min(initial=stored.id.max() + 1)
    is_random, groups = is_drawn & is_judged, linked_groups(stored, ("id", "patient", "digest"))
    count, unclear = (stored.id[rows].nunique() for rows in (is_random, is_drawn & ~is_judged))
    said = f"The store's random sample{' since the change' * bool(since)} has {counted(count, 'judged case')}."
    if len(waiting):
        said += f" It ends at the first of {len(waiting):,} that still wait: empty the queue to use them all."
    if count < _FEWEST:
        raise InputError(
            f"{said} That is too few to certify a rule, and verdicts on referred cases cannot stand in. "
            "Serve for longer, or with a higher --audit."
        )
    warning = f"{counted(unclear, 'case')} of the sample could not be judged. The promise does not cover such cases."
    # A sampled patient's other cases would make that patient one who may only train.
    is_used = is_random | (is_judged & ~np.isin(groups, groups[is_random]))
    marked = stored.assign(**{MARK: np.where(is_random, RANDOM, CHOSEN)})[is_used].reset_index(drop=True)
    return marked, [said], [warning] * bool(unclear)
