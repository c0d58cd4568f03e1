"""How often a certified rule breaks its promise, on the out-of-fold predictions of cross-fitted studies.

python benchmarks/promise.py STUDY...

All the out-of-fold patients are taken as the population, whose risks are then known. Each run draws from it, with
replacement, as many patients as the study had for making choices and for certifying.
"""

import sys
import warnings

import numpy as np
from populations import drawn, is_broken

import tfp_uq as uq
from tfp_uq.policy.certifier import Evidence
from tfp_uq.policy.policy import fit_policy, prepared

RUNS = 200


def measure(study, rng):
    policy = study.policy
    raw = prepared(policy, study.predictions("calibration"))
    patients = Evidence.of(uq.Policy(raw.class_names).apply(raw))
    raw = patients.cases.calibrated
    columns = {"label": raw.columns["label"], "held_out_by": raw.columns["held_out_by"], "patient": patients.patients}
    pool = uq.Predictions(raw.logits, raw.class_names, columns, raw.scores)[np.argsort(patients.patients)]
    sizes = Evidence.of(policy.apply(study.predictions("validation"))).count, patients.count
    flag = [step for step in policy.steps if step.name == "unfamiliar" and policy.units]  # of units, it is fixed

    runs = []
    for _ in range(RUNS):
        parts = (drawn(pool, rng, size, name) for size, name in zip(sizes, "vc", strict=True))
        fitted = fit_policy(*parts, None, policy.goals.updated(per=None), flag)
        is_certified = fitted.threshold is not None
        runs.append([is_certified, 1 - fitted.apply(pool).refer.mean(), is_certified and is_broken(fitted, pool)])
    certified, kept, broken = np.transpose(runs)
    return [f"{patients.count:,}", *(f"{share:.1%}" for share in (certified.mean(), np.median(kept), broken.mean()))]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Study | Patients | Certified | Median kept | False promises |\n" + "|---" * 5 + "|")
    for path in sys.argv[1:]:
        study = uq.Study.load(path)
        print(f"| {study.path.name} |", " | ".join(measure(study, np.random.default_rng(0))), "|", flush=True)
