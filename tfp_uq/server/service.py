"""One thread that takes all waiting requests as a batch, decides it, draws the audit, and stores it."""

from __future__ import annotations

import collections
import json
import math
import queue
import random
import threading
from collections.abc import Sequence
from concurrent.futures import Future

import msgspec

from tfp_uq.io.names import same_form
from tfp_uq.io.progress import log
from tfp_uq.predictions import Predictions
from tfp_uq.server.deciding import Answer, Decider
from tfp_uq.server.reading import Case
from tfp_uq.server.store import Store, now, observed, packed
from tfp_uq.server.watch import Watch
from tfp_uq.study.contents import StudyContents

_LARGEST_BATCH, _RECENT = 1024, 200
Job = tuple[list[Case], Future[list[Answer]]]


class Service:
    """`counts` are of this rule's cases. An audited one counts as kept only once it is judged, so as not to show."""

    def __init__(self, study: StudyContents, store: Store, audit: float) -> None:
        self.study, self.store, self.audit = study, store, audit
        self.decider, self.watch, self._chance = Decider(study), Watch(study, store), random.SystemRandom()
        counting = "SELECT count(*) AS cases, total(kept AND NOT waiting) AS kept FROM cases WHERE rule = ?"
        self.counts = collections.Counter(
            {k: int(v) for k, v in dict(store.rows(counting, self.watch.rule)[0]).items()}
        )
        self.counts["waiting"] = store.value("SELECT count(*) FROM cases WHERE waiting")
        recent = "SELECT urgency FROM cases WHERE rule = ? AND NOT kept AND urgency < ? ORDER BY id DESC LIMIT ?"
        urgencies = [row[0] for row in store.rows(recent, self.watch.rule, math.inf, _RECENT)]
        self._urgencies = collections.deque(reversed(urgencies), _RECENT)
        self._keeps_any = any(own.threshold is not None for own in study.policy.groups or [study.policy])
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.worker = threading.Thread(target=self._work, daemon=True)
        self.worker.start()

    def submit(self, cases: list[Case]) -> Future[list[Answer]]:
        """It is done once the cases are stored."""
        self._jobs.put((cases, future := Future[list[Answer]]()))
        return future

    def close(self) -> None:
        self._jobs.put(None)
        self.worker.join()

    def _work(self) -> None:
        while (jobs := self._gathered()) is not None:
            try:
                answers = iter(self._answered([case for cases, _ in jobs for case in cases]))
            except Exception as error:  # such as a full disk; these requests fail, and the next are tried
                log.error(f"A batch was not answered: {error!r}")
                for _, future in jobs:
                    future.set_exception(error)
            else:
                for cases, future in jobs:
                    future.set_result([next(answers) for _ in cases])

    def _gathered(self) -> list[Job] | None:
        """Those that wait now: no request is held back for company. None once the service is closed."""
        jobs, size = list[Job](), 0
        try:
            while size < _LARGEST_BATCH and (job := self._jobs.get(block=not jobs, timeout=1)):
                if job[1].set_running_or_notify_cancel():
                    jobs.append(job)
                    size += len(job[0])
        except queue.Empty:
            return jobs
        return jobs if job else None

    def _answered(self, cases: Sequence[Case]) -> list[Answer]:
        if not cases:
            self.watch.see()
            return []
        raw = self.decider.predicted([member for case in cases for member in case.members])
        self.watch.see(cases, raw)
        stop = self.watch.stop
        answers = self.decider.answers(cases, raw, stop and stop.reason)
        self._urgencies += [each.urgency for each in answers if each.row["refer"] and each.urgency < math.inf]
        share = self.audit if self._keeps_any and not stop else 1  # where all are judged, all are a sample
        counts, received, start = collections.Counter(cases=len(cases)), now(), 0
        with self.store.lock:
            with self.store.writing():
                for case, answer in zip(cases, answers, strict=True):
                    counts["waiting" if self._stored(case, answer, raw, start, share, received) else "kept"] += 1
                    start += len(case.members)
            self.counts.update(counts, batches=1)
        return answers

    def _stored(self, case: Case, answer: Answer, raw: Predictions, start: int, share: float, received: str) -> bool:
        """Returns whether it waits for a doctor."""
        store, kept, urgency = self.store, not answer.row["refer"], answer.urgency
        is_drawn = self._chance.random() < share and case.is_whole and not case.fault
        if waits := is_drawn or not kept:
            # Its own urgency would give an audited case away, and would decide which of them are judged first.
            urgency = self._chance.choice(self._urgencies or [self._chance.random()]) if kept else urgency
        copies = "SELECT 1 FROM cases WHERE sampled AND study = ? AND digest = ?"
        columns = {name: case.shared(name) for name in dict.fromkeys(case.members[0].columns)}
        row = {"images": len(case.members), "is_whole": case.is_whole, "columns": columns} | answer.row
        pictures = [picture for member in case.members for picture in member.pictures]
        number = store.insert(
            "cases",
            {
                "received": received,
                "study": self.watch.name,
                "rule": self.watch.rule,
                "name": case.name,
                "digest": case.digest,
                "patient": case.patient,
                "grp": same_form(case.shared(self.decider.within)),
                "kept": kept,
                "audited": is_drawn and kept,
                "sampled": is_drawn and not store.value(copies, self.watch.name, case.digest),
                "waiting": waits,
                "urgency": urgency,
                "pictures": len(pictures),
                "row": msgspec.json.encode(row).decode(),
            },
        )
        for position, picture in enumerate(pictures):
            store.insert("pictures", {"case_id": number, "position": position, "content": picture})
        for position, member in enumerate(case.members):
            values = {"case_id": number, "position": position, "name": member.name}
            values |= {"columns": json.dumps(member.columns), "found": json.dumps(member.found[:3])}
            if member.prepared is not None and not member.fault:
                values["unfamiliarity"], values["logits"] = observed(raw, start + position)
                values["prepared"] = packed(member.prepared) if waits else None
            store.insert("members", values)
        return waits
