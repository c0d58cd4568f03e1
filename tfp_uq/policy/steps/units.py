"""Pooling the images of a patient, a lesion or an examination into one prediction."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from tfp_uq.data.units import column_named, unit_numbers
from tfp_uq.errors import InputError, listing
from tfp_uq.formulas import Array
from tfp_uq.policy.recalibration import UNFAMILIAR_SHARE, are_unfamiliar, familiar_limit, fit_linear, fit_temperature
from tfp_uq.policy.step import Parts, Step
from tfp_uq.policy.steps.calibration import Temperature
from tfp_uq.predictions import IMAGES, Predictions
from tfp_uq.tasks import Task

if TYPE_CHECKING:
    from tfp_uq.policy.policy import Policy

_BY_CHANCE = 0.05
_CLUSTERING = (1e-4, 0.3)
_OF_ONE_IMAGE = ("file", "x", "y", "label", "digest")


@dataclasses.dataclass(frozen=True)
class Units(Step):
    """How a unit's images become one case.

    Attributes:
        pooling: `"mean"` of the images' probabilities, or those of the `"worst"` image.
        offsets: Added to the pooled logits, since the worst of several images overstates a risk.
        temperature, unfamiliar_above: Of single images.
        clustering: The correlation of the unfamiliar flag within a unit.
        pools_unfamiliar: Whether unfamiliar images count too, as in rules of format 2, which were certified so.
    """

    name = "units"
    column: str
    pooling: str = "mean"
    offsets: tuple[float, ...] | None = None
    temperature: float = 1.0
    unfamiliar_above: float | None = None
    clustering: float = _CLUSTERING[0]
    pools_unfamiliar: bool = False

    @classmethod
    def fit(cls, parts: Parts) -> Units | None:
        """With the pooling that gives validation units the lower NLL."""
        if (column := parts.goals.per) is None:
            return None
        validation, task = parts.validation.calibrated, parts.task
        for cases in (parts.validation, parts.calibration):
            if cases is not None:
                check_labels(cases.calibrated.columns, task, column)
        blank = cls(column, unfamiliar_above=familiar_limit(validation))
        if blank.unfamiliar_above is not None:
            flags = are_unfamiliar(validation, blank.unfamiliar_above)
            blank = dataclasses.replace(blank, clustering=_clustering(flags, unit_numbers(validation.columns, column)))
        if not Temperature.suits(task):  # a later step calibrates the units
            return blank
        blank, options = dataclasses.replace(blank, temperature=fit_temperature(validation, task)), []
        for pooling in ("mean", "worst") if task.knows_disease else ("mean",):
            pooled = dataclasses.replace(blank, pooling=pooling).prepare(validation, task)
            best = fit_linear(task.link.logits_of(pooled.probabilities)[None], pooled.labels, task)
            offsets = tuple(offset / best.weights[0] for offset in best.offsets)
            options.append((round(best.nll, 6), dataclasses.replace(blank, pooling=pooling, offsets=offsets)))
        return min(options, key=lambda option: option[0])[1]

    def prepare(self, raw: Predictions, task: Task) -> Predictions:
        """A row for each unit, in order of appearance. Its `unfamiliarity` is over 1 if it is to be referred."""
        if raw.unit is not None:
            return raw
        numbers, is_unfamiliar = unit_numbers(raw.columns, self.column), are_unfamiliar(raw, self.unfamiliar_above)
        sizes, flagged = np.bincount(numbers), np.bincount(numbers, is_unfamiliar)
        draws, order = (
            task.link.probabilities(raw.logits.astype(float) / self.temperature),
            np.argsort(numbers, kind="stable"),
        )
        pooled = np.empty((len(draws), len(sizes), draws.shape[-1]))
        for size in np.unique(sizes):
            rows = order[(sizes.cumsum() - sizes)[sizes == size, None] + np.arange(size)]
            pooled[:, sizes == size] = self.pooled(draws[:, rows], 1.0 - is_unfamiliar[rows], task)
        is_scored = self.unfamiliar_above is not None and "unfamiliarity" in raw.scores
        scores = {"unfamiliarity": flagged / self.unfamiliar_limits(sizes)} if is_scored else {}
        columns = pooled_columns(raw.columns, task, self.column)
        return dataclasses.replace(
            raw, logits=self.logits_of(pooled, task), columns=columns, scores=scores, unit=next(iter(columns))
        )

    def pooled(self, draws: Array, is_familiar: Array, task: Task, xp: Any = np) -> Array:
        """Probabilities `[draw, unit, class]`, from `[draw, unit, image, class]`. `is_familiar` is 1 or 0."""
        # A unit with no familiar image is referred, and still needs a likely class.
        says = is_familiar + 1 - xp.max(is_familiar, axis=1, keepdims=True)
        says = (xp.ones_like(says) if self.pools_unfamiliar else says)[..., None]
        if self.pooling == "mean":
            return xp.sum(draws * says, axis=2) / xp.sum(says, axis=1)
        worst = xp.argmax(xp.where(says > 0, task.severity(xp.mean(draws, axis=0), xp), -1.0), axis=1)
        return xp.take_along_axis(draws, worst[None, :, None], axis=2)[:, :, 0]

    def describe(self, policy: Policy) -> dict[str, str]:
        pooling = "takes its worst case's probabilities" if self.pooling == "worst" else "averages its cases"
        lines = {
            "Units": f"One decision is made for each '{self.column}', and each figure counts these units. A unit "
            f"{pooling}{', as validation cases chose' * bool(self.offsets)}. Its label is {policy.task.unit_label} of "
            "its cases' labels"
            f"{', finding by finding' * bool(policy.scaling)}."
        }
        if self.unfamiliar_above is not None:
            lines["Unfamiliar cases"] = (
                "A case is unfamiliar above the 98th percentile of validation cases"
                f"{'' if self.pools_unfamiliar else ', and then has no say in its unit'}. A unit is referred if more "
                "of its cases are unfamiliar than chance explains."
            )
        return lines

    def logits_of(self, pooled: Array, task: Task, xp: Any = np) -> Array:
        return task.link.logits_of(pooled, xp) + xp.array(self.offsets or 0.0, dtype=pooled.dtype)

    def unfamiliar_limits(self, sizes: np.ndarray) -> np.ndarray:
        """For units of these sizes, a half more than the most unfamiliar images that chance explains."""
        strength = 1 / self.clustering - 1
        shapes = UNFAMILIAR_SHARE * strength, (1 - UNFAMILIAR_SHARE) * strength
        distinct, which = np.unique(sizes, return_inverse=True)
        at_least = (_beta_binomial(np.arange(size, 0, -1), size, *shapes).cumsum() for size in distinct)
        by_chance = np.array([(tails > _BY_CHANCE).sum() for tails in at_least])[which]
        return by_chance.clip(max=np.maximum(sizes - 1, 0)) + 0.5


def shown_images(probabilities: np.ndarray, numbers: np.ndarray, task: Task) -> np.ndarray:
    """`[unit]`: the row of the one image that stands for each."""
    return pd.Series(task.severity(probabilities).max(axis=1)).groupby(numbers).idxmax().to_numpy()


def pooled_columns(columns: Mapping[str, Any], task: Task, name: str) -> dict[str, np.ndarray]:
    """The unit and its number of images, then what its images share. A value on which they differ is left empty."""
    numbers, column = unit_numbers(columns, name), column_named(columns, name, "")
    first = np.unique(numbers, return_index=True)[1]
    title = name if column == "patient" != name.casefold() else column
    pooled = {title: np.asarray(columns[column])[first], IMAGES: np.bincount(numbers)}
    for other in (other for other in columns if other not in (*pooled, *_OF_ONE_IMAGE)):
        values = np.asarray(columns[other])
        differs = np.bincount(numbers, values != values[first][numbers]) > 0
        pooled[other] = np.where(differs, "", values[first].astype(object)) if differs.any() else values[first]
    if "label" in columns:
        pooled["label"] = task.coding.column(task.unit_labels(task.coding.labels(columns["label"]), numbers)[0])
    if "digest" in columns:
        joined = pd.Series(np.asarray(columns["digest"])).groupby(numbers).agg(lambda each: " ".join(sorted(set(each))))
        pooled["digest"] = np.array([hashlib.sha256(text.encode()).hexdigest()[:16] for text in joined], object)
    return pooled


def check_labels(columns: Any, task: Task, name: str) -> None:
    numbers = unit_numbers(columns, name)
    conflicts = task.unit_labels(task.coding.labels(columns["label"]), numbers)[1][numbers]
    if conflicts.any():
        column = column_named(columns, name, "")
        units = pd.unique(np.asarray(columns[column])[conflicts])
        raise InputError(
            f"The cases of {len(units):,} units have labels of which none is the most severe ({column} "
            f"{listing(units, 20)}). Mend them, or say which is worse with --healthy-class or --grades."
        )


def _clustering(flags: np.ndarray, numbers: np.ndarray) -> float:
    """The correlation of two flags in one unit, by the method of moments."""
    sizes, excess = np.bincount(numbers), flags - flags.mean()
    products = np.square(np.bincount(numbers, excess)).sum() - np.square(excess).sum()
    pairs = (sizes * (sizes - 1)).sum() * flags.var()
    return float(np.clip(products / pairs if pairs else 0, *_CLUSTERING))


def _beta_binomial(events: np.ndarray, size: int, first: float, second: float) -> np.ndarray:
    """As `scipy.stats.betabinom.pmf`, whose import would be a tenth of the time that `policy` takes."""
    beta, others = scipy.special.betaln, size - events
    return np.exp(beta(events + first, others + second) - beta(first, second) - beta(events + 1, others + 1)) / (
        size + 1
    )
