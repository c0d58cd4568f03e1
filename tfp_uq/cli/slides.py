"""The command that applies a study to whole slides."""

from __future__ import annotations

import functools
from pathlib import Path

from tfp_uq.cli import options
from tfp_uq.cli.options import Declare, Given, take
from tfp_uq.cli.predicting import SOME_UNREADABLE, opened_study


def declare_commands(declare: Declare) -> None:
    parser = declare(slide, "classify whole slides tile by tile, and write their regions, overlays and a worklist")
    options.add_study(parser)
    parser.add_argument("slides", nargs="+", metavar="SLIDE", help="a scanner's file, a TIFF, PNG or JPEG, or a folder")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--mpp", type=float, metavar="M", help="microns per pixel of slides that do not say")
    parser.add_argument(
        "--study-mpp", type=float, metavar="M", help="microns per pixel of the training files (default: the study's)"
    )
    parser.add_argument("--all-tiles", action="store_true", help="classify what looks like empty glass too")
    parser.add_argument(
        "--no-context", dest="context", action="store_false", help="decide each tile alone, without its neighbours"
    )
    options.add_shard(parser)
    options.add_one_member(parser)
    options.add_overwrite(parser)


def slide(given: Given) -> int:
    from tfp_uq.workflows.slide import OPTIONS, run_slides

    study, tell = opened_study(given, may_be_onnx=True), functools.partial(print, flush=True)
    return (
        SOME_UNREADABLE if run_slides(study, given["slides"], Path(given["out"]), tell, **take(given, OPTIONS)) else 0
    )
