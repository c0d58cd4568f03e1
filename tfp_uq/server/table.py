"""The store as a predictions table, a few rows at a time."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from tfp_uq.io.tables import write_rows
from tfp_uq.predictions import IMAGES
from tfp_uq.server.service import Service

_ROWS_AT_ONCE = 1000
_FLAGS = ("unfamiliar", "refer", "audited", "sampled", "cannot_be_judged")
_OF_THE_REVIEW = ("cannot_be_judged", "reviewer", "judged", "note", "received", "arrival", "sampled", "turn", "rule")
_QUERY = f"""
    SELECT name, row, audited, label, label = '' AS cannot_be_judged, reviewer, given AS judged, note, received,
        cases.id AS arrival, sampled, turn, rule
    FROM cases LEFT JOIN verdicts ON verdicts.id = verdict
    WHERE cases.id > ? AND cases.id <= ? ORDER BY cases.id LIMIT {_ROWS_AT_ONCE}
"""


def csv_parts(service: Service) -> Iterator[bytes]:
    policy, store = service.study.policy, service.store
    naming = [policy.units.column, IMAGES] if policy.units else ["file"]
    given = [*policy.columns, *(each.name for each in service.study.preprocessing.covariates)]
    ours = [*naming, *service.decider.columns, "label", "patient", "audited"]
    columns = list(dict.fromkeys([*ours, *given, *_OF_THE_REVIEW]))

    def cells(stored: Any) -> dict[str, Any]:
        row = json.loads(stored["row"])
        is_named = row["is_whole"] or not policy.units
        return row["columns"] | row | dict(stored) | {naming[0]: stored["name"] * is_named}

    after, last = 0, store.value("SELECT max(id) FROM cases")
    while (rows := store.rows(_QUERY, after, last)) or not after:
        table = pd.DataFrame(list(map(cells, rows)), columns=columns).astype(dict.fromkeys(_FLAGS, "boolean"))
        table["label"] = policy.task.coding.texts(policy.task.label_reader().coded(table.label.fillna(""), "")[1])
        write_rows(part := io.BytesIO(), table.astype({"turn": "Int64"}), are_first=not after)
        yield part.getvalue()
        after = rows[-1]["arrival"] if rows else (last or 1)
