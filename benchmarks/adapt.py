"""What `adapt` gains at a new site, and whether the rules that it certifies hold on the patients that it held out.

python benchmarks/adapt.py STUDY DATA --labels SHEET --label-column dx --patient-column lesion_id

Each seed splits the local patients anew. The targets beside the study's own are fixed here, not picked by result.
"""

import argparse
import tempfile
import warnings

import numpy as np

import tfp_uq as uq
from tfp_uq.policy.policy import fit_policy

TARGETS = (0.05, 0.1, 0.2, 0.3)


def local_arguments(description, seeds):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("study", "data", "--labels", "--label-column", "--patient-column"):
        parser.add_argument(name)
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser


def study_and_cases(given):
    study = uq.Study.load(given.study)
    columns = {"label_column": given.label_column, "patient_column": given.patient_column}
    return study, study.load_data(given.data, given.labels, **columns)


def outcome(decisions):
    kept = ~decisions.refer
    return f"{kept.mean():.0%} kept, {decisions.wrong[kept].sum()} of {kept.sum()} wrong" if kept.any() else "none kept"


if __name__ == "__main__":
    given = local_arguments(__doc__, seeds=5).parse_args()
    warnings.simplefilter("ignore")
    study, cases = study_and_cases(given)
    print("| Seed | Accuracy before | After | Old rule |", " | ".join(f"New rule, {each:.0%}" for each in TARGETS), "|")
    print("|---" * (4 + len(TARGETS)) + "|")
    gains = []
    for seed in range(given.seeds):
        with tempfile.TemporaryDirectory() as folder:
            new = study.adapt(cases, folder, seed=seed)
            validation, calibration, test = map(new.predictions, ("validation", "calibration", "test"))
        before = study.policy.apply(study.predict(cases[cases.table.file.isin(test.columns["file"]).to_numpy()]))
        accuracies = [1 - decisions.wrong.mean() for decisions in (before, new.policy.apply(test))]
        gains.append(100 * (accuracies[1] - accuracies[0]))
        goals = (new.policy.goals.updated(max_error=target, max_missed=target) for target in TARGETS)
        rules = [outcome(fit_policy(validation, calibration, None, each).apply(test)) for each in goals]
        print(
            "|",
            " | ".join([str(seed), *(f"{each:.1%}" for each in accuracies), outcome(before), *rules]),
            "|",
            flush=True,
        )
    print(f"\nAccuracy rose by {np.mean(gains):.1f} points on average, from {min(gains):.1f} to {max(gains):.1f}.")
