"""The input that is a bag of vectors, of any number and in any order."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfp_uq.errors import InputError, Unreadable
from tfp_uq.formulas import Array
from tfp_uq.inputs.bag.members import Members, is_features, joint_digest
from tfp_uq.inputs.bag.trunk import Trunk
from tfp_uq.inputs.feeding import chunk_length
from tfp_uq.inputs.image.gate import are_features
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.input import Grouping, Input, Inspection
from tfp_uq.inputs.slide.cutting import Cutting, is_slide
from tfp_uq.inputs.slide.slide import PICTURES, SCANNERS, TIFFS
from tfp_uq.inputs.vector import copies
from tfp_uq.inputs.vector.files import SUFFIXES, Features, are_bags
from tfp_uq.inputs.vector.vector import Encoding
from tfp_uq.io.progress import log

_SMALL = 1 << 18  # bytes
_MOST_SHOWN = 200


class Contents(NamedTuple):
    """A bag's files, or its array. Embedding is slow, so none is opened yet."""

    name: str
    files: Sequence[Any]

    @contextlib.contextmanager
    def naming(self, file: Any) -> Iterator[None]:
        """A bag is whole or unreadable: the member that is lost may be the one that shows the disease."""
        try:
            yield
        except Unreadable as error:
            is_alone = not isinstance(file, str) or Path(file).name == Path(self.name).name
            reason = error.reason if is_alone else f"holds {Path(file).name}, which {error.reason}"
            raise Unreadable(self.name, reason) from None


@dataclasses.dataclass(frozen=True)
class Bag(Input):
    """A batch is `[bag, member, length]`, in which rows of zeros are padding.

    Attributes:
        length, encoder: Of the vectors. Until a split has loaded the trunk, those of images or tiles have no length.
        per, depth: How files form bags; see `Grouping`.
    """

    length: int = 0
    encoder: str = ""
    members: Members = dataclasses.field(default_factory=Members)
    per: str | None = None
    depth: int | None = None
    kind: ClassVar[str] = "bag"
    noun: ClassVar[str] = "bag"
    suffixes: ClassVar[tuple[str, ...]] = (*SUFFIXES, *SCANNERS, *TIFFS)
    rivals: ClassVar[tuple[str, ...]] = ("mean", "max")
    serving_class: ClassVar[str] = "tfp_uq.inputs.bag.serving:BagServing"
    explainer: ClassVar[str | None] = "tfp_uq.workflows.attention:write_attention"

    def __post_init__(self) -> None:
        if isinstance(self.members, dict):
            object.__setattr__(self, "members", Members(**self.members))

    @classmethod
    def claims(cls, sample: Sequence[Path]) -> bool:
        return 2 * sum(map(is_slide, sample)) > len(sample) or are_bags(sample)

    @classmethod
    def is_array(cls, cases: np.ndarray) -> bool:
        return cases.ndim == 3 and are_features(cases)

    @classmethod
    def from_options(cls, **options: Any) -> Bag:
        super().from_options(**{name: value for name, value in options.items() if name not in ("size", "mpp")})
        Preprocessing(**options)
        return cls()

    def reads(self, path: Path) -> bool:
        if self.members.images:
            return self.members.images.is_file(path)
        slides = (*SCANNERS, *TIFFS) if self.members.cutting or not self.length else ()
        return path.name.lower().endswith(SUFFIXES + slides + PICTURES * self.members.cuts_pictures)

    def for_files(self, files: Sequence[Path], options: Mapping[str, Any]) -> Bag:
        slides = [file for file in files if not file.name.lower().endswith(SUFFIXES)]
        if self.members.images or not slides:
            return self
        height, width = Preprocessing(**options).size or (None, None)
        if height != width:
            raise InputError("Tiles are square. Give --size one number.")
        cutting = Cutting.for_slides(slides, height, options.get("mpp"))
        silent = ", and those that state no scale are taken to have that one" * bool(cutting.unstated)
        log.info(f"Slides are cut into {cutting}{silent}. --size and --mpp change that.")
        return dataclasses.replace(self, members=dataclasses.replace(self.members, cutting=cutting))

    def embedded_by(self, model: str | None, weights: str | None, pixels: str | None) -> Bag | None:
        if self.length:
            return None
        members = dataclasses.replace(self.members, trunk=Trunk(model or Trunk.model, weights, pixels))
        return dataclasses.replace(self, members=members)

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.per, self.depth)

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None, self._complete.length)

    @property
    def options(self) -> dict[str, Any]:
        images, cutting = self.members.images, self.members.cutting
        own: dict[str, Any] = (
            {"size": cutting.side, "mpp": cutting.mpp} if cutting else images.options if images else {}
        )
        if images or self.members.cuts_pictures:
            own["read_as"] = Preprocessing.kind
        is_told = self.per is not None or self.depth is not None or self.members.cuts_pictures
        return own | ({"bags": True, "per": self.per} if is_told else {})

    def changed(self, **options: Any) -> Bag:
        images, cutting = self.members.images, self.members.cutting
        if cutting and "mpp" in options:  # of slides that do not state theirs
            cutting = dataclasses.replace(cutting, unstated=Preprocessing(mpp=options.pop("mpp")).mpp)
        if options and not images:
            raise InputError(f"--{next(iter(options)).replace('_', '-')} does not apply to this study's bags.")
        members = dataclasses.replace(self.members, images=images and images.changed(**options), cutting=cutting)
        return dataclasses.replace(self, members=members)

    def decode(self, source: Any, name: str) -> Contents:
        if isinstance(source, list) and not source:
            raise Unreadable(name, "is empty")
        name = f"Bag {name}" if isinstance(source, np.ndarray) else name
        return Contents(name, source if isinstance(source, list) else [source])

    def picture(self, decoded: Contents) -> np.ndarray:
        """Of its first image, by which a folder's masks are told."""
        images = self.members.images
        return images.picture(images.decode(decoded.files[0], decoded.name)) if images else super().picture(decoded)

    def shown(self, decoded: Contents) -> list[np.ndarray]:
        images = self.members.images
        return [images.shown(images.decode(file, file))[0] for file in decoded.files[:_MOST_SHOWN]] if images else []

    def inspect(self, decoded: Contents) -> Inspection:
        found = []
        for file in decoded.files:
            with decoded.naming(file):
                found.append(self.members.inspect(file))
        count = len(found) if self.members.images else sum(each.size[0] for each in found)
        patient = next(filter(None, (each.patient for each in found)), "")
        own = (decoded.name, found)
        return Inspection(joint_digest([each.digest for each in found]), (count,), found[0].depth, patient, own)

    def settled(self, found: Sequence[Inspection]) -> Bag:
        files = [(bag.own[0], each) for bag in found for each in bag.own[1]]
        rule = dataclasses.replace(self, members=self.members.settled([each for _, each in files]))
        if self.members.images or self.members.cutting:
            return rule
        return dataclasses.replace(rule, **Encoding.shared_by([(n, each.own.encoding) for n, each in files])._asdict())

    def fitted(self, training: Sequence[Inspection]) -> Bag:
        if (images := self.members.images) is None:
            return self
        images = images.fitted([each for bag in training for each in bag.own[1]])
        return dataclasses.replace(self, members=dataclasses.replace(self.members, images=images))

    def knowing(self, sizes: Mapping[str, int]) -> Bag:
        return self._complete

    @functools.cached_property
    def _complete(self) -> Bag:
        if self.length or (shape := self.members.shape) is None:
            return self
        log.info(f"The frozen {self.members.trunk} turns each member of a bag into a vector. --model names another.")
        trunk, length = self.members.trunk.probed(shape)
        encoder = f"{trunk} on {self.members.cutting or 'images'}"
        return Bag(length, encoder, dataclasses.replace(self.members, trunk=trunk), self.per, self.depth)

    def near_copies(self, found: Sequence[Inspection], decoded: Callable[[int], Any]) -> np.ndarray:
        """Bags that share a file, or a near copy of one."""
        places = [(bag, at) for bag, each in enumerate(found) for at in range(len(each.own[1]))]
        files = [found[bag].own[1][at] for bag, at in places]
        _, first, same = np.unique([each.digest for each in files], return_index=True, return_inverse=True)
        distinct, near = [files[at] for at in first], np.zeros((0, 2), int)
        if images := self.members.images:

            def image(number: int) -> Any:
                bag, at = places[first[number]]
                return images.decode(decoded(bag).files[at], "")

            near = images.near_copies(distinct, image)
        elif all(each.own for each in distinct):
            sketches = np.stack([np.frombuffer(each.own.sketch, np.float32) for each in distinct])
            near = copies.near_copies(sketches, [each.own.notes.get("picture", "") for each in distinct])
        pairs = np.array(places)[:, 0][np.concatenate([first[near], np.stack([first[same], range(len(files))], 1)])]
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def parts(self, decoded: Contents, *, gated: bool = True) -> Iterator[Features]:
        """The vectors of each of its files."""
        rule, files = self._complete, iter(decoded.files)
        if (images := rule.members.images) is None:
            for file in files:
                with decoded.naming(file):
                    features = rule.members.features(file)
                    Encoding(rule.length, rule.encoder).check(features)
                yield features
            return

        def prepared(file: str) -> np.ndarray:
            with decoded.naming(file):
                return images.prepare(images.decode(file, file), gated=gated)

        while some := list(itertools.islice(files, chunk_length(images.shape))):
            vectors = rule.members.trunk.embedder(images.shape)(np.stack(list(map(prepared, some))))
            yield from map(Features, vectors[:, None], map(os.fspath, some))

    def prepare(self, decoded: Contents, *, gated: bool = True) -> np.ndarray:
        parts = [each.values for each in self.parts(decoded, gated=gated)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def is_worth_keeping(self, decoded: Contents, prepared: np.ndarray) -> bool:
        is_a_copy = len(decoded.files) == 1 and is_features(decoded.files[0])
        return prepared.nbytes < _SMALL or not is_a_copy

    def check(self, batch: np.ndarray) -> None:
        if batch.ndim != 3 or batch.shape[-1] != self.length or not np.isfinite(batch).all():
            raise InputError(f"Expected finite numbers shaped [bag, member, {self.length}]. Received: {batch.shape}")
        if not (is_filled := batch.any(axis=(1, 2))).all():
            raise InputError(f"Bag {is_filled.argmin()} is empty, so it has no answer.")

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        """The members' scale, and their mean and mean size on that scale."""
        sizes = xp.mean(xp.abs(batch), axis=-1)
        count = xp.maximum(xp.sum(xp.sign(sizes), axis=1), 1.0)
        scale = xp.sqrt(xp.sum(xp.mean(xp.square(batch), axis=-1), axis=1) / count + 1e-30)
        means = [xp.sum(each, axis=1) / count / scale for each in (xp.mean(batch, axis=-1), sizes)]
        return xp.stack([xp.log(scale), *means], axis=-1)

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        reordered = batch[..., np.random.default_rng(0).permutation(self.length)]
        foreign = {"Twice the scale": 2 * batch, "Numbers in another order, as of another encoder": reordered}
        return {"None": batch, "Every other member": batch[:, ::2]}, foreign

    def default_model(self, examples: int) -> tuple[str, str]:
        return "attention", "it can learn which members matter, unless validation prefers the mean or the maximum"

    def __str__(self) -> str:
        if images := self.members.images:
            return f"read as images that are {images}, and then embedded by the frozen {self.members.trunk}"
        return f"taken as vectors of {Encoding(self.length, self.encoder)}"
