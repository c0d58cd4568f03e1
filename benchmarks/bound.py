"""How often the default promise is false for a made-up population. It may be so in 5% of runs.

The first table is of the whole procedure: `Policy.fit` with every default. The second is the sharper test of one bound
alone, at a fixed cap: how often its upper limit lies under the true rate.
"""

import argparse

import numpy as np

import tfp_uq as uq
from benchmarks.populations import POPULATIONS, drawn, is_broken, predictions
from benchmarks.printing import print_table
from tfp_uq.policy.bounds import Tally, upper_limits

PATIENTS, CAPS = (100, 300, 1000), (3, 30)


def whole_promise(population, rng, patients, runs):
    policies = [
        uq.Policy.fit(drawn(population, rng, patients // 7, "v"), drawn(population, rng, patients, "c"))
        for _ in range(runs)
    ]
    certified = [policy for policy in policies if policy.threshold is not None]
    return f"{sum(is_broken(policy, population) for policy in certified) / runs:.1%} ({len(certified) / runs:.0%})"


def one_bound(draw, rng, patients, cap, runs):
    sizes, rates = draw(rng, 10**6)
    truth = np.average(rates, weights=np.minimum(sizes, cap))
    sizes, rates = draw(rng, (patients, runs))
    limits = upper_limits(Tally(rng.binomial(sizes, rates), sizes, np.ones(sizes.shape)), 0.95, cap)
    return f"{np.mean(limits < truth):.1%}"


def table(title, headings, cells):
    rows = ([name, *cells(draw, np.random.default_rng(0))] for name, draw in POPULATIONS.items())
    print_table([title, *headings], rows)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=200)


def main(given: argparse.Namespace) -> None:
    runs = given.runs

    def of_the_whole(draw, rng):
        population = predictions(draw, rng, 4000)
        return [whole_promise(population, rng, count, runs) for count in PATIENTS]

    table(f"False promises in {runs:,} runs (certified)", [f"{count:,} patients" for count in PATIENTS], of_the_whole)
    cells = [(count, cap) for count in (80, 200) for cap in CAPS]
    table(
        f"Limits under the truth in {10 * runs:,} runs",
        [f"{count} patients, cap {cap}" for count, cap in cells],
        lambda draw, rng: [one_bound(draw, rng, *cell, 10 * runs) for cell in cells],
    )
