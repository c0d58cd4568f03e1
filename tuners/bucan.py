"""A search over BUCAN's rate, KL weight, prior and dropout, at a quarter of its width.

python tuners/bucan.py DATA [--labels SHEET]
"""

import argparse

import keras_tuner

import tfp_uq as uq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--labels")
for name, default in (("size", 64), ("trials", 20), ("epochs", 5)):
    parser.add_argument(f"--{name}", type=int, default=default)
given = parser.parse_args()

train, validation, *_ = uq.data.load(given.data, given.labels, size=given.size).split(seed=0)
tuner = keras_tuner.BayesianOptimization(
    uq.tuning.HyperModel(
        "bucan", train.input_shape, len(train.class_names), num_examples=len(train), options={"width": 0.25}
    ),
    objective=keras_tuner.Objective("val_nll", "min"),
    max_trials=given.trials,
    num_initial_points=4,  # by default, a short search is all random
    max_consecutive_failed_trials=given.trials + 1,
    seed=1,
    directory="runs",
    project_name="bucan_search",
)
tuner.search(train, validation_data=validation, epochs=given.epochs)
tuner.results_summary(3)
