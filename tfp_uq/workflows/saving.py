"""Writing a study's folder, so that it is never half there."""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.cases import Cases, Split, sheet_of, source_of, without_columns
from tfp_uq.data.units import used_columns
from tfp_uq.errors import InputError, listing
from tfp_uq.io.manifest import Outputs
from tfp_uq.io.resuming import unfinished_settings
from tfp_uq.io.storage import write_json
from tfp_uq.io.tables import write_table
from tfp_uq.predictions import HELD_OUT_BY
from tfp_uq.report.folder import REPORT, check_folder
from tfp_uq.report.writing import FILES
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.workflows.report import report_test_part


def check_destination(out: Path, overwrite: bool, *data: Cases) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    for root in {source_of(cases).root for cases in data} - {Path()}:
        if out.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{out} lies inside the data folder, which should hold only data. Choose another.")
    taken = [name for name in (files.MODEL, files.ARRAYS, files.SPLIT, files.RECORD) if (out / name).exists()]
    if files.is_study(out):
        if not overwrite:
            raise InputError(f"{out} is a finished study. Replace it with --overwrite, or choose another folder.")
    elif taken and unfinished_settings(out) is None:
        raise InputError(f"{out} is not a study but holds {listing(taken)}. Choose another folder.")
    check_folder(out / files.REPORT, FILES)


def data_fingerprint(*parts: Cases) -> str:
    tables = pd.concat([part.table.filter(["digest", "label", "patient", "part"]) for part in parts])
    columns = b"".join(part.preprocessing.encoded(sheet_of(part)).tobytes() for part in parts)
    return hashlib.sha256(tables.to_csv(index=False).encode(errors="replace") + columns).hexdigest()


def save_study(study: StudyContents, split: Split, out: Path, work: Path) -> None:
    """Write everything, with the report, aside in `work`. Then move it in with `study.json` last."""
    stage, study.path = work / "study", out
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir()
    write_table(stage / files.SPLIT, _split_table(study, split))
    study.model.save(stage / files.MODEL)
    np.savez_compressed(stage / files.ARRAYS, **study.arrays)  # type: ignore[arg-type]
    if (data := study.record.data) is not None and Path(data).is_relative_to(out.resolve()):
        study = study.with_record(data=os.fspath(Path(data).relative_to(out.resolve())))
    write_json(stage / files.RECORD, study.record.to_dict())
    report_test_part(study, stage / files.REPORT, study.record.subgroups, images=without_columns(split.test).images)

    with files.changing(out):
        report = Outputs(out / files.REPORT, REPORT)
        report.check([*report.names(), *Outputs(stage / files.REPORT, REPORT).names()])
        (out / files.RECORD).unlink(missing_ok=True)
        for name in (files.MODEL, files.ARRAYS, files.SPLIT):
            (stage / name).replace(out / name)
        report.replace_all(stage / files.REPORT)
        (stage / files.RECORD).replace(out / files.RECORD)


def _split_table(study: StudyContents, split: Split) -> pd.DataFrame:
    table = pd.concat([part.table.assign(part=name) for name, part in split._asdict().items()]).sort_index(
        kind="stable"
    )
    table["label"] = study.policy.task.coding.texts(table.label.to_numpy())
    if study.record.folds > 1:
        held_out = study.predictions("calibration").columns
        table[HELD_OUT_BY] = table.file.map(dict(zip(held_out["file"], held_out[HELD_OUT_BY], strict=True)))
    used = used_columns(table, [*study.record.subgroups, *study.policy.columns])
    return table[list(dict.fromkeys(["file", "part", "label", *used]))]
