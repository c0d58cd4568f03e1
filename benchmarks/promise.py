"""How often a certified rule breaks its promise, on the out-of-fold predictions of cross-fitted studies.

All the out-of-fold patients are taken as the population, whose risks are then known. Each run draws from it, with
replacement, as many patients as the study had for making choices and for certifying.
"""

import argparse
import warnings

import numpy as np

import tfp_uq as uq
from benchmarks.populations import drawn, is_broken
from benchmarks.printing import print_table
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.policy import fit_policy, prepared


def measure(study, count, rng):
    policy = study.policy
    raw = prepared(policy, study.predictions("calibration"))
    patients = Evidence.of(uq.Policy(raw.class_names).apply(raw))
    raw = patients.cases.calibrated
    columns = {"label": raw.columns["label"], "held_out_by": raw.columns["held_out_by"], "patient": patients.patients}
    pool = uq.Predictions(raw.logits, raw.class_names, columns, raw.scores)[np.argsort(patients.patients)]
    sizes = Evidence.of(policy.apply(study.predictions("validation"))).count, patients.count
    flag = [step for step in policy.steps if step.name == "unfamiliar" and policy.units]  # of units, it is fixed

    runs = []
    for _ in range(count):
        parts = (drawn(pool, rng, size, name) for size, name in zip(sizes, "vc", strict=True))
        fitted = fit_policy(*parts, None, policy.goals.updated(per=None), flag)
        is_certified = fitted.threshold is not None
        runs.append([is_certified, 1 - fitted.apply(pool).refer.mean(), is_certified and is_broken(fitted, pool)])
    certified, kept, broken = np.transpose(runs)
    return [f"{patients.count:,}", *(f"{share:.1%}" for share in (certified.mean(), np.median(kept), broken.mean()))]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--runs", type=int, default=200)


def main(given: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    studies = map(uq.Study.load, given.studies)
    print_table(
        ["Study", "Patients", "Certified", "Median kept", "False promises"],
        ([study.path.name, *measure(study, given.runs, np.random.default_rng(0))] for study in studies),
    )
