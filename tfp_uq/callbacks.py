"""Callbacks for stock `model.fit`. Each stops a run whose loss is not finite.

Their `cases` are `Cases`, or `(images, labels)`, or `(images, labels, patients)`, or labelled batches from a
`tf.data.Dataset`, a `PyDataset` or a generator, which are read into memory once.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.data.cases import Cases, Split, columns_of, counts_of
from tfp_uq.data.feeds import Feed, is_feed
from tfp_uq.data.overlap import kept_apart
from tfp_uq.errors import Diverged, InputError
from tfp_uq.inference.inputs import as_model_input
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import gallery_maps, posterior_summaries, shifted_predictions
from tfp_uq.inference.sampler import DEFAULT_DRAWS
from tfp_uq.io.storage import PathLike
from tfp_uq.layers import BayesianLayer
from tfp_uq.layers.base import weighted_kl
from tfp_uq.layers.randomness import find_layers
from tfp_uq.policy import Policy
from tfp_uq.policy.goals import TARGETS, goals_from
from tfp_uq.predictions import Predictions
from tfp_uq.report import Report
from tfp_uq.report.background import Background
from tfp_uq.report.folder import check_folder
from tfp_uq.report.privacy import Shown
from tfp_uq.report.writing import FILES, compose, subgroup_columns
from tfp_uq.structure.ending import fit_for
from tfp_uq.study.describing import general_facts, versions
from tfp_uq.study.record import ModelAccount
from tfp_uq.tasks import Task, task_for
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.planning import check_plan
from tfp_uq.workflows.report import report_test_part

__all__ = ["PosteriorTrace", "UncertaintyMetrics", "UncertaintyReport"]

_LOGGED = ("accuracy", "auc", "nll", "brier", "ece", "augrc")


class _StopsOnDivergence(keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(float((logs or {}).get("loss", 0))):
            raise Diverged


class UncertaintyMetrics(_StopsOnDivergence):
    """Adds to each epoch's logs, for callbacks later in the list: EarlyStopping, TensorBoard, a tuner.

    From the averaged draws on `cases`: `val_nll`, `val_accuracy`, `val_auc`, `val_brier`, `val_ece`,
    `val_augrc`, `val_aleatoric` and `val_epistemic`. And the two parts of `loss`: `kl`, the mean of the
    weighted KL at the epoch's two ends, and `nll`, the rest, unless a metric already has that name.
    For arrays of several labels, `class_names` are those of their `Cases`.
    """

    def __init__(self, cases: Any, *, draws: int = 4, seed: int = 0, class_names: Sequence[str] = ()) -> None:
        super().__init__()
        self._cases = cases if isinstance(cases, _Labelled) else _Labelled(cases, class_names)
        self.draws, self.seed = draws, seed
        self._kl_before = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._kl_before = weighted_kl(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "loss" in logs:
            if "kl" not in logs and find_layers(self.model, BayesianLayer):
                logs["kl"] = (self._kl_before + weighted_kl(self.model)) / 2
            logs.setdefault("nll", float(logs["loss"]) - logs.get("kl", 0))
        predictions = self._cases.predict(self.model, self.draws, self.seed)
        scores = evaluation.metrics(predictions)
        logs.update({f"val_{name}": scores[name] for name in _LOGGED})
        logs["val_aleatoric"] = float(predictions.aleatoric.mean())
        if predictions.is_stochastic:
            logs["val_epistemic"] = float(predictions.epistemic.mean())


class PosteriorTrace(_StopsOnDivergence):
    """Follows each Bayesian layer's kernel or alpha over epochs, from epoch 0, the start."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[dict[str, Any]] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.records:
            self._record(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._record(epoch + 1)

    def _record(self, epoch: int) -> None:
        for layer in posterior_summaries(self.model):
            followed = {name: layer[name] for name in ("layer", "weight", "mean", "stddev")}
            self.records.append({"epoch": epoch, **followed, "median_stddev": layer["stddev_quantiles"][1]})

    def to_frame(self) -> pd.DataFrame:
        """By epoch and layer: the first entry's `mean` and `stddev`, and the layer's `median_stddev`."""
        return pd.DataFrame(self.records)


class UncertaintyReport(_StopsOnDivergence):
    """Writes the report when training ends, and logs as `UncertaintyMetrics` does until then.

    Given a whole `Split`, it fits a policy on the validation and calibration parts and reports the test
    part. Given one set of cases, it reports them uncalibrated: nothing is fitted on reported cases.

    Args:
        class_names: For arrays.
        subgroups, anonymous, identifiers: As for `report.write_report`.
        goals: As for `Policy.fit`.

    Attributes:
        report, policy: The results, once training has ended.
    """

    def __init__(
        self,
        cases: Any,
        out: PathLike,
        *,
        draws: int = DEFAULT_DRAWS,
        seed: int = 0,
        class_names: Sequence[str] = (),
        subgroups: Sequence[str] = (),
        anonymous: bool = False,
        identifiers: bool = False,
        **goals: Any,
    ) -> None:
        super().__init__()
        self.out, self.draws, self.seed, self._shown = Path(out), draws, seed, Shown.of(anonymous, identifiers)
        self.report: Report | None = None
        self.policy: Policy | None = None
        cases = kept_apart(cases) if isinstance(cases, Split) else cases
        self._split = cases if isinstance(cases, Split) else None
        self._cases = _Labelled(cases.test if isinstance(cases, Split) else cases, class_names)
        self._goals = goals_from(goals)
        self._metrics = UncertaintyMetrics(cases.validation if isinstance(cases, Split) else self._cases, seed=seed)
        self._trace = PosteriorTrace()
        self._history: list[dict[str, float]] = []

        # Whatever would fail after training fails now.
        check_folder(self.out, FILES)
        self.subgroups = subgroup_columns(list(self._cases.columns), subgroups)
        if self._split is not None:
            check_plan(self._split, self._goals, ())
        elif set(goals) & {*TARGETS, "sensitivity", "per", "within"}:
            raise InputError("A policy needs cases apart from the reported ones. Pass the whole split.")

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        for callback in (self._metrics, self._trace):
            callback.set_model(model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._metrics.on_epoch_begin(epoch)
        self._trace.on_epoch_begin(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_ece" not in logs:
            self._metrics.on_epoch_end(epoch, logs)
        self._trace.on_epoch_end(epoch)
        self._history.append({name: float(value) for name, value in logs.items() if np.ndim(value) == 0})

    def on_train_end(self, logs: Any = None) -> None:
        model = self.model
        for other in _fellow_callbacks():  # one later in the list would restore its weights after this report
            if getattr(other, "restore_best_weights", False) and getattr(other, "best_weights", None) is not None:
                model.set_weights(other.best_weights)
        kl_weights = sorted(
            {f"{layer.kl_weight:.3g}" for layer in find_layers(model, BayesianLayer) if layer.kl_weight}
        )
        recipe = f"{model.name}, {model.count_params():,} parameters, trained by the user's own `fit`."
        facts = {"Model": recipe + (f" KL weight: {', '.join(kl_weights)}." if kl_weights else "")}
        account = ModelAccount({"model": model.name}, facts, history=self._history, trace=self._trace.records)
        if self._split is None:
            self._report_uncalibrated(account)
            return
        study = make_study(
            Predictor(fit_for(model, self._cases.task.link), self.draws, self.seed),
            self._split,
            self._goals,
            account,
            subgroups=self.subgroups,
        )
        self.policy = study.policy
        self.report = report_test_part(study, self.out, self.subgroups, self._shown, self._split.test.images)

    def _report_uncalibrated(self, account: ModelAccount) -> None:
        model, cases = fit_for(self.model, self._cases.task.link), self._cases
        predictions = cases.predict(model, self.draws, self.seed)
        self.policy = Policy(predictions.task.names, self._goals.roles_among(predictions.class_names))
        background = Background(
            "held-out",
            facts=account.facts | {"Versions": versions()},
            history=account.history,
            trace=account.trace,
            posteriors=posterior_summaries(model),
        )
        if isinstance(cases.images, Cases):
            background = dataclasses.replace(
                background,
                facts=account.facts | general_facts(cases.images, len(predictions.logits), self.seed),
                flow={"reported": counts_of(cases.images)},
                audit=dataclasses.asdict(cases.images.audit),
                warnings=cases.images.audit.warnings,
                shifts=shifted_predictions(
                    Predictor(model, self.draws, self.seed, None, cases.images.class_names), cases.images
                ),
            )
        if cases.pixels(model, np.arange(1)).ndim == 4:
            background = dataclasses.replace(
                background,
                images=lambda rows: cases.shown(model, rows),
                maps=lambda rows, classes: gallery_maps(
                    model, cases.pixels(model, rows), classes, self.draws, self.seed, cases.task
                ),
            )
        decisions = self.policy.apply(predictions)
        self.report = compose(predictions, decisions, self.policy, background, self.out, self.subgroups, self._shown)


def _fellow_callbacks() -> list[keras.callbacks.Callback]:
    """Keras tells a callback nothing of the others, but their list is its caller."""
    callers = (call.frame.f_locals.get("self") for call in inspect.stack(context=0))
    return next((caller.callbacks for caller in callers if isinstance(caller, keras.callbacks.CallbackList)), [])


class _Labelled:
    """Cases or arrays, behind one face. Keras Tuner copies callbacks for each trial; the data is shared."""

    def __init__(self, given: Any, class_names: Sequence[str] = ()) -> None:
        self.class_names = class_names
        self.images: Cases | np.ndarray
        if isinstance(given, Cases):
            self.images, self.columns = given, columns_of(given)
        elif is_feed(given):
            feed = Feed(given)
            batches = list(feed)
            if feed.labels is None:
                raise InputError(f"The {type(given).__name__} must give images with their labels.")
            self.images, self.columns = np.concatenate(batches), {"label": feed.labels}
            self.class_names = class_names or feed.class_names
        elif isinstance(given, tuple | list) and not isinstance(given, Split) and len(given) in (2, 3):
            self.images, self.columns = (np.asarray(given[0]), dict(zip(("label", "patient"), given[1:], strict=False)))
        else:
            raise InputError(
                f"Expected Cases, (images, labels), (images, labels, patients) or batches, not {type(given).__name__}."
            )

    @property
    def task(self) -> Task:
        return task_for(self.images.class_names if isinstance(self.images, Cases) else self.class_names)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Labelled:
        return self

    def predict(self, model: keras.Model, draws: int, seed: int) -> Predictions:
        raw = Predictor(fit_for(model, self.task.link), draws, seed).predict(self.images)
        return raw if isinstance(self.images, Cases) else Predictions(raw.logits, self.class_names, self.columns)

    def pixels(self, model: keras.Model, rows: np.ndarray) -> np.ndarray:
        return as_model_input(model, self.images.images(rows) if isinstance(self.images, Cases) else self.images[rows])

    def shown(self, model: keras.Model, rows: np.ndarray) -> np.ndarray:
        """For the eye: a hand-built model's images may be on any scale."""
        pixels = self.pixels(model, rows)
        if isinstance(self.images, Cases):
            return pixels
        return (pixels - self.images.min()) * (255 / (float(self.images.max()) - float(self.images.min()) or 1))
