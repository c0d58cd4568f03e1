"""TF Serving's REST request, as the files and columns of each instance."""

from __future__ import annotations

import base64
import dataclasses
import json
import re
from typing import Any

import numpy as np

from tfp_uq.errors import InputError, listing
from tfp_uq.exports.columns import input_names
from tfp_uq.inputs.input import Input
from tfp_uq.io.tables import as_text, key
from tfp_uq.policy import Policy

MOST_BYTES, MOST_INSTANCES, LONGEST_TEXT = 256_000_000, 1024, 1000
_CONTENT = ("image_bytes", "pixels", "values", "features", "voxels")  # the exports' names for a case
_SIGNATURE = re.compile(rf"serving_default|(unit|in_group)(_({'|'.join(_CONTENT)}))?|{'|'.join(_CONTENT)}")


@dataclasses.dataclass
class Instance:
    """`content` is some files, each with its name, or an array as an export takes it.

    `columns` has `patient`, and the study's own columns under their headings. One that was not sent is absent.
    """

    name: str
    content: list[tuple[str, bytes]] | np.ndarray
    columns: dict[str, str]


@dataclasses.dataclass
class Request:
    instances: list[Instance]
    is_one_unit: bool = False
    is_by_column: bool = False  # so the reply is too


def clean(text: Any) -> str:
    """One line that SQLite and a CSV can hold."""
    if len(text := as_text(text)) > LONGEST_TEXT:
        raise InputError(f"A name or value may have at most {LONGEST_TEXT:,} characters.")
    return re.sub(r"[\0-\x1f\x7f]+", " ", text).encode(errors="replace").decode().strip()


def parse(body: bytes, rule: Input, policy: Policy, *, is_dropped: bool = False) -> Request:
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        sent = None
    if not isinstance(sent, dict) or ("instances" in sent) == ("inputs" in sent):
        raise InputError('The request must be JSON, such as {"instances": [{"b64": "..."}]}.')
    if not _SIGNATURE.fullmatch(signature := str(sent.get("signature_name") or "serving_default")):
        raise InputError(f"There is no signature '{signature[:100]}'.")
    if signature.startswith("unit") and policy.units is None:
        raise InputError("This study decides each case alone, so it has no signature `unit`.")
    rows = sent["instances"] if "instances" in sent else _as_rows(sent["inputs"])
    if not isinstance(rows, list) or not 0 < len(rows) <= MOST_INSTANCES:
        raise InputError(f"A request must have a list of 1 to {MOST_INSTANCES:,} instances.")
    names = [each.name for each in rule.covariates]
    headings = {key(name): name for name in ("patient", *policy.columns, *names)}
    headings |= dict(zip(map(key, input_names(rule)), names, strict=True))
    if policy.goals and policy.goals.within:
        headings["group"] = policy.goals.within
    if rule.grouping not in (None, (None, None)) and any(map(_is_one_file, rows)) and not is_dropped:
        raise InputError('This study decides bags. List the files of each: {"image_bytes": [{"b64": "..."}, ...]}.')
    numeric = {each.name for each in rule.covariates if each.categories is None}
    return Request([_instance(row, headings, numeric) for row in rows], signature.startswith("unit"), "inputs" in sent)


def _is_one_file(row: Any) -> bool:
    return isinstance(row, dict) and ("b64" in row or any(isinstance(row.get(name), dict) for name in _CONTENT))


def _as_rows(inputs: Any) -> Any:
    """A column of one value, such as a unit's group, is every row's."""
    if not isinstance(inputs, dict):
        return inputs
    columns = {name: values if isinstance(values, list) else [values] for name, values in inputs.items()}
    count = max(map(len, columns.values()), default=0)
    if any(len(values) != count and (len(values) != 1 or name in _CONTENT) for name, values in columns.items()):
        raise InputError("Give each input a value for each case.")
    rows = range(min(count, MOST_INSTANCES + 1))
    return [{name: values[at % len(values)] for name, values in columns.items()} for at in rows]


def _instance(row: Any, headings: dict[str, str], numeric: set[str]) -> Instance:
    fields = dict(row) if isinstance(row, dict) else {_CONTENT[0]: row}
    if "b64" in fields:
        fields[_CONTENT[0]] = {"b64": fields.pop("b64")}
    if len(contents := [fields.pop(name) for name in _CONTENT if name in fields]) != 1:
        raise InputError(f"Each instance needs one of b64, {listing(_CONTENT)}.")
    name = clean(fields.pop("file", ""))
    if strangers := [clean(field) for field in fields if key(field) not in headings]:
        raise InputError(f"This study takes no {listing(strangers)}. It takes {listing(['file', *headings], 30)}.")
    columns = {}
    for field, value in fields.items():
        heading = headings[key(field)]
        is_fraction = heading in numeric and isinstance(value, float) and value % 1 > 0
        columns[heading] = f"{value:.8e}" if is_fraction else clean(value)  # as text, 23.456 might be over a thousand
    return Instance(name, _content(contents[0], name), columns)


def _content(sent: Any, name: str) -> list[tuple[str, bytes]] | np.ndarray:
    files = sent if isinstance(sent, list) else [sent]
    if files and all(isinstance(file, dict) and isinstance(file.get("b64"), str) for file in files):
        if len(files) > 4 * MOST_INSTANCES:
            raise InputError(f"A case may have at most {4 * MOST_INSTANCES:,} files.")
        return [(clean(file.get("file", name)), _decoded(file["b64"])) for file in files]
    try:
        if isinstance(sent, list):
            with np.errstate(over="ignore"):
                return np.array(sent, np.float32)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError('A case must be {"b64": "..."}, a list of those, or an array of numbers.')


def _decoded(text: str) -> bytes:
    """In either alphabet. Bad text stays as it is, so that its case alone is found unreadable."""
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b"?"
