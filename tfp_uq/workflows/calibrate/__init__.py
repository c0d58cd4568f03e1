"""From a model that is already trained to a study, with no weight changed."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.data.cases import Cases, Split, as_seen_by, source_of
from tfp_uq.data.loading import load
from tfp_uq.data.overlap import check_no_overlap, check_unseen, kept_apart, split_unseen
from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import class_index
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.io.startup import before_keras
from tfp_uq.models.posteriors import POSTERIORS, for_trained_model
from tfp_uq.policy.goals import goals_from
from tfp_uq.report.writing import subgroup_columns
from tfp_uq.study import format as files
from tfp_uq.study.record import CALIBRATED, ModelAccount
from tfp_uq.training.recipes import Recipe
from tfp_uq.workflows.calibrate.formats import format_of, load_user_model
from tfp_uq.workflows.planning import announce, check_plan, loaded, reading_options
from tfp_uq.workflows.saving import check_destination, save_study

_STATED = "The user stated that the model never saw these images or patients. That could not be checked."
_REFERENCE_LAPLACE = (
    "The Laplace posterior was fitted on the reference images, in place of the training images, so it errs toward "
    "more epistemic uncertainty."
)


@dataclasses.dataclass(frozen=True)
class UserModel:
    """A trained model, and what its user says of it. `Study.from_model` documents the fields."""

    model: Any
    classes: Sequence[str] | None
    pixels: str | None
    posterior: str | None
    draws: int
    seed: int
    unseen: bool


def calibrate(
    given: UserModel,
    data: Any,
    trained_on: Any,
    out: Path,
    subgroups: Sequence[str],
    overwrite: bool,
    options: dict[str, Any],
) -> None:
    reading, own_sheet = reading_options(options), options.pop("trained_on_labels", None)
    goals, route = goals_from(options), for_trained_model(given.posterior)
    if isinstance(given.model, str | os.PathLike):
        log.info(f"{given.model}: {format_of(given.model).trust}")
    Recipe("model.keras", draws=given.draws, seed=given.seed)
    if own_sheet and trained_on is None:
        raise InputError("--trained-on-labels needs --trained-on.")
    if data is None or isinstance(trained_on, Split):
        raise InputError("Give a `Split` or unseen cases as `split`, and only the training cases as `trained_on`.")
    check_destination(out, overwrite)
    data = loaded(data, reading, goals)
    unseen = data[1:] if isinstance(data, Split) else [data]
    check_destination(out, overwrite, *unseen)
    subgroup_columns([*unseen[-1].table, "part"], subgroups)
    for name in unseen[-1].class_names if given.classes and not set(given.classes) <= {"0", "1"} else ():
        class_index(name, given.classes or (), "The class")
    if trained_on is not None and not isinstance(trained_on, Cases):
        trained_on = load(
            trained_on, healthy_class=goals.healthy_class, **reading | ({"labels": own_sheet} if own_sheet else {})
        )
        log.info(f"The training images:\n{trained_on.audit}")
    if trained_on is not None:
        check_no_overlap(trained_on, *unseen)
    if not isinstance(data, Split):
        check_unseen(data, trained_on, given.unseen, bool(goals.bounded))

    before_keras(prefer_tensorflow=True)
    from tfp_uq.inference.predictor import Predictor
    from tfp_uq.models.adapting import from_pixels, input_size, is_grey, pixel_scale, save_checked
    from tfp_uq.structure.steps import shape_taken
    from tfp_uq.workflows.calibrate.scale_check import check_scale
    from tfp_uq.workflows.making import make_study

    history, given = _history_of(given.model), dataclasses.replace(given, model=load_user_model(given.model))
    pixels = pixel_scale(given.model, given.pixels)
    split, knows_training = _as_the_model_sees(given, input_size(given.model), data, trained_on)
    names = split.test.class_names
    check_destination(out, overwrite, *split)
    columns = check_plan(split, goals, subgroups)
    model = from_pixels(given.model, split.test.input_shape, pixels, split.test.task.link)
    if not split.test.task.coding.choices:  # a lone number's spread is that of its errors, which a posterior heeds
        answers = Predictor(model, given.draws, given.seed).predict(split.validation)
        errors = answers.task.decide(answers.probabilities) - answers.labels
        model = from_pixels(given.model, split.test.input_shape, pixels, answers.task.link, errors)
    if model.output_shape[-1] != len(names):
        raise InputError(
            f"The model tells {model.output_shape[-1]} classes apart, but there are {len(names)}: "
            f"{listing(names, 20)}. Name its outputs in order with --classes."
        )
    facts = {
        "Model": f"The user's own '{given.model.name}', {given.model.count_params():,} parameters, none changed.",
        "Input": f"It takes pixels as '{pixels}' (--pixels), at {'x'.join(map(str, split.test.input_shape[-2::-1]))}.",
        "Outputs": f"In order: {listing(names, 100)}"
        + (", as given." if given.classes else ". That order is assumed; --classes gives another."),
    }
    if not split.test.task.coding.choices:
        del facts["Outputs"]
    log.info("\n".join(f"{topic}: {text}" for topic, text in facts.items()))
    announce(split, goals, split.calibration, "Training" if knows_training else "Reference")

    with unfinished_work(out, {"command": "calibrate"}, overwrite, resumes=False) as work:
        if route is not None:
            model = route.without_training(model, split.train)
        save_checked(model, work / files.MODEL)
        facts["Posterior"] = "As the model has it." if route is None else route.describe(model, len(split.train), {})
        if route is POSTERIORS["laplace"] and not knows_training:
            facts["Posterior"] += f" {_REFERENCE_LAPLACE}"
        if given.unseen:
            facts["Overlap"] = _STATED
        recipe = {"model": given.model.name, "posterior": given.posterior, "pixels": pixels}
        log.info("Predicting held-out cases and fitting the policy.")
        predictor = Predictor(model, given.draws, given.seed)
        check_scale(predictor, split.validation, pixels, is_grey(shape_taken(given.model)))
        account = ModelAccount(CALIBRATED, recipe, facts, history=history)
        study = make_study(predictor, split, goals, account, subgroups=columns)
        if swapped := study.policy.task.metrics.swapped(study.predictions("validation")):
            raise InputError(swapped)
        flow = {
            "reference" if name == "train" and not knows_training else name: counts
            for name, counts in study.record.flow.items()
        }
        study = study.with_record(flow=flow)
        log.info("Writing the study and its report.")
        save_study(study, split, out, work)


def _history_of(model: Any) -> list[dict[str, float]]:
    """What its last `fit` logged, which Keras keeps with a model until it is saved."""
    logs = getattr(getattr(model, "history", None), "history", {})
    epochs = len(logs.get("loss", ()))  # validation that is not run in every epoch cannot be placed
    whole = {name: values for name, values in logs.items() if np.shape(values) == (epochs,)}
    return [{name: float(values[epoch]) for name, values in whole.items()} for epoch in range(epochs)]


def _as_the_model_sees(
    given: UserModel, size: Any, data: Cases | Split, trained_on: Cases | None
) -> tuple[Split, bool]:
    """The split at the model's size and in its class order, and whether its first part trained the model."""
    if (data.test if isinstance(data, Split) else data).preprocessing.covariates:
        raise InputError("A finished model has no input for covariates. `train` makes a model that reads them.")
    if isinstance(data, Split):
        split, knows_training, usual_order = data, True, data.test.class_names
        rule = data.test.preprocessing
        if trained_on is not None:
            split = split._replace(train=trained_on)
    else:
        split, knows_training = split_unseen(data, trained_on, given.seed)
        # An array's labels are already numbers.
        usual_order = data.class_names if source_of(data).array is not None else data.task.coding.keras_order()
        rule = data.preprocessing  # no intensity range is fitted: the model has never seen one
    names = tuple(map(str, given.classes or usual_order))
    if set(names) == {"0", "1"} and len(usual_order) == 2 and not set(names) & set(usual_order):  # MedMNIST's numbers
        names = tuple(usual_order[class_index(name, usual_order, "The class")] for name in names)
    if len({class_index(name, names, "The class") for name in names}) < len(names):
        raise InputError(f"--classes must name each class once, not {listing(names, 20)}.")
    sizes = split.test.audit.sizes | split.train.audit.sizes
    rule, task = (rule if size is None else rule.changed(size=size)).knowing(sizes), split.test.task.named(names)
    return kept_apart(Split(*(as_seen_by(part, rule, task) for part in split))), knows_training
