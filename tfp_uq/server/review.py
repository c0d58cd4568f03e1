"""The queue and the verdicts. Until a case has one, nothing here tells the model's answer, or whether it is audited."""

from __future__ import annotations

import json
import string
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tfp_uq.errors import InputError
from tfp_uq.io.names import UNNAMED, is_number
from tfp_uq.server.reading import takes_files_together
from tfp_uq.server.service import Service
from tfp_uq.server.store import now
from tfp_uq.server.wire import clean
from tfp_uq.tasks import Task

_LEASE = 120  # seconds after a page last asked, for which its case is handed to nobody else
_LISTED = 12
_KEYS = [*"1234567890", *(letter for letter in string.ascii_lowercase if letter not in "nuxz")]
_REASONS = {
    "uncertain": "The model was not sure enough.",
    "unfamiliar": "The case is unlike those that the model learned from, so its answer may be far off.",
    "no certified threshold": "The model's rule makes no promise for a case that is sent like this one.",
    "group too small": "The study had too few cases of this group to promise anything.",
    "group never seen": "The study had no cases of this group.",
    "drift": "Recent cases differ from the study's, so the model decides none.",
    "promise broken": "The audit showed too many errors, so the model decides no case.",
}
_WITH_VERDICTS = "SELECT cases.*, label, note, reviewer, given FROM cases LEFT JOIN verdicts ON verdicts.id = verdict"


class Taken(InputError):
    """Another reviewer came first."""


def title_of(task: Task, name: str) -> str:
    """A class that is only numbered is called by what it means, where that is known."""
    if name not in task.names or not (is_number(name) or name in UNNAMED):
        return name
    if task.distances is not None:
        return f"Grade {name}"
    if task.coding.takes_several or not task.knows_disease:
        return name
    meaning = "No disease" if task.names.index(name) in task.roles.healthy else "Disease"
    return meaning if len(task.names) == 2 else f"{meaning} {name}"


class Review:
    """A `seat` is one open page."""

    def __init__(self, service: Service) -> None:
        self.service, self.store, self.task = service, service.store, service.study.policy.task
        self._held: dict[str, tuple[int, float]] = {}

    def form(self) -> dict[str, Any]:
        study, names = self.service.study, self.task.coding.choices
        keys = names if set(names) <= set(string.digits) else [*_KEYS, *[""] * len(names)]
        return {
            "choices": [
                {"name": name, "title": title_of(self.task, name), "key": key}
                for name, key in zip(names, keys, strict=False)
            ],
            "several": self.task.coding.takes_several,
            "columns": list(
                dict.fromkeys(
                    ["patient", *study.policy.columns, *(each.name for each in study.preprocessing.covariates)]
                )
            ),
            "together": study.policy.units is not None or takes_files_together(study.preprocessing.alone),
        }

    def hand(self, seat: str) -> dict[str, Any]:
        """The seat's case, which is the most urgent that nobody has, and those that come next."""
        with self.store.writing():
            others, own = self._held_by_others(seat), self._held.pop(seat, (0, 0))[0]
            waiting = "SELECT * FROM cases WHERE waiting ORDER BY urgency DESC, id LIMIT ?"
            cases = self.store.rows("SELECT * FROM cases WHERE id = ? AND waiting", own)
            cases += [row for row in self.store.rows(waiting, _LISTED + len(others)) if row["id"] not in (own, *others)]
            if cases:
                self._held[seat] = cases[0]["id"], time.monotonic() + _LEASE
                last = "SELECT coalesce(max(turn), 0) FROM cases WHERE turn IS NOT NULL"
                self.store.rows(f"UPDATE cases SET turn = ({last}) + 1 WHERE id = ? AND turn IS NULL", cases[0]["id"])
            return {"cases": list(map(_blind, cases)), "waiting": self.service.counts["waiting"]}

    def leave(self, seat: str) -> None:
        with self.store.lock:
            self._held.pop(seat, None)

    def judge(self, seat: str, number: int, reviewer: str, given: Sequence[str] | None, note: str) -> dict[str, Any]:
        """`given` is None for a case that cannot be judged."""
        if not (reviewer := clean(reviewer)):
            raise InputError("A verdict needs the reviewer's name.")
        label = "" if given is None else self.task.coding.verdict(given)
        self.task.label_reader().coded([label], "The verdict")  # now, since the live check must be able to read it
        with self.store.lock:
            case = self._case(number)
            if not case["waiting"] or case["turn"] is None or number in self._held_by_others(seat):
                raise Taken("This case has a verdict already, or was not handed to this page.")
            with self.store.writing():
                values = {"case_id": number, "label": label, "note": clean(note), "reviewer": reviewer, "given": now()}
                verdict = self.store.insert("verdicts", values)
                self.store.rows("UPDATE cases SET waiting = 0, verdict = ? WHERE id = ?", verdict, number)
            self._changed(case, 1, given=verdict)
            return self._revealed(self._case(number))

    def undo(self, seat: str, number: int, reviewer: str) -> None:
        """The case comes back to this seat."""
        with self.store.lock:
            if (case := self._case(number))["reviewer"] != clean(reviewer):
                raise Taken("Only the reviewer who gave a verdict can undo it.")
            with self.store.writing():
                self.store.rows("UPDATE verdicts SET undone = ? WHERE id = ?", now(), case["verdict"])
                self.store.rows("UPDATE cases SET waiting = 1, verdict = NULL WHERE id = ?", number)
            self._held[seat] = number, time.monotonic() + _LEASE
            self._changed(case, -1, undone=case["verdict"])

    def decided(self) -> dict[str, Any]:
        """The latest verdicts, and the latest cases that no doctor is asked about."""
        kinds = {"judged": "verdict IS NOT NULL ORDER BY verdict", "kept": "kept AND NOT audited ORDER BY cases.id"}
        return {
            name: list(map(self._revealed, self.store.rows(f"{_WITH_VERDICTS} WHERE {which} DESC LIMIT {_LISTED}")))
            for name, which in kinds.items()
        }

    def _case(self, number: int) -> Any:
        if not (found := self.store.rows(f"{_WITH_VERDICTS} WHERE cases.id = ?", number)):
            raise InputError(f"There is no case {number}.")
        return found[0]

    def _held_by_others(self, seat: str) -> set[int]:
        self._held = {name: held for name, held in self._held.items() if held[1] > time.monotonic()}
        return {number for name, (number, _) in self._held.items() if name != seat}

    def _changed(self, case: Any, verdicts: int, **which: int) -> None:
        is_ours = case["rule"] == self.service.watch.rule
        self.service.counts.update(waiting=-verdicts, kept=verdicts * case["kept"] * is_ours)
        if case["sampled"] and is_ours:
            self.service.watch.check_promise(**which)

    def _revealed(self, case: Any) -> dict[str, Any]:
        row = json.loads(case["row"])
        reason = row["refer_reason"]
        if reason.startswith("unreadable: "):
            facts, why = {}, f"The model gave no answer: the case {reason.partition(': ')[2]}."
        else:
            facts, why = self._facts(row), _REASONS.get(reason, f"{reason.capitalize()}.")
        if case["kept"]:
            why = "The model was sure enough to keep it." + " It was drawn at random for the audit." * case["audited"]
        label = case["label"]
        return _blind(case) | {
            **{name: case[name] for name in ("note", "reviewer", "given")},
            "verdict": None if label is None else title_of(self.task, label) or "Cannot be judged",
            "answer": facts,
            "why": why if case["kept"] else f"Referred. {why}",
        }

    def _facts(self, row: dict[str, Any]) -> dict[str, str]:
        reporter, name = self.task.reporter, str(row["prediction"])
        facts = reporter.card(row, reporter.urgency(pd.DataFrame([row]))[0])
        titled = title_of(self.task, name)
        return {
            topic: titled + text[len(name) :] if text.startswith(f"{name} (") else text for topic, text in facts.items()
        }


def _blind(case: Any) -> dict[str, Any]:
    known = {
        name: value for name, value in json.loads(case["row"])["columns"].items() if value not in ("", case["name"])
    }
    return {"id": case["id"], "name": case["name"], "pictures": case["pictures"], "columns": known}
