"""Writing a sheet of the images most worth labelling."""

from __future__ import annotations

import dataclasses
import warnings
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from tfp_uq.data.audit import Audit
from tfp_uq.data.cases import Cases
from tfp_uq.data.given import Listed
from tfp_uq.data.marks import CHOSEN, DRAW, MARK, RANDOM
from tfp_uq.data.patients import add_stated_patients
from tfp_uq.data.selection import most_informative, random_sample
from tfp_uq.data.splitting import linked_groups
from tfp_uq.data.units import column_named
from tfp_uq.errors import InputError, InputWarning, check_seed, listing
from tfp_uq.inputs.input import Inspection
from tfp_uq.io.manifest import check_table_path, save_table
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.seen import linked_to_seen, was_seen

_NO_PATIENTS = (
    "No patients are known, so each case counts as one. If a patient has several, chosen and random rows may share "
    "patients, and a bound from them may not hold: give --labels with --patient-column, --patient-pattern or --layout."
)
_PLAIN = (
    "The model has nothing stochastic, so it has no mutual information. The cases are chosen by the entropy of its "
    "probabilities instead, which also favours cases that no label would make clear."
)


def select(
    study: StudyContents,
    images: Any,
    count: int,
    *,
    out: PathLike | None = None,
    random_share: float = 1.0,
    seed: int = 0,
    **sheet_options: Any,
) -> pd.DataFrame:
    """A sheet of `count` images to label: a random sample, which can certify a rule.

    Args:
        images: Files or folders, `Cases` or an array. Any labels are ignored.
        out: A `.csv` file to write the sheet to. One that has been written in is never replaced.
        random_share: Of the rows. The others are chosen, and may only train.
        sheet_options: For files, `data.load`'s options that find the patients, such as `labels` and `patient_column`.
    """
    check_request(count, random_share)
    check_seed(seed)
    named = study.listed(images, **sheet_options)
    if out is not None:
        check_table_path(Path(out), "select")
    cases, per = _readable(named), study.policy.goals and study.policy.goals.per
    if per and cases.patients is None:
        unit = column_named(cases.table, per, f"Decisions are made for each '{per}'")
        cases = dataclasses.replace(cases, table=cases.table.assign(patient=cases.table[unit]))
    if cases.patients is None or not any(cases.patients):
        _warn(_NO_PATIENTS)
    table, rng = cases.table, np.random.default_rng(seed)
    groups, is_first = linked_groups(table), ~table.digest.duplicated().to_numpy()

    # Before the model has a say, so that nothing it thinks can bend the sample.
    is_labelled = was_seen(study, table, "digest") | table.digest.isin(_tested(study)).to_numpy()
    fresh = np.flatnonzero(is_first & ~is_labelled & ~linked_to_seen(study, table, groups))
    share = 1.0 if count >= is_first.sum() else random_share
    random = fresh[random_sample(groups[fresh], round(share * count), share, rng, whole=bool(per))]
    others = is_first & ~np.isin(groups, groups[random])
    if (others & ~is_labelled).sum() >= count - len(random):
        others &= ~is_labelled
    chosen = _chosen(study, cases, groups, np.flatnonzero(others), count - len(random), seed)

    if is_labelled.any():
        again = is_labelled[chosen].sum()
        _warn(
            f"The study already has labels for {is_labelled.sum():,} of these cases. "
            + (f"{again:,} of them are in the sheet, for want of others." if again else "They were left out.")
        )
    if len(random) + len(chosen) < count:
        _warn(
            f"The sheet has {len(random) + len(chosen):,} rows, not {count:,}: there are no more distinct cases, "
            "or they are of the random rows' patients."
        )
    sheet = _blank_sheet(table.iloc[np.concatenate([random, chosen])])
    sheet[MARK] = [RANDOM] * len(random) + [CHOSEN] * len(chosen)
    sheet[DRAW] = [f"{number + 1} of {len(random)}" for number in range(len(random))] + [""] * len(chosen)
    if out is not None:
        save_table(Path(out), sheet, "select")
    return sheet


def check_request(count: int, random_share: float) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"--count must be a whole number from 1 up, not {count}.")
    if not 0 <= random_share <= 1:
        raise InputError(f"--random-share must be from 0 to 1, such as 0.5 for half, not {random_share:g}.")


def _readable(named: Listed) -> Cases:
    """With their digests. Their labels mean nothing, and they have no audit."""

    def inspected(decoded: Any) -> Inspection:
        named.rule.prepare(decoded)
        return named.rule.inspect(decoded)

    if not (found := named.each(inspected, named.table.index.tolist())):
        raise InputError(f"No case can be used: {listing(named.faults, 3)}.")
    if named.faults:
        _warn(f"{len(named.faults):,} of the cases cannot be used and were left out: {listing(named.faults, 3)}.")
    table = named.readable.assign(label=0, digest=[each.digest for each in found])
    for note in add_stated_patients(table, found):
        log.info(note)
    return Cases(table, named.task, named.rule, "none", cast(Audit, None), named.source)


def _tested(study: StudyContents) -> list[str]:
    return list(study.predictions("test").columns.get("digest", ()))


def _chosen(
    study: StudyContents, cases: Cases, groups: np.ndarray, rows: np.ndarray, count: int, seed: int
) -> np.ndarray:
    if not count or not len(rows):
        return rows[:0]
    information, features = informativeness(study, cases[rows])
    return rows[most_informative(information, features, groups[rows], count, seed)]


def informativeness(study: StudyContents, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    """What each case's label would tell of the weights, and the features that the last layer reads in it."""
    model = study.model
    from tfp_uq.inference.frozen import FrozenFeatures
    from tfp_uq.models.laplace.last_layers import fixed_trunk

    trunk = fixed_trunk(model)
    frozen = None if trunk is None else FrozenFeatures(trunk, cases)
    observed = dataclasses.replace(study.predictor, frozen=frozen).observe(cases)
    calibrated = Predictions(study.policy.decide(observed.logits, {})["logits"], task=study.policy.task)
    if not calibrated.is_stochastic:
        _warn(_PLAIN)
    return calibrated.mutual_information if calibrated.is_stochastic else calibrated.entropy, observed.features


def _blank_sheet(table: pd.DataFrame) -> pd.DataFrame:
    """With the other columns of the user's own sheet, so that `adapt` can report or certify by them."""
    sheet = table.drop(columns=["digest", "copy_group", "part"], errors="ignore").assign(
        label="", **{MARK: "", DRAW: ""}
    )
    first = ["file", "label", *["patient"] * ("patient" in sheet), MARK, DRAW]
    return sheet[list(dict.fromkeys([*first, *sheet]))].reset_index(drop=True)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=4)
