"""`predict --stop-early`: a few draws for all, and the rest only where they could change the decision."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfp_uq.data.given import Listed
from tfp_uq.errors import InputError
from tfp_uq.inference.graph import Graph
from tfp_uq.io.progress import log
from tfp_uq.layers.ensemble import MemberChoice
from tfp_uq.layers.randomness import find_layers
from tfp_uq.policy.settling import FIRST_DRAWS, can_stop
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents


def predict_stopping_early(study: StudyContents, files: Listed) -> tuple[Predictions | None, np.ndarray | bool]:
    """The predictions, and which cases stopped."""
    if study.draws <= FIRST_DRAWS or find_layers(study.model, MemberChoice) or not Graph(study.model).draws_maps:
        log.info("--stop-early would save nothing with this model, so all its draws are used.")
        return study.predictor.predict_files(files), False
    first = dataclasses.replace(study.predictor, draws=FIRST_DRAWS).predict_files(files)
    if first is None:
        return None, False
    first = dataclasses.replace(first, logits=first.logits[np.arange(study.draws) % FIRST_DRAWS])
    stopped, logits = can_stop(study.policy, first), first.logits.copy()
    if not stopped.all():
        unsettled = files.subset(~stopped)
        rest = study.predictor.predict_files(unsettled)
        if rest is None or unsettled.unreadable:
            raise InputError("Some cases changed while they were being predicted. Run it again.")
        logits[:, ~stopped] = rest.logits
    log.info(f"{stopped.sum():,} of {len(first):,} cases were settled after {FIRST_DRAWS} draws.")
    return dataclasses.replace(first, logits=logits), stopped
