"""Whether the rule may still decide: the test for drift and the live check, on what the store holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from tfp_uq.drift.audited import rule_name, study_name
from tfp_uq.drift.promise import Measured, broken, check_promise
from tfp_uq.io.progress import log
from tfp_uq.predictions import Predictions
from tfp_uq.server.drifting import DriftTest
from tfp_uq.server.reading import Case
from tfp_uq.server.store import Store, asked_by, read_by
from tfp_uq.study.contents import StudyContents

DRIFT, BROKEN = "drift", "promise broken"


class Stop(NamedTuple):
    reason: str
    text: str


class Watch:
    """`stop` is stored under the study's identity, so neither a restart nor an export of the same study lifts it."""

    def __init__(self, study: StudyContents, store: Store) -> None:
        self.study, self.store, identity = study, store, study.record.identity
        self.name, self.rule = study_name(identity), rule_name(identity, study.policy)
        with store.writing():
            query = "INSERT OR IGNORE INTO studies (name, asks, reads) VALUES (?, ?, ?)"
            store.rows(query, self.name, asked_by(study), read_by(study))
        stored = store.rows("SELECT * FROM studies WHERE name = ?", self.name)[0]
        self.stop = Stop(stored["stop_reason"], stored["stop_text"]) if stored["stop_reason"] else None
        self.risks: list[Measured] = []
        self.unclear = 0  # sampled cases that could not be judged
        self.check_promise()
        self.drift = DriftTest(study, store, self.name)
        if found := self.drift.test():
            self._halt(DRIFT, *found)

    def see(self, cases: Sequence[Case] = (), raw: Predictions | None = None) -> None:
        """Before these are answered."""
        if not self.stop and (found := self.drift.see(cases, raw)):
            self._halt(DRIFT, *found)

    def check_promise(self, given: int | None = None, undone: int | None = None) -> None:
        """After a verdict. Only undoing the very one that raised a stop can lift it."""
        sample = """
            SELECT patient, grp, kept, 1, cases.id, turn, label,
                CAST(json_extract(row, '$.prediction') AS TEXT), 1
            FROM cases LEFT JOIN verdicts ON verdicts.id = verdict WHERE rule = ?1 AND sampled = 1
            UNION ALL
            SELECT patient, grp, kept, 0, 0, NULL, NULL, '', count(*) FROM cases WHERE rule = ?1 AND sampled = 0
            GROUP BY patient, grp, kept
        """
        columns = ["patient", "group", "kept", "sampled", "arrival", "turn", "label", "prediction", "count"]
        cases = pd.DataFrame(list(map(tuple, self.store.rows(sample, self.rule))), columns=columns, dtype=object)
        types = {"kept": bool, "sampled": bool, "arrival": int, "turn": float, "count": int}
        self.unclear = int((cases.label == "").sum())
        self.risks = check_promise(self.study.policy, cases.astype(types).fillna({"label": ""}))
        if failed := broken(self.risks):
            why = f"The doctors' verdicts show that a promise is broken. {failed[0]}"
            self._halt(BROKEN, why, int(failed[0].since), given)
        elif undone and undone == self.store.value("SELECT stop_verdict FROM studies WHERE name = ?", self.name):
            self._keep(None)
            log.info("The verdict that stopped the rule was undone, so it decides again.")

    def _halt(self, reason: str, why: str, since: int, verdict: int | None = None) -> None:
        way_out = "Every case is referred until the service is started with a study that `tfp-uq adapt` has certified."
        with self.store.lock:
            if self.stop is None:
                self._keep(Stop(reason, f"{why} {way_out}"), since, verdict)
                log.warning(f"{why} {way_out}")

    def _keep(self, stop: Stop | None, since: int | None = None, verdict: int | None = None) -> None:
        with self.store.writing():
            query = "UPDATE studies SET stop_reason = ?, stop_text = ?, stop_since = ?, stop_verdict = ? WHERE name = ?"
            self.store.rows(query, *(stop or (None, None)), since, verdict, self.name)
            self.stop = stop
