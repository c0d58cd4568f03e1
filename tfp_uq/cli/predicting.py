"""The commands that apply a study to new images."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import tfp_uq as uq
from tfp_uq.cli import options
from tfp_uq.cli.options import SHEET, Declare, Given, take
from tfp_uq.cli.warning import warn_once
from tfp_uq.errors import InputError
from tfp_uq.tasks.kinds import take_kind

SOME_UNREADABLE = 3


def declare_commands(declare: Declare) -> None:
    parser = declare(predict, "classify new images, refer the doubtful ones, and write a CSV")
    add_images(parser, "FILE.csv", "the table to write")
    parser.add_argument("--images-out", metavar="FILE.csv", help="for a study that decides units, each image's row too")
    parser.add_argument("--context", action="store_true", help="decide each patch among its neighbours on the slide")
    parser.add_argument("--worklist", metavar="DIR", help="also write a page of the referred cases, most urgent first")
    options.add_shard(parser)
    parser.add_argument(
        "--stop-early", action="store_true", help="give clear cases four draws, and no epistemic uncertainty"
    )

    parser = declare(explain, "draw Grad-CAM overlays, and slide maps where patches have coordinates")
    add_images(parser, "DIR", "the folder to write")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="at most this many overlays, the least certain (default: 100)"
    )
    parser.add_argument("--layer", metavar="NAME", help="the feature map to explain (default: found from the graph)")

    parser = declare(export, "write a SavedModel version for TF Serving, or an ONNX file, and check it")
    options.add_study(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the model's folder; a numbered version is added")
    parser.add_argument(
        "--format", choices=("savedmodel", "onnx"), help="onnx writes DIR/model.onnx, for predict and slide too"
    )
    options.add_one_member(parser)
    options.add_any_size(parser)


def add_images(parser: argparse.ArgumentParser, out: str, what: str) -> None:
    options.add_study(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument("--out", required=True, metavar=out, help=what)
    options.add_labels(parser)
    options.add_one_member(parser)
    options.add_any_size(parser)


def predict(given: Given) -> int:
    from tfp_uq.workflows.predict import Request, predict_to_files

    is_shard = "shard" in given
    study, files = study_and_images(given, may_be_onnx=True)
    paths: Given = {name: Path(path) for name, path in take(given, ("out", "images_out", "worklist")).items()}
    request = Request(**paths, **take(given, ("context", "stop_early")), is_shard=is_shard)
    print(*predict_to_files(study, files, request)[1], sep="\n")
    return list_unreadable(files)


def explain(given: Given) -> int:
    from tfp_uq.workflows.explain import write_explanations

    study, files = study_and_images(given)
    print(write_explanations(study, files, Path(given["out"]), **take(given, ("limit", "layer"))))
    return list_unreadable(files)


def export(given: Given) -> None:
    print(uq.export(opened_study(given), **given))


def opened_study(given: Given, *, may_be_onnx: bool = False) -> Any:
    """With the options that change how it reads and predicts, for this run alone."""
    from tfp_uq.exports.runtime import ExportedStudy

    path = Path(given.pop("study"))
    is_onnx = path.suffix.lower() == ".onnx" and not path.is_dir()
    if is_onnx and not may_be_onnx:
        raise InputError(
            f"Only predict, slide and serve take an .onnx file. Give the study that {path} was exported from."
        )
    study = (ExportedStudy if is_onnx else uq.Study)(path, **take(given, ("one_member",)))
    if take_kind(given) not in (None, study.policy.task.kind):
        raise InputError(
            f"This study gives {study.policy.task.coding.holds} for each image, so that option does not apply."
        )
    study.preprocessing = study.preprocessing.changed(**take(given, ("frame", "any_size")))
    return study


def study_and_images(given: Given, *, may_be_onnx: bool = False) -> tuple[Any, Any]:
    study = opened_study(given, may_be_onnx=may_be_onnx)
    files = study.listed(given.pop("images"), **take(given, (*SHEET, "shard")))
    for warning in files.warnings:
        warn_once(warning, sys.stderr)
    return study, files


def list_unreadable(files: Any) -> int:
    from tfp_uq.io.progress import log

    for fault in files.faults:
        log.info(f"Given no diagnosis: {fault}.")
    return SOME_UNREADABLE if files.unreadable else 0
