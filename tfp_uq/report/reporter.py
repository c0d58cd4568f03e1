"""What a report and a worklist ask of a task. Each task has a subclass in its own folder."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions
from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.plots.probabilities import Risks
    from tfp_uq.report.shares import Rows
    from tfp_uq.report.statistics import Statistics


class Reporter(abc.ABC):
    """A block is a paragraph, a `Table`, a `Planned` figure, or None for nothing.

    Attributes:
        headline: The metrics by which subgroups are compared. The first also judges changed inputs.
        meanings: What must be said wherever its metrics are compared.
        legend: What a gallery's `captions` mean.
    """

    headline: ClassVar[tuple[str, ...]]
    meanings: ClassVar[str] = ""
    legend: ClassVar[str] = ""
    has_slide_maps: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def counts_errors(self) -> bool:
        """Whether an answer is right or wrong. If not, a report has no curve of errors against referral."""
        return True

    @abc.abstractmethod
    def sentences(
        self, cases: Decisions, statistics: Statistics, policy: Policy, figure: Callable[..., str], of: str
    ) -> list[str]:
        """The summary. `figure` words a metric with its interval, and `of` the cases."""

    def cautions(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[str]:
        return []

    @abc.abstractmethod
    def performance(self, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        """That section's blocks. `shares.table` makes one of `statistics.shares`."""

    def calibration(self, raw: Predictions, cases: Decisions, statistics: Statistics, policy: Policy) -> list[Any]:
        return []

    def numbers(self, raw: Predictions, cases: Decisions) -> dict[str, Any]:
        """Its own entries of `metrics.json`. Its other methods find them as `statistics.own`."""
        return {}

    def shares(self, cases: Decisions) -> Rows:
        """What to count for each class or range, in the reported cases and in those that certified the rule."""
        return {}

    def of_each_case(self, cases: Decisions) -> dict[str, np.ndarray]:
        """The metrics that are plain means, before averaging. A subclass puts its own first. NaN does not count."""
        found = {} if cases.refer is None else {"kept": ~cases.refer}
        if cases.refer is not None and self.counts_errors:
            found["kept_error"] = np.where(cases.refer, np.nan, cases.wrong)
        return found | ({} if cases.unfamiliar is None else {"unfamiliar": cases.unfamiliar})

    def stated_risks(self, cases: Decisions) -> Risks:
        return {}

    @abc.abstractmethod
    def captions(self, cases: Decisions) -> list[str]:
        """For each case, three short lines to stand under its picture."""

    def kinds(self, cases: Decisions) -> dict[str, np.ndarray]:
        """Which cases a plot gives each colour."""
        return {"Cases": np.ones(len(cases), bool)}

    @abc.abstractmethod
    def describe_task(self) -> str:
        """A paper's sentence on what was asked."""

    def methods(self, policy: Policy) -> list[str]:
        """What a paper should say of how a fitted policy calibrates and decides, before any referral."""
        return []

    @property
    def verdicts(self) -> tuple[str, str]:
        """What the thousand dots call a right and a wrong answer, where no disease is known."""
        return "decided rightly", "decided wrongly"

    def dots(self) -> str:
        """What the caption of the thousand dots adds."""
        return ""

    @abc.abstractmethod
    def urgency(self, table: pd.DataFrame) -> np.ndarray:
        """For each row of a predictions table. A worklist shows the highest first."""

    @property
    @abc.abstractmethod
    def order(self) -> str:
        """The end of "The rest are ordered"."""

    @abc.abstractmethod
    def card(self, row: Mapping[str, Any], urgency: float) -> dict[str, str]:
        """What a worklist says of a row of the predictions table."""
