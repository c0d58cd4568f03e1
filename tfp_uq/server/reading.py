"""From what was sent to what the model takes and a doctor sees. Only pixels outlive it: no file, and so no tag."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pandas as pd
from PIL import Image

from tfp_uq.data.folders.catalogue import IDC_NAME
from tfp_uq.data.sheets.columns import unless_missing
from tfp_uq.data.units import forms_of
from tfp_uq.errors import InputError, Unreadable, gist, listing
from tfp_uq.inputs.bag.members import joint_digest
from tfp_uq.inputs.input import Input, Inspection, digest, suffix_of
from tfp_uq.io.names import same_form
from tfp_uq.plots import planes
from tfp_uq.policy import Policy
from tfp_uq.server.wire import Instance, Request

_LARGEST_SIDE, _LOSSLESS_UP_TO = 2048, 100
# For a file with no name: where a format is told, and by what. Images are told by their decoder.
_MARKS = {".nii.gz": (0, b"\x1f\x8b"), ".nii": (344, b"n+1"), ".h5": (0, b"\x89HDF"), ".dcm": (128, b"DICM")}
_MARKS |= {".npy": (0, b"\x93NUMPY"), ".tif": (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))}  # type: ignore[dict-item]


@dataclasses.dataclass
class Member:
    """What the model reads at once. `encoded` are its covariates. With a `fault`, nothing is `prepared`."""

    name: str
    columns: dict[str, str]
    encoded: np.ndarray
    prepared: np.ndarray | None = None
    found: Inspection = Inspection("", (), "")  # noqa: RUF009 - it is a tuple
    pictures: list[bytes] = dataclasses.field(default_factory=list)
    fault: str = ""


@dataclasses.dataclass
class Case:
    """One member, or those of a unit. It `is_whole` if it has the unit and the group that the rule needs."""

    members: list[Member]
    is_whole: bool
    unit: str = ""

    def shared(self, column: str | None) -> str:
        """Empty where its members differ."""
        values = [member.columns.get(column or "", "") for member in self.members]
        return values[0] if len(values) == 1 or len(set(forms_of(values))) == 1 else ""

    @property
    def fault(self) -> str:
        failed = next((member for member in self.members if member.fault), None)
        return "" if failed is None else f"{failed.name} ".lstrip() * (len(self.members) > 1) + failed.fault

    @property
    def patient(self) -> str:
        """As it is compared. Where it is unknown, a unit stands for one."""
        return same_form(unless_missing(self.shared("patient")) or self.unit)

    @property
    def digest(self) -> str:
        return joint_digest([member.found.digest for member in self.members])

    @property
    def name(self) -> str:
        return self.unit or self.members[0].name or f"unnamed {self.digest}".strip()


def read(request: Request, rule: Input, policy: Policy) -> tuple[list[Case], list[int]]:
    """The cases, and which of them each row of the reply is about."""
    sent = request.instances
    if absent := [each.name for each in rule.covariates if any(each.name not in one.columns for one in sent)]:
        raise InputError(
            f"The model also reads {listing(absent)}. Send each with every case, as null if it is missing."
        )
    sheet = pd.DataFrame([one.columns for one in sent]).add_prefix("sheet_") if rule.covariates else sent
    with tempfile.TemporaryDirectory(prefix="tfp-uq-") as folder:
        encoded = rule.encoded(sheet)
        members = [_member(one, encoded[at], rule.alone, f"{folder}/{at + 1}") for at, one in enumerate(sent)]
    within = policy.goals.within if policy.goals and policy.groups else None
    has_group = [within is None or within in member.columns for member in members]
    if policy.units is None:
        return [Case([each], whole) for each, whole in zip(members, has_group, strict=True)], list(range(len(sent)))

    column = policy.units.column
    units = forms_of([member.columns.get(column, "") for member in members])
    if request.is_one_unit and len(set(units)) > 1:
        raise InputError(f"The signature `unit` takes the cases of one '{column}'.")
    rows = pd.factorize(np.array([0 if request.is_one_unit else unit or at for at, unit in enumerate(units)], object))[
        0
    ]
    cases = []
    for own in (np.flatnonzero(rows == row) for row in range(rows.max() + 1)):
        is_whole = bool(request.is_one_unit or units[own[0]]) and all(has_group[at] for at in own)
        cases.append(Case([members[at] for at in own], is_whole, members[own[0]].columns.get(column, "")))
    return cases, [0] if request.is_one_unit else rows.tolist()


def takes_files_together(rule: Input) -> bool:
    return rule.is_part(Path("slice.dcm")) or bool(rule.grouping and rule.grouping != (None, None))


def as_dropped(request: Request, rule: Input, policy: Policy) -> Request:
    """Files that were dropped together are one unit, one bag or one series, where the study takes such."""
    rule, alone, parts = rule.alone, list[Instance](), list[Instance]()
    for one in request.instances:
        is_part = rule.grouping != (None, None) if rule.grouping else rule.is_part(Path(one.name))
        (parts if is_part and isinstance(one.content, list) else alone).append(one)
    if parts:
        name = parts[0].name + f" and {len(parts) - 1:,} more" * (len(parts) > 1)
        alone.append(Instance(name, [file for one in parts for file in one.content], parts[0].columns))
    return Request(alone, policy.units is not None)


def encoded_picture(pixels: np.ndarray) -> bytes:
    pixels = np.clip(np.round(pixels), 0, 255).astype(np.uint8)
    pixels = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if max(pixels.shape[:2]) <= _LOSSLESS_UP_TO:
        return bytes(imagecodecs.png_encode(pixels, level=0, filter=0))
    (image := Image.fromarray(pixels)).thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(content := io.BytesIO(), "jpeg", quality=95, subsampling=0)
    return content.getvalue()


def _member(sent: Instance, encoded: np.ndarray, rule: Input, stem: str) -> Member:
    member = Member(sent.name, sent.columns, encoded)
    if named := re.search(IDC_NAME, sent.name):
        member.columns["patient"] = member.columns.get("patient") or named["patient"]
    try:
        if isinstance(sent.content, np.ndarray):
            _take_array(member, sent.content, rule)
        else:
            _take_files(member, _written(sent.content, stem, rule), rule)
    except Exception as error:  # whatever is wrong with one case, the others are answered
        reason = error.reason if isinstance(error, Unreadable) else f"cannot be read ({gist(error).rstrip('.')})"
        member.prepared, member.fault = None, re.sub(r"\S*tfp-uq-\w+[/\\]?", "", reason)
    return member


def _take_array(member: Member, array: np.ndarray, rule: Input) -> None:
    fits = array.ndim == len(rule.shape) and all(a in (None, b) for a, b in zip(rule.shape, array.shape, strict=True))
    if not fits:
        raise Unreadable("", f"is shaped {array.shape}, and the model takes {rule.shape}")
    rule.check(array[None])
    member.prepared, member.found = array, Inspection(digest(array), array.shape[:2], "float32")
    member.pictures = [encoded_picture(planes.flat(array))] if rule.has_pictures else []


def _take_files(member: Member, source: Any, rule: Input) -> None:
    decoded = rule.decode(source, "")
    with contextlib.suppress(Unreadable):  # first, so that a doctor also sees a case that the model cannot take
        member.pictures = [encoded_picture(planes.flat(picture)) for picture in rule.shown(decoded)]
    member.prepared, member.found = rule.prepare(decoded), rule.identify(decoded)


def _written(files: list[tuple[str, bytes]], stem: str, rule: Input) -> str | list[str]:
    """What `decode` takes. Of a name, only the suffix is used."""
    names = []
    for number, (name, content) in enumerate(files, start=1):
        told = (suffix for suffix, (at, mark) in _MARKS.items() if content.startswith(mark, at))
        names.append(f"file-{number}{suffix_of(name) or next(told, ''.join(rule.suffixes[:1]))}")
    is_folder = bool(rule.grouping) or all(rule.is_part(Path(name)) for name in names)
    if is_folder:
        os.mkdir(stem)
    elif len(names) > 1:
        raise Unreadable("", f"has {len(names):,} files, and a {rule.noun} is one")
    paths = [f"{stem}{'/' if is_folder else '-'}{name}" for name in names]
    for path, (_, content) in zip(paths, files, strict=True):
        with open(path, "wb") as file:
            file.write(content)
    return paths if rule.grouping else stem if is_folder else paths[0]
