"""The test for drift on cases as they arrive. It takes them in rounds, so that its time and memory do not grow."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.drift.comparing import compare
from tfp_uq.drift.result import conclude
from tfp_uq.errors import InputError
from tfp_uq.predictions import Predictions
from tfp_uq.server.reading import Case
from tfp_uq.server.store import Store, now, observed
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.reference import measures_of, reference_of, side_by_side

_RATE = 0.02  # of false alarms, over all rounds; the first has half, which is `predict`'s
_ROUND = 20_000  # images
_STEP = 50  # patients, after which a change may be taken to have begun
_FEWEST_NEW = 20  # a test is due after so many images, or half as many again, or once it has rested
_BUSY_REST, _IDLE_REST = 50, 4  # times its own duration
_STORED = """
    SELECT id, received, patient, json_extract(found, '$[0]'), unfamiliarity, logits
    FROM members JOIN cases ON id = case_id WHERE case_id > ? AND study = ? AND logits IS NOT NULL
"""


class Found(NamedTuple):
    text: str
    since: int  # about the first case of the change


class DriftTest:
    def __init__(self, study: StudyContents, store: Store, name: str) -> None:
        self.study, self.store, self.name = study, store, name
        self._round, self._after = store.rows("SELECT drift_round, drift_after FROM studies WHERE name = ?", name)[0]
        self._tested, self._untested, self._began, self._took = 0, 0, 0.0, 0.0
        self._reference: Predictions | None = None
        with contextlib.suppress(InputError):
            self._reference = reference_of(study)[0]
        text = "No case has been tested yet." if self._reference else "This study has no cases to compare with."
        self.p_value, self.summary = 1.0, [text]

    def see(self, cases: Sequence[Case], raw: Predictions | None) -> Found | None:
        """Before these are stored. With none, it only catches up."""
        self._untested += len(raw or ())
        has_rested = time.monotonic() > self._began + self._took * (_BUSY_REST if cases else _IDLE_REST)
        if self._untested < (1 if has_rested else max(_FEWEST_NEW, self._tested / 2)):
            return None
        first, received = (self.store.value("SELECT max(id) FROM cases") or 0) + 1, now()
        members = enumerate((case.patient, member) for case in cases for member in case.members)
        return self.test(
            [
                (first, received, patient, member.found.digest, *observed(raw, at))
                for at, (patient, member) in members
                if raw and not member.fault
            ]
        )

    def test(self, coming: Sequence[tuple[Any, ...]] = ()) -> Found | None:
        self._began, self._untested = time.monotonic(), 0
        stored = self.store.rows(_STORED, self._after, self.name) if self._reference else []
        self._tested = len(stored) + len(coming)
        if not (self._reference and self._tested):
            return None
        distinct = {row[3]: row for row in reversed([*stored, *coming])}  # a copy is no new evidence
        ids, received, patients, digests, scores, logits = zip(*distinct.values(), strict=True)
        most = max(map(len, logits))  # one member has fewer draws than all
        draws = np.frombuffer(b"".join((own * (most // len(own) + 1))[:most] for own in logits), np.float32)
        new = Predictions(
            draws.reshape(len(ids), -1, self._reference.logits.shape[-1]).swapaxes(0, 1),
            columns={"patient": patients} if any(patients) else {},
            scores={"unfamiliarity": np.array(scores, float)},
            task=self.study.policy.task,
        )
        steps = _steps(received, [patient or digest for patient, digest in zip(patients, digests, strict=True)])
        comparison = compare(*side_by_side(self.study, self._reference, new), steps, measures_of(self.study))
        rate = _RATE / (self._round * (self._round + 1))
        result = conclude(comparison, rate, self.study.policy.task.mix_names)
        self.p_value, self.summary, self._took = result.p_value, list(result.summary), time.monotonic() - self._began
        if result.drift:
            return Found(result.summary[0], int(np.array(ids)[comparison.changed_rows(rate)].min()))
        if len(stored) >= _ROUND:
            self._round, self._after, self._tested = self._round + 1, max(row[0] for row in stored), 0
            with self.store.writing():
                query = "UPDATE studies SET drift_round = ?, drift_after = ? WHERE name = ?"
                self.store.rows(query, self._round, self._after, self.name)
        return None


def _steps(received: Sequence[str], patients: Sequence[str]) -> np.ndarray:
    """When each image's step began. Neither a patient nor a request is cut in two, since their order is anyone's."""
    times = pd.Series(np.array([each.rstrip("Z") for each in received], "datetime64[s]")).groupby(np.array(patients))
    firsts = np.sort(times.min().to_numpy())
    return firsts[np.searchsorted(firsts, times.transform("min").to_numpy()) // _STEP * _STEP]
