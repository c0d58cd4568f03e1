"""What is measured of one class for each case."""

import numpy as np
import pandas as pd
import scipy

from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputError
from tfp_uq.evaluation.measures import Measure, Sample
from tfp_uq.evaluation.table import METRICS
from tfp_uq.predictions import Predictions
from tfp_uq.tasks.task import Task

_WORKING = 0.7  # an accuracy that a model which merely is poor does not reach in another order


class Metrics:
    calibration = "top-label, equal-width bins"
    logged: tuple[str, ...] = ("accuracy", "auc", "nll", "brier", "ece", "augrc")  # after each epoch
    on_a_card: tuple[str, ...] = ("accuracy", "auc", "ece", "kept", "kept_error")  # of an export

    def __init__(self, task: Task) -> None:
        self.task = task

    def measures(self, sample: Sample) -> dict[str, Measure | None]:
        return {name: metric.measure(sample) for name, metric in METRICS.items()}

    def of_one_label(self, sample: Sample, at: int) -> dict[str, Measure]:
        raise InputError("These cases have one class each. `by_group(results, 'label')` gives figures by class.")

    def claims(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What calibration is judged on: each claim's case, its probability, and whether it came true."""
        return np.arange(len(labels)), probabilities.max(axis=1), probabilities.argmax(axis=1) == labels

    def confusion(self, cases: Decisions) -> pd.DataFrame:
        names = list(cases.class_names)
        counts = np.bincount(cases.labels * len(names) + cases.prediction, minlength=len(names) ** 2)
        return pd.DataFrame(
            counts.reshape(len(names), -1), pd.Index(names, name="true"), pd.Index(names, name="decided")
        )

    def swapped(self, validation: Predictions) -> str | None:
        """What to say if the model's outputs fit the labels far better in another order."""
        names, labels, answers = validation.class_names, validation.labels, validation.probabilities.argmax(axis=1)
        counts = np.zeros((len(names), len(names)))
        np.add.at(counts, (answers, labels), 1)
        order = scipy.optimize.linear_sum_assignment(counts + 0.5 * np.eye(len(names)), maximize=True)[1]
        now, reordered = answers == labels, order[answers] == labels
        gained, lost = int((reordered & ~now).sum()), int((now & ~reordered).sum())
        if (
            len(set(answers)) < 2
            or reordered.mean() < _WORKING
            or gained < 2 * lost
            or scipy.stats.binom.cdf(lost, gained + lost, 0.5) > 0.01
        ):
            return None
        return (
            f"The class order looks wrong. The model is right in {now.mean():.0%} of validation cases, and would be in "
            f"{reordered.mean():.0%} with `--classes {','.join(names[at] for at in order)}`."
        )
