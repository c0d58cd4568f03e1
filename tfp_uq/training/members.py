"""Training a recipe's model on a split: one network, an ensemble, or a member for each fold."""

from __future__ import annotations

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np

from tfp_uq import models
from tfp_uq.data.cases import Cases, Split, without_columns
from tfp_uq.data.folds import member_splits
from tfp_uq.data.given import Given
from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inputs.image.augmentation import STRONG
from tfp_uq.io.progress import duration, log
from tfp_uq.models.columns import with_columns
from tfp_uq.models.conversion import cross_fitted
from tfp_uq.models.transfer import joined, pretrained_trunk
from tfp_uq.predictions import sample_rows
from tfp_uq.study.record import TRAINED, ModelAccount
from tfp_uq.tasks import Task
from tfp_uq.training import fine_tuning
from tfp_uq.training.building import build, defaults
from tfp_uq.training.devices import Devices
from tfp_uq.training.loop import Examples, Progress, fit
from tfp_uq.training.recipes import Recipe
from tfp_uq.training.starting import refined

_MOST_FOR_A_START = 5000  # cases
_USUAL_FEATURES, _MOST_GAIN = 2304, 6.0
_MOST_FOR_A_HEAD = 2**15  # numbers of one case, since all cases are held in memory
_WORTH_SAYING_AGAIN = 120  # seconds


@dataclasses.dataclass(frozen=True)
class Trained:
    """`progress` is the first member's. `members` are whole models, each with the split that it was trained on."""

    model: keras.Model
    progress: Progress
    members: list[tuple[keras.Model, Split]]


def load_trunk(recipe: Recipe, input_shape: Sequence[int]) -> keras.Model:
    if None in input_shape:
        raise InputError(f"'{recipe.model}' does not take bags of vectors. Leave out --model, or name a pooling.")
    if not recipe.is_backbone:
        return _no_trunk(recipe, input_shape)
    if len(input_shape) < 3:
        raise InputError(f"'{recipe.model}' reads images, and these cases are features already. Leave out --model.")
    scale = recipe.pixels or recipe.options.get("normalization")
    trunk = pretrained_trunk(input_shape, recipe.model, recipe.weights, scale, recipe.options.get("views", True))
    trunk.trainable = False
    return trunk


def _no_trunk(recipe: Recipe, input_shape: Sequence[int]) -> keras.Model:
    if (count := math.prod(input_shape)) > _MOST_FOR_A_HEAD:
        raise InputError(f"'{recipe.model}' takes at most {_MOST_FOR_A_HEAD:,} numbers for each case, not {count:,}.")
    cases = keras.Input(tuple(input_shape))
    return keras.Model(cases, keras.layers.Flatten()(cases), name="trunk")


def started_head(
    head: keras.Model, features: np.ndarray, labels: np.ndarray, task: Task, scaled: bool = True
) -> keras.Model:
    """With all the features at hand, their exact statistics replace batch norm's running ones.

    They are `scaled` so that the prior and the rate move a logit equally far, however many features there are.
    Adam moves a bias by about the learning rate a step, too slowly to reach a rare class's. So it starts there.
    """
    layer, last = head.get_layer("standardize"), head.get_layer("logits")
    mean, variance = features.mean(axis=0, dtype=float), features.var(axis=0)
    gain = min(math.sqrt(_USUAL_FEATURES / features.shape[1]), _MOST_GAIN) if scaled else 1
    variance = variance / gain**2
    layer.set_weights([mean, variance])
    layer.trainable = False
    if variance.any():  # embeddings of unit length have variances below Keras's fixed floor
        layer.epsilon = 1e-3 * float(np.median(variance[variance > 0]))
    rows = sample_rows(len(features), _MOST_FOR_A_START)
    standard = ((features[rows] - mean) / np.sqrt(variance + layer.epsilon)).astype(np.float32)
    getattr(last.bias, "centre", last.bias).assign(task.link.intercepts(standard, labels[rows], len(task.names)))
    return head


def prepare(
    recipe: Recipe, train: Cases, validation: Cases, frozen: FrozenFeatures | None
) -> tuple[Callable[[], keras.Model], Recipe, Examples]:
    """The first arguments of `fit`. Over frozen features, only the head is trained."""
    if recipe.architecture and recipe.architecture.preparation:
        return pkgutil.resolve_name(recipe.architecture.preparation)(recipe, train, validation)
    classes, task, added = len(train.class_names), train.task, train.preprocessing.added
    if frozen is None:
        chooses = validation if len(validation) else None
        head = _probed_head(recipe, without_columns(train)) if recipe.fine_tune else None
        augmentation = train.augment + (STRONG if recipe.fine_tune else "")

        def whole() -> keras.Model:
            model = build(recipe, train.input_shape, classes, len(train), task.link, train.labels)
            return with_columns(model if head is None else fine_tuning.with_head(model, head), added)

        return (
            whole,
            recipe,
            Examples(train.images, train.labels, augmentation, chooses, task, train.preprocessing.augmented),
        )
    features = frozen.of(train)
    own = frozen.of(without_columns(train)) if added else features
    held_out = (frozen.of(validation), validation.labels) if len(validation) else None
    examples = Examples(features.__getitem__, train.labels, "none", held_out, task)

    def head_alone() -> keras.Model:
        head = started_head(build(recipe, own.shape[1:], classes, len(train)), own, train.labels, task)
        return refined(with_columns(head, added), own, train)

    return head_alone, recipe, examples


def _probed_head(recipe: Recipe, train: Cases) -> keras.Model:
    """The head that the frozen trunk would get. Its features are cached, so folds and resumed runs share them."""
    usual = {
        name: getattr(Recipe, name) for name in ("fine_tune", "epochs", "batch_size", "learning_rate", "precision")
    }
    recipe = dataclasses.replace(recipe, **usual, options=recipe.options | {"views": False})
    frozen = FrozenFeatures(load_trunk(recipe, train.input_shape), train)
    return fit(*prepare(recipe, train, train[:0], frozen), None, Devices(), recipe.seed, gives_up=lambda _: False)[0]


def train_model(
    recipe: Recipe, split: Split, work: Path, devices: Devices, frozen: FrozenFeatures | None, folds: int = 1
) -> Trained:
    """Each member has a checkpoint of its own, so a killed run repeats at most one epoch."""
    splits = member_splits(split, folds, recipe.seed)
    if folds == 1 and recipe.route.is_ensemble:
        splits *= recipe.members
    networks, histories = [], []
    for number, own in enumerate(splits):
        if len(splits) > 1:
            log.info(f"Member {number + 1} of {len(splits)}")
        network, progress = fit(
            *prepare(recipe, own.train, own.validation, frozen),
            _checkpoint(work, recipe, folds, number),
            devices,
            _seed(recipe, number),
            forecast=functools.partial(
                _forecast, number == 0, recipe.schedule(len(own.train)).epochs * (len(splits) - number - 1)
            ),
        )
        if recipe.route.finish is not None and devices.is_chief:
            training = own.train if frozen is None else Given(frozen.of(own.train), own.train.task, {})
            network = recipe.route.finish(network, training)
        networks.append(network)
        histories.append(progress)

    def whole(network: keras.Model) -> keras.Model:
        return network if frozen is None else joined(frozen.trunk, network, split.train.preprocessing.added)

    together = networks[0] if len(networks) == 1 else (models.ensemble if folds == 1 else cross_fitted)(networks)
    return Trained(whole(together), histories[0], list(zip(map(whole, networks), splits, strict=True)))


def train_fold(
    recipe: Recipe, split: Split, work: Path, devices: Devices, frozen: FrozenFeatures | None, folds: int, fold: int
) -> None:
    """Leave the member's last checkpoint in `work`, where `train_model` finds nothing left to train."""
    number = fold - 1
    own = member_splits(split, folds, recipe.seed)[number]
    log.info(f"Member {fold} of {folds}")
    prepared, forecast = prepare(recipe, own.train, own.validation, frozen), functools.partial(_forecast, True, 0)
    fit(*prepared, _checkpoint(work, recipe, folds, number), devices, _seed(recipe, number), forecast=forecast)


def _checkpoint(work: Path, recipe: Recipe, folds: int, number: int) -> Path:
    return work / f"{'head' if recipe.is_frozen else 'checkpoint' if folds == 1 else 'fold'}_{number}.npz"


def _seed(recipe: Recipe, number: int) -> int:
    return (recipe.seed + 7919 * number) % 2**31


def _forecast(is_first: bool, later_epochs: int, own_epochs: int, seconds_each: float) -> None:
    seconds = (later_epochs + own_epochs) * seconds_each
    if seconds > (0 if is_first else _WORTH_SAYING_AGAIN):
        log.info(f"At this pace, the rest of training takes {duration(seconds)}.")


def account_of(recipe: Recipe, trained: Trained) -> ModelAccount:
    """The report's account of the model and its training."""
    first, (train, validation, *_) = trained.members[0]
    schedule = recipe.schedule(len(train))
    name = Path(recipe.model).name if Path(recipe.model).exists() else recipe.model
    kind = (" (frozen)" if recipe.is_frozen else " (fine-tuned)") * recipe.is_backbone
    options = "".join(f" {option} = {value}." for option, value in recipe.options.items())
    options += f" It takes pixels as '{recipe.pixels}' (--pixels)." if recipe.pixels else ""
    kept_by = "by validation NLL and a settled KL" if len(validation) else "as the last"
    facts = {
        "Model": f"{name}{kind}, {trained.model.count_params():,} stored parameters.{options}",
        "Posterior": recipe.route.describe(first, len(train), defaults(recipe) | recipe.options),
        "Training": (
            f"Adam from {schedule.learning_rate:g} with cosine decay, batches of {schedule.batch_size}, "
            f"{schedule.epochs} epochs, seed {recipe.seed}, {recipe.precision}. "
            f"Epoch {trained.progress.best_epoch} was kept, {kept_by}. "
            f"Augmentation: {'none' if recipe.is_frozen else train.augment}."
            + (" Classes are weighted equally, with the logits corrected." if recipe.class_weights else "")
            + (f" {fine_tuning.SUMMARY}" if recipe.fine_tune else "")
        ),
    }
    if recipe.is_saved_model:
        said = "The user stated that it never saw" if recipe.unseen else "It may have seen"
        facts["Overlap"] = f"The model was trained before. {said} these images or patients."
    if len(trained.members) > 1:
        facts["Training"] += (
            f" That epoch, and any curves shown, are those of the first of {len(trained.members)} members."
        )
    settings = dataclasses.asdict(recipe) | schedule._asdict()
    return ModelAccount(TRAINED, settings, facts, [], trained.progress.history, trained.progress.trace)
