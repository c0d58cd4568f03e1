"""Our models and search space, for a stock Keras Tuner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner
import numpy as np

from tfp_uq.callbacks.metrics import UncertaintyMetrics
from tfp_uq.data.cases import Cases
from tfp_uq.data.feeds import is_feed
from tfp_uq.errors import InputError
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.sampler import Sampler
from tfp_uq.inputs.feeding import as_model_input
from tfp_uq.models.transfer import joined
from tfp_uq.tasks import task_for
from tfp_uq.training.building import build
from tfp_uq.training.loop import dtype_policy
from tfp_uq.training.members import load_trunk, started_head
from tfp_uq.training.recipes import Recipe, check_model
from tfp_uq.tuning.space import recipe_for


class HyperModel(keras_tuner.HyperModel):
    """A model by its name in `train`, for `keras_tuner.BayesianOptimization` or any other tuner.

    Call `tuner.search(split.train, validation_data=split.validation, epochs=...)`, or pass arrays as to `fit`.
    The objective can be any of `callbacks.UncertaintyMetrics`'s, as in `keras_tuner.Objective("val_nll", "min")`.
    `fixed` are settings of `train` (`batch_size=`, `options=`, ...), which are then not searched.
    """

    def __init__(
        self, model: str, input_shape: Sequence[int], num_classes: int, *, num_examples: int, **fixed: Any
    ) -> None:
        super().__init__()
        self._base, self._classes, self._examples = Recipe(model, **fixed), num_classes, num_examples
        check_model(self._base)
        if self._base.route.finish is not None:
            raise InputError(
                f"A stock tuner cannot store the posterior '{self._base.posterior}', which is fitted after training. "
                "Search with posterior='none' and convert the best model, or use `tuning.tune`."
            )
        self._trunk = load_trunk(self._base, input_shape) if self._base.is_frozen else None
        self._shape = input_shape if self._trunk is None else self._trunk.output_shape[1:]
        self._features: dict[int, tuple[Any, np.ndarray]] = {}

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        keras.utils.set_random_seed(self._base.seed)
        with dtype_policy(self._base.precision):
            model = build(recipe_for(hp, self._base, self._examples), self._shape, self._classes, self._examples)
        return model if self._trunk is None else joined(self._trunk, model)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Any,
        y: Any = None,
        *,
        validation_data: Any = None,
        epochs: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: Any = 0,
    ) -> keras.callbacks.History:
        if validation_data is None or (not isinstance(x, Cases) and is_feed(x)):
            raise InputError("Pass Cases or arrays, so that the batch size can be searched, and `validation_data=`.")
        if isinstance(x, Cases):
            x.task.check_one_class("A stock tuner, unlike `tuning.tune`,")
        schedule = recipe_for(hp, self._base, self._examples).schedule(self._examples)
        epochs, trained, task = epochs or schedule.epochs, model, task_for(list(map(str, range(self._classes))))
        if self._trunk is not None:
            x, y = self._features_of(x, y)
            validation_data = self._features_of(
                *([validation_data] if isinstance(validation_data, Cases) else validation_data[:2])
            )
            trained, callbacks = (
                started_head(model.layers[-1], x, np.ravel(y).astype(int), task),
                [_OnWholeModel(callbacks, model)],
            )
        decay = keras.optimizers.schedules.CosineDecay(
            schedule.learning_rate, epochs * math.ceil(len(x) / schedule.batch_size)
        )
        loss: Any = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        if self._base.class_weights:
            labels = x.labels if isinstance(x, Cases) else np.ravel(y).astype(int)
            loss = task.link.balanced_loss(labels, self._classes, keras.ops)
        trained.compile(keras.optimizers.Adam(decay), loss)
        data = (
            {"x": x.batches(schedule.batch_size, seed=self._base.seed), "shuffle": False}
            if isinstance(x, Cases)
            else {"x": as_model_input(trained, x), "y": y, "batch_size": schedule.batch_size}
        )
        return trained.fit(
            **data,
            epochs=epochs,
            callbacks=[UncertaintyMetrics(validation_data, seed=self._base.seed), *callbacks],
            verbose=verbose,
        )

    def _features_of(self, images: Any, labels: Any = None) -> tuple[np.ndarray, Any]:
        if id(images) not in self._features:
            if isinstance(images, Cases):
                features = FrozenFeatures(self._trunk, images).of(images)
            else:
                features = Sampler(self._trunk, 1, 0)(as_model_input(self._trunk, images))[0][0]
            self._features[id(images)] = (images, features)  # holding `images` keeps its id its own
        return self._features[id(images)][1], images.labels if isinstance(images, Cases) else labels


class _OnWholeModel(keras.callbacks.Callback):
    """Shows callbacks the whole model while only its head trains, so that a tuner saves all of it."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], whole: keras.Model) -> None:
        super().__init__()
        self._callbacks, self._whole = keras.callbacks.CallbackList(list(callbacks), model=whole), whole

    def on_train_begin(self, logs: Any = None) -> None:
        self._whole.stop_training = False
        self._callbacks.set_params(self.params)
        self._callbacks.on_train_begin(logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._callbacks.on_epoch_end(epoch, logs)
        self.model.stop_training = self._whole.stop_training

    def on_train_end(self, logs: Any = None) -> None:
        self._callbacks.on_train_end(logs)
