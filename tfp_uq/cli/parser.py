"""The command's parser. Each module declares its own commands, and imports nothing heavy until one runs."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tfp_uq import __version__
from tfp_uq.cli import adapting, caching, embedding, making, monitoring, predicting, reporting, serving, slides
from tfp_uq.cli.options import Given

_MODULES = (making, embedding, predicting, slides, serving, monitoring, adapting, reporting, caching)
_DETAILS = Path(__file__).with_name("details")  # the formats and limits that end a command's help


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The cause alone: the usage of `train` would fill the screen."""
        self.exit(2, f"{self.prog}: error: {message}\n`{self.prog} --help` lists the options.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tfp-uq",
        description="Bayesian image classifiers that know when to hand a case to a doctor. For research only.",
    )
    parser.add_argument("--version", action="version", version=f"tfp-uq {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def declare(run: Callable[[Given], int | None], summary: str) -> argparse.ArgumentParser:
        details = _DETAILS / f"{run.__name__}.txt"
        command = commands.add_parser(
            run.__name__,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=details.read_text("utf-8") if details.exists() else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command.set_defaults(run=run)
        return command

    for module in _MODULES:
        module.declare_commands(declare)
    return parser
