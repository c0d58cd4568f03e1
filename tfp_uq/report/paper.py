"""For a manuscript: a methods paragraph, and where the report answers the reporting checklists."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tfp_uq import __version__
from tfp_uq.data.sheets.patients import STAND_IN
from tfp_uq.decisions import Decisions
from tfp_uq.errors import Notice
from tfp_uq.policy import Policy
from tfp_uq.policy.wording import percent, promise, rule_out_promise, score_phrase
from tfp_uq.report.background import Background
from tfp_uq.report.nouns import Nouns
from tfp_uq.report.page import Block, Table

_USES = {
    "train": "for training",
    "train and calibration": "for training and certifying by cross-fitting",
    "reference": "as a reference of familiar cases",
    "validation": "for all tuning choices",
    "calibration": "for certifying the referral rule",
    "test": "for testing",
    "reported": "for evaluation",
    "outside set": "from an external set for testing",
}
_AUTHORS = "For the authors to answer"
_PEOPLE = "Demographic and clinical characteristics"
# Each topic, the section that answers it, and what is left to the authors even then.
_TOPICS = (
    ("Intended use, users and clinical setting", None, ""),
    ("Sources and dates of the data, eligibility, and de-identification", None, ""),
    ("The reference standard, its readers and their agreement", None, ""),
    ("Why the sample has its size", None, ""),
    (_PEOPLE, "Who was studied", "any that the sheet lacks"),
    ("Numbers of patients, cases and outcomes in each partition", "Who was studied", ""),
    ("Excluded cases, duplicates and missing labels", "Data", "anything excluded earlier"),
    ("Preprocessing, the model, its training and the software", "Methods", "anything done outside tfp-uq"),
    ("The search for hyperparameters", "Search", ""),
    ("Decision thresholds, and how they were chosen", "Methods", ""),
    ("Discrimination and clinical utility, with intervals", "Performance", ""),
    ("Calibration", "Calibration", ""),
    ("Human oversight, and unusable input", "Referral", "who reviews the referred cases"),
    ("Fairness, and performance in subgroups", "Subgroups", ""),
    ("Differences between patients", "Patients", ""),
    ("Robustness", "Changed inputs", ""),
    ("Explanations, and examples of failure", "Cases", "why they failed"),
    ("Limitations", None, ""),
    ("Ethics, registration, funding, conflicts, and patients' involvement", None, ""),
    ("Availability of the data, code and model", None, ""),
)


def methods(cases: Decisions, policy: Policy, background: Background) -> str:
    sentences = [
        *_of_the_data(cases, policy, background),
        background.model or "[Describe the model and its training, which are unknown here.]",
        *_of_the_policy(policy),
        *filter(None, [background.withdrawn]),
        "95% intervals come from a Bayesian bootstrap over "
        f"{'patients' if 'patient' in cases.calibrated.columns else 'cases'}, with each end widened by one imagined "
        "extreme unit.",
        f"The analysis used tfp-uq {__version__}.",
    ]
    return " ".join(sentences)


def blocks(paragraph: str, headings: Collection[str], background: Background, nouns: Nouns) -> list[Block]:
    def answer(section: str | None, rest: str) -> str:
        if section is None or (section := nouns.of_patients(section)) not in headings:
            return _AUTHORS + (" (--subgroup adds it here)" if section == "Subgroups" else "")
        return f"Under {section}" + (f"; add {rest}" if rest else "")

    is_outside = background.cases_are == "outside"
    external = "This report, if the set is from another site" if is_outside else f"{_AUTHORS} (report --data does it)"
    rows = [[topic, answer(section, rest)] for topic, section, rest in _TOPICS]
    if not any(part.get("characteristics") for part in background.flow.values()):
        rows[[topic for topic, *_ in _TOPICS].index(_PEOPLE)][1] = _AUTHORS
    rows.insert(-3, ["External validation", external])
    return [
        "This paragraph is written from what was run. Check it, and adapt it to your manuscript.",
        paragraph,
        Table(
            ("Topic of TRIPOD+AI or CLAIM", "Where it is answered"),
            rows,
            "These topics are grouped and reworded. Fill in the checklists themselves for a submission.",
            is_text=True,
        ),
    ]


def _of_the_data(cases: Decisions, policy: Policy, background: Background) -> list[str]:
    noun = background.noun

    def counted(counts: dict[str, Any]) -> str:
        of_patients = f" of {counts['patients']:,} patients" if counts["patients"] else ""
        return f"{counts['images']:,} {noun}s{of_patients}"

    sentences = [cases.task.reporter.describe_task()]
    if parts := [f"{counted(counts)} {_USES.get(part, part)}" for part, counts in background.flow.items()]:
        sentences.append(f"We used {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}.")
    if background.audit is not None and "test" in background.flow:
        if background.audit.get("leaks_stayed"):
            sentences.append("The data set's own split was kept, although some patients or cases cross it.")
        elif stand_in := [note for note in map(Notice.of, background.audit["notes"]) if note.kind == STAND_IN]:
            sentences += [stand_in[0].anonymous, "So one person may be in several parts."]
        elif all(counts["patients"] for counts in background.flow.values()):
            sentences.append(f"No patient and no duplicate {noun} was in two of these parts.")
        else:
            sentences.append(f"Patients were unknown, so only duplicate {noun}s were kept in one part.")
    if policy.units is not None:
        pooling = f"its worst {noun}" if policy.units.pooling == "worst" else f"the mean of its {noun}s"
        sentences.append(f"One decision was made for each '{policy.units.column}', from {pooling}.")
    return sentences


def _of_the_policy(policy: Policy) -> list[str]:
    if (goals := policy.goals) is None:
        return ["The predictions were not recalibrated, and no referral rule was fitted."]
    sentences = policy.task.reporter.methods(policy)
    if policy.score is None:
        return [*sentences, "No referral rule was fitted."]
    unfamiliar = ", or if it was unlike the training cases" * (policy.unfamiliar_above is not None)
    rule = f"A case was referred if {score_phrase(policy.score)} exceeded a threshold{unfamiliar}."
    if promised := promise(policy):
        sentences += [rule, "The threshold was certified on held-out cases by fixed-sequence testing.", promised]
    elif goals.bounded and not (policy.bounds or policy.groups):
        sentences.append("A case was referred only if it was unlike the training cases.")
    elif goals.bounded:
        targets = " and ".join(dict.fromkeys(map(percent, goals.bounded.values())))
        sentences.append(f"No referral threshold could be certified at {targets}, so every case was referred.")
    else:
        sentences += [rule, "The threshold carries no guarantee."]
    return [*sentences, *filter(None, [rule_out_promise(policy)])]
