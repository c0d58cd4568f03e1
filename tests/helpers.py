"""Made-up data whose truth is known."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit

from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"
FIXTURE_STUDY = ROOT / "tests" / "fixtures" / "study-v1"
TINY = {"filters": (4, 4, 4, 4, 8, 8), "dense_units": 8}


def lesions(count, side=16, seed=0):
    """Pink noise, with a dark square somewhere in class 1. Returns images, labels and the squares' corners."""
    rng = np.random.default_rng(seed)
    images = rng.normal((200, 150, 180), 12, (count, side, side, 3))
    labels, corners = np.arange(count) % 2, rng.integers(0, side - side // 4, (count, 2))
    for image, (top, left) in zip(images[1::2], corners[1::2], strict=False):
        image[top : top + side // 4, left : left + side // 4] -= 100
    return images.clip(0, 255).astype(np.uint8), labels, corners


def save(path, pixels=None, **options):
    """An image file; by default, one whose pixels follow from its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = np.random.default_rng(list(os.fsencode(path))).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_patients(folder, patients=40, each=8, seed=0):
    images, labels, _ = lesions(patients * each, seed=seed)
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(folder / f"p{seed}-{at // each:02}" / ("normal", "lesion")[label] / f"{at:03}.png", image)
    return folder


def simulated(count, seed=0, *, classes=2, draws=1, sharpness=2.5, patients=None):
    """Predictions whose mean probabilities are the true ones."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, sharpness, (1, count, classes)) + rng.normal(0, 0.5, (draws, count, classes))
    raw = Predictions(logits)
    labels = (rng.random((count, 1)) > raw.probabilities.cumsum(axis=1)).sum(axis=1)
    owners = None if patients is None else np.array([f"{seed}-{at}" for at in rng.integers(patients, size=count)])
    return raw.with_columns(label=labels, patient=owners)


def with_patient_effects(patients, rng, effect=1.0, prefix=""):
    """Patients of unequal size, some of whom the model gets wrong far more often than it says."""
    sizes = np.ceil(rng.lognormal(3.3, 0.8, patients)).astype(int)
    owners = np.repeat(np.arange(patients), sizes)
    margin = rng.normal(0, 4, len(owners))
    wrong = rng.random(len(owners)) < expit(-np.abs(margin) + effect * rng.normal(size=patients)[owners])
    columns = {"label": (margin > 0) ^ wrong, "patient": np.char.add(prefix, owners.astype(str))}
    return Predictions(np.stack([np.zeros_like(margin), margin], -1)[None], columns=columns)


def read_csv(path):
    return pd.read_csv(path, encoding="utf-8-sig", dtype=str, keep_default_na=False)


def python(code, *arguments, **environment):
    """Runs code in a new process and returns what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, cwd=ROOT)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def changed(policy, **values):
    """A policy with some of its constructor's values replaced."""
    names = list(inspect.signature(Policy).parameters)[:-1]
    if values.keys() & {"score", "threshold", "groups"}:
        return Policy(**{name: getattr(policy, name) for name in names} | values)
    steps = Policy(**{name: getattr(policy, name) for name in names} | values | {"score": None}).steps
    return Policy(
        policy.class_names,
        values.get("roles", policy.roles),
        goals=values.get("goals", policy.goals),
        steps=[*steps, policy.referral],
    )
