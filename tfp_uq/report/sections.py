"""What the report's page says, section by section."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions
from tfp_uq.evaluation import METRICS
from tfp_uq.plots.style import significant
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import cases_noun, describe, score_phrase
from tfp_uq.predictions import Predictions
from tfp_uq.report import figures, people, shares
from tfp_uq.report.background import Background
from tfp_uq.report.context import InContext
from tfp_uq.report.nouns import Nouns
from tfp_uq.report.opening import slider
from tfp_uq.report.page import Block, Sections, Table, interval, number, reworded
from tfp_uq.report.statistics import Statistics
from tfp_uq.report.style import Planned

_UNCERTAINTIES = (
    "Aleatoric uncertainty is doubt that lies in the case itself, which more training data would not remove. "
    "Epistemic uncertainty is doubt that comes from having seen too few such cases. Unfamiliarity is how far a case "
    "lies from the training cases."
)
_MOST_ROWS = 300


def sections(
    raw: Predictions,
    cases: Decisions,
    policy: Policy,
    statistics: Statistics,
    background: Background,
    in_context: InContext | None,
    nouns: Nouns,
) -> Sections:
    reporter, noun = cases.task.reporter, cases_noun(policy, background.noun).capitalize()
    content: dict[str, list[Any]] = {
        "Who was studied": [
            people.parts(background.flow, background.noun, nouns.patient),
            people.described(background.flow, background.noun),
        ],
        "Referral": _referral(cases, policy, statistics),
        "Performance": reporter.performance(cases, statistics, policy),
        "Calibration": reporter.calibration(raw, cases, statistics, policy),
        "Slide context": in_context.blocks() if in_context else [],
        "Patients": _patients(cases, statistics.patients, noun, nouns.patient),
        "Subgroups": [block for name in statistics.subgroups for block in _subgroup(cases, statistics, name, noun)],
        "Cases": figures.galleries(cases, background) if background.images else [],
        "Uncertainty": [
            _UNCERTAINTIES,
            figures.uncertainty(cases) if reporter.counts_errors else None,
            figures.embedding(cases, background) if background.images else None,
        ],
        "Changed inputs": [_shifts(statistics.shifts, reporter.headline[0])] if statistics.shifts else [],
        "Data": _audit(background.audit, background.noun),
        "Methods": [Table((), [*background.facts.items(), *_described(policy, background).items()])],
        "Search": [figures.search(background), _trials(background.trials)] if background.trials else [],
        "Training": [figures.training(background), figures.posterior(background)],
    }

    def finished(blocks: list[Any]) -> list[Block]:
        drawn = (block.rendered(background.earlier) if isinstance(block, Planned) else block for block in blocks)
        return [reworded(block, nouns.of_patients) for block in drawn if block is not None]

    return {nouns.of_patients(heading): finished(blocks) for heading, blocks in content.items()}


def _described(policy: Policy, background: Background) -> dict[str, str]:
    return describe(policy) | ({"Bound": background.withdrawn} if background.withdrawn else {})


def _audit(audit: dict[str, Any] | None, noun: str) -> list[Block]:
    if audit is None:
        return []
    sizes = list(audit["sizes"])
    other_sizes = f" and {len(sizes) - 1:,} more" if len(sizes) > 1 else ""
    blocks: list[Block] = [
        f"{audit['images']:,} {noun}s were used (size {sizes[0]}{other_sizes}; {', '.join(audit['depths'])}) and "
        f"{audit['skipped_count']:,} files or rows were skipped. Groups of exact copies: "
        f"{audit['duplicate_groups']:,}, and {audit['conflicting_groups']:,} with conflicting labels. "
        + " ".join(audit["notes"])
    ]
    skipped = [(entry["file"], entry["reason"]) for entry in audit["skipped"]]
    conflicts = [
        (", ".join(group["files"]), ", ".join(group["labels"])) for group in audit["copies"] if group["conflicting"]
    ]
    for title, header, rows in (
        ("Skipped files", ("File", "Reason"), skipped),
        ("Copies with conflicting labels", ("Files", "Labels"), conflicts),
    ):
        if rows:
            rest = f" (the first {_MOST_ROWS}; metrics.json has all)" if len(rows) > _MOST_ROWS else ""
            blocks.append(Table(header, rows[:_MOST_ROWS], title + rest, folded=True))
    return blocks


def _trials(trials: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for trial in trials for name in trial["settings"]))

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    rows = [
        [trial["trial"], trial["status"], cell(trial["score"]), *(cell(trial["settings"].get(name)) for name in names)]
        for trial in trials
    ]
    return Table(["Trial", "Outcome", trials[0]["objective"], *(name.replace("_", " ") for name in names)], rows)


def metrics_table(cases: Decisions, statistics: Statistics, note: str, titles: dict[str, str] | None = None) -> Table:
    rows = [
        [(titles or {}).get(name, METRICS[name].title), number(name, value), interval(name, low, high)]
        for name, (value, low, high) in statistics.scores.iterrows()
    ]
    caption = (
        f"Intervals are from a bootstrap over {'patients' if 'patient' in cases.calibrated.columns else 'cases'}, "
        "and each end allows for one more that is as good or as bad as can be. "
        f"{note}"
    )
    return Table(("Metric", "Value", "95% interval"), rows, caption)


def _referral(cases: Decisions, policy: Policy, statistics: Statistics) -> list[Any]:
    if statistics.aurc is None:
        return []
    curves = statistics.curves
    used = "top_probability" if policy.score == "decision" and "decision" not in curves else policy.score
    rows = [
        [
            score_phrase(name).capitalize() + (" (the policy's)" if name == used else ""),
            f"{curve.aurc:.4f}",
            interval("aurc", statistics.aurc.low[name], statistics.aurc.high[name]),
            f"{curve.augrc:.4f}",
        ]
        for name, curve in curves.items()
    ]
    caption = (
        "A score is a measure of doubt by which cases can be referred. AURC is the area under its curve above, and "
        "AUGRC weighs that by the share kept. Lower is better."
    ) + " One minus the top probability is the plain baseline." * ("top_probability" in curves)
    return [
        figures.risk_coverage(cases, list(curves)),
        *([] if policy.groups else [slider(cases, list(curves), used)]),
        Table(("Score", "AURC", "95% interval", "AUGRC"), rows, caption),
        figures.by_threshold(cases),
    ]


def _patients(cases: Decisions, table: pd.DataFrame | None, noun: str, patient_noun: str) -> list[Any]:
    if table is None or table.cases.max() == 1:
        return []
    names = list(table.columns[1:])
    worst = table.sort_values(names[0], ascending=METRICS[names[0]].higher_is_better, kind="stable").head(_MOST_ROWS)
    rows = [
        [patient, f"{row.cases:,.0f}", *(number(name, row[name]) for name in names)]
        for patient, row in worst.iterrows()
    ]
    rest = f" (the first {_MOST_ROWS}; metrics.json has all)" if len(table) > _MOST_ROWS else ""
    header = ["Patient", noun, *(METRICS[name].title for name in names)]
    return [
        figures.patients(cases, [name for name in (names[0], "kept") if name in names], patient_noun),
        Table(header, rows, "Each patient, least accurate first" + rest, folded=True),
    ]


def _subgroup(cases: Decisions, statistics: Statistics, column: str, noun: str) -> list[Any]:
    groups = statistics.subgroups[column]
    names = [name for name in (*cases.task.reporter.headline, "kept", "kept_error") if name in statistics.scores.index]

    def cell(name: str, scores: pd.DataFrame) -> str:
        value, low, high = scores.loc[name]
        return number(name, value) + ("" if np.isnan(low) else f"\n({interval(name, low, high)})")

    rows = [
        [value or shares.EMPTY, f"{count:,}", *(cell(name, scores) for name in names)]
        for value, (count, scores) in groups.items()
    ]
    fate = next((risk.fate for risk in cases.task.risks() if risk.subject), "")
    return [
        Table([column, noun, *(METRICS[name].title for name in names)], rows, f"By {column}, with 95% intervals."),
        shares.harms_table(statistics.harms[column], statistics.sources, column, fate),
    ]


def _shifts(shifts: dict[str, dict[str, float]], metric: str) -> Table:
    table = pd.DataFrame.from_dict(shifts, orient="index")
    names = [name for name in (metric, "kept", "kept_error", "unfamiliar") if name in table]
    spreads = [name for name in ("aleatoric", "epistemic") if table[name].notna().any()]
    rows = [
        [
            change,
            f"{row.cases:,.0f}",
            *(number(name, row[name]) for name in names),
            *(significant(row[name]) for name in spreads),
        ]
        for change, row in table.iterrows()
    ]
    header = ["Change", "Cases", *(METRICS[name].title for name in names), *(f"Mean {name}" for name in spreads)]
    caption = (
        "A sample of these cases after each change, and inputs with no content. Nothing was fitted to any of them."
    )
    return Table(header, rows, caption)
