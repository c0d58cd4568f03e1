"""Several labels: mean AUC beside scikit-learn's, and how often the rule-out bound fails.

The study must be cross-fitted on a frozen trunk, and decide units, as `train --multi-label --per ID` makes it.
"""

import argparse
import dataclasses

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tfp_uq as uq
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.models.laplace.last_layers import fixed_trunk
from tfp_uq.policy.goals import Goals
from tfp_uq.policy.step import Parts
from tfp_uq.policy.steps.sets import RuleOut
from tfp_uq.predictions import HELD_OUT_BY


def aucs(labels, probabilities):
    return [
        roc_auc_score(own[own >= 0], stated[own >= 0]) for own, stated in zip(labels.T, probabilities.T, strict=True)
    ]


def beside_logistic_regression(study, cases):
    """Each member's rival has its training images, and a unit takes the mean of its images."""
    features = FrozenFeatures(fixed_trunk(study.model), cases).of(cases)
    pooled, test = study.predictions("calibration"), study.predictions("test")
    of_pooled, of_test = (
        features[pd.Index(cases.table.file).get_indexer(part.columns["file"])] for part in (pooled, test)
    )
    folds = pooled.columns[HELD_OUT_BY]
    held_out, tested = np.zeros(pooled.labels.shape), np.zeros(test.labels.shape)
    for fold in np.unique(folds):
        for at, own in enumerate(pooled.labels.T):
            rows = (folds != fold) & (own >= 0)
            rival = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000)).fit(
                of_pooled[rows], own[rows]
            )
            held_out[folds == fold, at] = rival.predict_proba(of_pooled[folds == fold])[:, 1]
            tested[:, at] += rival.predict_proba(of_test)[:, 1] / study.record.folds

    table = {}
    for part, raw, theirs in (("out of fold", pooled, held_out), ("test", test, tested)):
        ours = study.policy.apply(raw)
        means = pd.DataFrame(theirs).groupby(raw.columns[study.policy.units.column], sort=False).mean().to_numpy()
        table[f"{part} ({len(ours):,})", "tfp-uq"] = aucs(ours.labels, ours.probabilities)
        table[f"{part} ({len(ours):,})", "scikit-learn"] = aucs(ours.labels, means)
    table = pd.DataFrame(table, list(study.class_names)).T
    return table.assign(mean=table.mean(axis=1))


def rule_out_over_splits(study, target, splits, *, apart):
    """Certifies on some out-of-fold patients, and counts what is missed among others.

    With `apart`, 70% certify and the rest judge, whose own few true cases make their share noisy: a split fails if
    that is significantly over the target. Otherwise all of them are the population, whose true share is then known,
    and as many patients are drawn from it: a split fails if any share is over the target at all.
    """
    cases, rng = study.policy.apply(study.predictions("calibration")), np.random.default_rng(0)
    confidence, rows = study.policy.goals.confidence, []
    for _ in range(splits):
        if apart:
            bounding, judged = (cases[part] for part in np.split(rng.permutation(len(cases)), [int(0.7 * len(cases))]))
        else:
            bounding, judged = cases[rng.integers(len(cases), size=len(cases))], cases
            as_new = bounding.calibrated.with_columns(patient=np.arange(len(cases)))
            bounding = dataclasses.replace(bounding, calibrated=as_new)
        parts = Parts(cases.task, Goals(rule_out=target, confidence=confidence), {"calibration": bounding}.get)
        floors = np.array(RuleOut.fit(parts).floors)
        gone = (judged.probabilities < floors) & (judged.prediction == 0) & ~judged.unfamiliar[:, None]
        missed, true = (gone & (judged.labels == 1)).sum(axis=0), (judged.labels == 1).sum(axis=0)
        is_clear = stats.binom.sf(missed - 1, true, target) < (1 - confidence) / len(floors)
        rows.append([floors > 0, gone.mean(axis=0), missed / true, missed / true > target, is_clear])
    rows = np.array(rows, float)
    table = pd.DataFrame(rows.mean(axis=0)[:4], ["certified", "ruled out", "missed", "over"], list(study.class_names))
    over, clearly = rows[:, 3:].any(axis=2).sum(axis=0)
    return table, f"Some label over the target in {over} of {splits}" + f", and significantly in {clearly}" * apart


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study")
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--label-column")
    parser.add_argument("--splits", type=int, default=200)


def main(given: argparse.Namespace) -> None:
    study = uq.Study.load(given.study)
    for target in (0.05, 0.1):
        for apart in (False, True):
            table, verdict = rule_out_over_splits(study, target, given.splits, apart=apart)
            print(f"\nAt {target:.0%}, {'split 70 to 30' if apart else 'drawn from a known population'}. {verdict}.")
            print(table.round(3).to_string(), flush=True)
    cases = study.load_data(given.data, given.labels, label_column=given.label_column)
    print("\nROC-AUC", beside_logistic_regression(study, cases).round(4).to_string(), sep="\n")
