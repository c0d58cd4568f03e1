"""How a study is applied to slides, settled before any work. A scale that is unknown is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfp_uq.errors import InputError, InputWarning, Unreadable, listing
from tfp_uq.inputs.slide.opening import Source, open_slide
from tfp_uq.inputs.slide.slide import Scale
from tfp_uq.inputs.slide.tiling import SAME_SCALE, Grid, TileShape
from tfp_uq.policy import Policy

if TYPE_CHECKING:
    from tfp_uq.workflows.study import Study


@dataclasses.dataclass(frozen=True)
class Plan:
    """`mpp` is for slides that do not state theirs."""

    study: Study
    tile: TileShape
    mpp: float | None
    all_tiles: bool
    context: bool

    @classmethod
    def of(
        cls,
        study: Study,
        sources: Sequence[Source],
        *,
        mpp: float | None = None,
        study_mpp: float | None = None,
        all_tiles: bool = False,
        context: bool = True,
    ) -> Plan:
        for option, value in (("--mpp", mpp), ("--study-mpp", study_mpp)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{option} must be a positive number of microns per pixel, not {value:g}.")
        study.policy.task.check_one_class("`slide`")
        _check_study(study)
        plan = cls(study, _tile_shape(study, study_mpp), mpp, all_tiles, context and study.record.context is not None)
        _check_scales(sources, mpp)
        return plan

    @contextlib.contextmanager
    def grid_over(self, source: Source) -> Iterator[Grid]:
        with contextlib.closing(open_slide(*source, self.study.preprocessing.intensity)) as slide:
            mpp = slide.mpp or (None if self.mpp is None else (self.mpp, self.mpp))
            if mpp is None:
                raise Unreadable(source.file, "does not state its scale; give it with --mpp")
            yield Grid.over(slide, mpp, self.tile)

    @property
    def policy(self) -> Policy:
        return self.study.context_policy if self.context else self.study.policy

    @property
    def settings(self) -> dict[str, Any]:
        """All that a slide's result depends on, apart from the slide."""
        policy = json.dumps(self.policy.to_dict(), sort_keys=True)
        return {
            "the_study": self.study.record.identity,
            "its_policy": hashlib.sha256(policy.encode()).hexdigest()[:16],
            "--one-member": self.study.one_member,
            "--study-mpp": self.tile.mpp,
            "--mpp": self.mpp,
            "--no-context": not self.context,
            "--all-tiles": self.all_tiles,
        }


def _check_study(study: Study) -> None:
    if not study.policy.task.coding.choices:
        raise InputError(
            "A map of tiles needs classes. To measure something of a whole slide, train on slides as bags."
        )
    if study.policy.units is not None:
        raise InputError(
            f"The study decides for each '{study.policy.units.column}', so it has no rule for a single tile. "
            "Train one without --per."
        )
    if study.policy.groups:
        raise InputError(
            "The study has a rule for each group of a column, and a slide's group is not known. "
            "Use one that was certified without --within."
        )
    if not study.policy.task.knows_disease:
        raise InputError(
            f"The study does not say which of its classes ({listing(study.class_names)}) are free of disease, so no "
            "tile can be called tumour or clear. Name them with `tfp-uq policy STUDY --healthy-class C`."
        )


def _tile_shape(study: Study, given: float | None) -> TileShape:
    stored, sizes = study.preprocessing.mpp, study.record.audit.get("sizes")
    mpp = given or stored
    if mpp is None:
        raise InputError(
            "The study does not know the scale of its training images, so tiles cannot be cut to match them. "
            "Give their microns per pixel with --study-mpp. `train --mpp` stores it in a new study."
        )
    if stored is not None and mpp != stored:
        message = f"The study's images have {stored:g} microns per pixel, but tiles are cut at {mpp:g}, as asked."
        warnings.warn(message, InputWarning, stacklevel=2)
    usual = max(sizes, key=sizes.__getitem__).split("x") if sizes else study.preprocessing.size[::-1]
    return TileShape(int(usual[0]), int(usual[1]), mpp)


def _check_scales(sources: Sequence[Source], given: float | None) -> None:
    stated: dict[Path, Scale | None] = {}  # by any scene of a file
    for file, scene in sources:
        # One that cannot be read gets its row later.
        with contextlib.suppress(Unreadable), contextlib.closing(open_slide(file, scene)) as slide:
            stated[file] = stated.get(file) or slide.mpp
    if given is None:
        if silent := [file for file, mpp in stated.items() if mpp is None]:
            raise InputError(
                f"No scale is stated in {listing(silent)}. Give the microns per pixel with --mpp. "
                "A scan at 40x has about 0.25, and one at 20x about 0.5."
            )
    elif others := [
        f"{file} ({mpp[0]:.3g})"
        for file, mpp in stated.items()
        if mpp and not 1 / SAME_SCALE <= mpp[0] / given <= SAME_SCALE
    ]:
        message = f"--mpp is for slides that do not state their scale. These keep their own: {listing(others)}."
        warnings.warn(message, InputWarning, stacklevel=2)
