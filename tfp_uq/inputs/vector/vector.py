"""The input that is one vector for each case."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfp_uq.errors import InputError, Unreadable
from tfp_uq.formulas import Array
from tfp_uq.inputs.input import Input, Inspection, digest
from tfp_uq.inputs.vector import copies
from tfp_uq.inputs.vector.files import SUFFIXES, Features, are_bags, read_features


class Encoding(NamedTuple):
    """What makes vectors comparable. Only `embed`'s files name their encoder."""

    length: int
    encoder: str = ""

    @classmethod
    def of(cls, features: Features) -> Encoding:
        return cls(features.values.shape[-1], features.notes.get("encoder", ""))

    @classmethod
    def shared_by(cls, files: Sequence[tuple[str, Encoding]]) -> Encoding:
        counts = collections.Counter(encoding for _, encoding in files)
        usual = max(counts, key=lambda encoding: (bool(encoding.encoder), counts[encoding]))
        if odd := [(name, encoding) for name, encoding in files if encoding.differs_from(usual)]:
            raise InputError(
                f"These are vectors of several encoders: {counts[usual]:,} have {usual}, but {len(odd):,} do not. "
                f"{odd[0][0]} has {odd[0][1]}. Keep each encoder's files in a folder of their own."
            )
        return usual

    def differs_from(self, other: Encoding) -> bool:
        return self.length != other.length or len({self.encoder, other.encoder} - {""}) > 1

    def check(self, features: Features) -> None:
        if (own := Encoding.of(features)).differs_from(self):
            raise Unreadable(features.name, f"has {own}, but the model was trained on {self}")

    def __str__(self) -> str:
        return f"{self.length:,} numbers" + f" from {self.encoder}" * bool(self.encoder)


class _Look(NamedTuple):
    name: str
    encoding: Encoding
    sketch: bytes
    picture: str


@dataclasses.dataclass(frozen=True)
class Vector(Input):
    """Vectors are taken as they are. The model standardises them."""

    length: int = 0
    encoder: str = ""
    kind: ClassVar[str] = "vector"
    noun: ClassVar[str] = "vector"
    suffixes: ClassVar[tuple[str, ...]] = SUFFIXES

    @classmethod
    def claims(cls, sample: Sequence[Path]) -> bool:
        return not are_bags(sample)

    @classmethod
    def is_array(cls, cases: np.ndarray) -> bool:
        return cases.ndim == 2 and cases.dtype.kind == "f"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)

    def decode(self, source: str | np.ndarray, name: str) -> Features:
        features = read_features(source, name if isinstance(source, str) else f"Vector {name}")
        if features.values.ndim == 1:
            return features
        if 1 not in features.values.shape or not features.values.size:
            raise Unreadable(name, f"holds {len(features.values):,} vectors, where one for each file was expected")
        return dataclasses.replace(features, values=features.values.ravel())

    def prepare(self, decoded: Features, *, gated: bool = True) -> np.ndarray:
        Encoding(self.length, self.encoder).check(decoded)
        return decoded.values

    def inspect(self, decoded: Features) -> Inspection:
        values = decoded.values
        look = _Look(
            decoded.name, Encoding.of(decoded), copies.sketch(values).tobytes(), decoded.notes.get("picture", "")
        )
        return Inspection(digest(values), values.shape, decoded.depth, decoded.notes.get("patient", ""), look)

    def settled(self, found: Sequence[Inspection]) -> Vector:
        return Vector(*Encoding.shared_by([each.own[:2] for each in found]))

    def near_copies(self, found: Sequence[Inspection], decoded: Callable[[int], Any]) -> np.ndarray:
        sketches = np.frombuffer(b"".join(each.own.sketch for each in found), np.float32)
        return copies.near_copies(sketches.reshape(len(found), -1), [each.own.picture for each in found])

    def is_worth_keeping(self, decoded: Features, prepared: np.ndarray) -> bool:
        return False

    def as_they_are(self, cases: np.ndarray, *, gated: bool) -> bool:
        return not gated and cases.shape[1:] == self.shape

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        """A vector's scale, and two measures of its shape that have none, so that tiny embeddings are judged alike."""
        scale = xp.sqrt(xp.mean(xp.square(batch), axis=-1) + 1e-30)
        return xp.stack([xp.log(scale), xp.mean(batch, axis=-1) / scale, xp.mean(xp.abs(batch), axis=-1) / scale], -1)

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        reordered = batch[:, np.random.default_rng(0).permutation(self.length)]
        foreign = {"Twice the scale": 2 * batch, "Numbers in another order, as of another encoder": reordered}
        return {"None": batch}, foreign | {"All zero": np.zeros_like(batch[:1])}

    def default_model(self, examples: int) -> tuple[str, str]:
        return "linear", "embeddings need only a Bayesian last layer"

    def __str__(self) -> str:
        return f"taken as they are, each of {Encoding(self.length, self.encoder)}"
