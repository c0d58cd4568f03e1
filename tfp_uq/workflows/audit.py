"""`audit`: what `train` will see."""

from pathlib import Path
from typing import Any

from tfp_uq.data.audit import Audit
from tfp_uq.data.loading import load
from tfp_uq.errors import InputError
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike


def audit(data: Any, labels: Any = None, *, out: PathLike | None = None, **options: Any) -> Audit:
    """Counts, skipped files, copies and leaks, to print. The `options` are `data.load`'s.

    With `annotations`, each slide is drawn with its outlines in the folder `out`, by default `outlines`.
    """
    is_outlined = options.get("annotations") is not None
    if out is not None and not is_outlined:
        raise InputError("--out is for the pictures of --annotations.")
    cases = load(data, labels, **options)
    if is_outlined:
        from tfp_uq.report.outlines import write_outlines

        write_outlines(cases, folder := Path(out or "outlines"))
        log.info(f"Each slide is drawn with its outlines in {folder}.")
    return cases.audit
