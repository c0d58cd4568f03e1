"""The regions in a GeoJSON file from QuPath, and the class that they give each tile."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from tfp_uq.errors import Unreadable

NO_CLASS = ""
OUTSIDE, LEFT_OUT = -1, -2  # a tile that no region touches, and one that they touch and do not label
_MADE_BY_A_PROGRAM = ("detection", "cell", "tile", "tmacore")
_WITHIN = 0.95  # of its area, for a region to lie within another
_MOST_BEYOND, _LEAST_ON_TISSUE = 0.25, 0.05
_POINTS = 5  # along each side of a tile


class Regions(NamedTuple):
    """In full-resolution pixels from the corner of the scanned area, as QuPath counts them.

    Attributes:
        by_class: Each class's area. That of `NO_CLASS` was outlined with none, or with one that QuPath ignores.
        ignored: How many objects were points, lines, or a program's detections.
    """

    by_class: dict[str, shapely.Geometry]
    ignored: int

    @classmethod
    def read(cls, path: Path) -> Regions:
        try:
            found = [(name, _areas(geometry)) for name, geometry in _objects(json.loads(path.read_bytes()))]
        except (OSError, ValueError, TypeError, KeyError, AttributeError, shapely.errors.ShapelyError) as error:
            raise Unreadable(path, f"has outlines in {path.name} that cannot be read as GeoJSON ({error})") from None
        names = [name for name, parts in found for _ in parts]
        parts, by_class = [part for _, own in found for part in own], collections.defaultdict(list)
        tree = shapely.STRtree(parts)
        for name, part in zip(names, parts, strict=True):
            # As in QuPath's hierarchy, a region that is drawn within another is an exception to it.
            others = [parts[at] for at in tree.query(part) if names[at] != name]
            inner = [each for each in others if _WITHIN * each.area <= (each & part).area < _WITHIN * part.area]
            by_class[name].append(part - shapely.union_all(inner) if inner else part)
        ignored = sum(not own for _, own in found)
        return cls({name: shapely.union_all(own) for name, own in by_class.items()}, ignored)

    @property
    def classes(self) -> list[str]:
        return [name for name in self.by_class if name != NO_CLASS]

    def misses(self, tissue: np.ndarray, width: float, height: float) -> bool:
        """Whether the outlines seem to be of another slide or scale. `tissue` is tiles, as for `labels`."""
        whole, tiles = shapely.union_all([self.by_class[name] for name in self.classes]), shapely.box(*tissue.T)
        shapely.prepare(whole)
        is_beyond = (whole - shapely.box(0, 0, width, height)).area > _MOST_BEYOND * whole.area
        return is_beyond or shapely.area(tiles[shapely.intersects(whole, tiles)]).sum() < _LEAST_ON_TISSUE * whole.area

    def labels(self, boxes: np.ndarray) -> np.ndarray:
        """For tiles as `[tile, (left, top, right, bottom)]`, the one of `classes` that alone covers over half."""
        left, top, right, bottom = boxes.T[..., None]
        down, across = (np.indices((_POINTS, _POINTS)).reshape(2, -1) + 0.5) / _POINTS
        x, y = left + across * (right - left), top + down * (bottom - top)
        cores, labels = shapely.box(*(boxes + np.array([0.5, 0.5, -0.5, -0.5])).T), np.full(len(boxes), OUTSIDE)
        for area in self.by_class.values():
            shapely.prepare(area)
            labels[shapely.intersects(area, cores)] = LEFT_OUT
        inside = np.array([shapely.intersects_xy(self.by_class[name], x, y) for name in self.classes])
        for number, own in enumerate(inside):
            labels[(own & (inside.sum(axis=0) == 1)).mean(axis=1) > 0.5] = number
        return labels


def _objects(content: Any) -> Iterator[tuple[str, Any]]:
    """Each one's class and geometry. QuPath writes a collection, a list or a single feature."""
    if isinstance(content, list) or content["type"] == "FeatureCollection":
        for feature in content if isinstance(content, list) else content["features"]:
            yield from _objects(feature)
    elif content["type"] != "Feature":
        yield NO_CLASS, content
    else:
        about = content.get("properties") or {}
        # Early versions have an `id` such as PathCellObject.
        kind = str(about.get("objectType") or about.get("object_type") or content.get("id")).lower()
        is_drawn = kind.removeprefix("path").removesuffix("object") not in _MADE_BY_A_PROGRAM
        yield _class_of(about.get("classification")), content["geometry"] if is_drawn else None


def _class_of(given: Any) -> str:
    if isinstance(given, dict):
        given = given.get("name") or ": ".join(given.get("names", ()))
    name = "" if given is None else str(given).strip()
    return NO_CLASS if name.endswith("*") else name


def _areas(geometry: Any) -> list[shapely.Polygon]:
    """A freehand outline may cross itself."""
    if geometry is None:
        return []
    mended = shapely.make_valid(shapely.geometry.shape(geometry), method="structure", keep_collapsed=False)
    return [part for part in shapely.get_parts(shapely.get_parts(mended)) if part.area > 0]
