"""The test: new images beside reference images, measure by measure and day by day."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfp_uq.decisions import Decisions
from tfp_uq.drift.martingale import Trace, trace_evidence
from tfp_uq.drift.samples import DOUBT, MIX, UNFAMILIARITY, Sample, Samples, samples_of, shares_by_patient

DEFAULT_RATE = 0.05
MEASURES = (UNFAMILIARITY, DOUBT, MIX)
_LINES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.995)  # as quantiles of the reference
_SHARE_LINES = (0.05, 0.2, 0.5, 0.8)
_FEWEST_FOR_A_SHARE = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """`steps` number each new image's day among `days`; without dates all are 0."""

    samples: Samples
    days: np.ndarray | None
    steps: np.ndarray
    traces: dict[str, Trace]

    @property
    def log_evidence(self) -> np.ndarray:
        """`[step]`, of the measure that has most."""
        return np.max([np.full(self.steps.max() + 1, -np.inf), *(each[0] for each in self.traces.values())], axis=0)

    @property
    def p_value(self) -> float:
        return p_value_of(self.log_evidence)

    def changed_steps(self, rate: float) -> tuple[int, int]:
        """The first and last step of the change that raised the alarm. Without an alarm, all steps."""
        evidence = self.log_evidence
        if self.p_value > rate:
            return 0, len(evidence) - 1
        last = len(evidence) - 1 if evidence[-1] >= -np.log(rate) else int(evidence.argmax())
        return int(max(self.traces.values(), key=lambda trace: trace.log_evidence[last]).start[last]), last

    def changed_rows(self, rate: float) -> np.ndarray:
        first, last = self.changed_steps(rate)
        return np.flatnonzero((first <= self.steps) & (self.steps <= last))

    def could_alarm(self, rate: float) -> bool:
        """Whether there are patients enough, on both sides, for the grossest change to show."""
        new = self.samples.new
        grossest = {name: np.full(len(new), np.inf) for name in new.measures if name != MIX}
        samples = self.samples._replace(new=dataclasses.replace(new, measures=new.measures | grossest))
        traces = _traces(samples, self.steps, list(self.traces), self.days is not None)
        return dataclasses.replace(self, traces=traces).p_value <= rate


def compare(
    reference: Decisions, new: Decisions, days: np.ndarray | None = None, measures: Sequence[str] = MEASURES
) -> Comparison:
    """`days` are the new images' dates."""
    distinct, steps = (None, np.zeros(len(new), int)) if days is None else np.unique(days, return_inverse=True)
    samples = samples_of(reference, new, steps)
    shared = [name for name in measures if name in samples.reference.measures and name in samples.new.measures]
    return Comparison(samples, distinct, steps, _traces(samples, steps, shared, days is not None))


def p_value_of(log_evidence: np.ndarray) -> float:
    return float(np.exp(-np.clip(log_evidence.max(), 0, 700)))


def trace_measures(
    reference: Sample, new: Sample, steps: np.ndarray, measures: Sequence[str], *, dated: bool = False
) -> dict[str, Trace]:
    """Each measure's evidence, divided by their number: they share one rate of false alarms."""
    traces = {}
    for name in measures:
        urns, above = _lines(reference, new, name)
        votes = np.zeros((steps.max() + 1, *urns.shape))
        np.add.at(votes, steps, new.votes[:, None, None] * np.stack([above, 1 - above], axis=-1))
        evidence, start = trace_evidence(urns, votes, may_start_late=dated)
        traces[name] = Trace(evidence - np.log(len(measures)), start)
    return traces


def _traces(samples: Samples, steps: np.ndarray, measures: Sequence[str], dated: bool) -> dict[str, Trace]:
    traces = (
        {}
        if samples.may_be_one_patient
        else trace_measures(samples.reference, samples.new, steps, measures, dated=dated)
    )
    if UNFAMILIARITY in measures and not samples.names_patients:
        gross = _trace_as_one_patient(samples, steps)
        traces = {name: _times(trace, 0.5) for name, trace in traces.items()}
        traces[UNFAMILIARITY] = _either(traces[UNFAMILIARITY], _times(gross, 0.5)) if traces else gross
    if MIX in traces and (shares := shares_by_patient(samples)) is not None:
        by_patient = _trace_shares(*shares, steps, dated)
        traces[MIX] = _either(_times(traces[MIX], 0.5), _times(by_patient, 0.5 / len(measures)))
    return traces


def _times(trace: Trace, stake: float) -> Trace:
    return Trace(trace.log_evidence + np.log(stake), trace.start)


def _either(one: Trace, other: Trace) -> Trace:
    start = np.where(one.log_evidence >= other.log_evidence, one.start, other.start)
    return Trace(np.logaddexp(one.log_evidence, other.log_evidence), start)


def _trace_shares(known: np.ndarray, new: np.ndarray, rows: np.ndarray, steps: np.ndarray, dated: bool) -> Trace:
    """Lines through the reference patients' shares of each class, with one whole vote for each new patient."""
    lines = np.quantile(known, _SHARE_LINES, axis=0, method="inverted_cdf")
    above, is_above = ((side[:, None] > lines).reshape(len(side), -1) for side in (known, new))
    votes = np.zeros((steps.max() + 1, lines.size, 2))
    np.add.at(votes, steps[rows], np.stack([is_above, ~is_above], axis=-1))
    return trace_evidence(np.stack([above.sum(axis=0) + 1, (~above).sum(axis=0)], axis=-1), votes, may_start_late=dated)


def _lines(reference: Sample, new: Sample, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each line's urn, `[line, 2]`, and how far each new image counts as above it, `[image, line]`."""
    known, votes = reference.measures[name], reference.votes
    if name == MIX:
        return 1 + np.stack([votes @ known, votes @ (1 - known)], axis=-1), new.measures[name]
    lines = reference.quantile(name, _LINES)
    above, below, level = (votes @ side(known[:, None], lines) for side in (np.greater, np.less, np.equal))
    urns = np.stack([above + 1, below + np.maximum(level, 1)], axis=-1)
    return urns, (new.measures[name][:, None] > lines).astype(float)


def _trace_as_one_patient(samples: Samples, steps: np.ndarray) -> Trace:
    """The share of images above the highest line, over the share that is to be expected.

    Its mean is at most 1 however few patients the images are of, and as images arrive it is a reverse martingale.
    """
    urns, above = _lines(samples.reference, samples.new, UNFAMILIARITY)
    share = np.bincount(steps, above[:, -1]).cumsum() / np.maximum(np.bincount(steps).cumsum(), _FEWEST_FOR_A_SHARE)
    evidence = share * urns[-1].sum() / urns[-1, 0]
    return Trace(np.log(np.maximum(evidence, 1e-3)), np.zeros(len(share), int))
