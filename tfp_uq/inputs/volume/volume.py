"""The input that is one volume for each case."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfp_uq.errors import InputError, Unreadable, check_whole
from tfp_uq.formulas import Array
from tfp_uq.inputs.image.decoding import is_dicom_file
from tfp_uq.inputs.image.gate import check_pixels, is_off_scale
from tfp_uq.inputs.image.preprocessing import Preprocessing, scale
from tfp_uq.inputs.image.raster import naming_the_cause
from tfp_uq.inputs.input import Input, Inspection, digest
from tfp_uq.inputs.volume import variation
from tfp_uq.inputs.volume.fitting import Look, fit_grid, fit_intensity, fit_levels, in_blocks, level_fault
from tfp_uq.inputs.volume.scan import Scan, check_shape, resampled, sides
from tfp_uq.io.storage import PathLike

_ARRAY = "voxels of no stated size"
_MOST_CROPPED = 1.1  # a volume's extent over the grid's


@dataclasses.dataclass(frozen=True)
class Volume(Input):
    """Every volume is turned upright, centred on one grid of cubic voxels, and mapped to 0 to 255.

    Attributes:
        side: The grid gets about as many voxels as a cube of this side, unless the scans have fewer.
        size, spacing: The grid's voxels to the right, front and head, and their side in millimetres.
        intensity: `(low, high)` in the scans' units, or `"stretch"` for each volume's own range.
        of_arrays: Whether it was made for arrays, whose voxels count as 1 mm.
        modality, least_extent, levels: Of the cases that it was made for. A volume far from them is refused.
    """

    side: int = 64
    size: Any = None
    spacing: float = 0.0
    intensity: Any = None
    of_arrays: bool = False
    modality: str = ""
    least_extent: Any = None
    levels: Any = None
    kind: ClassVar[str] = "volume"
    noun: ClassVar[str] = "volume"
    suffixes: ClassVar[tuple[str, ...]] = (".nii", ".nii.gz")
    has_pictures: ClassVar[bool] = True
    augmentations: ClassVar[tuple[str, ...]] = ("shifts", "flips", "none")
    serving_class: ClassVar[str] = "tfp_uq.inputs.volume.serving:VolumeServing"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value)

    @classmethod
    def from_options(cls, size: Any = 64, intensity: Any = None, spacing: Any = 0.0, **options: Any) -> Volume:
        super().from_options(**options)
        if intensity in ("window", "depth"):
            raise InputError(f"For volumes, --intensity is stretch or =LOW:HIGH, not {intensity}.")
        intensity = intensity and Preprocessing(intensity=intensity).intensity
        if not (isinstance(spacing, int | float) and 0 <= spacing < np.inf):
            raise InputError(f"`spacing` must be a positive number of millimetres, not {spacing}.")
        for side in np.ravel(size):
            check_whole("size", side, 4, 512 if np.size(size) < 3 else 4096)
        if np.size(size) == 3 and spacing:
            return cls(size=tuple(map(int, size)), spacing=spacing, intensity=intensity)
        if np.ptp(size):
            raise InputError("For volumes, --size is one number: the side of a cube with as many voxels as the grid.")
        return cls(int(np.ravel(size)[0]), spacing=spacing, intensity=intensity)

    @property
    def options(self) -> dict[str, Any]:
        return {"size": self.size, "spacing": self.spacing, "intensity": self.intensity}

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, 1)

    @classmethod
    def is_file(cls, path: Path) -> bool:
        return super().is_file(path) or is_dicom_file(path)

    @classmethod
    def is_array(cls, cases: np.ndarray) -> bool:
        return (cases.ndim == 4 and cases.shape[-1] > 4) or cases.shape[4:] == (1,)

    @classmethod
    def is_part(cls, path: Path) -> bool:
        return not path.name.lower().endswith(cls.suffixes)

    @classmethod
    def judge_parts(cls, parts: Sequence[Path]) -> tuple[str, dict[Path, str]]:
        from tfp_uq.inputs.volume.series import judge

        return judge(parts)

    def read(self, path: PathLike) -> np.ndarray:
        """One NIfTI file or DICOM folder as a model takes it. One of the wrong extent or scale is refused."""
        return self.prepare(self.decode(str(path), str(path)))

    def decode(self, source: str | np.ndarray, name: str) -> Scan:
        name = name if isinstance(source, str) else f"Volume {name}"
        with naming_the_cause(name):
            return dataclasses.replace(_decoded(source), name=name)

    def inspect(self, decoded: Scan) -> Inspection:
        look = Look(decoded.name, decoded.extent, decoded.spacing.min(), *decoded.span, decoded.modality)
        depth = (
            _ARRAY if decoded.steps is None else f"{decoded.modality} slices of {decoded.spacing.max():.2g} mm".strip()
        )
        return Inspection(digest(decoded.values), decoded.values.shape[::-1], depth, decoded.patient, look)

    def settled(self, found: Sequence[Inspection]) -> Volume:
        looks = [each.own for each in found]
        examples = {look.modality: f"{look.name} is {look.modality}" for look in looks if look.modality}
        if len(examples) > 1:
            raise InputError(f"One model takes one kind of scan, but {' and '.join(examples.values())}.")
        size, spacing = (self.size, self.spacing) if self.size else fit_grid(looks, self.side, self.spacing)
        least = np.min([look.extent for look in looks], axis=0).tolist()
        intensity = self.intensity or fit_intensity(looks)
        of_arrays = found[0].depth == _ARRAY
        return Volume(self.side, size, spacing, intensity, of_arrays, "".join(examples), least, fit_levels(looks))

    def fitted(self, training: Sequence[Inspection]) -> Volume:
        return dataclasses.replace(self, intensity=fit_intensity([each.own for each in training]))

    def changed(self, any_size: bool = False, size: Any = None, **options: Any) -> Volume:
        """A `size` is that of a user's own model, which may lack the grid's padding."""
        super().from_options(**options)
        if size and in_blocks(np.array(size)) != in_blocks(np.array(self.size)):
            raise InputError(f"The model takes {sides(size)}, but these volumes are {self}. Set --size.")
        return dataclasses.replace(self, size=size or self.size, least_extent=None if any_size else self.least_extent)

    def prepare(self, decoded: Scan, *, gated: bool = True) -> np.ndarray:
        if gated and (fault := self._fault(decoded)):
            raise Unreadable(decoded.name, fault)
        low, high = decoded.span if self.intensity == "stretch" else self.intensity
        values = scale(decoded.values, low, high if high > low else low + 1)
        steps = np.eye(3) * (1 if self.of_arrays else self.spacing) if decoded.steps is None else decoded.steps
        return resampled(values, steps, self.size, self.spacing)[..., None]

    def _fault(self, scan: Scan) -> str | None:
        if len({scan.modality, self.modality} - {""}) > 1:
            return f"is {scan.modality}, but the model was trained on {self.modality}"
        grid, unit = np.multiply(self.size, self.spacing), "voxels" if scan.steps is None else "mm"
        if scan.steps is None and not self.of_arrays:
            if scan.values.shape != self.size:
                return f"is an array, which has no spacing, and is not on the grid of {sides(self.size)} voxels"
        elif self.least_extent and (scan.extent > _MOST_CROPPED * grid).any():
            return (
                f"spans {sides(scan.extent)} {unit}, more than the model's {sides(grid)}; "
                "crop it, or give --any-size to keep its middle"
            )
        elif self.least_extent and (2 * scan.extent < self.least_extent).any():
            return (
                f"spans {sides(scan.extent)} {unit}, far less than the training volumes, of {sides(self.least_extent)} "
                "or more; if it shows the same region, give --any-size"
            )
        return None if self.intensity == "stretch" else level_fault(*scan.span, self.levels)

    def as_they_are(self, cases: np.ndarray, *, gated: bool) -> bool:
        if self.intensity == (0, 255) and cases.shape[1:4] == self.size and (self.spacing == 1 or not self.of_arrays):
            return cases.dtype == np.uint8 and not gated
        if gated and cases.dtype.kind == "f" and cases.shape[1:] == self.shape:
            low, high = cases.min(), cases.max()
            if low >= 0 and high <= 255 and not is_off_scale(low, high):
                raise InputError(
                    "These voxels could be raw values, or already scaled to 0 to 255. Pass the files, or raw values "
                    "without a channel axis, or pass scaled voxels to `uq.predict(study.model, ...)`."
                )
        return False

    def picture(self, decoded: Scan) -> np.ndarray:
        return decoded.values[:, :, decoded.values.shape[2] // 2, None]

    def check(self, batch: np.ndarray) -> None:
        super().check(batch)
        check_pixels(batch, None)

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        return variation.statistics(batch, xp)

    def augmented(self, batch: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
        return batch if name.startswith("none") else variation.moved(batch, rng, flips=name.startswith("flips"))

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return variation.changes(batch)

    def default_model(self, examples: int) -> tuple[str, str]:
        # benchmarks/README.md has the measurement.
        if max(self.size[:2]) <= 32:
            return "compact-cnn-3d", "slices this small would have to be more than doubled for a pretrained trunk"
        return "dinov2-small", "its frozen features of slices did a little better than a 3-D network when we measured"

    def __str__(self) -> str:
        grid = f"centred on a grid of {sides(self.size)} voxels"
        span = "each one's own range" if self.intensity == "stretch" else "{:g} to {:g}".format(*self.intensity)
        placed = grid if self.of_arrays else f"turned upright and {grid} of {self.spacing:.3g} mm"
        return f"{placed}, with {span} mapped to 0-255"


def _decoded(source: str | np.ndarray) -> Scan:
    if not isinstance(source, str):
        values = source[..., 0] if source.shape[3:] == (1,) else source
        check_shape(values.shape)
        return Scan(values.astype(np.float32))
    if os.path.isdir(source):
        from tfp_uq.inputs.volume.series import read_series

        return read_series(Path(source))
    if not source.lower().endswith(Volume.suffixes):
        raise ValueError("is no NIfTI file; for a DICOM series, give its folder")
    from tfp_uq.inputs.volume.nifti import read_nifti

    return read_nifti(source)
