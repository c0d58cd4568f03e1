"""The test's answer, as data and in words."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.drift.cause import OF_IMAGES, OF_MIX, UNCLEAR, likely_cause
from tfp_uq.drift.comparing import Comparison, p_value_of
from tfp_uq.drift.samples import DOUBT, MIX, UNFAMILIARITY, Sample, Samples
from tfp_uq.io.storage import plain

_CAUSES = {
    OF_IMAGES: "The inputs themselves seem to have changed: another mix of the same classes does not explain it.",
    OF_MIX: "Another mix of the same classes would explain it. That too can raise the error among kept cases.",
    UNCLEAR: "Whether the inputs changed, or only the mix of classes, cannot be told from these.",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Drift:
    """Whether new images differ from those that a study's rule was certified on. Printing it says so in words.

    Attributes:
        drift: Whether `p_value` is at most `rate`, the allowed rate of false alarms, or the promise is broken.
        images, patients: How many were given. `patients` is None where the images name none.
        p_value: It stays valid however often a growing set is tested.
        could_alarm: False where there are too few patients for any change to show.
        moved: Those of `"unfamiliarity"`, `"doubt"` and `"mix"` that raised the alarm.
        cause: Of an alarm, as far as can be told: `"images"`, `"mix"` or `"unclear"`.
        alarm_on, since: With dates, the day of the alarm, and about when the change began.
        path: The folder of the page, if one was written.
        promise_broken: Whether audited verdicts show that, by a test with a `rate` of its own. None without any.
        risks: Each `promise` and its `limit`, with the audit's `cases`, how many were `harmed`, and a `p_value`.
    """

    drift: bool
    images: int
    p_value: float
    patients: int | None
    rate: float
    could_alarm: bool
    moved: tuple[str, ...] = ()
    cause: str | None = None
    alarm_on: str | None = None
    since: str | None = None
    summary: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    path: Path | None = None
    promise_broken: bool | None = None
    risks: tuple[dict[str, Any], ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return plain(dataclasses.asdict(self)) | {"path": None if self.path is None else str(self.path)}

    def __str__(self) -> str:
        page = [] if self.path is None else [f"Page: {self.path / 'index.html'}"]
        return "\n".join([*self.summary, *(f"Warning: {text}" for text in self.warnings), *page])

    def __repr__(self) -> str:
        return f"Drift(drift={self.drift}, images={self.images}, p_value={self.p_value:.3g})"


def conclude(comparison: Comparison, rate: float, class_names: Sequence[str], warnings: Sequence[str] = ()) -> Drift:
    samples, p_value = comparison.samples, comparison.p_value
    patients = len(np.unique(samples.new.patients)) if samples.names_patients else None
    drift, warnings = p_value <= rate, (*warnings, *_counting_warnings(comparison))
    result = Drift(drift, len(samples.new), p_value, patients, rate, drift or comparison.could_alarm(rate))
    if not drift:
        return dataclasses.replace(result, summary=_without_alarm(result, samples), warnings=warnings)

    moved = tuple(name for name, trace in comparison.traces.items() if p_value_of(trace.log_evidence) <= rate)
    cause, changed = likely_cause(comparison, rate), samples.new[comparison.changed_rows(rate)]
    first, last = comparison.changed_steps(rate)
    summary = [
        f"Drift was found in {_counted(result)} ({stated(p_value)}). {'The later ones' if first else 'They'} differ "
        "from the cases that the study's rule was certified on, so its promise does not hold for them."
    ]
    if (days := comparison.days) is not None:
        alarm = int(np.argmax(comparison.log_evidence >= -np.log(rate)))
        result = dataclasses.replace(result, alarm_on=str(days[alarm]), since=str(days[first]))
        began = f"began about {result.since}" if first else "seems to have been there from the first day"
        over = f" The evidence has faded since {days[last]}." if last < len(days) - 1 else ""
        summary.append(f"The alarm came on {result.alarm_on}. The change {began}.{over}")
    summary += [" ".join(_movement(name, samples.reference, changed, class_names) for name in moved), _CAUSES[cause]]
    return dataclasses.replace(result, moved=moved, cause=cause, summary=tuple(summary), warnings=warnings)


def stated(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _counted(result: Drift) -> str:
    of_patients = "" if result.patients is None else f" of {counted(result.patients, 'patient')}"
    return counted(result.images, "case") + of_patients


def _without_alarm(result: Drift, samples: Samples) -> tuple[str, ...]:
    if not result.could_alarm:
        return (
            f"Too few patients to tell: with {_counted(result)}, beside the study's "
            f"{len(np.unique(samples.reference.patients)):,}, no change could raise the alarm yet.",
        )
    if samples.may_be_one_patient:
        return (
            f"No gross change was found in {_counted(result)} ({stated(result.p_value)}). Whether there is a smaller "
            "one cannot be told without their patients.",
        )
    return (
        f"No drift was found in {_counted(result)} ({stated(result.p_value)}; the alarm is at {result.rate:g}).",
        "That does not prove that the bound holds: a small change, or one in how cases are diagnosed, would not show.",
    )


def _movement(name: str, reference: Sample, new: Sample, class_names: Sequence[str]) -> str:
    if name == UNFAMILIARITY:
        (before, high_before), (now, high_now) = (each.quantile(name, [0.5, 0.9]) for each in (reference, new))
        return (
            f"Their median unfamiliarity is {now:.2f} and a tenth are above {high_now:.2f}, "
            f"against {before:.2f} and {high_before:.2f} in the study."
        )
    if name == DOUBT:
        return f"The model's mean doubt is {new.mean(name):.0%}, against {reference.mean(name):.0%}."
    before, now = reference.mean(MIX), new.mean(MIX)
    most = np.abs(now - before).argmax()
    return f"The mean probability of {class_names[most]} is {now[most]:.0%}, against {before[most]:.0%}."


def _counting_warnings(comparison: Comparison) -> list[str]:
    samples = comparison.samples
    advice = "Name them with --patient-column or --patient-pattern."
    if samples.may_be_one_patient:
        return [
            "These cases name no patients, and the study's patients had many cases each. All were counted as one "
            f"patient's, so only a gross change can show. {advice}"
        ]
    if not samples.names_patients:
        return [
            f"These cases name no patients, so to avoid a false alarm every {1 / samples.new.votes[0]:.0f} were "
            f"counted as one patient's, and a small change may not show. {advice} If all are of different patients, "
            "give --patient-pattern '(.+)'."
        ]
    if returning := int((samples.new.votes == 0).sum()):
        return [f"A patient counts once, on their first day. That left out {counted(returning, 'later case')}."]
    return []
