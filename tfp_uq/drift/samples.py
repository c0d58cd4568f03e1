"""What is measured of each image, and how much each image counts: a patient has one vote."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_uq.decisions import Decisions
from tfp_uq.predictions import patient_numbers

UNFAMILIARITY, DOUBT, MIX = "unfamiliarity", "doubt", "mix"
_MANY_IMAGES = 10  # where patients have so many, such as patches of a slide, one patient may have any number
# Unnamed images may be of few patients. So many count as one patient or, of a large set, the root of their number.
_UNNAMED_EACH = 10
_FEWEST_FOR_A_MIX = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """`measures` are `[image]`, but the mix is each class's probability, `[image, class]`, as `decided` is."""

    measures: dict[str, np.ndarray]
    patients: np.ndarray
    votes: np.ndarray
    decided: np.ndarray

    def __len__(self) -> int:
        return len(self.votes)

    def __getitem__(self, rows: Any) -> Sample:
        measures = {name: values[rows] for name, values in self.measures.items()}
        return Sample(measures, self.patients[rows], self.votes[rows], self.decided[rows])

    def mean(self, name: str) -> Any:
        return np.average(self.measures[name], axis=0, weights=self.votes)

    def quantile(self, name: str, levels: Any) -> Any:
        return np.quantile(self.measures[name], levels, weights=self.votes, method="inverted_cdf")


class Samples(NamedTuple):
    """`images_each` is how many images the patient of a typical reference image has."""

    reference: Sample
    new: Sample
    names_patients: bool
    images_each: float

    @property
    def may_be_one_patient(self) -> bool:
        return not self.names_patients and self.images_each >= _MANY_IMAGES


def samples_of(reference: Decisions, new: Decisions, steps: np.ndarray) -> Samples:
    """`steps` number the new images' days. A patient votes on their first, so later days never rewrite earlier ones."""
    known, patients = patient_numbers(reference.calibrated), patient_numbers(new.calibrated)
    sizes = np.bincount(known)[known]
    images_each = float(sizes.mean())
    names = pd.Series(new.calibrated.columns.get("patient", [""] * len(new)), dtype=object)
    unnamed = (names.isna() | (names == "")).to_numpy()
    if images_each >= _MANY_IMAGES:
        patients[unnamed] = patients.max()

    is_first_day = steps == pd.Series(steps).groupby(patients).transform("min").to_numpy()
    known_votes, votes = 1 / sizes, is_first_day / np.bincount(patients, is_first_day)[patients]
    if images_each >= _MANY_IMAGES and unnamed.all():
        votes = np.full(len(new), 1 / len(new))
    elif images_each < _MANY_IMAGES:
        votes[unnamed] = 1 / max(_UNNAMED_EACH, np.sqrt(unnamed.sum()))
        if unnamed.all():  # both sides by image, since patients with more images are often the sicker ones
            known_votes = np.full(len(reference), 1 / images_each)

    def sample(cases: Decisions, patients: np.ndarray, votes: np.ndarray) -> Sample:
        mix, decided = cases.task.mix(cases.probabilities, cases.prediction, reference.prediction)
        return Sample(_measures(cases, mix), patients, votes, decided)

    return Samples(
        sample(reference, known, known_votes),
        sample(new, patients, votes),
        not unnamed.all(),
        images_each,
    )


def shares_by_patient(samples: Samples) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Of equally many images from each patient, the share decided for each class: `[patient, class]` for either side.

    The third is a row of each new patient's. A patient's mix varies far less than one image's class does, so this shows
    a change that a vote for each patient cannot. None where patients have too few images.
    """
    sides = samples.reference, samples.new[samples.new.votes > 0]
    count = int(min(np.median(np.unique(side.patients, return_counts=True)[1]) for side in sides))
    if not samples.names_patients or count < _FEWEST_FOR_A_MIX:
        return None

    def shares(side: Sample, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.lexsort(side.decided.T)[np.random.default_rng(0).permutation(len(side))]
        taken = pd.DataFrame(side.decided[order], rows[order]).groupby(side.patients[order]).head(count)
        owners = pd.Series(side.patients, rows)[taken.index].to_numpy()
        is_enough = taken.groupby(owners).size().to_numpy() == count
        first = taken.index.to_series().groupby(owners).first().to_numpy()
        return taken.groupby(owners).mean().to_numpy()[is_enough], first[is_enough]

    known = shares(sides[0], np.arange(len(sides[0])))[0]
    return known, *shares(sides[1], np.flatnonzero(samples.new.votes > 0))


def _measures(cases: Decisions, mix: np.ndarray) -> dict[str, np.ndarray]:
    # In whole percent, so that a log with rounded probabilities does not look changed.
    measures = {DOUBT: cases.score("decision").round(2), MIX: mix}
    if UNFAMILIARITY not in cases.calibrated.scores:
        return measures
    largest = float(np.finfo(np.float32).max)  # for an image so strange that its score overflowed
    scores = np.nan_to_num(cases.score(UNFAMILIARITY).astype(float), nan=largest, posinf=largest)
    return {UNFAMILIARITY: scores} | measures
