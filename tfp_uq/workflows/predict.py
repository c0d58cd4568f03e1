"""`predict`: from image files to a table, and to a worklist."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_uq.data.given import Listed
from tfp_uq.data.units import unit_numbers
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.io.manifest import check_table_path, save_table
from tfp_uq.io.startup import before_keras
from tfp_uq.policy.groups import group_column
from tfp_uq.policy.policy import prepared
from tfp_uq.policy.wording import cases_noun
from tfp_uq.predictions import Predictions
from tfp_uq.predictions_csv.writing import table_of_files, tables_of_units
from tfp_uq.study import reference
from tfp_uq.study.contents import StudyContents


@dataclasses.dataclass(frozen=True)
class Request:
    out: Path
    images_out: Path | None = None
    worklist: Path | None = None
    context: bool = False
    stop_early: bool = False
    is_shard: bool = False


def _check(study: StudyContents, files: Listed, request: Request) -> None:
    """Refuse now what would fail after the images were predicted."""
    policy = study.context_policy if request.context else study.policy
    for path in filter(None, (request.out, request.images_out)):
        check_table_path(path, "predict")
    if request.images_out is not None and request.images_out.resolve() == request.out.resolve():
        raise InputError("--images-out must be another file than --out.")
    if request.images_out is not None and policy.units is None:
        raise InputError("--images-out is for a study that was made with --per. Here --out has the cases' rows.")
    if request.worklist is not None:
        from tfp_uq.report.worklist import check_worklist_folder  # the report package is slow to import

        check_worklist_folder(request.worklist)
    if request.stop_early and not study.has_keras_model:
        raise InputError("--stop-early needs the study. An .onnx file always makes all its draws.")
    if (policy.units or policy.context) and (request.is_shard or request.stop_early):
        raise InputError("--shard and --stop-early judge each case alone, which --context and a study of units do not.")
    if policy.units is not None:
        unit_numbers(files.table, policy.units.column)
    if policy.goals is not None and policy.goals.within is not None:
        group_column(files.table, policy.goals.within)
    if policy.context is not None:
        blank = np.zeros((1, len(files.table), len(policy.class_names)))
        prepared(policy, Predictions(blank, columns=dict(files.table.items())))


def predict_to_files(study: StudyContents, files: Listed, request: Request) -> tuple[pd.DataFrame, list[str]]:
    """Returns the table, and what to tell the user."""
    _check(study, files, request)
    policy = study.context_policy if request.context else study.policy
    stopped: np.ndarray | bool = False
    if request.stop_early:
        before_keras()
        from tfp_uq.workflows.stopping import predict_stopping_early

        raw, stopped = predict_stopping_early(study, files)
    else:
        raw = study.predictor.predict_files(files)
    decided = None if raw is None else reference.decided(study, policy, raw)
    if policy.units is None:
        table = images = table_of_files(files, decided, policy)
    else:
        table, images = tables_of_units(files, raw, decided, policy)
    if request.context and raw is not None:  # for `monitor`
        alone = study.policy.apply(raw).to_frame()[[f"p_{name}" for name in study.class_names]]
        table[list(alone.add_prefix("alone_"))] = alone.set_axis(files.readable.index)
    if np.any(stopped):  # two pairs of draws cannot tell it
        table.loc[files.readable.index[stopped], "epistemic"] = np.nan

    save_table(request.out, table, "predict")
    cautions = list[str](decided.notices if decided else ())
    nouns = cases_noun(policy, study.preprocessing.noun)
    lines = [_tally(table, nouns), f"Predictions: {request.out}"]
    if request.images_out is not None:
        save_table(request.images_out, images, "predict")
        lines.append(f"{study.preprocessing.noun.capitalize()}s: {request.images_out}")
    if request.worklist is not None:
        from tfp_uq.report.worklist import write_worklist

        pictures, noun = functools.partial(_pictures, study, files), nouns.removesuffix("s")
        page = write_worklist(
            table, pictures, request.worklist, policy.task, noun=noun, of_units=bool(policy.units), warnings=cautions
        )
        lines.append(f"Worklist: {page}")
    for caution in cautions:
        warnings.warn(caution, InputWarning, stacklevel=2)
    return table, lines


def _tally(table: pd.DataFrame, noun: str) -> str:
    referred, unfamiliar = (int(table[name].astype("boolean").sum()) for name in ("refer", "unfamiliar"))
    drifted = int((table.refer_reason == "drift").sum())
    for_drift = f" and {drifted:,} for drift" * bool(drifted)
    return f"{len(table):,} {noun}: {referred:,} referred, {unfamiliar:,} of them as unfamiliar{for_drift}."


def _pictures(study: StudyContents, files: Listed, rows: list[int]) -> list[np.ndarray | None]:
    return [
        None
        if row in files.unreadable or not files.rule.has_pictures
        else files.source.read([row], study.preprocessing)[0]
        for row in rows
    ]
