"""The command that runs a study as a service."""

from __future__ import annotations

from tfp_uq.cli import options
from tfp_uq.cli.options import Declare, Given
from tfp_uq.cli.predicting import opened_study


def declare_commands(declare: Declare) -> None:
    parser = declare(serve, "answer requests, let doctors judge the referred cases, and check the promise live")
    parser.add_argument("study", metavar="STUDY", help="a study's folder, or the .onnx file that export wrote")
    parser.add_argument("--store", required=True, metavar="DIR", help="the folder that keeps the cases and verdicts")
    parser.add_argument("--port", type=int, metavar="N", help="to listen on (default: 8501)")
    parser.add_argument("--host", metavar="H", help="any but this machine's own needs a token (default: 127.0.0.1)")
    parser.add_argument(
        "--audit", type=options.share, metavar="SHARE", help="of the kept cases that doctors judge too (default: 0.05)"
    )
    options.add_one_member(parser)
    options.add_any_size(parser)


def serve(given: Given) -> None:
    from tfp_uq.workflows import serve as serving

    serving.serve(opened_study(given, may_be_onnx=True), **given)
