"""Dividing a new site's cases, of which only a random sample that the study has never seen may judge."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

from tfp_uq.data.cases import Cases, Split, as_seen_by, counts_of, split_as
from tfp_uq.data.marks import MARK, RANDOM, WAY_OUT, may_only_train
from tfp_uq.data.splitting import assign_parts, linked_groups, stratified_parts
from tfp_uq.errors import InputError, listing
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.seen import SAME_IDS, linked_to_seen, was_seen

_SHARES = (0.5, 0.15, 0.15, 0.2)  # the train and calibration parts are pooled into folds
_FEWEST_NEAR, _NEAR_FOR_EACH_KEPT = 10, 30  # cases that were only just referred


@dataclasses.dataclass(frozen=True)
class LocalSplit:
    """
    Attributes:
        cases: All of them, with their `part`.
        fold_of: For each, the member that holds it out. -1 if none does, as for those that may only train.
        judging: How many patients were free to validate, certify or be reported.
        notes, cautions: What the user should know of the division.
    """

    cases: Cases
    split: Split
    fold_of: np.ndarray
    judging: int
    notes: list[str]
    cautions: list[str]

    def rows(self, *parts: str) -> np.ndarray:
        return np.flatnonzero(self.cases.table.part.isin(parts))

    def training_rows(self, fold: int) -> np.ndarray:
        return np.setdiff1d(self.rows("train", "calibration"), np.flatnonzero(self.fold_of == fold))


def check_outside(study: StudyContents, out: Path) -> None:
    old, new = study.path.resolve(), out.resolve()
    # By identity too, since a folder has several spellings where letter case does not count.
    if any(folder == old or (folder.exists() and folder.samefile(old)) for folder in (new, *new.parents)):
        raise InputError(f"The study {study.path} is kept as it is, so --out must be a folder outside it.")


def check_not_only_referred(study: StudyContents, raw: Predictions, unlabelled: int) -> None:
    """For cases that `select` did not draw. `raw` are the earlier study's predictions for them."""
    stated = f"If these are all of a period's cases, or a random sample, add a column {MARK} that says {RANDOM}."
    if unlabelled:
        raise InputError(
            f"{unlabelled:,} of the cases have no label. If the hard or the kept cases were passed over, the others "
            f"are no random sample, and cannot certify a rule. {WAY_OUT}"
        )
    local, at_home = map(study.policy.apply, (raw, study.predictions("validation")))
    if local.refer is None or not np.any(is_uncertain := at_home.refer_reason == "uncertain"):
        return
    # At a hard site few cases are kept too, but there they thin out, and do not stop at the very threshold.
    usual = np.median(at_home.score(study.policy.score)[is_uncertain])
    kept, near = (~local.refer).sum(), (local.refer_reason == "uncertain") & (local.score(study.policy.score) <= usual)
    if near.sum() >= max(_FEWEST_NEAR, _NEAR_FOR_EACH_KEPT * kept):
        raise InputError(
            f"The earlier rule keeps only {kept:,} of {len(local):,} of these cases, so they look like referred cases "
            f"alone. Those are no random sample, and cannot certify a rule. {WAY_OUT} {stated}"
        )


def split_local(study: StudyContents, given: Cases, folds: int, seed: int) -> LocalSplit:
    rule = study.preprocessing.knowing(given.audit.sizes)
    cases = as_seen_by(given, rule, study.policy.task)
    table, groups = cases.table, linked_groups(cases.table)
    chosen, seen = may_only_train(table, groups), linked_to_seen(study, table, groups)
    free = ~(chosen | seen)
    notes = [f"{chosen.sum():,} cases were not drawn at random, or are of such a patient, so they only train."]
    notes, cautions = notes * bool(chosen.any()), _cautions(study, cases, seen)

    judging, parts = len(set(groups[free])), np.full(len(cases), "train", object)
    unit = "distinct cases" if cases.patients is None else "patients"
    too_few = f"Too few {unit} ({judging:,}) are free to validate, to certify in {folds} folds and to be held out."
    refusal = InputError(" ".join([too_few, *notes, *cautions[: int(seen.any())]]))
    if judging < 2 * folds:
        raise refusal
    has_own_split = "part" in table and (table.part[free] == "train").any()
    parts[free] = assign_parts(
        table[free] if has_own_split else table[free].drop(columns="part", errors="ignore"),
        _SHARES,
        seed,
        cases.labels[free],
    )
    certifying, fold_of = free & np.isin(parts, ("train", "calibration")), np.full(len(cases), -1)
    fold_of[certifying] = stratified_parts(cases.labels[certifying], groups[certifying], [1] * folds, seed)
    if len(set(fold_of[certifying])) < folds:
        raise refusal
    # A split fits an intensity range of its own, which the trained model has never met.
    split = Split(*(dataclasses.replace(part, preprocessing=rule) for part in split_as(cases, parts)))
    return LocalSplit(
        dataclasses.replace(cases, table=table.assign(part=parts)), split, fold_of, judging, notes, cautions
    )


def _cautions(study: StudyContents, cases: Cases, seen: np.ndarray) -> list[str]:
    cautions = []
    if seen.any():
        is_by_id_alone = not was_seen(study, cases.table, "digest").any()
        cautions.append(
            f"The earlier study has seen {seen.sum():,} of these cases or their patients, so those only train."
            + SAME_IDS * is_by_id_alone
        )
    if absent := [name for name, count in counts_of(cases)["classes"].items() if not count]:
        cautions.append(
            f"No local case is of class {listing(absent, 20)}. The update takes that to be rare here, so the model "
            "answers it less often than before, and the bound says nothing about it."
        )
    return cautions
