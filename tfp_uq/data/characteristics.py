"""Who was studied: ages, sexes and sites, as counts and quartiles. No one's own values are kept."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, counts_of, sheet_of
from tfp_uq.data.sheets.columns import words_of
from tfp_uq.data.units import forms_of
from tfp_uq.errors import InputError
from tfp_uq.io.numbers import read_numbers
from tfp_uq.io.tables import as_text

AGE, SEX, SITE = "age", "sex", "site"
_WORDS = {
    AGE: {"age"},
    SEX: {"sex", "gender"},
    SITE: {"site", "centre", "center", "hospital", "institution", "clinic", "dataset", "scanner", "device"},
}
_MOST_VALUES = 60


def flow_of(cases: Cases) -> dict[str, Any]:
    """What a study records of one part of its split."""
    columns = {name: values.to_numpy() for name, values in (*sheet_of(cases).items(), *cases.table.items())}
    return counts_of(cases) | {"characteristics": characteristics(columns)}


def characteristics(columns: Any) -> dict[str, dict[str, Any]]:
    """By heading: its `topic`, the patients that it is `of`, those `missing` it, and their `quartiles` or `counts`.

    Where no patient is known, a case counts as one.
    """
    found = {}
    for name in columns:
        topic = next((topic for topic, words in _WORDS.items() if words & set(words_of(str(name)))), None)
        if topic and (summary := _summary(np.asarray(columns[name]), columns.get("patient"), topic)):
            found[str(name)] = {"topic": topic, **summary}
    return found


def _summary(cells: np.ndarray, patients: Any, topic: str) -> dict[str, Any] | None:
    owners = pd.factorize(pd.Series(range(len(cells)) if patients is None else patients).replace("", None))[0]
    owners = np.where(owners < 0, -1 - np.arange(len(cells)), owners)
    table = pd.DataFrame({"owner": owners, "form": forms_of(cells), "cell": cells})
    total, table = table.owner.nunique(), table[table.form != ""].drop_duplicates(["owner", "form"])
    if topic == AGE and len(table):
        try:
            ages = pd.Series(read_numbers(table.cell, topic), table.owner).dropna()
        except InputError:  # its decimal mark is in doubt
            return None
        if len(ages) > len(table) / 2:
            each = ages.groupby(level=0).mean()
            return {"of": total, "missing": total - len(each), "quartiles": each.quantile([0.25, 0.5, 0.75]).tolist()}
    if table.form.nunique() > min(_MOST_VALUES, max(total / 2, 2)):  # such as the hospital's number for each patient
        return None
    counts = table.groupby("form").cell.agg(["first", "size"])
    named = dict(zip(map(as_text, counts["first"]), counts["size"].tolist(), strict=True))
    return {"of": total, "missing": total - table.owner.nunique(), "counts": named}
