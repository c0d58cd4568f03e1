"""What `adapt` gains at a new site, and whether the rules that it certifies hold on the patients that it held out.

Each seed splits the local patients anew. The targets beside the study's own are fixed here, not picked by result.
"""

import argparse
import tempfile
import warnings

import numpy as np

import tfp_uq as uq
from benchmarks.printing import print_table
from tfp_uq.policy.policy import fit_policy

TARGETS = (0.05, 0.1, 0.2, 0.3)


def add_options(parser: argparse.ArgumentParser, seeds: int = 5) -> None:
    for name in ("study", "data", "--labels", "--label-column", "--patient-column"):
        parser.add_argument(name)
    parser.add_argument("--seeds", type=int, default=seeds)


def study_and_cases(given):
    study = uq.Study.load(given.study)
    columns = {"label_column": given.label_column, "patient_column": given.patient_column}
    return study, study.load_data(given.data, given.labels, **columns)


def outcome(decisions):
    kept = ~decisions.refer
    return f"{kept.mean():.0%} kept, {decisions.wrong[kept].sum()} of {kept.sum()} wrong" if kept.any() else "none kept"


def main(given: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    study, cases = study_and_cases(given)
    gains = []

    def row(seed):
        with tempfile.TemporaryDirectory() as folder:
            new = study.adapt(cases, folder, seed=seed)
            validation, calibration, test = map(new.predictions, ("validation", "calibration", "test"))
        before = study.policy.apply(study.predict(cases[cases.table.file.isin(test.columns["file"]).to_numpy()]))
        accuracies = [1 - decisions.wrong.mean() for decisions in (before, new.policy.apply(test))]
        gains.append(100 * (accuracies[1] - accuracies[0]))
        goals = (new.policy.goals.updated(max_error=target, max_missed=target) for target in TARGETS)
        rules = [outcome(fit_policy(validation, calibration, None, each).apply(test)) for each in goals]
        return [seed, *(f"{each:.1%}" for each in accuracies), outcome(before), *rules]

    header = ["Seed", "Accuracy before", "After", "Old rule", *(f"New rule, {each:.0%}" for each in TARGETS)]
    print_table(header, map(row, range(given.seeds)))
    print(f"\nAccuracy rose by {np.mean(gains):.1f} points on average, from {min(gains):.1f} to {max(gains):.1f}.")
