"""A study's report, on its own test part or on an outside set."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tfp_uq.data.arrays import read_npz
from tfp_uq.data.cases import Cases, without_columns
from tfp_uq.data.characteristics import flow_of
from tfp_uq.data.overlap import without_chosen
from tfp_uq.data.source import Source
from tfp_uq.data.splitting import linked_groups
from tfp_uq.data.units import column_named
from tfp_uq.errors import InputError
from tfp_uq.plots.style import NothingToDraw
from tfp_uq.predictions import Predictions
from tfp_uq.report.background import Background
from tfp_uq.report.folder import check_folder, withdraw_report
from tfp_uq.report.privacy import Shown
from tfp_uq.report.writing import FILES, Report, compose, subgroup_columns
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.describing import FINDINGS, model_sentences
from tfp_uq.study.reference import drift_notice
from tfp_uq.study.seen import SAME_IDS, linked_to_seen, was_seen
from tfp_uq.workflows.planning import check_columns

Images = Callable[[np.ndarray], np.ndarray]

_DRIFTED = (
    "Nothing is promised about these cases: they differ from those that the rule was certified on, so `predict` would "
    "refer them all. The figures here show what the rule would do if it decided them."
)


def check_stored(study: StudyContents, columns: Sequence[str]) -> None:
    for name in [columns] if isinstance(columns, str) else columns:
        column_named(
            study.predictions("test").columns,
            name,
            "A study stores only the columns that it uses: name any that you will need with --subgroup when you make "
            "it",
            advice="",
        )


def report_test_part(
    study: StudyContents,
    out: Path,
    subgroups: Sequence[str],
    shown: Shown = Shown.IMAGES,
    images: Images | None = None,
    earlier: Path | None = None,
) -> Report:
    """`earlier` is a folder of figures of the same answers, under another threshold."""
    check_stored(study, subgroups)
    predictions, record = study.predictions("test"), study.record
    if earlier and (earlier / "gallery_extremes.png").is_file():  # so the images may have moved away since
        images = _not_read
    images = images or _stored_images(study, predictions)
    absent = (
        []
        if images or shown is Shown.NOTHING or not study.preprocessing.has_pictures
        else ["The images are not where they were at training, so none is shown."]
    )
    background = dataclasses.replace(
        _background(study, images),
        findings=[f"{topic}: {record.account.facts[topic]}" for topic in FINDINGS if topic in record.account.facts],
        audit=record.audit,
        certifying=_certifying(study),
        earlier=earlier,
        warnings=record.account.warnings + record.audit["warnings"] + absent,
        shifts={name: study.unpacked(f"shift_{at}") for at, name in enumerate(record.shifts)},
    )
    return compose(predictions, study.policy.apply(predictions), study.policy, background, out, subgroups, shown)


def report_outside_set(study: StudyContents, cases: Cases, out: Path, subgroups: Sequence[str], shown: Shown) -> Report:
    check_folder(out, FILES)
    subgroup_columns(list(cases.table), subgroups)
    if study.policy.goals is not None:
        check_columns(cases, study.policy.goals)
    cases, left_out = _unseen(study, without_chosen(cases))
    if shown is Shown.NOTHING:
        withdraw_report(out)
    predictions = study.predictor.predict(cases)
    from tfp_uq.inference.probes import shifted_predictions

    shifts = shifted_predictions(study.predictor, cases)
    background, drifted = _background(study, without_columns(cases).images), drift_notice(study, predictions)
    background = dataclasses.replace(
        background,
        cases_are="outside",
        model=model_sentences(study.record, study.one_member),
        flow={
            **{part: counts for part, counts in background.flow.items() if part != "test"},
            "outside set": flow_of(cases),
        },
        audit=dataclasses.asdict(cases.audit),
        withdrawn=drifted and _DRIFTED,
        warnings=left_out + study.record.account.warnings + cases.audit.unsplit().warnings,
        shifts=shifts,
    )
    return compose(predictions, study.policy.apply(predictions), study.policy, background, out, subgroups, shown)


def _background(study: StudyContents, images: Images | None) -> Background:
    images = images if study.preprocessing.has_pictures else None

    def maps(rows: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
        if images is None:
            return None
        model = study.model
        from tfp_uq.inference.probes import gallery_maps

        cases = study.preprocessing.joined(images(rows))  # covariates only add to the logits, so no map needs them
        return gallery_maps(model, cases, classes, study.draws, study.seed, study.policy.task)

    record, account = study.record, study.record.account
    told = {name: getattr(account, name) for name in ("history", "trace", "trials")}
    told["facts"] = {topic: text for topic, text in account.facts.items() if topic not in FINDINGS}
    told |= {"subject": f"Study {study.path.resolve().name}", "model": model_sentences(record, one_member=False)}
    return Background(
        **told,
        noun=study.preprocessing.noun,
        flow=record.flow,
        posteriors=record.posteriors,
        context=record.context,
        images=images,
        maps=maps,
    )


def _certifying(study: StudyContents) -> Predictions | None:
    try:
        return study.certifying()
    except InputError:  # they were not stored, or all lie in other parts too
        return None


def _not_read(rows: np.ndarray) -> np.ndarray:
    raise NothingToDraw("The images are not read again.")


def _stored_images(study: StudyContents, predictions: Predictions) -> Images | None:
    if study.record.data is None:
        return None
    origin, names = study.path / study.record.data, list(predictions.columns["file"])
    try:
        if origin.is_file():
            array, catalogue = read_npz(origin, study.class_names)
            rows_of = {name: row for row, name in enumerate(catalogue.table.file)}
            source = Source(names, array=array[[rows_of[name] for name in names]])
        else:
            source = Source(names, origin)
    except (InputError, KeyError):
        return None
    if source.array is None and not all((origin / name).exists() for name in names):
        return None
    return lambda rows: source.read(rows.tolist(), study.preprocessing, gated=False)


def _unseen(study: StudyContents, cases: Cases) -> tuple[Cases, list[str]]:
    seen = linked_to_seen(study, cases.table, linked_groups(cases.table))
    advice = SAME_IDS * (not was_seen(study, cases.table, "digest").any())
    if seen.all():
        raise InputError(
            "This set overlaps wholly with training: all of its cases or patients were used to train the model or to "
            f"fit its policy, so it cannot judge them.{advice}"
        )
    told = (
        f"This set overlaps with training: {seen.sum():,} of its cases, or their patients, were used to train the "
        f"model or to fit its policy. They are left out of this report.{advice}"
    )
    return cases[~seen], [told] * bool(seen.any())
