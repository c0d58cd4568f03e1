"""What is measured of a predicted number."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from tfp_uq.errors import InputError
from tfp_uq.evaluation.measures import Mean, Measure, Sample
from tfp_uq.evaluation.table import METRICS
from tfp_uq.predictions import Predictions
from tfp_uq.tasks.classes.metrics import Metrics
from tfp_uq.tasks.measurement.agreement import is_covered


class MeasurementMetrics(Metrics):
    logged = ("mae", "nll")
    on_a_card = ("mae", "bias", "interval_coverage", "interval_width", "kept")

    def measures(self, sample: Sample) -> dict[str, Measure | None]:
        cases, link = sample.cases, self.task.link
        errors = cases.prediction - cases.labels

        def mean(values: np.ndarray, **options: object) -> Measure:
            """No number is the worst possible, so the imagined patient is as extreme as any case that was seen."""
            return Mean(sample, values, most=values.max(), least=values.min(), **options)  # type: ignore[arg-type]

        measures: dict[str, Measure | None] = {
            "mae": mean(np.abs(errors)),
            "rmse": mean(np.square(errors), then=np.sqrt),
            "bias": mean(errors),
            "nll": mean(link.likelihood(link.logits_of(cases.probabilities), cases.labels)[0]),
        }
        if cases.interval is not None:
            measures["interval_coverage"] = Mean(sample, is_covered(cases))
            measures["interval_width"] = mean(np.diff(cases.interval)[:, 0])
        shared = ["kept", *["kept_error", "within_tolerance"] * cases.task.counts_errors, "unfamiliar"]
        return measures | {name: METRICS[name].measure(sample) for name in shared}

    def _of_classes(self, *_: object) -> NoReturn:
        raise InputError("That is for classes. For a measurement, see `metrics`, `by_group` and `plots`.")

    of_one_label = claims = confusion = _of_classes  # type: ignore[assignment]

    def swapped(self, validation: Predictions) -> None:
        return None
