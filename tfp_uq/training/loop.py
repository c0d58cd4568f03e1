"""The training loop: one path for TensorFlow and JAX, one device, several, and several machines, resumable by epoch.

Stock `fit` fails under `MultiWorkerMirroredStrategy`, and reports NLL and KL only as their sum.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import pkgutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.callbacks.metrics import PosteriorTrace, UncertaintyMetrics
from tfp_uq.data.batches import Augment, Batch, Batches
from tfp_uq.errors import Diverged
from tfp_uq.inputs.feeding import prefetched
from tfp_uq.inputs.image.augmentation import augment
from tfp_uq.io.progress import bar, log
from tfp_uq.io.storage import staged
from tfp_uq.layers import BayesianLayer
from tfp_uq.layers.randomness import Tensor, find_layers
from tfp_uq.structure.ending import in_units
from tfp_uq.tasks import Task
from tfp_uq.training.devices import Devices
from tfp_uq.training.fine_tuning import TuningAdam, averaged
from tfp_uq.training.recipes import Recipe

_QUICK_EPOCH = 0.5  # seconds; a line for each such epoch would flood the terminal
_LONG_EPOCH = 60  # seconds, beside which tracing the first step is little
_WORTH_A_THREAD = 2048  # numbers in a case; a smaller batch is made in less time than it takes to hand over

# A batch's loss, and its sums for the log.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# Trains on each batch, and yields those sums. The variables are up to date once it has ended.
Steps = Callable[[Iterable[Batch]], Iterator[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Examples:
    read: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    augmentation: str
    validation: Any  # as a callback takes it, or None to keep the last epoch
    task: Task
    augment: Augment = augment  # applies `augmentation`


@dataclasses.dataclass
class Progress:
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    trace: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """That of lowest validation NLL since the KL first fell below the NLL; until it has, the last.

        While the KL dominates the loss, widths are still on their way from their start, and so too narrow.
        """
        if "val_nll" not in self.history[-1]:
            return len(self.history)
        settled = (
            at for at, logs in enumerate(self.history) if logs.get("kl", 0) <= logs.get("settled_kl", logs["nll"])
        )
        first = next(settled, len(self.history) - 1)
        return 1 + first + int(np.argmin([logs["val_nll"] for logs in self.history[first:]]))


def fit(
    build: Callable[[], keras.Model],
    recipe: Recipe,
    examples: Examples,
    checkpoint: Path | None,
    devices: Devices,
    seed: int,
    gives_up: Callable[[list[dict[str, float]]], bool] | None = None,
    forecast: Callable[[int, float], None] | None = None,
) -> tuple[keras.Model, Progress]:
    """A plain float32 model at its best epoch. Only the chief's is meaningful.

    `gives_up` sees the history after each epoch, in place of the log. It is for a single machine.
    `forecast` is told once, when the pace is known, how many epochs are left and the seconds that each takes.
    """
    schedule = recipe.schedule(len(examples.labels))
    batches = Batches(
        examples.read,
        examples.labels,
        schedule.batch_size,
        shuffle=True,
        augmentation=examples.augmentation,
        seed=seed,
        augment=examples.augment,
        shard=(devices.worker, devices.workers),
        replicas=devices.replicas,
    )
    count = len(batches) * schedule.epochs
    keras.utils.set_random_seed(seed)
    with devices.scope(), dtype_policy(recipe.precision):
        model = in_units(build(), examples.task.link, examples.labels)
        if recipe.fine_tune:
            optimizer = TuningAdam(model, schedule.learning_rate, count)
        else:
            optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(schedule.learning_rate, count))
        if recipe.precision == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        optimizer.build(model.trainable_variables)
    plain = (
        model
        if devices.replicas == 1 and recipe.precision == "float32"
        else in_units(build(), examples.task.link, examples.labels)
    )
    plain.set_weights(model.get_weights())
    state = [*model.weights, *optimizer.variables]
    progress, best, epoch = _resume(checkpoint, state, len(model.weights), devices)

    metrics = (
        keras.callbacks.Callback()
        if examples.validation is None
        else UncertaintyMetrics(examples.validation, seed=seed, class_names=examples.task.names)
    )
    trace = PosteriorTrace()
    trace.records = progress.trace
    metrics.set_model(plain)
    trace.set_model(plain)
    make_steps = pkgutil.resolve_name(f"tfp_uq.training.{keras.backend.backend()}_step:make_steps")
    steps = make_steps(model, optimizer, _objective(model, examples, recipe.class_weights), devices)
    is_light = len(model.input_shape) == 2 and (model.input_shape[1] or np.inf) <= _WORTH_A_THREAD
    first_epoch = epoch
    while epoch < schedule.epochs:
        started = time.monotonic()
        trace.on_epoch_begin(epoch)
        _reseed(model, seed, epoch)
        stream = batches.of_epoch(epoch) if is_light else prefetched(batches.of_epoch(epoch))
        logs = _run_epoch(steps(stream), len(batches), f"Epoch {epoch + 1}/{schedule.epochs}", examples.task)
        if not find_layers(model, BayesianLayer):
            del logs["kl"]
        values = [variable.numpy() for variable in state]
        if devices.is_chief:
            with averaged(model, optimizer) if recipe.fine_tune else contextlib.nullcontext():
                plain.set_weights(candidate := model.get_weights())
                metrics.on_epoch_end(epoch, logs)
                trace.on_epoch_end(epoch)
            progress.history.append(logs | {"seconds": time.monotonic() - started})
            best = candidate if progress.best_epoch == epoch + 1 else best
            if checkpoint is not None:
                with staged(checkpoint) as partial:
                    np.savez(partial, *values, *best, progress=json.dumps(dataclasses.asdict(progress)))
            if gives_up is None:
                if progress.history[-1]["seconds"] > _QUICK_EPOCH or epoch + 1 == schedule.epochs:
                    log.info(_epoch_line(epoch + 1, schedule.epochs, progress.history[-1], examples.task.figure))
            elif gives_up(progress.history):
                break
            if forecast and (epoch > first_epoch or progress.history[-1]["seconds"] > _LONG_EPOCH):
                forecast(schedule.epochs - epoch - 1, progress.history[-1]["seconds"])
                forecast = None
        epoch += 1
    plain.set_weights(best)
    return plain, progress


def _objective(model: keras.Model, examples: Examples, balanced: bool) -> Objective:
    task = examples.task
    weighted = task.link.balanced_loss(examples.labels, len(task.names), ops) if balanced else None

    def objective(cases: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = ops.cast(model(cases, training=True), "float32")
        kl = sum((ops.cast(loss, "float32") for loss in model.losses), ops.zeros(()))
        nll = task.link.loss(labels, logits, ops)
        loss = ops.mean(nll if weighted is None else weighted(labels, logits)) + kl
        decided = task.decide(task.link.probabilities(logits, ops), None, ops)
        right = ops.cast(task.figures(decided, labels, ops), "float32")
        means = [ops.ones(()), loss, ops.mean(nll), kl, ops.mean(right)]
        return loss, ops.stack(means) * ops.cast(ops.shape(labels)[0], "float32")

    return objective


def _run_epoch(steps: Iterator[np.ndarray], count: int, title: str, task: Task) -> dict[str, float]:
    totals = np.zeros(5)
    with bar(title, count, "batch") as progress:
        for sums in steps:
            totals += sums
            if not np.isfinite(totals).all():
                raise Diverged
            progress.update()
    logs = dict(zip(("loss", "nll", "kl", task.figure), (totals[1:] / totals[0]).tolist(), strict=True))
    return logs if task.link.settled_kl is None else logs | {"settled_kl": task.link.settled_kl}


def _resume(
    checkpoint: Path | None, state: list[Any], weights: int, devices: Devices
) -> tuple[Progress, list[np.ndarray], int]:
    values = [variable.numpy() for variable in state]
    progress, best = Progress(), values[:weights]
    if devices.is_chief and checkpoint is not None and checkpoint.exists():
        with np.load(checkpoint) as stored:
            arrays = [stored[f"arr_{at}"] for at in range(len(stored) - 1)]
            notes = json.loads(str(stored["progress"]))
        if list(map(np.shape, arrays)) == list(map(np.shape, [*values, *best])):
            values, best, progress = arrays[: len(state)], arrays[len(state) :], Progress(**notes)
            log.info(f"Resuming after epoch {len(progress.history)}.")
        else:
            log.info("Starting again, since another release began this run and built the model otherwise.")
    epoch, *values = devices.from_chief([np.array(len(progress.history)), *map(np.asarray, values)])
    for variable, value in zip(state, values, strict=True):
        variable.assign(value)
    return progress, best, int(epoch)


def _reseed(model: keras.Model, seed: int, epoch: int) -> None:
    """Noise that follows from the epoch alone, so that a resumed run equals an unbroken one."""
    generators = [layer.seed_generator for layer in find_layers(model, keras.Layer) if hasattr(layer, "seed_generator")]
    for generator, start in zip(
        generators, np.random.default_rng([seed, epoch]).integers(2**30, size=len(generators)), strict=True
    ):
        generator.state.assign(np.array([start, 0], generator.state.dtype))


@contextlib.contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _epoch_line(epoch: int, epochs: int, logs: dict[str, float], figure: str) -> str:
    kl = f", KL {logs['kl']:.3f}" if "kl" in logs else ""
    line = f"Epoch {epoch}/{epochs}: NLL {logs['nll']:.3f}{kl}, {figure} {logs[figure]:.3f}"
    if "val_nll" in logs:
        line += f"; validation NLL {logs['val_nll']:.3f}, {figure} {logs['val_' + figure]:.3f}"
    return f"{line} ({logs['seconds']:.0f} s)"
