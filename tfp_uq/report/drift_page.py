"""The page of `monitor`: what moved, when, and in which images."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfp_uq.drift.comparing import Comparison, p_value_of
from tfp_uq.drift.result import Drift, counted, stated
from tfp_uq.drift.samples import DOUBT, MIX, UNFAMILIARITY, Sample
from tfp_uq.io.storage import write_json
from tfp_uq.plots.style import styled
from tfp_uq.report import drift_figures, page
from tfp_uq.report.drift_figures import NAMES, Side
from tfp_uq.report.folder import check_folder, writing_page

_TITLE = "Drift report"
_RESULT = "drift.json"
_TERMS = (
    "Unfamiliarity is how far a case lies from the training cases: about 0 for a typical one, and 1 for one in "
    "twenty. Doubt is the model's probability that its own answer is wrong. The mix of classes is the mean of its "
    "probabilities, since no labels are used."
)


def check(out: Path) -> None:
    check_folder(out, [_RESULT], _TITLE)


def write(
    result: Drift, comparison: Comparison, reference: Side, new: Side, parts: Sequence[str], flagged_above: float | None
) -> None:
    """`parts` name the reference's parts of the study. Images are flagged from an unfamiliarity of `flagged_above`."""
    assert result.path is not None
    rows, class_names = comparison.changed_rows(result.rate), new.cases.task.mix_names
    known, changed = comparison.samples.reference, comparison.samples.new[rows]
    which = []
    if comparison.days is not None and len(rows) < result.images:
        first, last = comparison.days[list(comparison.changed_steps(result.rate))]
        which = [f"The new cases here are the {len(rows):,} of the change, from {first} to {last}."]
    with styled():
        gallery = drift_figures.gallery(comparison.samples, rows, reference, new)
        sections: page.Sections = {
            "Beside the study's cases": [
                _TERMS,
                *which,
                _measures(comparison, changed, class_names, flagged_above),
                drift_figures.distributions(known, changed, class_names),
            ],
            "Over time": (
                ["Give --date-column to see when a change began, and to notice a late one sooner."]
                if comparison.days is None
                else drift_figures.over_time(comparison, result.rate, class_names)
            ),
            "Cases": [gallery or "There are no pictures of these cases to show.", *_listed(changed, new, rows)],
            "Method": _method(result, known, parts),
        }
    with writing_page(result.path, _TITLE, list(result.summary), list(result.warnings), sections) as stage:
        write_json(stage / _RESULT, result.to_dict())


def _measures(
    comparison: Comparison, new: Sample, class_names: Sequence[str], flagged_above: float | None
) -> page.Table:
    sides = (comparison.samples.reference, new)
    p_values = {name: stated(p_value_of(trace.log_evidence)) for name, trace in comparison.traces.items()}
    rows = []

    def add(title: str, name: str | None, cells: list[str]) -> None:
        rows.append([title, *cells, "" if name is None else p_values.get(name, "not tested")])

    if all(UNFAMILIARITY in side.measures for side in sides):
        add("Unfamiliarity, median", UNFAMILIARITY, [f"{side.quantile(UNFAMILIARITY, 0.5):.2f}" for side in sides])
        if flagged_above is not None:
            flagged = (np.average(side.measures[UNFAMILIARITY] > flagged_above, weights=side.votes) for side in sides)
            add("Flagged as unfamiliar", None, [f"{share:.1%}" for share in flagged])
    add("Doubt, mean", DOUBT, [f"{side.mean(DOUBT):.1%}" for side in sides])
    add(NAMES[MIX], MIX, ["", ""])
    for name, *shares in zip(class_names, *(side.mean(MIX) for side in sides), strict=True):
        add(f"\N{EM SPACE}{name[0].upper()}{name[1:]}", None, [f"{share:.1%}" for share in shares])
    caption = "Each p-value is of a measure's whole distribution, and allows for the other measures being tested too."
    return page.Table(["", "The study's cases", "New cases", "Test"], rows, caption)


def _listed(changed: Sample, new: Side, rows: np.ndarray) -> list[page.Table]:
    name = UNFAMILIARITY if UNFAMILIARITY in changed.measures else DOUBT
    highest, columns = drift_figures.highest(changed, name, 20), new.cases.calibrated.columns
    known = [column for column in ("file", "patient") if column in columns]
    table = [
        [*([columns[column][rows[at]] for column in known] or [rows[at]]), f"{changed.measures[name][at]:.2f}"]
        for at in highest
    ]
    header = [*([column.capitalize() for column in known] or ["Case"]), NAMES[name]]
    return [page.Table(header, table, f"The new cases with the highest {name}, spread over patients", folded=True)]


def _method(result: Drift, reference: Sample, parts: Sequence[str]) -> list[page.Block]:
    patients = len(np.unique(reference.patients))
    of_patients = f" of {counted(patients, 'patient')}" * (patients < len(reference))
    return [
        f"The study is represented by its {' and '.join(parts)} parts: {counted(len(reference), 'case')}{of_patients}. "
        "A patient has one vote, however many cases they have. The test is a martingale, a running measure of "
        "evidence that may be looked at again whenever cases are added. If nothing has changed, the chance that it "
        f"ever raises the alarm is at most {100 * result.rate:g}%."
    ]
