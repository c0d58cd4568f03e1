"""Keras Tuner's Bayesian oracle, set up for short searches that may be killed or lose workers."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from tfp_uq.evaluation import METRICS
from tfp_uq.io.progress import log
from tfp_uq.io.storage import write_json
from tfp_uq.tuning.keras_tuner_private import OpenOracle

DIRECTIONS = {
    name: "max" if METRICS[name].higher_is_better else "min" for name in ("nll", "accuracy", "auc", "augrc", "mae")
}
GAUSSIAN_PROCESS = "Gaussian process"
KEPT = "kept"  # the objective at the epoch that training would keep, which need not be its best
_CANDIDATES = 2000


class Oracle(OpenOracle):
    """The defaults, then a few random trials, then the Gaussian process. All state is one file, `path`."""

    def __init__(
        self,
        space: keras_tuner.HyperParameters,
        objective: str,
        trials: int | None,
        seconds: float | None = None,
        seed: int = 0,
        path: Path | None = None,
    ) -> None:
        super().__init__(
            keras_tuner.Objective(f"val_{objective}", DIRECTIONS[objective]),
            max_trials=trials,
            num_initial_points=int(np.clip((trials or 12) // 3, 2, 5)),
            beta=1.0,
            seed=seed + 1,  # Keras Tuner takes 0 for no seed
            hyperparameters=space,
            max_consecutive_failed_trials=-1,
        )
        self.verbose = 0
        self.sources: dict[str, str] = {}
        self.heard: dict[str, float] = {}
        self._seconds, self._path, self._started = seconds, path, time.monotonic()
        if path is not None and path.exists():
            self._restore(json.loads(path.read_bytes()))

    @property
    def is_spent(self) -> bool:
        out_of_time = (
            self._seconds is not None and bool(self.trials) and time.monotonic() - self._started > self._seconds
        )
        return out_of_time or len(self.trials) >= (self.max_trials or np.inf)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if self.is_spent:
            return {"status": TrialStatus.STOPPED, "values": None}
        ended = [trial for trial in self.trials.values() if trial.status != TrialStatus.RUNNING]
        values: dict[str, Any] | None
        if not self.trials:
            source, values = "defaults", {hp.name: hp.default for hp in self.hyperparameters.space}
        elif len(self.trials) >= self.num_initial_points and len({trial.score for trial in ended}) > 1:
            source, values = GAUSSIAN_PROCESS, self._most_promising()
        else:
            source, values = "random", self.random_values()
        self.sources[trial_id] = source
        return {"status": TrialStatus.STOPPED if values is None else TrialStatus.RUNNING, "values": values}

    def _most_promising(self) -> dict[str, Any] | None:
        trials, sign = list(self.trials.values()), 1 if self.objective.direction == "min" else -1
        points = np.array([self.point_of(trial) for trial in trials])
        # Ranks, so that one wild score does not flatten the rest. A failed trial ranks last, and a running one
        # in the middle, which keeps other workers away from it.
        losses = np.array([sign * trial.score if trial.status == TrialStatus.COMPLETED else np.inf for trial in trials])
        ended = np.array([trial.status != TrialStatus.RUNNING for trial in trials])
        targets = np.zeros(len(trials))
        targets[ended] = stats.norm.ppf(stats.rankdata(losses[ended]) / (ended.sum() + 1))
        kernel = kernels.Matern(0.3 * np.sqrt(points.shape[1]), "fixed", nu=2.5)  # too few points to fit it
        process = GaussianProcessRegressor(kernel, alpha=0.05).fit(points, targets)

        rng, shape = np.random.default_rng([self.seed, len(trials)]), (_CANDIDATES, points.shape[1])
        nearby = points[targets.argmin()] + rng.normal(0, 0.2, shape)
        candidates = np.clip(np.vstack([rng.random(shape), nearby]), 0, 1 - 1e-9)
        mean, stddev = process.predict(candidates, return_std=True)
        proposals = (self.values_at(candidates[at].tolist()) for at in np.argsort(mean - self.beta * stddev))
        return next((values for values in proposals if not self.has_tried(values)), None)

    def score_trial(self, trial: Trial) -> None:
        super().score_trial(trial)
        if trial.metrics.exists(KEPT):
            trial.score = float(trial.metrics.get_history(KEPT)[-1].mean())

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        self.heard[tuner_id] = time.monotonic()
        trial = super().create_trial(tuner_id)
        trial.metrics = type(trial.metrics)()  # a trial that was cut off starts again
        return trial

    @keras_tuner.synchronized
    def get_trial(self, trial_id: str) -> Trial:
        """Workers call this as their heartbeat."""
        for tuner_id, trial in self.ongoing_trials.items():
            if trial.trial_id == trial_id:
                self.heard[tuner_id] = time.monotonic()
        return super().get_trial(trial_id)

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        if self.trials[trial.trial_id] not in self.ongoing_trials.values():
            return  # from a worker that was given up for lost
        trial.hyperparameters = self.trials[trial.trial_id].hyperparameters  # they lose digits on the wire
        super().end_trial(trial)
        self.save()
        ended = self.trials[trial.trial_id]
        outcome = f"{self.objective.name} {ended.score:.4f}" if ended.status == TrialStatus.COMPLETED else "failed"
        total = f"/{self.max_trials}" if self.max_trials else ""
        log.info(f"Trial {int(ended.trial_id) + 1}{total} ({self.sources[ended.trial_id]}): {outcome}")

    @keras_tuner.synchronized
    def drop_silent_workers(self, patience: float) -> None:
        for tuner_id in [name for name in self.tuner_ids if time.monotonic() - self.heard[name] > patience]:
            log.info(f"Worker '{tuner_id}' was lost.")
            self.tuner_ids.remove(tuner_id)
            if trial := self.ongoing_trials.get(tuner_id):
                trial.status, trial.message = TrialStatus.FAILED, "worker lost"
                self.end_trial(trial)

    def save(self) -> None:
        if self._path is not None:
            ended = [trial for trial in self.trials.values() if trial.status != TrialStatus.RUNNING]
            state = {
                "trials": [
                    trial.get_state() | ({} if trial in ended else {"metrics": {"metrics": {}}})
                    for trial in self.trials.values()
                ],
                "sources": self.sources,
                "seconds": time.monotonic() - self._started,
                "seed_state": self.random_state,
            }
            write_json(self._path, state)

    def _restore(self, state: dict[str, Any]) -> None:
        self.sources, self.random_state = state["sources"], state["seed_state"]
        self._started -= state["seconds"]
        for trial in map(Trial.from_state, state["trials"]):
            self.take_back(trial, is_unfinished=trial.status == TrialStatus.RUNNING)
        finished = sum(trial.status != TrialStatus.RUNNING for trial in self.trials.values())
        log.info(f"Resuming the search after {finished} finished trials.")
