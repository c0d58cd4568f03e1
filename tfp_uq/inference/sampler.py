"""Running a model under fixed, seeded weight draws."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError
from tfp_uq.inference.compiling import compiled, filled, for_each, has_gpu, swapped
from tfp_uq.inference.fusing import fused
from tfp_uq.inference.graph import Graph
from tfp_uq.layers.ensemble import MemberChoice
from tfp_uq.layers.logits import two_or_more_classes
from tfp_uq.layers.randomness import FixedSeed, RandomSource, Tensor, find_layers
from tfp_uq.structure.steps import Step, Values, leading_to, run

DEFAULT_DRAWS = 30
KEPT_BYTES = 512 << 20
_MOST_DRAWS = 10_000
_PIXELS_IN_CACHE = 16 * 50 * 50  # a CPU is fastest while one layer's activations stay in its cache
_DRAWS_AT_ONCE = 8  # whole draws keep cores busier than the threads of one small convolution do


@dataclasses.dataclass(eq=False)
class Branch:
    """One cross-fitted member's way through the model, or else the whole model's."""

    steps: list[Step]
    tail: list[Step]
    sources: dict[int, RandomSource]  # by their place in the model, which seeds them
    seed: int

    def draw(self, index: Tensor) -> list[Tensor]:
        """Each source's value in one of this branch's own draws."""
        index = ops.convert_to_tensor(index, "int32")
        return [
            source.draw(index, FixedSeed(self.seed, position * _MOST_DRAWS + index // 2))
            for position, source in self.sources.items()
        ]

    def scope(self, drawn: Sequence[Tensor]) -> contextlib.AbstractContextManager[None]:
        """Within it, the model computes with a draw in place of its posterior means."""
        return swapped((s.centre, value) for s, value in zip(self.sources.values(), drawn, strict=True))


class Sampler:
    """Logits for each draw. A draw follows from the seed and its number alone, and all rows share it."""

    def __init__(self, model: keras.Model, draws: int, seed: int, *, unrolled: bool = False) -> None:
        if not (isinstance(draws, int | np.integer) and 1 <= draws <= _MOST_DRAWS):
            raise InputError(f"`draws` must be a whole number from 1 to {_MOST_DRAWS:,}, not {draws}.")
        self.graph = Graph(model)
        self._unrolled, self._model_weights = unrolled, model.weights
        self.sources = find_layers(model, RandomSource)
        self.seed = int(seed) % 2**31
        self.branches = [self._branch(steps) for steps in self.graph.branches]

        drawn = [source for branch in self.branches for source in branch.sources.values()]
        self._turn = self.graph.choice.operation.turn if self.graph.choice else 1
        period = math.lcm(self._turn, *(source.period for source in drawn if isinstance(source, MemberChoice)))
        only_members = all(isinstance(source, MemberChoice) for source in drawn)
        self.draws_each = period * (1 if only_members else math.ceil(draws / period / len(self.branches)))
        self.draws = self.draws_each * len(self.branches)
        self.bytes = 4 * self.draws_each * sum(math.prod(source.centre.shape) for source in drawn)

        self._weights = [weight for source in drawn for weight in source.weights]
        self._kept: list[Tensor] = []
        self._snapshot: list[Tensor] = []
        self._lock = threading.Lock()
        self.compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def _branch(self, steps: list[Step]) -> Branch:
        trunk = set(self.graph.trunk)
        tail = [step for step in steps if step not in trunk]
        used = {id(source) for step in tail for source in find_layers(step.operation, RandomSource)}
        return Branch(steps, tail, {at: s for at, s in enumerate(self.sources) if id(s) in used}, self.seed)

    def stacked_draws(self) -> list[Tensor]:
        """Each source's values in all the draws that it takes part in, branch by branch."""
        return [
            ops.stack(values)
            for branch in self.branches
            for values in zip(*map(branch.draw, range(self.draws_each)), strict=True)
        ]

    def forward(
        self, images: Tensor, kept: Sequence[Tensor] | None, with_features: bool, trunk: Sequence[Step] = ()
    ) -> tuple[Tensor, Tensor]:
        """Float32 logits `[draw, case, class]` and, if asked, the last features under the posterior means."""
        shared = run(trunk or self.graph.trunk, {self.graph.input: images})
        stacks = iter(kept or ())
        parts = [self._logits(each, shared, [next(stacks) for _ in each.sources if kept]) for each in self.branches]
        logits = parts[0]
        if len(logits.shape) != 3:
            raise InputError(f"The model must return logits shaped [case, class], not {tuple(logits.shape[1:])}.")
        if len(parts) > 1:
            in_turns = np.arange(self.draws).reshape(len(parts), -1, self._turn).swapaxes(0, 1).ravel()
            logits = ops.take(ops.concatenate(parts), in_turns.astype("int32"), axis=0)
        return two_or_more_classes(logits), self._features(shared) if with_features else ops.zeros_like(logits[0])

    def _logits(self, branch: Branch, shared: Values, kept: Sequence[Tensor]) -> Tensor:
        def one_draw(index: Tensor) -> Tensor:
            with branch.scope([values[index] for values in kept] if kept else branch.draw(index)):
                return ops.cast(run(branch.tail, shared)[self.graph.output], "float32")

        if branch.sources and self._unrolled:
            return ops.stack([one_draw(index) for index in range(self.draws_each)])
        if branch.sources:
            return for_each(one_draw, self.draws_each, _DRAWS_AT_ONCE)
        return ops.stack([ops.cast(run(branch.tail, shared)[self.graph.output], "float32")] * self.draws_each)

    def _features(self, shared: Values) -> Tensor:
        features = run(leading_to(self.graph.features, self.graph.tail), shared)[self.graph.features]
        features = ops.cast(features, "float32")
        return (
            ops.mean(features, axis=tuple(range(1, len(features.shape) - 1))) if len(features.shape) > 2 else features
        )

    def refresh(self) -> None:
        """Make the kept draws again if a posterior has changed since they were made."""
        if not self.bytes or self.bytes > KEPT_BYTES:
            return
        with self._lock:
            if not self._kept or self._differs(*self._snapshot):
                self._kept = []  # frees the old draws first
                self._snapshot = [ops.copy(ops.convert_to_tensor(weight)) for weight in self._weights]
                self._kept = self.stacked_draws()

    @functools.cached_property
    def _differs(self) -> Callable[..., Any]:
        def differs(*snapshot: Tensor) -> Tensor:
            pairs = zip(self._weights, snapshot, strict=True)
            return ops.any(ops.stack([ops.any(ops.not_equal(weight, old)) for weight, old in pairs]))

        return compiled(differs, [weight.shape for weight in self._weights], self._weights)

    def __call__(self, images: np.ndarray, with_features: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`forward` over any number of images. Call `refresh` first."""
        own = tuple(self.graph.input.shape or ())[1:]
        shape = own if len(own) in (1, 2) else images.shape[1:]  # so that one graph serves bags of any length
        kind, kept = (with_features, *shape), self._kept
        if kind not in self.compiled:
            self.compiled[kind] = self._compile_forward(shape, with_features)
        # Draws that are made again for each chunk cost more than a cold cache does.
        size = len(images) if self.bytes and not kept else self._chunk_size(self.graph.own_shape or images.shape[1:])
        chunks = (filled(images[at : at + size], size) for at in range(0, len(images), size))
        results = [self.compiled[kind](ops.convert_to_tensor(chunk, "float32"), *kept) for chunk in chunks]
        logits, features = ([ops.convert_to_numpy(part) for part in parts] for parts in zip(*results, strict=True))
        return np.concatenate(logits, axis=1)[:, : len(images)], np.concatenate(features)[: len(images)]

    def _chunk_size(self, shape: tuple[int, ...]) -> int:
        # A trunk runs once, one layer at a time, and gains more from large batches than from the cache.
        draws_maps = self.graph.draws_maps
        room = _PIXELS_IN_CACHE * (64 if has_gpu() else 1 if draws_maps else 4)
        return max(room // (math.prod(shape[:-1]) if len(shape) == 3 else 100), 4 if draws_maps else 8)

    def _compile_forward(self, shape: tuple[int | None, ...], with_features: bool) -> Callable[..., Any]:
        def forward(images: Tensor, *kept: Tensor) -> tuple[Tensor, Tensor]:
            return self.forward(images, kept or None, with_features, fused(self.graph.trunk))

        return compiled(forward, [(None, *shape), *(values.shape for values in self._kept)], self._model_weights)


def sampler_for(model: keras.Model, draws: int, seed: int) -> Sampler:
    """The model's sampler, up to date. It is kept with the model, so that the two are freed together."""
    settings = (draws, seed, tuple(map(id, model.layers)))
    kept_settings, sampler = getattr(model, "_tfp_uq_sampler", lambda: (None, None))()
    if sampler is None or settings != kept_settings:
        sampler = Sampler(model, draws, seed)
        # Inside a function, where Keras neither tracks nor saves it.
        object.__setattr__(model, "_tfp_uq_sampler", lambda: (settings, sampler))
    sampler.refresh()
    return sampler
