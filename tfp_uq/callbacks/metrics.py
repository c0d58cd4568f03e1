"""What is followed from epoch to epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import pandas as pd

from tfp_uq import evaluation
from tfp_uq.data.cases import Cases
from tfp_uq.data.given import Given, as_cases
from tfp_uq.errors import Diverged, InputError
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import posterior_summaries
from tfp_uq.layers import BayesianLayer
from tfp_uq.layers.base import weighted_kl
from tfp_uq.layers.randomness import find_layers
from tfp_uq.structure.ending import fit_for
from tfp_uq.tasks import task_for


class StopsOnDivergence(keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(float((logs or {}).get("loss", 0))):
            raise Diverged


class UncertaintyMetrics(StopsOnDivergence):
    """Adds to each epoch's logs, for callbacks later in the list: EarlyStopping, TensorBoard, a tuner.

    From the averaged draws on `cases`: `val_nll`, `val_accuracy`, `val_auc`, `val_brier`, `val_ece`,
    `val_augrc`, `val_aleatoric` and `val_epistemic`. And the two parts of `loss`: `kl`, the mean of the
    weighted KL at the epoch's two ends, and `nll`, the rest, unless a metric already has that name.
    For arrays of several labels, `class_names` are those of their `Cases`. A measurement has `val_mae` and `val_nll`.
    """

    def __init__(self, cases: Any, *, draws: int = 4, seed: int = 0, class_names: Sequence[str] = ()) -> None:
        super().__init__()
        self._cases = labelled(cases, class_names)
        self.draws, self.seed = draws, seed
        self._kl_before = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._kl_before = weighted_kl(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "loss" in logs:
            if "kl" not in logs and find_layers(self.model, BayesianLayer):
                logs["kl"] = (self._kl_before + weighted_kl(self.model)) / 2
            logs.setdefault("nll", float(logs["loss"]) - logs.get("kl", 0))
        predictions = Predictor(fit_for(self.model, self._cases.task.link), self.draws, self.seed).predict(self._cases)
        scores = evaluation.metrics(predictions)
        logs.update({f"val_{name}": scores[name] for name in predictions.task.metrics.logged})
        logs["val_aleatoric"] = float(predictions.aleatoric.mean())
        if predictions.is_stochastic:
            logs["val_epistemic"] = float(predictions.epistemic.mean())


class PosteriorTrace(StopsOnDivergence):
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


def labelled(cases: Any, class_names: Sequence[str]) -> Given:
    given = as_cases(cases, None if isinstance(cases, Cases) else task_for(class_names)).held()
    if "label" not in given.columns:
        raise InputError(
            "Expected Cases, (images, labels), (images, labels, patients) or batches of images with their labels, "
            f"not this {type(cases).__name__}."
        )
    return given
