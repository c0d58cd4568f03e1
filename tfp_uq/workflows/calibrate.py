"""From a model that is already trained to a study, with no weight changed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from scipy import optimize, stats

from tfp_uq.data.cases import Cases, Split, as_seen_by, source_of
from tfp_uq.data.codings import coding_of
from tfp_uq.data.names import class_index
from tfp_uq.data.overlap import check_no_overlap, check_unseen, kept_apart, split_unseen
from tfp_uq.errors import InputError, listing
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inputs.image.preprocessing import with_source_sizes
from tfp_uq.io.progress import log
from tfp_uq.io.resuming import unfinished_work
from tfp_uq.models.adapting import from_pixels, input_size, save_checked
from tfp_uq.models.posteriors import POSTERIORS, for_trained_model
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions
from tfp_uq.study import format as files
from tfp_uq.study.record import ModelAccount
from tfp_uq.tasks import Labels, Task, task_for
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.planning import announce, check_plan
from tfp_uq.workflows.saving import check_destination, save_study

_WORKING = 0.7  # an accuracy that a model which merely is poor does not reach in another order
_STATED = "The user stated that the model never saw these images or patients. That could not be checked."
_REFERENCE_LAPLACE = (
    "The Laplace posterior was fitted on the reference images, in place of the training images, so it errs toward "
    "more epistemic uncertainty."
)


@dataclasses.dataclass(frozen=True)
class UserModel:
    """A trained model, and what its user says of it. `Study.from_model` documents the fields."""

    model: keras.Model
    classes: Sequence[str] | None
    pixels: str
    posterior: str | None
    draws: int
    seed: int
    unseen: bool


def calibrate(
    given: UserModel,
    data: Cases | Split,
    trained_on: Cases | None,
    out: Path,
    goals: Goals,
    subgroups: Sequence[str],
    overwrite: bool,
) -> None:
    route = for_trained_model(given.posterior)
    if not isinstance(data, Split):
        check_unseen(data, trained_on, given.unseen, bool(goals.bounded))
    split, knows_training = _as_the_model_sees(given, data, trained_on)
    names = split.test.class_names
    check_destination(out, overwrite, *split)
    columns = check_plan(split, goals, subgroups)
    model = from_pixels(given.model, split.test.input_shape, given.pixels, task_for(names).link)
    if model.output_shape[-1] != len(names):
        raise InputError(
            f"The model tells {model.output_shape[-1]} classes apart, but there are {len(names)}: "
            f"{listing(names, 20)}. Name its outputs in order with --classes."
        )
    facts = {
        "Model": f"The user's own '{given.model.name}', {given.model.count_params():,} parameters, none changed.",
        "Input": f"It takes pixels as '{given.pixels}' (--pixels), at {{1}}x{{0}}.".format(*split.test.input_shape),
        "Outputs": f"In order: {listing(names, 100)}"
        + (", as given." if given.classes else ". That order is assumed; --classes gives another."),
    }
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
        recipe = {"model": given.model.name, "posterior": given.posterior, "pixels": given.pixels}
        log.info("Predicting held-out cases and fitting the policy.")
        predictor = Predictor(model, given.draws, given.seed)
        study = make_study(predictor, split, goals, ModelAccount(recipe, facts), subgroups=columns)
        if swapped := _swapped_classes(study.policy.task, study.predictions("validation")):
            raise InputError(swapped)
        flow = {
            "reference" if name == "train" and not knows_training else name: counts
            for name, counts in study.record.flow.items()
        }
        study = study.with_record(flow=flow)
        log.info("Writing the study and its report.")
        save_study(study, split, out, work)


def _as_the_model_sees(given: UserModel, data: Cases | Split, trained_on: Cases | None) -> tuple[Split, bool]:
    """The split at the model's size and in its class order, and whether its first part trained the model."""
    if isinstance(data, Split):
        split, knows_training, usual_order = data, True, data.test.class_names
        rule = data.test.preprocessing
        if trained_on is not None:
            split = split._replace(train=trained_on)
    else:
        split, knows_training = split_unseen(data, trained_on, given.seed)
        # An array's labels are already numbers.
        usual_order = (
            data.class_names if source_of(data).array is not None else coding_of(data.class_names).keras_order()
        )
        rule = data.preprocessing  # no intensity range is fitted: the model has never seen one
    if trained_on is not None:
        check_no_overlap(split.train, *split[1:])
    names = coding_of(usual_order).named(given.classes) if given.classes else usual_order
    if set(names) == {"0", "1"} and len(usual_order) == 2 and not set(names) & set(usual_order):  # MedMNIST's numbers
        names = tuple(usual_order[class_index(name, usual_order, "The class")] for name in names)
    if len({class_index(name, names, "The class") for name in names}) < len(names):
        raise InputError(f"--classes must name each class once, not {listing(names, 20)}.")
    sizes = split.test.audit.sizes | split.train.audit.sizes
    rule = with_source_sizes(dataclasses.replace(rule, size=input_size(given.model) or rule.size), sizes)
    return kept_apart(Split(*(as_seen_by(part, rule, names) for part in split))), knows_training


@functools.singledispatch
def _swapped_classes(task: Task, validation: Predictions) -> str | None:
    """What to say if the model's outputs fit the labels far better in another order."""
    names, labels, answers = validation.class_names, validation.labels, validation.probabilities.argmax(axis=1)
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (answers, labels), 1)
    order = optimize.linear_sum_assignment(counts + 0.5 * np.eye(len(names)), maximize=True)[1]
    now, reordered = answers == labels, order[answers] == labels
    gained, lost = int((reordered & ~now).sum()), int((now & ~reordered).sum())
    if (
        len(set(answers)) < 2
        or reordered.mean() < _WORKING
        or gained < 2 * lost
        or stats.binom.cdf(lost, gained + lost, 0.5) > 0.01
    ):
        return None
    return (
        f"The class order looks wrong. The model is right in {now.mean():.0%} of validation cases, and would be in "
        f"{reordered.mean():.0%} with `--classes {','.join(names[at] for at in order)}`."
    )


@_swapped_classes.register
def _swapped_labels(task: Labels, validation: Predictions) -> str | None:
    labels, ranks = validation.labels, stats.rankdata(validation.probabilities, axis=0) / len(validation)
    present, absent = ((labels == mark) / np.maximum((labels == mark).sum(axis=0), 1) for mark in (1, 0))
    gaps = ranks.T @ (present - absent) * (present.any(axis=0) & absent.any(axis=0))  # [output, label]: AUC less a half
    order = optimize.linear_sum_assignment(gaps + 0.05 * np.eye(len(gaps)), maximize=True)[1]
    moved = np.flatnonzero(order != np.arange(len(gaps)))
    if not len(moved) or np.mean(gaps[moved, order[moved]] - gaps[moved, moved]) < 0.25:
        return None
    better = ",".join(task.names[at] for at in order)
    return (
        f"The order of the labels looks wrong. The outputs fit validation cases far better with `--classes {better}`."
    )
