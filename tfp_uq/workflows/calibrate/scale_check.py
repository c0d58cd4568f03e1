"""Whether a trained model fits the labels far better with its pixels on another scale."""

from __future__ import annotations

import numpy as np
import scipy.stats

from tfp_uq.data.cases import Cases
from tfp_uq.errors import InputError
from tfp_uq.inference.predictor import Predictor
from tfp_uq.models.scales import PIXELS, Scale, scale_named
from tfp_uq.predictions import sample_rows

_SAMPLE = 100
_OF_LUCK = 0.7
_CHANCE = 0.01 / (len(PIXELS) - 1)  # of blaming a scale that is as good as any


def check_scale(predictor: Predictor, validation: Cases, stated: str, is_grey: bool) -> None:
    cases = validation[sample_rows(len(validation), _SAMPLE)]
    images, task = cases.images(), cases.task

    def decided(name: str) -> np.ndarray:
        disguised = _disguised(images, scale_named(name), scale_named(stated))
        return task.decide(predictor.predict_read(disguised).with_task(task).probabilities)

    def errors_of(answers: np.ndarray) -> np.ndarray:
        """Whether each is wrong or, of a number, how far off."""
        return (task.wrong if task.counts_errors else task.figures)(answers, cases.labels)

    def standing(errors: np.ndarray) -> str:
        return f"right in {np.mean(errors == 0):.0%} of" if task.counts_errors else f"{errors.mean():.3g} off in"

    def by_luck(answers: np.ndarray) -> float:
        return errors_of(np.random.default_rng(0).permutation(answers)).sum()

    errors = errors_of(own := decided(stated))
    # Answers that are far worse than luck are those of classes in another order, which is named later.
    if 0.5 ** np.count_nonzero(errors) > _CHANCE or _OF_LUCK * errors.sum() > by_luck(own):
        return
    others = {name: decided(name) for name in PIXELS if name != stated and not (is_grey and name in ("caffe", "torch"))}
    name = min(others, key=lambda name: errors_of(others[name]).sum())
    fewer = errors_of(others[name])
    gained, lost = int((fewer < errors).sum()), int((fewer > errors).sum())
    # A scale that blanks the images gives the commonest class, which can be right more often and tell nothing apart.
    if scipy.stats.binom.cdf(lost, gained + lost, 0.5) <= _CHANCE and fewer.sum() < _OF_LUCK * by_luck(others[name]):
        raise InputError(
            f"The scale of the pixels looks wrong. As '{stated}' the model is {standing(errors)} "
            f"validation cases, and would be {standing(fewer)} them with `--pixels {name}`."
        )


def _disguised(images: np.ndarray, wanted: Scale, stated: Scale) -> np.ndarray:
    """Pixels that the stated scale turns into what the wanted one would give."""
    values = (images[..., :: -1 if wanted.is_bgr else 1] - np.array(wanted.mean)) / wanted.stddev
    return (values * stated.stddev + stated.mean)[..., :: -1 if stated.is_bgr else 1].astype(np.float32)
