"""The patients that files name themselves, as DICOM does. Their IDs reach no table, even as hashes."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from tfp_uq.data.splitting import STATED, linked_groups
from tfp_uq.inputs.input import Inspection


def stated_patients(inspections: Sequence[Inspection]) -> list[str]:
    """Empty where a file names nobody, and for all where an anonymiser has given them one ID."""
    stated = [found.patient for found in inspections]
    is_anonymised = len(set(stated) - {""}) == 1 and stated.count("") < len(stated) / 2
    return [""] * len(stated) if is_anonymised else stated


def add_stated_patients(table: pd.DataFrame, inspections: Sequence[Inspection]) -> list[str]:
    """Join the files' own patients with the `table`'s. Returns what to tell the user.

    A patient whom only the files know is named after the pixels of one of them, so no other set has that name.
    """
    stated = pd.Series(stated_patients(inspections), table.index, object)
    if not stated.any():
        ignored = "The files all have one PatientID, as after anonymising, so it was ignored."
        return [ignored] * any(found.patient for found in inspections)
    known = table.get("patient", pd.Series("", table.index, object))
    people = linked_groups(pd.DataFrame({"patient": known, STATED: stated}), ("patient", STATED))
    unnamed = ("person-" + table.digest.str[:12].groupby(people).transform("min")).where(stated != "", "")
    table["patient"] = known.where(known != "").groupby(people).transform("first").fillna(unnamed).astype(object)
    said = f"The files' own PatientID groups {(stated != '').sum():,} cases into {len(set(stated) - {''}):,} patients."
    if joined := len(set(known) - set(table.patient) - {""}):
        said += f" It joins {joined:,} of the patients or units that were given to another, whose name they take."
    return [said]
