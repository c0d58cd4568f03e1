"""Made-up patients, for testing a promise. Each population gives the sizes and the error rates of some patients."""

import numpy as np
from scipy import optimize, special, stats

import tfp_uq as uq

ERROR = 0.05  # over all cases
CLASSES, PREVALENCE = ("normal", "common", "rare"), (0.6, 0.36, 0.04)


def usual_sizes(rng, shape, spread=0.8):
    return np.ceil(rng.lognormal(2.5, spread, shape)).astype(int)


def independent(rng, shape):
    return np.ones(shape, int), np.full(shape, ERROR)


def logit_effects(effect):
    grid = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    centre = optimize.brentq(lambda mean: special.expit(mean + effect * grid).mean() - ERROR, -20, 0)
    return lambda rng, shape: (usual_sizes(rng, shape), special.expit(centre + effect * rng.normal(size=shape)))


def a_few_bad(share, their_error, times_larger=1, spread=0.8):
    of_cases = share * times_larger / (share * times_larger + 1 - share)
    others_error = max((ERROR - of_cases * their_error) / (1 - of_cases), 0)

    def draw(rng, shape):
        is_bad = rng.random(shape) < share
        sizes = usual_sizes(rng, shape, spread) * np.where(is_bad, times_larger, 1)
        return sizes, np.where(is_bad, their_error, others_error)

    return draw


def error_rising_with_size(slope):
    grid = usual_sizes(np.random.default_rng(0), 10**6)

    def rates(sizes, centre):
        return special.expit(centre + slope * np.log(sizes))

    centre = optimize.brentq(lambda centre: np.average(rates(grid, centre), weights=grid) - ERROR, -30, 0)
    return lambda rng, shape: (sizes := usual_sizes(rng, shape), rates(sizes, centre))


POPULATIONS = {
    "One image for each patient": independent,
    **{f"Patient effects of {effect} on the logit": logit_effects(effect) for effect in (0.5, 1.5, 2.5)},
    "5% of patients have 82% error": a_few_bad(0.05, 0.82),
    "5% of patients, all of one size, are wholly wrong": a_few_bad(0.05, 1.0, spread=0),
    "2% of patients are wholly wrong": a_few_bad(0.02, 1.0),
    "The odds of error rise with a patient's size": error_rising_with_size(1.0),
    "5% of patients are ten times as large, with 12% error": a_few_bad(0.05, 0.12, 10),
    "2% of patients are ten times as large, with 25% error": a_few_bad(0.02, 0.25, 10),
    "3% of patients are three times as large, with 50% error": a_few_bad(0.03, 0.5, 3),
}


def predictions(population, rng, patients):
    """Errors are commoner among doubtful cases, but a patient with a high rate is wrong however sure the model is.

    Keeping every case breaks each limit, so that every limit is at stake somewhere along the thresholds.
    """
    sizes, rates = population(rng, patients)
    owners = np.repeat(np.arange(patients), sizes)
    labels, doubt, own = rng.choice(3, len(owners), p=PREVALENCE), rng.random(len(owners)), rates[owners]
    is_wrong = rng.random(len(owners)) < np.where(own > 0.1, own, own * 2 * doubt) + 0.3 * doubt**4
    answers = np.where(is_wrong, labels == 0, labels)  # a disease is cleared, and a normal case is a false alarm
    probabilities = np.where(np.eye(3)[answers], 1 - doubt[:, None] / 2.1, doubt[:, None] / 4.2)
    return uq.Predictions.from_probabilities(probabilities, labels, patients=owners, class_names=CLASSES)


def capped_rate(events, among, patients, cap):
    """Each patient's share of events, weighted by their number of cases up to `cap`."""
    harmed, sizes = np.bincount(patients, events & among), np.bincount(patients, among)
    return np.average(harmed / np.maximum(sizes, 1), weights=np.minimum(sizes, cap) + 1e-12)


def is_broken(policy, population):
    """Whether any part of the promise, as it is stated, is false for this whole population."""
    decided, patients = policy.apply(population), population.columns["patient"]
    kept, healthy, labels = ~decided.refer, policy.task.roles.healthy, decided.labels
    is_harmed = kept & (np.isin(decided.prediction, healthy) if healthy else decided.prediction != labels)
    rates = [capped_rate(decided.prediction != labels, kept, patients, policy.referral.cap)]
    diseases = (at for at in range(len(policy.class_names)) if at not in healthy)
    rates += [capped_rate(is_harmed, labels == at, patients, policy.referral.cap) for at in diseases]
    return any(rate > bound.limit for rate, bound in zip(rates, policy.bounds, strict=True))


def drawn(population, rng, count, name):
    """So many of its patients, with replacement."""
    sizes = np.bincount(population.columns["patient"])
    chosen = rng.integers(len(sizes), size=count)
    rows = np.concatenate(
        [np.arange(sizes[at]) + start for at, start in zip(chosen, (sizes.cumsum() - sizes)[chosen], strict=True)]
    )
    return population[rows].with_columns(patient=np.repeat([f"{name}{at}" for at in range(count)], sizes[chosen]))
