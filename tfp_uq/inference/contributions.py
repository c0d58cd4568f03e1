"""What the covariates tell, what the case itself tells, and what both do."""

from __future__ import annotations

import numpy as np
import scipy

from tfp_uq.data.cases import Cases
from tfp_uq.evaluation import metrics
from tfp_uq.inference.predictor import Predictor
from tfp_uq.io.threads import one_blas_thread
from tfp_uq.predictions import Predictions, sample_rows
from tfp_uq.tasks import Task

_MOST_CASES = 5000
_SCALES = (1.0, 3.0, 10.0)  # of the prior over what a block of features adds to a logit
_SHOWN = {"auc": "AUC", "accuracy": "accuracy", "mae": "mean absolute error", "nll": "NLL"}


def contributions(
    study: Predictor, reader: Predictor, training: Cases, validation: Cases, test: Cases
) -> dict[str, str]:
    """The report's sentence, if there are covariates. `reader` gives the features, and is one of the members."""
    rule, task = training.preprocessing, training.task
    if not rule.added:
        return {}
    parts = training[sample_rows(len(training), _MOST_CASES)], validation, test
    observed = list(map(reader.observe, parts))
    features = [each.features for each in observed]
    blocks = {"the columns alone": np.s_[-rule.added :], f"the {rule.noun} alone": np.s_[: -rule.added]}

    def fitted(inputs: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """The validation loss, and the test logits."""
        weights = _ridge(inputs[0], parts[0].labels, task)
        logits = [each @ weights[:-1] + weights[-1] for each in inputs[1:]]
        return float(task.link.likelihood(logits[0], validation.labels)[0].mean()), logits[1]

    logits = {}
    for name, block in blocks.items():
        mean, spread = features[0][:, block].mean(axis=0), np.sqrt(features[0][:, block].var(axis=0).sum()) or 1
        tried = [[scale * (each[:, block] - mean) / spread for each in features] for scale in _SCALES]
        losses, answers = zip(*map(fitted, tried), strict=True)
        logits[name] = answers[int(np.argmin(losses))][None]
    logits["both"] = study.observe(test).logits

    def scored(own: np.ndarray) -> str:
        scores = metrics(Predictions(own, columns={"label": test.table.label.to_numpy()}, task=task))
        return ", ".join(
            f"{title} {scores[key]:.3f}" for key, title in _SHOWN.items() if np.isfinite(scores.get(key, np.nan))
        )

    return {
        "Covariates": f"On the {len(test):,} test {rule.noun}s, the model is set beside last layers that are fitted "
        "to one part alone. "
        + " ".join(f"With {name}: {scored(own)}." for name, own in logits.items())
        + " If a column is known only after the diagnosis, it gives the label away, and no figure here holds in use."
    }


def _ridge(features: np.ndarray, labels: np.ndarray, task: Task) -> np.ndarray:
    """`[feature + 1, output]`: the likeliest weights under a standard normal prior, and then the free biases."""
    shape = (features.shape[1] + 1, len(task.names))
    factors, offsets = np.array(task.link.scaling(labels, shape[1]) or (1.0, 0.0))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = flat.reshape(shape)[:-1], flat.reshape(shape)[-1]
        losses, slopes = task.link.likelihood((features @ kernel.astype(np.float32) + bias) * factors + offsets, labels)
        slopes = slopes * factors
        gradient = np.vstack([features.T @ slopes.astype(np.float32) + kernel, slopes.sum(axis=0)])
        return losses.sum() + np.square(kernel).sum() / 2, gradient.ravel()

    with one_blas_thread():
        found = scipy.optimize.minimize(
            objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options={"maxiter": 200, "ftol": 1e-6}
        )
    weights = found.x.reshape(shape) * factors
    weights[-1] += offsets
    return weights
