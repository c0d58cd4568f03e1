"""How often `monitor` raises the alarm: for a study's own unseen patients, and for another site's."""

import argparse
import collections
import dataclasses
from pathlib import Path

import numpy as np

import tfp_uq as uq
from benchmarks.printing import print_table
from tfp_uq.data.sheets.columns import Columns
from tfp_uq.decisions import Decisions
from tfp_uq.drift.comparing import DEFAULT_RATE, compare
from tfp_uq.drift.log import read_log
from tfp_uq.drift.result import conclude
from tfp_uq.policy.policy import for_lone_images
from tfp_uq.predictions import Predictions, concatenated, patient_numbers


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


def measure(draw, samples: int, rng: np.random.Generator) -> list[str]:
    """`draw` gives a reference and new images."""
    alarms, causes = np.zeros(3), collections.Counter()
    for _ in range(samples):
        reference, new = draw()
        found = conclude(compare(reference, new), DEFAULT_RATE, new.class_names)
        others = (compare(reference, unnamed(new)), compare(reference, new, day_by_day(new, rng)))
        alarms += [found.drift, *(other.p_value <= DEFAULT_RATE for other in others)]
        causes.update([found.cause] if found.drift else [])
    told = ", ".join(f"{cause} {count}" for cause, count in causes.most_common())
    return [*(f"{count / samples:.1%}" for count in alarms), told]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path)
    parser.add_argument("elsewhere", type=Path, nargs="?", help="`predict`'s CSV for another site, with patients named")
    parser.add_argument("--patients", type=int, default=50)
    parser.add_argument("--samples", type=int, default=200)


def main(given: argparse.Namespace) -> None:
    study, rng = uq.Study.load(given.study), np.random.default_rng(0)
    policy = for_lone_images(study.policy)
    rule = uq.Policy(policy.class_names, policy.roles, 1.0, policy.operating_point)

    def decided(*parts: str) -> Decisions:
        return rule.apply(concatenated([bare(policy.apply(study.predictions(part)).calibrated) for part in parts]))

    is_cross_fitted = study.record.folds > 1
    reference, test = decided("validation", "test" if is_cross_fitted else "calibration"), decided("test")
    unseen = patient_numbers(test.calibrated).max() + 1
    few = min(given.patients, unseen // 2)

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

    draws = [
        (f"{few} of the {unseen} test patients", lambda: at_home(few)),
        ("One test patient", lambda: at_home(1)),
        ("A random half of the held-out patients, against the rest", resplit),
        ("The same, keeping a tenth of the commonest class", other_mix),
    ]
    if given.elsewhere is not None:
        away = rule.apply(bare(read_log(given.elsewhere, policy.task, Columns()).calibrated))
        for count in (10, 20, given.patients):
            draws.append(
                (f"{count} patients elsewhere", lambda n=count: (reference, away[some_patients(away, n, rng)]))
            )
    print_table(
        [f"Alarms in {given.samples} samples", "Patients named", "Not named", "A patient a day", "Cause told"],
        ([title, *measure(draw, given.samples, rng)] for title, draw in draws),
    )
