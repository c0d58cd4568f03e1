"""`slide`: a run over several slides, which goes on past a damaged one and resumes if it is killed."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfp_uq.data.files import share_of
from tfp_uq.errors import InputError, InputWarning, Unreadable, did_you_mean, listing
from tfp_uq.inputs.slide.opening import find_slides
from tfp_uq.io.manifest import save_table
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.goals import flag
from tfp_uq.predictions import Predictions, concatenated
from tfp_uq.report.worklist import WORKLIST
from tfp_uq.slides.classifying import classify_slide
from tfp_uq.slides.folder import (
    SUMMARY,
    UNREADABLE,
    Outcome,
    SlideFolder,
    plan_folders,
    withdraw,
    withdraw_outdated,
)
from tfp_uq.slides.plan import Plan
from tfp_uq.slides.summary import Results, describe, table_of_slides, warnings_of, write_slides_worklist
from tfp_uq.study.reference import drift_notice

if TYPE_CHECKING:
    from tfp_uq.workflows.study import Study

OPTIONS = ("mpp", "study_mpp", "all_tiles", "context", "overwrite", "shard")


def run_slides(
    study: Any, slides: Sequence[PathLike], out: Path, tell: Callable[[str], object] = log.info, **options: Any
) -> int:
    """Tile by tile or, for a study of bags, each as a whole. Returns how many slides could not be read."""
    if strangers := sorted(set(options) - set(OPTIONS)):
        raise InputError(f"Unknown setting {listing(strangers)}.{did_you_mean(strangers[0], OPTIONS)}")
    if not (explainer := study.preprocessing.explainer):
        return classify_slides(study, slides, out, tell=tell, **options)
    if of_tiles := [flag(name) for name in ("study_mpp", "all_tiles") if name in options]:
        raise InputError(f"{listing(of_tiles)} is for a study of tiles, and not of whole slides.")
    study.preprocessing = study.preprocessing.changed(**{"mpp": options["mpp"]} if "mpp" in options else {})
    files = study.listed(slides, shard=options.get("shard", (1, 1)))
    tell(pkgutil.resolve_name(explainer)(study, files, out, SUMMARY, None, options.get("overwrite", False)))
    for fault in files.faults:
        log.info(f"Given no diagnosis: {fault}.")
    return len(files.unreadable)


def classify_slides(
    study: Study,
    slides: Sequence[PathLike],
    out: Path,
    *,
    overwrite: bool = False,
    shard: tuple[int, int] = (1, 1),
    tell: Callable[[str], object] = log.info,
    **options: Any,
) -> int:
    """Write the folder `out`, and return how many slides could not be read. The `options` are `Plan.of`'s."""
    if study.preprocessing.covariates:
        raise InputError("This study also reads columns of a sheet, which `slide` cannot give it. Use `predict`.")
    if len(study.preprocessing.shape) != 3:
        raise InputError(f"A slide's tiles are images, and this study reads {study.preprocessing.noun}s.")
    sources = find_slides(slides)
    plan = Plan.of(study, sources, **options)
    folders = plan_folders(out, sources, plan.settings, overwrite, share_of(shard))
    if not folders:
        tell(f"This shard has none of the {len(sources):,} slides, so nothing is written.")
        return 0
    if plan.context:
        tell("Each tile is decided among its neighbours. --no-context decides it alone.")

    with unfinished_work(out, plan.settings, overwrite) as work:
        withdraw_outdated(out, folders)
        results = []
        for folder in folders:
            results.append((folder, folder.finished() or _classified(plan, folder, work)))
            if len(folders) > 1:
                log.info(f"Slide {len(results):,} of {len(folders):,} is done.")

        # Drift is known only now. A slide that was written under the other answer is redone.
        drifted = _drift_of(study, results)
        for at, (folder, outcome) in enumerate(results):
            if outcome.sample and outcome.has_drifted != bool(drifted):
                withdraw(folder.path)
                results[at] = folder, _classified(plan, folder, work, bool(drifted))

        doubts = [*warnings_of(plan, results), *filter(None, [drifted])]
        save_table(out / SUMMARY, table_of_slides(results), WORKLIST)
        page = write_slides_worklist(plan, results, out, doubts)

    for folder, outcome in results:
        tell(describe(folder.path.name, outcome))
    for doubt in doubts:
        warnings.warn(doubt, InputWarning, stacklevel=2)
    tell(f"Slides: {out / SUMMARY}\nWorklist: {page}")
    return sum(outcome.status == UNREADABLE for _, outcome in results)


def _classified(plan: Plan, folder: SlideFolder, work: Path, has_drifted: bool = False) -> Outcome:
    try:
        return classify_slide(plan, folder, work, has_drifted)
    except Unreadable as error:
        return Outcome(UNREADABLE, error.reason)


def _drift_of(study: Study, results: Results) -> str | None:
    """Each file counts as a patient."""
    samples = []
    for folder, outcome in results:
        if scores := dict(outcome.sample):
            raw = Predictions(scores.pop("logits"), scores=scores, task=study.policy.task)
            samples.append(raw.with_columns(patient=[str(folder.source.file)] * len(raw)))
    return drift_notice(study, concatenated(samples)) if samples else None
