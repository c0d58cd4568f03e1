"""The tables of who was studied."""

from __future__ import annotations

import collections
from typing import Any

from tfp_uq.data.characteristics import SITE, characteristics
from tfp_uq.data.units import PEOPLE
from tfp_uq.io.names import same_form
from tfp_uq.predictions import Predictions, count_patients
from tfp_uq.report.page import Table

Flow = dict[str, dict[str, Any]]

_JOBS = {
    "train": "fits weights",
    "validation": "makes every choice",
    "train and calibration": "pooled: each fold bounds the member that held it out",
    "reference": "shows what is familiar",
    "calibration": "sets the bound",
    "test": "is only reported",
}


def flow_in(cases: Predictions) -> dict[str, Any]:
    return {
        "images": len(cases),
        "patients": count_patients(cases),
        "classes": cases.task.coding.counts(cases.labels),
        "characteristics": characteristics(cases.columns),
    }


def with_sites_numbered(flow: Flow) -> Flow:
    numbers: dict[tuple[str, str], str] = {}

    def numbered(column: str, found: dict[str, Any]) -> dict[str, Any]:
        if found["topic"] != SITE:
            return found
        by_size = sorted(found["counts"].items(), key=lambda item: -item[1])  # since the alphabet would tell them
        keys = [(column, same_form(name)) for name, _ in by_size]
        for each in keys:
            numbers.setdefault(each, f"number {1 + sum(own == column for own, _ in numbers)}")
        return found | {"counts": {numbers[each]: count for each, (_, count) in zip(keys, by_size, strict=True)}}

    return {
        part: own | {"characteristics": {name: numbered(name, found) for name, found in _of(own).items()}}
        for part, own in flow.items()
    }


def parts(flow: Flow, noun: str, unit: str) -> Table | None:
    rows = [
        [
            f"{part.capitalize()}" + (f" ({_JOBS[part]})" if part in _JOBS else ""),
            f"{counts['images']:,}",
            f"{counts['patients']:,}" if counts["patients"] else "unknown",
            "; ".join(f"{name}:\u00a0{count:,}" for name, count in counts["classes"].items()),
        ]
        for part, counts in flow.items()
    ]
    header = ("Part", f"{noun.capitalize()}s", "Patients", f"{noun.capitalize()}s by label")
    width = 3 + any(counts["classes"] for counts in flow.values())
    caption = f"It is not known who each {unit} belongs to, so one person may be in several parts." * (
        unit not in PEOPLE
    )
    return Table(header[:width], [row[:width] for row in rows], caption) if rows else None


def described(flow: Flow, noun: str) -> Table | None:
    flow = {part: own for part, own in flow.items() if _of(own)}
    rows: dict[str, dict[str, dict[str, str]]] = collections.defaultdict(lambda: collections.defaultdict(dict))
    spellings: dict[str, str] = {}
    for part, own in flow.items():
        for column, found in _of(own).items():
            counts = {spellings.setdefault(same_form(name), name): n for name, n in found.get("counts", {}).items()}
            total = found["of"]
            if "quartiles" in found:
                rows[column]["median (quartiles)"][part] = "{1:.3g} ({0:.3g} to {2:.3g})".format(*found["quartiles"])
            for name, count in (counts | {"(not given)": found["missing"]}).items():
                if count:
                    rows[column][name][part] = f"{count:,} ({count / total:.0%})"
    lines = [
        [column * (at == 0), name, *(values[name].get(part, "0") for part in flow)]
        for column, values in rows.items()
        for at, name in enumerate(sorted(values, key=lambda name: name == "(not given)"))
    ]
    caption = f"Each {noun} counts, since no patients are known."
    if any(own["patients"] for own in flow.values()):
        caption = "Counts are of patients. One with several values counts under each, and at the mean of several ages."
    return Table(["Column", "", *map(str.capitalize, flow)], lines, caption, is_text=True) if lines else None


def _of(part: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return part.get("characteristics", {})
