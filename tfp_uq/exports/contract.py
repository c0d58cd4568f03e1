"""What the writer and the reader of an .onnx file agree on: its names, and what it says of its study."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.io.storage import plain
from tfp_uq.predictions import Predictions, patient_numbers
from tfp_uq.study import format as files
from tfp_uq.study.record import FORMAT_VERSION, ModelAccount, Record
from tfp_uq.study.reference import REFERENCE

PRODUCER = "tfp-uq"
RAW_LOGITS, RAW_UNFAMILIARITY = "raw_logits", "raw_unfamiliarity"


class Carried(NamedTuple):
    """`arrays` hold the predictions that the drift warning compares with, if there are any."""

    record: Record
    one_member: bool
    arrays: dict[str, np.ndarray]


def to_metadata(record: Record, one_member: bool, reference: Predictions | None) -> dict[str, str]:
    """The file is meant to be handed on, so it names no patient, training file or folder."""
    bare = dataclasses.replace(
        record,
        data=None,
        subgroups=[],
        flow={},
        shifts=[],
        posteriors=[],
        audit={"sizes": record.audit.get("sizes")},
        account=ModelAccount(),
    )
    arrays = {} if reference is None else files.packed(REFERENCE, _anonymous(reference, record))
    np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **arrays)
    stored = plain(bare.to_dict())
    return {
        "class_names": json.dumps(stored.pop("class_names")),
        "preprocessing": json.dumps(stored.pop("preprocessing")),
        "study": json.dumps(stored | {"one_member": one_member}),
        "reference": base64.b64encode(packed.getvalue()).decode(),
    }


def from_metadata(metadata: Mapping[str, str], path: Path) -> Carried:
    try:
        stored = json.loads(metadata["study"])
        if stored["format_version"] <= FORMAT_VERSION:
            stored |= {name: json.loads(metadata[name]) for name in ("class_names", "preprocessing")}
            with np.load(io.BytesIO(base64.b64decode(metadata["reference"]))) as arrays:
                return Carried(Record.from_dict(stored), stored["one_member"], dict(arrays))
    except (KeyError, TypeError, AttributeError, *files.DAMAGE) as error:
        raise InputError(f"{path} is damaged ({error!r}). Export it again.") from None
    raise InputError(f"{path} was exported by a newer release ({stored.get('written_by')}). Upgrade tfp-uq.")


def _anonymous(reference: Predictions, record: Record) -> Predictions:
    """Numbers in place of patients and units, since the drift test asks only which images belong together."""
    kept = {"patient", *([record.policy.units.column] if record.policy.units else [])} & reference.columns.keys()
    columns = {name: patient_numbers(reference.with_columns(patient=reference.columns[name])) for name in kept}
    return dataclasses.replace(reference, columns={name: values.astype(str) for name, values in columns.items()})
