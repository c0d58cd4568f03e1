"""Measurements: beside ridge regression and MAPIE on real data, and the bound and the intervals in simulation.

`age ODIR` predicts `Patient Age` from the folder's `images` and `labels.csv`. `share IDC` predicts each patient's
percentage of tumour patches from the bag of them. Both need `pip install mapie`. `simulated` needs no data.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

import tfp_uq as uq
from benchmarks.printing import print_table
from tfp_uq.data.folds import pooled
from tfp_uq.tasks import task_for

NOISES = {
    "Normal": stats.norm(),
    "Student's t, 3 degrees": stats.t(3, scale=3**-0.5),
    "Cauchy": stats.cauchy(scale=0.1),
}
_BEYOND = {"Cauchy": 0.06}  # of all cases, past the tolerance; at 10%, hardly any run could certify
_PENALTIES = 10 ** np.arange(1, 5.1, 0.25)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=("age", "share", "simulated"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, help="keeps the finished studies")
    parser.add_argument("--model", help="as for train")
    parser.add_argument("--seeds", type=int, default=3, help="each makes another split")
    parser.add_argument("--runs", type=int, default=200, help="of each simulation")


def main(given: argparse.Namespace) -> None:
    if given.what == "simulated":
        header = ["Noise", "Cases each", "Certified", "Bound failed", "Covered", "Lowest tenth", "Highest tenth"]
        rows = ([name, each, *simulated(name, each, given.runs)] for name in NOISES for each in (1, 8))
        return print_table(header, ([*row[:2], *(f"{share:.1%}" for share in row[2:])] for row in rows))
    with tempfile.TemporaryDirectory() as scratch:
        cases = {"age": ages, "share": shares}[given.what](given.data)
        found = []
        for seed in range(given.seeds):
            out = (given.out or Path(scratch)) / f"{given.what}-{seed}"
            study = (
                uq.Study.load(out)
                if (out / "study.json").exists()
                else uq.train(cases, out, model=given.model, seed=seed)
            )
            features = pd.DataFrame(_features(study, cases), cases.table.index)
            found.append(side_by_side(study, cases.split(seed), features))
            if given.what == "age" and not seed:  # the same head, without running the trunk again
                cases = uq.data.load(features.to_numpy(), cases.labels, patients=cases.patients, continuous=True)
    table = pd.concat(found, keys=range(given.seeds))
    table = pd.concat([table, pd.concat({"Mean": table.groupby(level=1, sort=False).mean()})])
    print_table(
        ["Seed", "Method", *table], ([*names, *(f"{each:.3f}" for each in row)] for names, row in table.iterrows())
    )


def ages(folder: Path) -> uq.data.Cases:
    return uq.data.load(
        folder / "images", folder / "labels.csv", label_column="Patient Age", patient_column="ID", continuous=True
    )


def shares(folder: Path) -> uq.data.Cases:
    patients = sorted(path for path in folder.iterdir() if path.is_dir())
    share = [round(100 * np.mean([file.parent.name == "1" for file in path.glob("*/*.png")]), 1) for path in patients]
    sheet = pd.DataFrame({"patient": [path.name for path in patients], "share": share})
    return uq.data.load(folder, sheet, continuous=True, bags=True)


def side_by_side(study: uq.Study, split: uq.data.Split, features: pd.DataFrame) -> pd.DataFrame:
    """The default study, and a ridge on the features that its head reads, trained on the same patients."""
    from mapie.regression import CrossConformalRegressor, SplitConformalRegressor

    stored = study.predictions("test")
    training, truth = pooled(split), stored.labels
    assert list(stored.columns["file"]) == list(split.test.table.file)
    known, new = (features.loc[part.table.index].to_numpy() for part in (training, split.test))
    known, new = map(StandardScaler().fit(known).transform, (known, new))
    folds, each = GroupKFold(5), np.tile(training.labels[:, None], len(_PENALTIES))
    errors = np.abs(cross_val_predict(Ridge(_PENALTIES), known, each, groups=training.patients, cv=folds) - each)
    ridge, is_train = Ridge(_PENALTIES[errors.mean(axis=0).argmin()]), (training.table.part == "train").to_numpy()

    crossed = CrossConformalRegressor(ridge, cv=folds).fit_conformalize(known, training.labels, training.patients)
    halves = SplitConformalRegressor(ridge, prefit=False).fit(known[is_train], training.labels[is_train])
    halves.conformalize(known[~is_train], training.labels[~is_train])
    parts = study.predictions("validation"), study.certifying()
    ours, ends = (uq.Policy.fit(*parts, cover_ends=each).apply(stored) for each in (None, True))
    answers = {
        "tfp-uq": (ours.prediction, ours.interval),
        "tfp-uq --cover-ends": (ends.prediction, ends.interval),
        "Ridge, MAPIE's CV+": (
            ridge.fit(known, training.labels).predict(new),
            crossed.predict_interval(new)[1][..., 0],
        ),
        "Ridge, MAPIE's split": (halves.predict(new), halves.predict_interval(new)[1][..., 0]),
    }
    print(f"Seed {study.seed}: {_smallest_tolerance(parts, stored)}")
    return pd.DataFrame({name: _scored(*own, truth) for name, own in answers.items()}).T


def _features(study: uq.Study, cases: uq.data.Cases) -> np.ndarray:
    from tfp_uq.inference.frozen import FrozenFeatures
    from tfp_uq.models.laplace.last_layers import fixed_trunk

    if (trunk := fixed_trunk(study.model)) is not None:
        return FrozenFeatures(trunk, cases).of(cases)
    return np.array([cases.images([row])[0].mean(axis=0) for row in range(len(cases))])  # of each bag


def _scored(predicted: np.ndarray, interval: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    covered, (low, high) = (interval[:, 0] <= truth) & (truth <= interval[:, 1]), np.quantile(truth, [0.1, 0.9])
    return {
        "MAE": np.abs(predicted - truth).mean(),
        "Covered": covered.mean(),
        "Width": np.diff(interval).mean(),
        "Lowest tenth": covered[truth <= low].mean(),
        "Highest tenth": covered[truth >= high].mean(),
    }


def _smallest_tolerance(parts: tuple[uq.Predictions, uq.Predictions], test: uq.Predictions) -> str:
    for tolerance in range(1, 100):
        if (policy := uq.Policy.fit(*parts, tolerance=tolerance)).threshold is not None:
            scores = uq.evaluation.metrics(policy.apply(test))
            return (
                f"The smallest whole tolerance certified at 5% is {tolerance}. It keeps {scores['kept']:.1%} of test "
                f"cases, with an error of {scores['kept_error']:.1%}."
            )
    return "No tolerance is certified at 5%."


def population(noise: str, each: int, rng: np.random.Generator) -> Callable[[int], uq.Predictions]:
    """The model knows the mean, and only roughly which cases are hard. A patient's cases share their error."""

    def draw(patients: int) -> uq.Predictions:
        means, hardness = rng.normal(50, 10, patients), rng.normal(0, 0.5, patients)
        labels = means + 4 * np.exp(hardness) * NOISES[noise].rvs(patients, random_state=rng)
        owners = np.repeat(np.arange(patients), rng.integers(1, each + 1, patients))
        logits = np.stack([means, hardness], axis=-1)[owners] + rng.normal(0, [0.5, 0.3], (len(owners), 2))
        columns = {"label": labels[owners], "patient": (rng.integers(2**60) + owners).astype(str)}
        return uq.Predictions(logits[None], columns=columns, task=task_for(kind="measurement"))

    return draw


def simulated(noise: str, each: int, runs: int) -> np.ndarray:
    """Shares of runs that certified and whose true error is over 5%, and the mean coverage: in all, and at each end."""
    draw, found = population(noise, each, np.random.default_rng(0)), []
    everyone = draw(20_000)
    labels, owners = everyone.labels, pd.factorize(everyone.columns["patient"])[0]
    tolerance, (low, high) = (
        np.quantile(np.abs(everyone.logits[0, :, 0] - labels), 1 - _BEYOND.get(noise, 0.1)),
        np.quantile(labels, [0.1, 0.9]),
    )
    for _ in range(runs):
        policy = uq.Policy.fit(draw(300), draw(1000), tolerance=tolerance, cover_ends=True)
        cases = policy.apply(everyone)
        covered = (cases.low <= labels) & (labels <= cases.high)
        kept = np.bincount(owners, ~cases.refer)[owners]
        counted = ~cases.refer * np.minimum(1, policy.referral.cap / np.maximum(kept, 1))
        failed = counted @ cases.wrong > 0.05 * counted.sum()
        found.append(
            [counted.any(), failed, covered.mean(), covered[labels <= low].mean(), covered[labels >= high].mean()]
        )
    return np.mean(found, axis=0)
