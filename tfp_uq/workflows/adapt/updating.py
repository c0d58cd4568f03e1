"""The part of `adapt` that needs Keras: a new last layer for each local fold."""

import dataclasses
from typing import NamedTuple

from tfp_uq.data.cases import Cases
from tfp_uq.inference.familiarity import Mixture
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inputs.feeding import as_model_input
from tfp_uq.io.progress import log
from tfp_uq.models.laplace.last_layers import LastLayers, fixed_trunk, members_of
from tfp_uq.models.laplace.update import Head, best_update
from tfp_uq.models.transfer import joined
from tfp_uq.study.contents import StudyContents
from tfp_uq.workflows.adapt.local_split import LocalSplit


class Updated(NamedTuple):
    """`members` are each with the cases that it held out, and `head` is the first one's layer as it was."""

    predictor: Predictor
    members: list[tuple[Predictor, Cases]]
    head: Head
    widening: float


class Updater:
    def __init__(self, study: StudyContents) -> None:
        self.study, self.trunk = study, fixed_trunk(study.model)
        self.layers = LastLayers(study.model if self.trunk is None else study.model.layers[-1], study.policy.task)
        self.frozen: FrozenFeatures | None = None

    def earlier(self, cases: Cases) -> Predictor:
        """The study's own predictor, which has now read these cases."""
        self.frozen = None if self.trunk is None else FrozenFeatures(self.trunk, cases)
        # The first release judged familiarity by other pixel statistics than `frozen` holds.
        is_alike = isinstance(self.study.familiarity.pixels, Mixture)
        return dataclasses.replace(self.study.predictor, frozen=self.frozen if is_alike else None)

    def updated(self, local: LocalSplit) -> Updated:
        cases, folds, layers = local.cases, int(local.fold_of.max()) + 1, self.layers
        read = cases.images if self.frozen is None else self.frozen.of(cases).__getitem__
        heads = layers.heads(lambda rows: as_model_input(layers.model, read(rows)), len(cases))
        log.info("Updating the last layer.")
        heads, training = heads * (folds // len(heads)), [local.training_rows(fold) for fold in range(folds)]
        update = best_update(heads, training, local.rows("validation"), cases.labels, cases.task)
        last = layers.replaced(update.posteriors)
        whole, *members = (
            Predictor(
                each if self.trunk is None else joined(self.trunk, each, self.study.preprocessing.added),
                self.study.draws,
                self.study.seed,
                frozen=self.frozen,
            )
            for each in (last, *members_of(last))
        )
        held_out = [(member, cases[local.fold_of == fold]) for fold, member in enumerate(members)]
        return Updated(whole, held_out, heads[0], update.widening)
