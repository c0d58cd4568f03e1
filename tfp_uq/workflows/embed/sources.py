"""What `embed` reads: images or slides. How they are read is settled on all of them, so that shards agree."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_uq.data.audit import inspect
from tfp_uq.data.folders.catalogue import find_images
from tfp_uq.data.folders.masks import set_masks_aside
from tfp_uq.data.given import Listed
from tfp_uq.data.loading import mark_near_copies
from tfp_uq.data.source import Source
from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.bag.members import embedded_slide
from tfp_uq.inputs.bag.trunk import Trunk
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.input import Inspection
from tfp_uq.inputs.slide.cutting import Cutting, is_slide
from tfp_uq.inputs.slide.slide import SCANNERS, TIFFS
from tfp_uq.inputs.vector.files import Features
from tfp_uq.io.progress import log
from tfp_uq.io.startup import before_keras
from tfp_uq.tasks import task_for
from tfp_uq.training.recipes import Recipe
from tfp_uq.workflows.embed.folder import Made, Notes

_SAMPLE = 200  # files
_PROBED = 16  # features
_AT_ONCE = 40


class _ImagesOrSlides(Preprocessing):
    """For finding files, before it is known which they are."""

    def reads(self, path: Path) -> bool:
        return path.suffix.lower() in SCANNERS + TIFFS or self.is_file(path)


class Images:
    noun, suffix = "image", ".npy"

    def __init__(self, files: list[Path], reading: dict[str, Any], earlier: Notes) -> None:
        any_size, reading = reading.pop("any_size", False), earlier.get("reading", {}) | reading
        source, rule = Source(list(map(str, files))), Preprocessing(**reading)
        looks = inspect(source, rule)
        source.found = {row: look for row, look in enumerate(looks) if isinstance(look, Inspection)}
        if not (found := list(source.found.values())):
            raise InputError(f"No image could be read: {listing(looks, 3)}")
        rule = rule.settled(found) if "intensity" in reading else rule.settled(found).fitted(found)
        rule = rule.knowing(collections.Counter("{1}x{0}".format(*each.size) for each in found))
        self.files, self.rule, self._links = files, rule.changed(any_size), _links(source, rule)

    def start(self, trunk: Trunk) -> Made:
        """With the trunk that `train` has. Its name has the options that read other images alike."""
        before_keras()
        from tfp_uq.inference.frozen import Encoder
        from tfp_uq.training.members import load_trunk

        recipe, shape = Recipe(trunk.model, weights=trunk.weights, pixels=trunk.pixels), self.rule.shape
        self._embed, intensity = Encoder(load_trunk(recipe, shape)).cached, self.rule.intensity
        intensity = intensity if isinstance(intensity, str) else "{:g}:{:g}".format(*intensity)
        options = f"--size {shape[1]}x{shape[0]}" + f" --intensity={intensity}" * (intensity != "window")
        options += f" --pixels {trunk.pixels}" * bool(trunk.pixels)
        noise = np.random.default_rng(0).uniform(0, 255, (1, *shape)).astype(np.float32)
        return Made(f"{trunk} ({options})", self._embed(noise)[0, :_PROBED].tolist())

    def notes(self, file: Path) -> Notes:
        return {"reading": dataclasses.asdict(self.rule), **self._links.get(str(file), {})}

    def embedded(self, files: list[Path]) -> Iterator[Features | Unreadable]:
        names = list(map(str, files))
        listed = Listed(Source(names), pd.DataFrame({"file": names}), task_for(), self.rule)
        for start in range(0, len(files), _AT_ONCE):
            images = listed.each(self.rule.prepare, rows := list(range(len(files))[start : start + _AT_ONCE]))
            vectors = iter(self._embed(np.stack(images)) if images else ())
            for row in rows:
                reason = listed.unreadable.get(row)
                yield Unreadable(files[row], reason) if reason else Features(next(vectors))


class Slides:
    noun, suffix = "slide", ".h5"

    def __init__(self, files: list[Path], reading: dict[str, Any]) -> None:
        if strangers := reading.keys() - {"size", "mpp"}:
            raise InputError(f"{listing('--' + name.replace('_', '-') for name in strangers)} is not for slides.")
        height, width = Preprocessing(**reading).size or (None, None)
        if height != width:
            raise InputError("Tiles are square. Give --size one number.")
        self.files, self.cutting = files, Cutting.for_slides(files, height, reading.get("mpp"))

    def start(self, trunk: Trunk) -> Made:
        self._trunk = trunk.probed((self.cutting.side, self.cutting.side, 3))[0]
        return Made(f"{trunk} on {self.cutting}", self._trunk.probe)

    def notes(self, file: Path) -> Notes:
        return {}

    def embedded(self, files: list[Path]) -> Iterator[Features | Unreadable]:
        for file in files:
            try:
                yield embedded_slide(file, self.cutting, self._trunk)
            except Unreadable as error:
                yield error


def find_sources(paths: Sequence[Path], reading: dict[str, Any], earlier: Notes) -> Images | Slides:
    """Pictures beside slides are their thumbnails. Alone, they are slides if `mpp` is given."""
    reading = {name: value for name, value in reading.items() if value is not None and value is not False}
    if strangers := reading.keys() - {"size", "intensity", "frame", "any_size", "mpp"}:
        raise InputError(f"Unknown setting {listing(strangers)}.")
    if missing := [str(path) for path in paths if not path.exists()] or ["An empty list"] * (not paths):
        raise InputError(f"{listing(missing)}: no such file or folder.")
    found: dict[Any, Any] = {}
    skipped = []
    for path in paths:
        own = [path]
        if path.is_dir():
            catalogue = find_images(path, _ImagesOrSlides())
            if "mpp" not in reading:
                set_masks_aside(catalogue, Preprocessing(), is_told=True)
            own = [path / name for name in catalogue.table.file]
            skipped += [f"{entry['file']} {entry['reason']}" for entry in catalogue.skipped]
        found |= {file.absolute(): file for file in own}
    files = [found[path] for path in sorted(found)]
    scanned = [file for file in files if file.suffix.lower() in SCANNERS + TIFFS]
    if has_slides := any(map(is_slide, scanned[:: len(scanned) // _SAMPLE + 1])):
        skipped += [f"{file} is a picture beside slides" for file in sorted(set(files) - set(scanned))]
    if skipped:
        log.info(f"Skipped: {listing(skipped)}.")
    if has_slides or "mpp" in reading:
        return Slides(scanned if has_slides else files, reading)
    return Images(files, reading, earlier)


def _links(source: Source, rule: Preprocessing) -> dict[str, Notes]:
    """What keeps copies and DICOM's patients together in a split. Both are named after pixels, which tells no ID."""
    table = pd.DataFrame([look[:4] for look in source.found.values()], list(source.found), Inspection._fields[:4])
    mark_near_copies(table, source, rule)
    table["picture"] = (
        table.copy_group.where(table.copy_group != "", table.digest) if "copy_group" in table else table.digest
    )
    table["patient"] = table.digest.groupby(table.patient).transform("min").where(table.patient != "", "")
    return {source.files[row]: links for row, links in table[["picture", "patient"]].to_dict("index").items()}
