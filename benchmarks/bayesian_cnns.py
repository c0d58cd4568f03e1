"""The two Bayesian CNNs on IDC, each beside its deterministic twin and itself on a tenth of the patients.

    python benchmarks/bayesian_cnns.py IDC_FOLDER --out runs/cnns

Finished runs are kept, and a killed one resumes.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np

import tfp_uq as uq

MODELS = ("bayesian-cnn", "modified-bayesian-cnn")


def study_of(split: uq.data.Split, out: Path, **settings: object) -> uq.Study:
    if not (out / "study.json").exists():
        started = time.monotonic()
        uq.train(split, out, **settings)
        print(
            f"{out.name}: trained and reported in {(time.monotonic() - started) / 60:.1f} minutes", flush=True
        )
    return uq.Study.load(out)


def auc(predictions: uq.Predictions) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(*uq.evaluation.intervals(predictions).loc["auc"])


def with_a_tenth(split: uq.data.Split) -> uq.data.Split:
    patients = np.random.default_rng(0).permutation(np.unique(split.train.patients))
    return split._replace(
        train=split.train[np.isin(split.train.patients, patients[: round(len(patients) / 10)])]
    )


def readme_example(split: uq.data.Split) -> uq.Predictions:
    keras.utils.set_random_seed(0)
    model = uq.models.bayesian_cnn((50, 50, 3), 2, num_examples=len(split.train))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(split.train.batches(64), epochs=10, verbose=0)
    return uq.predict(model, split.test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/cnns"))
    parser.add_argument("--only", choices=(*MODELS, "example"))
    given = parser.parse_args()
    split = uq.data.load(given.data).split(seed=0)
    for name in (model for model in MODELS if given.only in (None, model)):
        study = study_of(split, given.out / name, model=name)
        twin = study_of(split, given.out / f"{name}-twin", model=name, posterior="none")
        tenth = study_of(with_a_tenth(split), given.out / f"{name}-tenth", model=name)
        ours = study.predictions()
        difference = uq.evaluation.paired_bootstrap(ours, twin.predictions()).loc["auc"]
        growth = [
            layer["stddev_quantiles"][1] / layer["initial_stddev"] for layer in study._record["posteriors"]
        ]
        print(f"{name}: AUC {auc(ours)}; twin {auc(twin.predictions())}")
        print("  difference {:+.4f} ({:+.4f} to {:+.4f})".format(*difference))
        print(f"  median width over its start, by layer: {np.round(growth, 1).tolist()}")
        print(
            f"  mean epistemic {ours.epistemic.mean():.5f}; on a tenth {tenth.predictions().epistemic.mean():.5f}",
            flush=True,
        )
    if given.only in (None, "example"):
        print(f"Stock fit, as in the README: AUC {auc(readme_example(split))}")


if __name__ == "__main__":
    main()
