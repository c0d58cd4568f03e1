"""Finding each member's last layer, and putting new ones in their place. All else is shared with the old model."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from tfp_uq.inference.graph import OWN
from tfp_uq.inference.sampler import Branch, Sampler
from tfp_uq.io.progress import bar
from tfp_uq.layers.affine import AffineLayer
from tfp_uq.layers.base import posteriors_of
from tfp_uq.layers.curvature import Gaussian
from tfp_uq.layers.ensemble import FoldChoice, MemberChoice
from tfp_uq.layers.laplace import DenseLaplace
from tfp_uq.layers.randomness import RandomSource, find_layers
from tfp_uq.models.conversion import cross_fitted
from tfp_uq.models.laplace.update import Head, Independent, without_posterior
from tfp_uq.structure.ending import with_logits
from tfp_uq.structure.last_layer import LastLayer
from tfp_uq.structure.rebuilding import Edit, rebuilt
from tfp_uq.structure.steps import Address, Step, Steps
from tfp_uq.tasks import Task

_FEATURE_DRAWS = 4
_CHUNKS, _CHUNK_LENGTHS = 48, (16, 64)


def fixed_trunk(model: keras.Model) -> keras.Model | None:
    """Of a model that is a pretrained trunk and a head, the trunk, if nothing in it is random."""
    names = [layer.name for layer in model.layers[1:-1]]
    is_joined = model.name == "pretrained" and names in (["trunk"], [OWN, "trunk", "with_columns"])
    return model.get_layer("trunk") if is_joined and not find_layers(model.get_layer("trunk"), RandomSource) else None


def members_of(model: keras.Model) -> list[keras.Model]:
    """An ensemble's members as whole models that share its weights. Any other model is its own only member."""
    choice = _choice_in(Steps(model))
    if choice is None:
        return [model]
    return [rebuilt(model, {choice.address: _becoming(operator.itemgetter(at))}) for at in range(len(choice.inputs))]


class LastLayers:
    """Of a model: one for each of its members."""

    def __init__(self, model: keras.Model, task: Task | None = None) -> None:
        self.model = with_logits(model)
        self._members = members_of(self.model)
        self.each = [LastLayer(member, task) for member in self._members]

    def heads(self, read: Callable[[np.ndarray], np.ndarray], count: int) -> list[Head]:
        """For `count` cases, whose inputs `read` gives from their rows."""
        heads, order = [], np.random.default_rng(0).permutation(count)  # so that no draw goes with one class
        is_ragged = (
            self.model.input_shape[1] is None and len(self.model.input_shape) == 3
        )  # one bag may fill the memory
        length = 1 if is_ragged else int(np.clip(count // _CHUNKS, *_CHUNK_LENGTHS))
        with bar("Reading the last layer's inputs", count * len(self.each)) as progress:
            for member, last in zip(self._members, self.each, strict=True):
                is_noisy = len(find_layers(member, RandomSource)) > len(find_layers(last.layer, RandomSource))
                branch, chunks = Sampler(member, 1, 0).branches[0] if is_noisy else None, []
                for number, rows in enumerate(np.array_split(order, -(-count // length))):
                    chunks.append(_features(last, branch, read(rows), number))
                    progress.update(len(rows))
                features = np.concatenate(chunks, axis=1)[:, np.argsort(order)]
                heads.append(Head(_belief_of(last, features), features, last.slopes, last.offsets, last.layer.use_bias))
        return heads

    def replaced(self, posteriors: Sequence[Gaussian]) -> keras.Model:
        """A cross-fitted model with a member for each posterior.

        An ensemble's members take one each. Otherwise all stand side by side on the one body, which runs once.
        """
        steps = Steps(self.model)
        places = [next(step for step in steps.steps if step.operation is last.layer) for last in self.each]
        edits: dict[Address, Edit] = {}
        if (choice := _choice_in(steps)) is not None:
            edits[choice.address] = _becoming(FoldChoice(name=choice.operation.name, dtype="float32"))
            for place, posterior in zip(places, posteriors, strict=True):
                edits[place.address] = _becoming(_layer_like(place.operation, posterior))
        else:
            together = cross_fitted([_alone(places[0], posterior) for posterior in posteriors])
            together.name = places[0].operation.name
            edits[places[0].address] = _becoming(together)
        return rebuilt(self.model, edits)


def _features(last: LastLayer, branch: Branch | None, inputs: np.ndarray, chunk: int) -> np.ndarray:
    """Each chunk has draws of its own, since a layer could learn to undo a few that all cases shared."""
    if branch is None:
        return last.features(inputs)[None]
    drawn = []
    for index in range(chunk * _FEATURE_DRAWS, (chunk + 1) * _FEATURE_DRAWS):
        with branch.scope(branch.draw(index)):
            drawn.append(last.features(inputs))
    return np.stack(drawn)


def _choice_in(steps: Steps) -> Step | None:
    return next((step for step in reversed(steps.steps) if isinstance(step.operation, MemberChoice)), None)


def _becoming(operation: object) -> Edit:
    return lambda _: [operation]


def _belief_of(last: LastLayer, features: np.ndarray) -> Gaussian | Independent:
    if isinstance(last.layer, DenseLaplace):
        return last.layer.gaussian()
    if not isinstance(last.layer, AffineLayer):
        return without_posterior(last.weights, features)
    widths = [ops.convert_to_numpy(posterior.stddev()) for posterior in posteriors_of(last.layer)]
    stddev = np.vstack([part.reshape(-1, part.shape[-1]) for part in widths]).astype(float)
    return Independent(last.weights, stddev.clip(1e-6))


def _layer_like(old: keras.Layer, posterior: Gaussian) -> DenseLaplace:
    return DenseLaplace.of(posterior, name=old.name, use_bias=old.use_bias, activation=old.activation)


def _alone(place: Step, posterior: Gaussian) -> keras.Model:
    features = keras.Input(batch_shape=place.inputs[0].shape, name="features")
    return keras.Model(features, _layer_like(place.operation, posterior)(features), name="fold")
