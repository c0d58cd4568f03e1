"""The `tfp-uq` command."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence

from tfp_uq.cli.parser import make_parser
from tfp_uq.cli.warning import showing_warnings
from tfp_uq.errors import InputError
from tfp_uq.io.startup import IS_COMMAND

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(make_parser().parse_args(arguments))
    del given["command"]
    log, handler = logging.getLogger("tfp_uq"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    mode = IS_COMMAND.set(True)
    try:
        with showing_warnings():
            return given.pop("run")(given) or 0
    except InputError as error:
        message = str(error)
    except BrokenPipeError:
        return 1
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "Out of memory. Try a smaller --size or --batch-size."
    except KeyboardInterrupt:
        print("\nInterrupted. train, tune, compare, embed and slide resume when run again.", file=sys.stderr)
        return _INTERRUPTED
    finally:
        IS_COMMAND.reset(mode)
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    print(f"tfp-uq: error: {message}", file=sys.stderr)
    return 1
