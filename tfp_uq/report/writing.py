"""From predictions and a policy to a report folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tfp_uq import __version__
from tfp_uq.data.units import column_named, unit_numbers
from tfp_uq.decisions import Decisions
from tfp_uq.errors import Notice
from tfp_uq.io.storage import PathLike, write_json
from tfp_uq.io.tables import find_column
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import prepared
from tfp_uq.policy.steps.units import check_labels, shown_images
from tfp_uq.policy.wording import cases_noun
from tfp_uq.predictions import Predictions, count_patients
from tfp_uq.report import page, paper, summary
from tfp_uq.report.background import Background
from tfp_uq.report.context import InContext
from tfp_uq.report.folder import PAGE, REPORT, check_folder, withdraw_report, writing_page
from tfp_uq.report.nouns import Nouns
from tfp_uq.report.opening import thousand
from tfp_uq.report.people import flow_in
from tfp_uq.report.privacy import Shown, as_shown
from tfp_uq.report.sections import sections
from tfp_uq.report.statistics import Statistics

FILES = ("metrics.json", "predictions.csv")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A written report. In a notebook it displays its summary, metrics and figures.

    Attributes:
        path: Its page.
        metrics: `value`, `low` and `high` for each metric.
    """

    path: Path
    summary: list[str]
    warnings: list[str]
    metrics: pd.DataFrame
    _sections: page.Sections

    def __repr__(self) -> str:
        return "\n".join([*self.summary, *(f"Warning: {warning}" for warning in self.warnings), f"Report: {self.path}"])

    def _repr_html_(self) -> str:
        shown: page.Sections = {
            heading: [block for block in self._sections[heading] if not isinstance(block, page.Slider)]
            for heading in ("Performance", "Calibration", "Referral")
        }
        return page.render(REPORT, self.summary, self.warnings, shown, whole=False)


def write_report(
    predictions: Predictions,
    out: PathLike,
    *,
    policy: Policy | None = None,
    subgroups: Sequence[str] = (),
    anonymous: bool = False,
    identifiers: bool = False,
) -> Report:
    """Report labelled predictions under a policy that was fitted on other cases. Nothing is fitted here.

    Args:
        subgroups: Per-case columns to give results by. One with over 60 numbers is cut into quartiles.
        anonymous: Leave out images, file names and patient IDs, for sharing.
        identifiers: Show file names and patient IDs on the page. Otherwise only `predictions.csv` has them.
    """
    policy = policy or Policy.of(predictions.task.under())
    background, shown = Background(flow={"test": flow_in(predictions)}), Shown.of(anonymous, identifiers)
    return compose(predictions, policy.apply(predictions), policy, background, out, subgroups, shown)


def subgroup_columns(columns: Sequence[str], subgroups: Sequence[str]) -> list[str]:
    names = [subgroups] if isinstance(subgroups, str) else subgroups
    return [find_column(pd.DataFrame(columns=list(columns)), name, "The data") for name in names]


def compose(
    raw: Predictions,
    cases: Decisions,
    policy: Policy,
    background: Background,
    out: PathLike,
    subgroups: Sequence[str] = (),
    shown: Shown = Shown.IMAGES,
) -> Report:
    out = Path(out)
    check_folder(out, FILES)
    subgroups = subgroup_columns(list(raw.columns), subgroups)
    if policy.groups and policy.goals and policy.goals.within:
        subgroups = list(dict.fromkeys([column_named(raw.columns, policy.goals.within, ""), *subgroups]))
    cautions = [text for warning in background.warnings for text in (warning, Notice.of(warning).anonymous)]
    nouns = Nouns.of(raw, policy, background.audit, [*cautions, *background.facts.values()])
    in_context = InContext.of(raw, cases, background.context)
    if policy.units is not None and raw.unit is None:
        check_labels(raw.columns, policy.task, policy.units.column)
        raw, background = prepared(policy, raw), _showing_units(raw, policy, policy.units.column, background)
    if background.audit is not None:
        background = dataclasses.replace(
            background, audit={"skipped_count": len(background.audit["skipped"]), **background.audit}
        )
    if shown is Shown.NOTHING:
        withdraw_report(out)
    withdrawn = background.withdrawn or summary.contradiction(cases, policy)
    background = dataclasses.replace(background, withdrawn=withdrawn)
    methods = nouns.of_patients(paper.methods(cases, policy, background))
    table, cases, background = as_shown(cases, background, subgroups, policy.columns, shown, nouns.patient)
    statistics = Statistics.of(raw, cases, policy, subgroups, background)
    sentences = summary.sentences(cases, statistics, policy, background, nouns)
    warnings = list(map(nouns.of_patients, summary.warnings(cases, statistics, policy, background)))
    if in_context is not None and not withdrawn:
        sentences.append(in_context.sentence())
    sentences += background.findings
    content = sections(raw, cases, policy, statistics, background, in_context, nouns)
    headings = [heading for heading, blocks in content.items() if blocks]
    content["For a paper"] = paper.blocks(methods, headings, background, nouns)
    noun = f"{background.cases_are} {cases_noun(policy, background.noun)}"
    promised = nouns.of_patients(summary.headline(policy, background))
    opening = page.Opening(background.subject, thousand(cases, noun, nouns.case), promised)
    below = [sentence for sentence in sentences if sentence != opening.promise]

    with writing_page(out, REPORT, below, warnings, content, opening) as stage:
        table.to_csv(stage / "predictions.csv")
        write_json(
            stage / "metrics.json",
            {
                "format_version": 1,
                "written_by": f"tfp-uq {__version__}",
                "cases": len(cases),
                "patients": count_patients(cases.calibrated),
                "class_names": cases.class_names,
                "summary": sentences,
                "warnings": warnings,
                **statistics.to_dict(),
                "methods": methods,
                "policy": policy.to_dict(),
                "context": in_context and in_context.to_dict(),
                **{
                    name: getattr(background, name)
                    for name in ("facts", "flow", "audit", "history", "posteriors", "trials")
                },
            },
        )
    return Report(out / PAGE, sentences, warnings, statistics.scores, content)


def _showing_units(raw: Predictions, policy: Policy, column: str, background: Background) -> Background:
    """A unit is shown by its worst image."""
    shown = shown_images(raw.probabilities, unit_numbers(raw.columns, column), policy.task)
    images, maps = background.images, background.maps
    return dataclasses.replace(
        background,
        images=None if images is None else lambda rows: images(shown[rows]),
        maps=None if maps is None else lambda rows, classes: maps(shown[rows], classes),
    )
