"""From a trained model and a split to held-out predictions and a policy."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator

import keras

from tfp_uq.data.cases import Cases, Split
from tfp_uq.familiarity import Familiarity
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.prediction import NotStochasticWarning, fit_familiarity, predict, set_familiarity
from tfp_uq.inference.probes import shifted_predictions
from tfp_uq.policy import Policy
from tfp_uq.policy.fitting import fit_policy
from tfp_uq.policy.goals import Goals
from tfp_uq.predictions import Predictions, sample_rows

_TRAINING_SAMPLE = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Assessment:
    familiarity: Familiarity
    parts: dict[str, Predictions]  # of the training part, a sample
    policy: Policy
    shifts: dict[str, Predictions]


def assess(
    model: keras.Model,
    split: Split,
    goals: Goals,
    draws: int,
    seed: int,
    frozen: FrozenFeatures | None = None,
    *,
    with_shifts: bool = True,
) -> Assessment:
    head = None if frozen is None else model.layers[-1]
    familiarity = fit_familiarity(model, split.train) if frozen is None else frozen.fit_familiarity(head, split.train)
    set_familiarity(model, familiarity)

    def run(images: object) -> Predictions:
        if frozen is not None and isinstance(images, Cases):
            return frozen.predict(head, images, draws, seed, familiarity)
        return predict(model, images, draws=draws, seed=seed)

    sampled = split._replace(train=split.train[sample_rows(len(split.train), _TRAINING_SAMPLE)])
    with knowing_it_may_be_plain():
        parts = {name: run(cases) for name, cases in sampled._asdict().items()}
        shifts = shifted_predictions(run, split.test) if with_shifts else {}
    policy = fit_policy(parts["validation"], parts["calibration"], parts["train"], goals)
    return Assessment(familiarity, parts, policy, shifts)


@contextlib.contextmanager
def knowing_it_may_be_plain() -> Iterator[None]:
    """For callers that say in their own output that a model has nothing stochastic."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotStochasticWarning)
        yield
