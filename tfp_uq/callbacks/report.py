"""The report at the end of a user's own `fit`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_uq.callbacks.metrics import PosteriorTrace, StopsOnDivergence, UncertaintyMetrics, labelled
from tfp_uq.data.cases import Split, counts_of
from tfp_uq.data.overlap import kept_apart
from tfp_uq.errors import InputError
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import gallery_maps, posterior_summaries, shifted_predictions
from tfp_uq.inference.sampler import DEFAULT_DRAWS
from tfp_uq.inputs.feeding import as_model_input
from tfp_uq.io.storage import PathLike
from tfp_uq.layers import BayesianLayer
from tfp_uq.layers.randomness import find_layers
from tfp_uq.policy import Policy
from tfp_uq.policy.goals import TARGETS, goals_from
from tfp_uq.report import Report
from tfp_uq.report.background import Background
from tfp_uq.report.folder import check_folder
from tfp_uq.report.privacy import Shown
from tfp_uq.report.writing import FILES, compose, subgroup_columns
from tfp_uq.structure.ending import fit_for
from tfp_uq.study.describing import general_facts, versions
from tfp_uq.study.record import FITTED, ModelAccount
from tfp_uq.workflows.making import make_study
from tfp_uq.workflows.planning import check_plan
from tfp_uq.workflows.report import report_test_part


class UncertaintyReport(StopsOnDivergence):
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
        self._cases = labelled(cases.test if isinstance(cases, Split) else cases, class_names)
        if self._cases.cases is not None and self._cases.cases.preprocessing.covariates:
            raise InputError("Only `train` and `tune` give a model covariates. Load the cases without them.")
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
        account = ModelAccount(FITTED, {"model": model.name}, facts, history=self._history, trace=self._trace.records)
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
        given, cases = self._cases, self._cases.cases
        model = fit_for(self.model, given.task.link)
        predictor = Predictor(model, self.draws, self.seed, task=given.task)
        predictions = predictor.predict(given)
        self.policy = Policy.of(predictions.task.under(self._goals))
        background = Background(
            "held-out",
            facts=account.facts | {"Versions": versions()},
            history=account.history,
            trace=account.trace,
            posteriors=posterior_summaries(model),
        )
        if cases is not None:
            background = dataclasses.replace(
                background,
                facts=account.facts | general_facts(cases, len(predictions.logits), self.seed),
                noun=cases.preprocessing.noun,
                flow={"reported": counts_of(cases)},
                audit=dataclasses.asdict(cases.audit),
                warnings=cases.audit.warnings,
                shifts=shifted_predictions(predictor, cases),
            )
        # A hand-built model's images may be on any scale.
        low, high = (0.0, 255.0) if cases is not None else (float(given.array.min()), float(given.array.max()))

        def pixels(rows: np.ndarray) -> np.ndarray:
            return as_model_input(model, given.read(rows))

        if pixels(np.arange(1)).ndim == 4:
            background = dataclasses.replace(
                background,
                images=lambda rows: (pixels(rows) - low) * (255 / (high - low or 1)),
                maps=lambda rows, classes: gallery_maps(
                    model, pixels(rows), classes, self.draws, self.seed, given.task
                ),
            )
        decisions = self.policy.apply(predictions)
        self.report = compose(predictions, decisions, self.policy, background, self.out, self.subgroups, self._shown)


def _fellow_callbacks() -> list[keras.callbacks.Callback]:
    """Keras tells a callback nothing of the others, but their list is its caller."""
    callers = (call.frame.f_locals.get("self") for call in inspect.stack(context=0))
    return next((caller.callbacks for caller in callers if isinstance(caller, keras.callbacks.CallbackList)), [])
