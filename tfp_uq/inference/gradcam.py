"""Grad-CAM (Selvaraju et al., 2017) over weight draws."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError
from tfp_uq.inference.compiling import compiled, for_each, gradients
from tfp_uq.inference.graph import Graph
from tfp_uq.inference.prediction import predictor_of
from tfp_uq.inference.sampler import DEFAULT_DRAWS, Branch, Sampler, sampler_for
from tfp_uq.inputs.feeding import as_model_input
from tfp_uq.inputs.image.resizing import axis_weights, resize
from tfp_uq.layers.logits import two_or_more_classes
from tfp_uq.layers.randomness import Tensor
from tfp_uq.structure.ending import fit_for
from tfp_uq.structure.frozen_graph import FrozenGraph
from tfp_uq.structure.steps import Step, Value, Values, run
from tfp_uq.tasks import Task

_COARSEST_SIDE = 4
_IMAGES_AT_ONCE = 8


class NoFeatureMap(InputError):
    pass


@dataclasses.dataclass(frozen=True, eq=False)
class Explanations:
    """Maps `[case, height, width]`, or of a volume's three sides, on a scale where each image's mean map peaks at 1.

    Attributes:
        mean: Where the evidence for the class lies, averaged over draws.
        spread: Its standard deviation over draws; NaN for a model with nothing stochastic.
        classes: The class that each map explains.
    """

    mean: np.ndarray
    spread: np.ndarray
    classes: np.ndarray


def explain(
    model: keras.Model,
    images: Any,
    *,
    classes: Any = None,
    layer: str | None = None,
    draws: int = DEFAULT_DRAWS,
    seed: int = 0,
) -> Explanations:
    """Grad-CAM maps for `Cases` or an array of images, under `predict`'s draws.

    `classes` gives the index to explain, for all or for each; by default the most probable. `layer` names
    the feature map; by default, the last maps of at least 4x4 that the head reads are summed.
    """
    given = predictor_of(model, draws, seed).given(images).held()
    pixels, task = given.read(), given.task
    return explain_read(fit_for(model, task.link), pixels, task, classes=classes, layer=layer, draws=draws, seed=seed)


def explain_read(
    model: keras.Model, images: np.ndarray, task: Task, *, classes: Any, layer: str | None = None, draws: int, seed: int
) -> Explanations:
    """For an array that has passed the gate."""
    pixels = as_model_input(model, images)
    sampler = sampler_for(model, draws, seed)
    if classes is None:
        classes = task.likeliest(task.link.averaged(task.link.probabilities(sampler(pixels)[0])))
    classes = np.broadcast_to(classes, len(pixels)).astype(np.int32)
    targets = _named_maps(sampler.graph, layer) if layer else _last_maps(sampler.graph)
    shapes = [(None, *pixels.shape[1:]), (None,)]
    if (kind := ("maps", task.link.name, layer, shapes[0])) not in sampler.compiled:
        sampler.compiled[kind] = compiled(lambda x, y: _maps(sampler, task, targets, x, y), shapes, model.weights)
    compute = sampler.compiled[kind]

    size = (sampler.graph.own_shape or pixels.shape[1:])[:-1]
    means, spreads, spans = [], [], _spans(sampler.graph)
    for start in range(0, len(pixels), _IMAGES_AT_ONCE):
        rows = slice(start, start + _IMAGES_AT_ONCE)
        given = (ops.convert_to_tensor(part[rows].astype(np.float32)) for part in (pixels, classes))
        by_target = [np.moveaxis(ops.convert_to_numpy(maps), 0, -1) for maps in compute(*given)]
        for coarse in zip(*by_target, strict=True):
            drawn = np.maximum(
                sum(_laid_over(part, size, spans[target]) for part, target in zip(coarse, targets, strict=True)),
                0,
            )
            peak = drawn.mean(axis=-1).max() or 1.0
            means.append(drawn.mean(axis=-1) / peak)
            spreads.append(drawn.std(axis=-1) / peak * (1 if sampler.draws > 1 else np.nan))
    return Explanations(np.stack(means), np.stack(spreads), classes)


def _maps(sampler: Sampler, task: Task, targets: list[Value], images: Tensor, classes: Tensor) -> list[Tensor]:
    """For each target, `[draw, case, row, column]`: its share of the evidence, not yet rectified."""
    shared = run(sampler.graph.trunk, {sampler.graph.input: images})
    by_target: list[list[Tensor]] = [[] for _ in targets]
    for branch in sampler.branches:
        made = {value for step in branch.steps for value in step.outputs}
        own = [target for target in targets if target in made or target is sampler.graph.input]
        maps = dict(zip(own, _branch_maps(sampler, task, branch, own, shared, classes) if own else [], strict=True))
        for parts, target in zip(by_target, targets, strict=True):
            parts.append(maps.get(target))
    # Another member's map has no share in a draw.
    blanks = [ops.zeros_like(next(part for part in parts if part is not None)) for parts in by_target]
    return [
        ops.concatenate([blank if part is None else part for part in parts], 0)
        for parts, blank in zip(by_target, blanks, strict=True)
    ]


def _branch_maps(
    sampler: Sampler, task: Task, branch: Branch, targets: list[Value], shared: Values, classes: Tensor
) -> list[Tensor]:
    graph = sampler.graph
    head = _walk_back(branch.steps, graph.output, set(targets).__contains__)[0]

    def one_draw(index: Tensor) -> list[Tensor]:
        with branch.scope(branch.draw(index)):
            values = run([step for step in branch.tail if step not in head], shared)
            maps = [values[target] for target in targets]

            def evidence(at: list[Tensor]) -> Tensor:
                logits = two_or_more_classes(run(head, values | dict(zip(targets, at, strict=True)))[graph.output])
                return ops.take_along_axis(task.link.evidence(logits, ops), ops.cast(classes, "int32")[:, None], 1)

            grids = zip(map(_as_grid, maps), map(_as_grid, gradients(evidence, maps)), strict=True)
            return [
                ops.sum(features * ops.sum(gradient, tuple(range(1, len(features.shape) - 1)), keepdims=True), -1)
                for features, gradient in grids
            ]

    return for_each(one_draw, sampler.draws_each, 1, parts=len(targets))


def _spans(graph: Graph) -> dict[Value, np.ndarray]:
    """The share of the image's height and width that each map's cells lie over. Unpadded layers shrink it."""
    spans = {graph.input: np.ones(2)}
    for step in graph.steps:
        source = step.inputs[0] if step.inputs else graph.input
        for value in step.outputs:
            spans[value] = spans[source] * (step.operation.span if isinstance(step.operation, FrozenGraph) else 1)
            sides = [place.shape[1:3] for place in (source, value) if len(place.shape or ()) == 4 and place.shape]
            crops = getattr(step.operation, "padding", "same") != "same"  # ZeroPadding2D widens by the same rule
            if crops and len(sides) == 2 and None not in (*sides[0], *sides[1]):
                before, after = np.array(sides)
                spans[value] = spans[source] * after * np.array(getattr(step.operation, "strides", 1)) / before
    return spans


def _laid_over(coarse: np.ndarray, size: tuple[int, ...], span: np.ndarray) -> np.ndarray:
    """A map at the image's size, each cell over the centre of what it sees. Edge cells also see the border."""
    if len(size) == 3:
        for axis, side in enumerate(size):
            coarse = np.moveaxis(np.tensordot(axis_weights(coarse.shape[axis], side, np), coarse, (1, axis)), 0, axis)
        return coarse
    top, left = (int(side * max(1 - share, 0) / 2) for side, share in zip(size, span, strict=True))
    inner = resize(coarse, (size[0] - 2 * top, size[1] - 2 * left))
    return np.pad(inner, ((top, top), (left, left), (0, 0)), mode="edge")


def _grid_side(value: Value) -> int:
    """A feature map's shorter side. A transformer's tokens are a square after a class token."""
    shape = value.shape or ()
    if len(shape) in (4, 5):
        return min(side or _COARSEST_SIDE for side in shape[1:-1])
    if len(shape) == 3 and shape[1] and shape[1] - math.isqrt(shape[1]) ** 2 <= 5:
        return math.isqrt(shape[1])
    return 0


def _as_grid(features: Tensor) -> Tensor:
    features = ops.cast(features, "float32")
    if len(features.shape) >= 4:
        return features
    side = math.isqrt(features.shape[1])
    return ops.reshape(features[:, -side * side :], (-1, side, side, features.shape[-1]))


def _walk_back(steps: list[Step], output: Value, stops_at: Callable[[Value], bool]) -> tuple[list[Step], list[Value]]:
    """The steps between the output and the first values that stop the walk, and those values."""
    needed, walked = {output: None}, []
    for step in reversed(steps):
        if any(value in needed and not stops_at(value) for value in step.outputs):
            walked.append(step)
            needed.update(dict.fromkeys(step.inputs))
    return walked[::-1], [value for value in needed if stops_at(value)]


def _last_maps(graph: Graph) -> list[Value]:
    """The maps that the head reads: one, or one for each pooled stage or ensemble member."""
    learned = [step for step in graph.steps if getattr(step.operation, "weights", None)]
    finest = max((_grid_side(value) for step in learned for value in step.outputs), default=0)
    if finest < 2:
        raise NoFeatureMap("Grad-CAM needs a Functional or Sequential model with a convolutional or token map.")
    if any(len(value.shape or ()) == 5 for step in graph.steps for value in step.outputs):  # a slice's map is no case's
        return _walk_back(graph.steps, graph.output, lambda value: len(value.shape or ()) == 5)[1]
    return _walk_back(graph.steps, graph.output, lambda value: _grid_side(value) >= min(finest, _COARSEST_SIDE))[1]


def _named_maps(graph: Graph, name: str) -> list[Value]:
    by_branch = [
        {step.operation.name: step.outputs[0] for step in steps if _grid_side(step.outputs[0])}
        for steps in graph.branches
    ]
    maps = by_branch[-1]
    if not any(name in own for own in by_branch):
        raise InputError(f"No feature map is named '{name}'. The last ones are {', '.join(list(maps)[-8:])}.")
    return list(dict.fromkeys(own[name] for own in by_branch if name in own))
