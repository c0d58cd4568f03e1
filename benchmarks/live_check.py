"""How often the live check raises a false alarm, and how soon it catches a broken promise, in made-up clinics.

The rule promises 5% for the error among kept cases, and 5% for the disease that is missed.
"""

import argparse
import bisect

import numpy as np
import pandas as pd

from benchmarks.printing import print_table
from tfp_uq.drift.promise import broken, check_promise
from tfp_uq.policy import Policy
from tfp_uq.policy.certifier import Bound
from tfp_uq.policy.steps.referral import Referral
from tfp_uq.tasks import task_for

_KEPT, _AUDIT = 0.6, 0.25


def rule() -> Policy:
    task = task_for(["normal", "lesion"]).under()
    bounds = tuple(Bound(risk.goal, risk.fate, risk.subject, 0.05, 0, 0, True, 0.05, 0) for risk in task.risks())
    return Policy.of(task, steps=[Referral("decision", 0.1, bounds, cap=5)])


def clinic(
    seed: int,
    audits: int,
    *,
    error: float = 0.05,
    missed: float = 0.05,
    prevalence: float = 0.3,
    changed: tuple[int, float] | None = None,
    cases_each: int = 1,
    judged: float = 1,
) -> pd.DataFrame:
    """Cases enough for about so many audits. After `changed[0]` audits, the error is `changed[1]`.

    Patients have up to twice `cases_each` cases, which are all alike and come at any time. Of the right answers, only
    the share `judged` gets a verdict.
    """
    rng, count = np.random.default_rng(seed), int(audits / _KEPT / _AUDIT)
    patients = np.arange(count).repeat(rng.integers(1, 2 * cases_each, count))[:count]
    patients = patients if cases_each == 1 else rng.permutation(patients)
    is_kept, fate, health = rng.random((3, count))[:, patients]
    kept, sampled = is_kept < _KEPT, rng.random(count) < _AUDIT
    turns = (kept & sampled).cumsum()
    errors = np.where(turns > changed[0], changed[1], error) if changed else error
    cleared = missed * prevalence / _KEPT  # of the kept cases; the other diseased cases are all referred
    diseased = np.where(kept, fate < cleared, health < prevalence * (1 - missed) / (1 - _KEPT))
    wrong = kept & (fate < errors)
    names = np.array(["normal", "lesion"], object)
    has_verdict = (sampled | ~kept) & (wrong | (rng.random(count) < judged))
    cases = {"patient": patients.astype(str), "group": "", "kept": kept, "sampled": sampled, "count": 1}
    cases |= {"label": names[diseased * 1] * has_verdict, "prediction": names[(diseased ^ wrong) * 1]}
    return pd.DataFrame(cases | {"arrival": np.arange(count), "turn": turns.astype(float)})


def alarms(cases: pd.DataFrame, step: int = 1) -> float:
    """The audits until the alarm, to the next `step`, or infinity. A lone patient's evidence never falls."""
    looks = np.arange(step, cases.turn.max() + 1, step)
    at = bisect.bisect_left(
        looks, True, key=lambda last: bool(broken(check_promise(rule(), cases[cases.turn <= last])))
    )
    return looks[at] if at < len(looks) else np.inf


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--audits", type=int, default=5000, help="in each run under a promise that holds")


def main(given: argparse.Namespace) -> None:
    seeds, rows = range(given.runs), []
    designs = {"One case a patient": {}, "Up to 15 cases a patient, at any time": {"cases_each": 8}}
    for name, design in (designs | {"A tenth of the right answers never judged": {"judged": 0.9}}).items():
        # Later cases change a patient's weight, so those runs are looked at along the way too.
        ends = np.geomspace(0.01, 1, 8) if "cases_each" in design else [1]
        runs = (clinic(seed, given.audits, **design) for seed in seeds)
        raised = [any(broken(check_promise(rule(), run[: int(end * len(run))])) for end in ends) for run in runs]
        rows.append([name, f"{np.mean(raised):.1%}"])
    print_table([f"Both risks at their limits, over {given.audits:,} audits", "False alarms"], rows)

    rows = []
    for before in (0, 100, 500, 2000):
        runs = (clinic(seed, before + 600, error=0.03, missed=0.03, changed=(before, 0.15)) for seed in seeds)
        delays = np.quantile([alarms(run, 5) - before for run in runs], [0.5, 0.9], method="higher")
        rows.append([f"After {before:,} audits", *map("{:.0f}".format, delays)])
    print_table(["The error goes from 3% to 15%", "Audits until the alarm, median", "In nine of ten runs"], rows)
