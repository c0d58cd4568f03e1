"""What a report may show of who was studied."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_uq.data.units import used_columns
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError, Notice
from tfp_uq.predictions import IMAGES, patient_numbers
from tfp_uq.report.background import Background
from tfp_uq.report.people import with_sites_numbered


class Shown(enum.Enum):
    NOTHING, IMAGES, IDENTIFIERS = range(3)

    @classmethod
    def of(cls, anonymous: bool, identifiers: bool) -> Shown:
        if anonymous and identifiers:
            raise InputError("--anonymous leaves identifiers out, so it cannot go with --identifiers.")
        return cls.NOTHING if anonymous else cls.IDENTIFIERS if identifiers else cls.IMAGES


def as_shown(
    cases: Decisions, background: Background, subgroups: Sequence[str], needed: Sequence[str], shown: Shown, noun: str
) -> tuple[Decisions, Decisions, Background]:
    """The cases for `predictions.csv`, and the cases and background for the page and `metrics.json`."""
    if shown is Shown.IDENTIFIERS:
        return cases, cases, background
    if shown is Shown.NOTHING:
        # Shuffled, or the order of rows and of pseudonyms would follow that of the real names.
        cases = cases[np.random.default_rng(0).permutation(len(cases))]
        background = dataclasses.replace(
            background, subject="", images=None, maps=None, flow=with_sites_numbered(background.flow)
        )
    known = cases.calibrated.columns
    columns = {name: known[name] for name in ("label", IMAGES, *subgroups) if name in known}
    columns["file"] = [f"case {number}" for number in range(1, len(cases) + 1)]
    for name in {"patient", "digest", "copy_group"} & known.keys():
        numbers = pd.factorize(patient_numbers(cases.calibrated.with_columns(patient=known[name])))[0]
        columns[name] = [f"{noun if name == 'patient' else name} {number + 1}" for number in numbers]
    audit = background.audit and background.audit | {
        name: [] for name in ("skipped", "copies", "leaks", "notes", "warnings")
    }
    unnamed = _with_columns(cases, columns)
    table = _with_columns(cases, {name: known[name] for name in used_columns(known, [*subgroups, *needed])})
    background = dataclasses.replace(
        background, audit=audit, warnings=[Notice.of(text).anonymous for text in background.warnings]
    )
    return unnamed if shown is Shown.NOTHING else table, unnamed, background


def _with_columns(cases: Decisions, columns: dict[str, np.ndarray]) -> Decisions:
    unit = cases.calibrated.unit if cases.calibrated.unit in columns else None
    return dataclasses.replace(cases, calibrated=dataclasses.replace(cases.calibrated, columns=columns, unit=unit))
