"""A plain softmax CNN, trained by stock `fit` with no import of ours, becomes a study and is served."""

import argparse
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.measuring import linked


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("idc", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")


def main(given: argparse.Namespace) -> None:
    work, folders = given.work, sorted(given.idc.iterdir())
    patients = [folders[at] for at in np.random.default_rng(0).permutation(len(folders))]
    training, unseen = linked(work / "training", patients[:50]), linked(work / "unseen", patients[50:])

    files = [file for patient in patients[:50] for file in sorted(patient.glob("*/*.png"))]
    images = np.stack([keras.utils.img_to_array(keras.utils.load_img(file, target_size=(50, 50))) for file in files])
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((50, 50, 3))])
    for filters in (16, 32, 64):
        model.add(keras.layers.Conv2D(filters, 3, strides=2, activation="relu"))
    for layer in (keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")):
        model.add(layer)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images / 255, np.array([int(file.parent.name) for file in files]), epochs=12, verbose=0)
    model.save(work / "model.keras")

    import tfp_uq as uq  # only now, so that the model owes nothing to it
    from tfp_uq import cli

    options = ["--trained-on", training, "--pixels", "0-1", "--posterior", "laplace", "--max-error", 0.1]
    if status := cli.main(
        list(map(str, ["calibrate", work / "model.keras", unseen, "--out", work / "study", *options]))
    ):
        sys.exit(status)
    study, new = uq.Study.load(work / "study"), sorted(patients[-1].glob("*/*.png"))
    served = tf.saved_model.load(str(uq.export(study, work / "served").path)).signatures["serving_default"]
    answer, local = served(image_bytes=tf.constant([file.read_bytes() for file in new])), study.decide(new)
    difference = np.abs(answer["probabilities"].numpy() - local.probabilities).max()
    same = np.mean(answer["refer"].numpy() == local.refer)
    print(f"On {len(new)} patches the export is within {difference:.1e} of predict, and {same:.0%} of referrals agree.")
