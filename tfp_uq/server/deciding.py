"""A batch of cases through the study's own predictor and policy, to a reply and a table's row for each."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.decisions import REASONS, Decisions, all_referred
from tfp_uq.errors import InputError
from tfp_uq.exports.outputs import outputs_of, without_nan
from tfp_uq.inputs.feeding import chunk_length, stacked
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import IMAGES, Predictions, concatenated
from tfp_uq.server.reading import Case, Member
from tfp_uq.study.contents import StudyContents
from tfp_uq.tasks import Task


class Answer(NamedTuple):
    reply: dict[str, Any]
    row: dict[str, Any]
    urgency: float


class Decider:
    """Making one runs the model once, so that no request waits for it to be compiled."""

    def __init__(self, study: StudyContents) -> None:
        self.study, self.predictor, rule = study, study.predictor, study.preprocessing
        blank = np.ones((1, *(side or 1 for side in rule.alone.shape)), np.float32)
        self._stand_in = self.predictor.predict_read(rule.joined(blank))
        self.within = study.policy.goals.within if study.policy.goals and study.policy.groups else None
        sample = Case([Member("", {}, np.zeros(0))], is_whole=True)
        self.columns = list(self.answers([sample], self._stand_in, None)[0].row)

    def predicted(self, members: Sequence[Member]) -> Predictions:
        """Those with a fault get logits that stand in, and that nobody is shown."""
        readable = [member for member in members if not member.fault]
        try:
            parts = [self.predictor.predict_chunks(self._chunks(readable), len(readable))] if readable else []
        except InputError:  # some case's logits are not finite
            if len(readable) > 1:
                return concatenated([self.predicted([member]) for member in members])
            parts, readable[0].fault = [], "makes the model's output NaN or infinite"
        if parts and len(readable) == len(members):
            return parts[0]
        is_read = np.array([not member.fault for member in members])
        return concatenated([self._stand_in, *parts])[is_read.cumsum() * is_read]

    def _chunks(self, members: Sequence[Member]) -> Iterator[np.ndarray]:
        rule = self.study.preprocessing
        length = chunk_length(rule.alone.shape)
        for some in (members[at : at + length] for at in range(0, len(members), length)):
            own = stacked([member.prepared for member in some], rule.alone.shape)  # type: ignore[misc]
            yield rule.joined(own, np.stack([member.encoded for member in some]))

    def answers(self, cases: Sequence[Case], raw: Predictions, stop_reason: str | None) -> list[Answer]:
        """`raw` are of the cases' members. With a `stop_reason`, no case is kept."""
        policy, answers = self.study.policy, dict[int, Answer]()
        owners = np.repeat(np.arange(len(cases)), [len(case.members) for case in cases])
        columns = {self.within: np.array([case.shared(self.within) for case in cases])[owners]} if self.within else {}
        raw = dataclasses.replace(raw, columns=columns | ({policy.units.column: owners} if policy.units else {}))
        is_whole = np.array([case.is_whole for case in cases])
        for own in (np.flatnonzero(is_whole == whole).tolist() for whole in set(is_whole)):
            if is_whole[own[0]]:
                decided = policy.apply(raw if is_whole.all() else raw[is_whole[owners]])
            else:
                decided = for_lone_images(policy).apply(raw[np.searchsorted(owners, own)])
            if decided.reason is None:
                decided = dataclasses.replace(
                    decided, reason=np.full(len(own), REASONS.index("no certified threshold"))
                )
            decided = all_referred(decided, stop_reason) if stop_reason else decided
            answers |= zip(own, _worded(policy, decided, [cases[at].fault for at in own]), strict=True)
        return [answers[at] for at in range(len(cases))]


def _worded(policy: Policy, decided: Decisions, faults: list[str]) -> Iterator[Answer]:
    table = {name: own for name, own in decided.to_dict().items() if name not in ("file", IMAGES, *policy.columns)}
    numbers = {name: own for name, own in table.items() if own is not None and own.dtype.kind == "f"}
    urgencies = policy.task.reporter.urgency(pd.DataFrame(np.column_stack([*numbers.values()]), columns=[*numbers]))
    cells = {name: [None] * len(faults) if own is None else own.tolist() for name, own in table.items()}
    outputs = {name: own.tolist() for name, own in _outputs(policy.task, decided, faults).items()}
    for at, (fault, urgency) in enumerate(zip(faults, urgencies.tolist(), strict=True)):
        row = {name: own[at] for name, own in cells.items()}
        if fault:
            row, urgency = {"refer": True, "refer_reason": f"unreadable: {fault}"}, math.inf
        reply = {name: values[at] for name, values in outputs.items()} | {"refer_reason": row["refer_reason"]}
        yield Answer(reply, row, urgency)


def _outputs(task: Task, decided: Decisions, faults: list[str]) -> dict[str, np.ndarray]:
    """As the exported model's, but for `refer_reason`."""
    cases, outcome = decided.calibrated, {name: part for name, part in vars(decided).items() if part is not None}
    outcome |= {"draws": cases.draw_probabilities, "probabilities": cases.probabilities}
    scores = cases.scores.get("unfamiliarity", np.full(len(cases), np.nan))
    outputs = without_nan(outputs_of(task, outcome, scores, np.array(list(map(bool, faults)), int)))
    del outputs["reason"]
    if task.coding.choices:
        outputs["prediction"] = np.array([*task.names, ""], object)[outputs["prediction_index"]]
        outputs["class_names"] = np.array([task.names] * len(cases), object)
    return outputs
