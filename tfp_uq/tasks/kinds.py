"""Every task, by the name that it is stored under. To add one, list it here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfp_uq.errors import InputError, listing


class Kind(NamedTuple):
    """`flag` is the option that asks for it when labels are read, and `summary` that option's help."""

    task: str
    flag: str = ""
    summary: str = ""


USUAL = "classes"
TASKS = {
    USUAL: Kind("tfp_uq.tasks.classes:Classes"),
    "grades": Kind("tfp_uq.tasks.grades:Grades"),
    "findings": Kind(
        "tfp_uq.tasks.findings:Findings",
        "multi_label",
        "a case can have several findings: A|B cells, or --label-column A,B",
    ),
    "measurement": Kind("tfp_uq.tasks.measurement:Measurement", "continuous", "the label is a number, such as an age"),
}


def flags() -> dict[str, str]:
    """The kind of task that each flag asks for."""
    return {kind.flag: name for name, kind in TASKS.items() if kind.flag}


def take_kind(options: dict[str, Any]) -> str | None:
    """The task that a flag among `options` asks for, if any. The flags are taken out."""
    given: Mapping[str, str] = {flag: kind for flag, kind in flags().items() if options.pop(flag, False)}
    if len(given) > 1:
        raise InputError(f"Give only one of {listing(given)}.")
    return next(iter(given.values()), None)
