"""How often `monitor` raises the alarm: for a study's own unseen patients, and for another site's.

python benchmarks/drift.py STUDY [ELSEWHERE.csv] [--patients 50]

ELSEWHERE.csv holds the study's predictions for the other site, with a patient column, as `predict` writes them.
"""

import argparse
import collections
import dataclasses
from pathlib import Path

import numpy as np

import tfp_uq as uq
from tfp_uq import Study
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.decisions import Decisions
from tfp_uq.drift.comparing import DEFAULT_RATE, compare
from tfp_uq.drift.log import read_log
from tfp_uq.drift.result import conclude
from tfp_uq.predictions import Predictions, concatenated, patient_numbers

SAMPLES = 200


def bare(predictions: Predictions) -> Predictions:
    """The mean of the draws, with only patients and labels."""
    columns = {name: values for name, values in predictions.columns.items() if name in ("patient", "label")}
    return dataclasses.replace(predictions, logits=np.log(predictions.probabilities + 1e-12)[None], columns=columns)


def some_patients(cases: Decisions, count: int, rng: np.random.Generator) -> np.ndarray:
    numbers = patient_numbers(cases.calibrated)
    return np.isin(numbers, rng.permutation(numbers.max() + 1)[:count])


def unnamed(cases: Decisions) -> Decisions:
    return dataclasses.replace(cases, calibrated=cases.calibrated.with_columns(patient=None))


def day_by_day(cases: Decisions, rng: np.random.Generator) -> np.ndarray:
    numbers = patient_numbers(cases.calibrated)
    return np.datetime64("2025-01-01") + rng.permutation(numbers.max() + 1)[numbers]


def measure(title: str, draw, rng: np.random.Generator) -> None:
    """`draw` gives a reference and new images."""
    alarms, causes = np.zeros(3), collections.Counter()
    for _ in range(SAMPLES):
        reference, new = draw()
        found = conclude(compare(reference, new), DEFAULT_RATE, new.class_names)
        others = (compare(reference, unnamed(new)), compare(reference, new, day_by_day(new, rng)))
        alarms += [found.drift, *(other.p_value <= DEFAULT_RATE for other in others)]
        causes.update([found.cause] if found.drift else [])
    told = ", ".join(f"{cause} {count}" for cause, count in causes.most_common())
    print(f"| {title} |", " | ".join(f"{count / SAMPLES:.1%}" for count in alarms), f"| {told} |", flush=True)


def main(path: Path, elsewhere: Path | None, patients: int) -> None:
    study, rng = Study.load(path), np.random.default_rng(0)
    policy = study.policy
    rule = uq.Policy(policy.class_names, policy.roles, 1.0, policy.operating_point)

    def decided(*parts: str) -> Decisions:
        return rule.apply(concatenated([bare(policy.apply(study.predictions(part)).calibrated) for part in parts]))

    is_cross_fitted = study.record.folds > 1
    reference, test = decided("validation", "test" if is_cross_fitted else "calibration"), decided("test")
    unseen = patient_numbers(test.calibrated).max() + 1
    few = min(patients, unseen // 2)

    def at_home(count: int) -> tuple[Decisions, Decisions]:
        """Test patients, who are never in the reference that they are compared with."""
        chosen = some_patients(test, count, rng)
        if not is_cross_fitted:
            return reference, test[chosen]
        return reference[np.r_[np.ones(len(reference) - len(test), bool), ~chosen]], test[chosen]

    held_out = reference if is_cross_fitted else decided("validation", "calibration", "test")

    def resplit() -> tuple[Decisions, Decisions]:
        chosen = some_patients(held_out, (patient_numbers(held_out.calibrated).max() + 1) // 2, rng)
        return held_out[~chosen], held_out[chosen]

    def other_mix() -> tuple[Decisions, Decisions]:
        known, new = resplit()
        commonest = np.bincount(held_out.labels).argmax()
        return known, new[(new.labels != commonest) | (rng.random(len(new)) < 0.1)]

    print(f"| Alarms in {SAMPLES} samples | Patients named | Not named | A patient a day | Cause told |")
    print("|---" * 5 + "|")
    measure(f"{few} of the {unseen} test patients", lambda: at_home(few), rng)
    measure("One test patient", lambda: at_home(1), rng)
    measure("A random half of the held-out patients, against the rest", resplit, rng)
    measure("The same, keeping a tenth of the commonest class", other_mix, rng)
    if elsewhere is not None:
        away = rule.apply(bare(read_log(elsewhere, study.class_names, Columns()).calibrated))
        for count in (10, 20, patients):
            measure(f"{count} patients elsewhere", lambda n=count: (reference, away[some_patients(away, n, rng)]), rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="STUDY")
    parser.add_argument("elsewhere", type=Path, nargs="?")
    parser.add_argument("--patients", type=int, default=50)
    main(**vars(parser.parse_args()))
