"""Moving a last layer's weights to new cases, with what was believed of them before as the prior.

The new weights are `(1 + gain) * old + intercepts + change`. The first two terms recalibrate, as the updating of a
clinical prediction model does: a new site has its own mix of classes, and the old model is too sure there. The
change has the old posterior's covariance, widened, since the right weights for one site are not those for another.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from tfp_uq.io.threads import one_blas_thread
from tfp_uq.layers import curvature
from tfp_uq.layers.curvature import Block, Curvature, Gaussian
from tfp_uq.tasks import Task

_GAIN_STDDEV, _INTERCEPT_STDDEV = 0.5, 1.0
_NARROW = 0.125  # a prior that moves logits by this little changes hardly any decision
_DOUBLINGS = 10
_WORTH_WIDENING = 1e-3  # in the validation loss
_TEMPERATURES = (0.5, 4.0)
_VALIDATION_DRAWS = 32
_MOST_EXACT_WEIGHTS = 1024
_MOST_SPANNING = 2048
_CASES_AT_ONCE = 512


class Independent(NamedTuple):
    """A mean-field posterior, or what stands in for one."""

    mean: np.ndarray
    stddev: np.ndarray
    is_learned: bool = True

    def deviation(self, noise: np.ndarray) -> np.ndarray:
        return self.stddev * noise


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """One member's last layer, and what it reads in each of the new cases.

    Attributes:
        features: `[draw, case, feature]`, ending in a 1 if the layer `has_bias`. There are several draws only if
            something below the layer is random. The loss is their mean, or the new weights would magnify that noise.
        slopes, offsets: The logits are `features @ weights @ slopes + offsets`.
    """

    prior: Gaussian | Independent
    features: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    has_bias: bool

    @property
    def plain_width(self) -> float | None:
        """That of the prior, if the layer had no posterior to be it."""
        prior = self.prior
        return float(prior.stddev.mean()) if isinstance(prior, Independent) and not prior.is_learned else None

    def logits(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.features[:, rows] @ weights @ self.slopes + self.offsets


class Update(NamedTuple):
    """Each head's posterior, under the prior whose standard deviations are `widening` times the old."""

    posteriors: list[Gaussian]
    widening: float


def without_posterior(weights: np.ndarray, features: np.ndarray) -> Independent:
    """For a plain layer: one narrow width for all weights, which only the widening then gives a meaning."""
    length = np.sqrt(np.square(features).sum(axis=-1).mean())
    return Independent(weights, np.full(weights.shape, _NARROW / (length or 1)), is_learned=False)


def best_update(
    heads: Sequence[Head], training: Sequence[np.ndarray], validation: np.ndarray, labels: np.ndarray, task: Task
) -> Update:
    """Fit each head on its own `training` rows. The first doubles the prior's width while `validation` gains by it."""
    head, rows, start = heads[0], training[0], None
    narrowest = max(int(np.log2(_NARROW / _reach(head, rows))), 0)
    best, least = Update([], 0.0), np.inf
    for widening in (2.0**doublings for doublings in range(narrowest, narrowest + _DOUBLINGS + 1)):
        weights, start = most_probable(head, rows, labels, task, widening, start)
        posterior = posterior_at(head, weights, rows, labels, task, widening)
        loss = _predictive_loss(head, posterior, validation, labels, task)
        if loss < least - _WORTH_WIDENING:
            best, least = Update([posterior], widening), loss
        elif widening >= 8 * best.widening or loss > least + 20 * _WORTH_WIDENING:
            break
    for head, rows in zip(heads[1:], training[1:], strict=True):
        weights, _ = most_probable(head, rows, labels, task, best.widening)
        best.posteriors.append(posterior_at(head, weights, rows, labels, task, best.widening))
    return best


def most_probable(
    head: Head, rows: np.ndarray, labels: np.ndarray, task: Task, widening: float, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and where the search should start for a prior twice as wide."""
    old, draws = head.prior.mean, len(head.features)
    features, labels = np.concatenate(head.features[:, rows]), np.concatenate([labels[rows]] * draws)
    intercept_stddev = _INTERCEPT_STDDEV * head.has_bias

    # The search is over standard normal coordinates, in which the prior is a sphere however narrow it was.
    def weights_at(point: np.ndarray) -> np.ndarray:
        change = widening * head.prior.deviation(point[: old.size].reshape(old.shape))
        change[-1] += intercept_stddev * point[old.size : -1]
        return (1 + _GAIN_STDDEV * point[-1]) * old + change

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, errors = task.link.likelihood(features @ weights_at(point) @ head.slopes + head.offsets, labels)
        pull = features.T @ (errors @ head.slopes.T) / draws
        parts = (widening * head.prior.deviation(pull), intercept_stddev * pull[-1], _GAIN_STDDEV * np.vdot(pull, old))
        return losses.sum() / draws + point @ point / 2, np.concatenate([np.ravel(part) for part in parts]) + point

    start = np.zeros(old.size + old.shape[1] + 1) if start is None else start
    options = {"maxiter": 300, "ftol": 1e-7}
    with one_blas_thread():
        point = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return weights_at(point), np.concatenate([point[: old.size] / 2, point[old.size :]])


def posterior_at(
    head: Head, weights: np.ndarray, rows: np.ndarray, labels: np.ndarray, task: Task, widening: float
) -> Gaussian:
    """The Laplace approximation: the widened prior's precision plus the new cases' curvature.

    The gain and the intercepts count as known. A large layer keeps the sum as a Kronecker product.
    """
    prior, shape = head.prior, weights.shape

    def cases() -> Iterator[Block]:
        for some in np.array_split(rows, -(-len(rows) // _CASES_AT_ONCE)):
            for features, logits in zip(head.features[:, some], head.logits(weights, some), strict=True):
                hessians = task.link.curvature(logits, labels[some])
                yield features, head.slopes @ hessians @ head.slopes.T / len(head.features)

    def after(first: Block | None, blocks: Iterator[Block]) -> Iterator[Block]:
        if first is not None:
            yield first[0], first[1] / widening**2
        yield from blocks

    is_small = weights.size <= _MOST_EXACT_WEIGHTS
    floor, imagined = _as_cases(prior, is_small)
    if imagined is not None and imagined[0].shape[1] > shape[0]:  # it already ties every weight to every other
        total = curvature.full_curvature(after(imagined, map(_flattened, cases())), (weights.size, 1))
    elif imagined is None and len(rows) * len(head.features) < min(shape[0], _MOST_SPANNING):
        total = _within_span(list(cases()), shape[1])
    else:
        estimate = curvature.full_curvature if is_small else curvature.kronecker_curvature
        total = estimate(after(imagined, cases()), shape)
    return Gaussian(weights, total, floor / widening**2)


def _predictive_loss(head: Head, posterior: Gaussian, rows: np.ndarray, labels: np.ndarray, task: Task) -> float:
    """As a study will predict: with the mean over draws, at the best temperature.

    Under too wide a prior the most probable weights can still be good, while the draws around them are noise.
    """
    rng, features = np.random.default_rng(0), head.features[:, rows]
    changes = [posterior.deviation(rng.normal(size=posterior.mean.shape)) for _ in range(_VALIDATION_DRAWS // 2)]
    drawn = [posterior.mean + sign * change for change in changes for sign in (1, -1)]
    units = np.concatenate([features[at % len(features)] @ weights for at, weights in enumerate(drawn)])
    logits, truths = units @ head.slopes + head.offsets, np.concatenate([labels[rows]] * len(drawn))

    def loss(temperature: float) -> float:
        losses = task.link.likelihood(task.link.tempered(logits, temperature), truths)[0].reshape(len(drawn), -1)
        return -special.logsumexp(-losses, axis=0, b=1 / len(drawn)).mean()

    return optimize.minimize_scalar(loss, bounds=_TEMPERATURES, method="bounded", options={"xatol": 0.02}).fun


def _reach(head: Head, rows: np.ndarray) -> float:
    """About how far a draw from the prior moves a logit."""
    moved = head.features[0, rows] @ head.prior.deviation(np.random.default_rng(0).normal(size=head.prior.mean.shape))
    return max(float(np.sqrt(np.square(moved).mean())), 1e-12)


def _as_cases(prior: Gaussian | Independent, is_small: bool) -> tuple[float, Block | None]:
    """A prior's precision as one number for all directions, and imagined cases whose curvature is the rest."""
    if isinstance(prior, Gaussian):
        known = prior.curvature
        above = (known.values - known.rest).clip(0)
        hessians = np.einsum("ud,rd,vd->ruv", known.columns, above, known.columns)
        return prior.prior_precision + float(known.rest.mean()), (known.rows.T, hessians)
    if not is_small:
        return 1 / float(np.square(prior.stddev).mean()), None
    precision = prior.stddev**-2.0
    floor = float(precision.min())
    return floor, (np.eye(len(precision)), (precision - floor)[:, :, None] * np.eye(precision.shape[1]))


def _within_span(blocks: list[Block], units: int) -> Curvature:
    """Fewer cases than features curve the loss in only that many directions, which is quicker and smaller."""
    basis = np.linalg.qr(np.concatenate([features for features, _ in blocks]).T)[0]
    within = curvature.kronecker_curvature(
        ((features @ basis, own) for features, own in blocks), (basis.shape[1], units)
    )
    return within._replace(rows=basis @ within.rows)


def _flattened(block: Block) -> Block:
    """The same curvature, with all the weights as one column."""
    values, vectors = np.linalg.eigh(block[1])
    return np.einsum("cf,cud->cdfu", block[0], vectors).reshape(values.size, -1), values.clip(0).reshape(-1, 1, 1)
