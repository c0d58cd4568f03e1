"""Where a bag's vectors come from: files of features, the tiles of slides, or images."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfp_uq.errors import Unreadable
from tfp_uq.inputs.bag.trunk import Trunk
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.input import Inspection, digest
from tfp_uq.inputs.slide.cutting import Cutting
from tfp_uq.inputs.vector import copies
from tfp_uq.inputs.vector.files import SUFFIXES, Features, read_features
from tfp_uq.inputs.vector.vector import Encoding

_TILED = "tiles"


class Look(NamedTuple):
    """What is known of a file of features. The sketch is of its mean."""

    encoding: Encoding
    sketch: bytes
    notes: dict[str, Any]


def embedded_slide(path: Path, cutting: Cutting, trunk: Trunk) -> Features:
    """With notes from which a study of such files can cut and embed slides itself. Raises `Unreadable`."""
    shape = (cutting.side, cutting.side, 3)
    features = cutting.features(path, trunk.embedder(shape))
    notes: dict[str, Any] = {"encoder": f"{trunk} on {cutting}"}
    if trunk.model.replace("-", "").isalnum() and not trunk.weights:  # a path may name a person, or be another's
        notes[_TILED] = {"cutting": vars(cutting), "model": trunk.model, "probe": trunk.probed(shape)[0].probe}
    return dataclasses.replace(features, notes=features.notes | notes)


@dataclasses.dataclass(frozen=True)
class Members:
    """With `images`, each file is one image. Otherwise it holds features or, with a `cutting`, may be a slide.

    Attributes:
        cuts_pictures: Whether PNG and JPEG files count as slides.
    """

    images: Preprocessing | None = None
    cutting: Cutting | None = None
    trunk: Trunk = dataclasses.field(default_factory=Trunk)
    cuts_pictures: bool = False

    def __post_init__(self) -> None:
        for name, kind in (("images", Preprocessing), ("cutting", Cutting), ("trunk", Trunk)):
            if isinstance(stored := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**stored))

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of the images that the trunk takes, if it is needed."""
        if self.images:
            return self.images.shape
        return (self.cutting.side, self.cutting.side, 3) if self.cutting else None

    def inspect(self, file: str | np.ndarray) -> Inspection:
        """Of a file that is not one image, `size` is the number of its members."""
        if self.images:
            return self.images.inspect(self.images.decode(file, str(file)))
        if is_features(file):
            features = _without_padding(read_features(file))
            values, bits = features.values, np.ascontiguousarray(features.values).view(np.uint32)
            # Whole numbers, so that the same members in another order give the very same sums.
            sums = np.concatenate([bits.sum(axis=0, dtype=np.uint64), np.sort(bits.sum(axis=1, dtype=np.uint64))])
            look = Look(Encoding.of(features), copies.sketch(values.mean(axis=0)).tobytes(), features.notes)
            return Inspection(digest(sums), (len(values),), features.depth, features.notes.get("patient", ""), look)
        scenes = [
            (digest(each.thumbnail), int(each.chosen.sum())) for each in self._cutting_for(file).scenes(Path(str(file)))
        ]
        return Inspection(joint_digest([own for own, _ in scenes]), (sum(count for _, count in scenes),), "slide")

    def features(self, file: str | np.ndarray) -> Features:
        """Of a file that is not one image."""
        if is_features(file):
            return _without_padding(read_features(file))
        return embedded_slide(Path(str(file)), self._cutting_for(file), self.trunk)

    def settled(self, found: Sequence[Inspection]) -> Members:
        if self.images:
            sizes = collections.Counter("x".join(map(str, each.size[::-1])) for each in found)
            return dataclasses.replace(self, images=self.images.settled(found).knowing(sizes))
        tiled = found[0].own and not self.cutting and found[0].own.notes.get(_TILED)
        if tiled and tiled["model"].replace("-", "").isalnum():
            return Members(cutting=tiled["cutting"], trunk=Trunk(tiled["model"], probe=tiled["probe"]))
        return self

    def _cutting_for(self, file: Any) -> Cutting:
        if self.cutting is None:
            raise Unreadable(file, "is not a .npy or .h5 file of features, which the model was trained on")
        return self.cutting


def joint_digest(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:16]


def is_features(file: str | np.ndarray) -> bool:
    return isinstance(file, np.ndarray) or file.lower().endswith(SUFFIXES)


def _without_padding(features: Features) -> Features:
    values = np.atleast_2d(features.values)
    if not (present := values.any(axis=1)).any():
        raise Unreadable(features.name, "is empty: it holds no vector, or only zeros")
    if present.all():
        return dataclasses.replace(features, values=values)
    coords = None if features.coords is None else features.coords[present]
    return dataclasses.replace(features, values=values[present], coords=coords)
