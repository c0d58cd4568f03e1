"""A decoded image, before any scaling."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tfp_uq.errors import Unreadable

MAX_PIXELS = 100_000_000
MAX_SIDE = 30_000
UNDECLARED = 32  # the `bits` of floats and wide integers, whose type says nothing of their scale


@dataclasses.dataclass(frozen=True)
class Raster:
    values: np.ndarray  # [height, width, 1 or 3]
    bits: int
    limits: tuple[float, float]  # what the declared depth can hold
    window: Callable[[np.ndarray], np.ndarray] | None = None  # to 0..1, as the file asks to be shown
    inverted: bool = False
    padding: np.ndarray | None = None  # true where a pixel lies outside the scan
    name: str = "The image"
    patient: str = ""  # a hash of who a DICOM file is of; short IDs can be guessed from it, so it is for no output

    def content(self) -> np.ndarray:
        """The values that are not padding, unless all are."""
        return self.values if self.padding is None or self.padding.all() else self.values[~self.padding]

    @classmethod
    def from_array(cls, values: np.ndarray, bits: int | None = None) -> Raster:
        """Booleans and 8- or 16-bit integers declare their depth. Any other type is taken as 0 to 255."""
        values = values[..., None] if values.ndim == 2 else values
        if values.shape[-1] in (2, 4) and values.dtype.kind == "u" and values.itemsize <= 2:
            values = on_white(values)
        values = values[..., :3] if values.shape[-1] >= 3 else values[..., :1]  # other types give alpha no scale
        if values.dtype == bool:
            return cls(values.astype(np.uint8) * 255, 8, (0, 255))
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError("holds NaN or infinite pixels")
        if bits is None and (values.dtype.kind == "f" or values.itemsize > 2):
            return cls(values, UNDECLARED, (0, 255))
        bits = bits or 8 * values.itemsize
        return cls(values, bits, depth_limits(bits, signed=values.dtype.kind == "i"))


def on_white(values: np.ndarray, *, premultiplied: bool = False) -> np.ndarray:
    """Unsigned pixels without their last channel, alpha. What is transparent was not scanned, and reads as glass."""
    colour, alpha, white = values[..., :-1], values[..., -1:], np.iinfo(values.dtype).max
    if (alpha == white).all():
        return colour
    if premultiplied:
        return np.minimum(colour, alpha) + (white - alpha)
    return (white - (white - colour).astype(f"u{2 * values.itemsize}") * alpha // white).astype(values.dtype)


@contextlib.contextmanager
def naming_the_cause(path: object) -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # decoders raise every kind of error on a damaged file
        text = " ".join((getattr(error, "strerror", None) or str(error)).split()).rstrip(".")
        reason = text if text.startswith(("is ", "has ", "holds ")) else f"cannot be read ({text})"
        raise Unreadable(path, reason) from None


def depth_limits(bits: int, *, signed: bool) -> tuple[float, float]:
    low = -(2 ** (bits - 1)) if signed else 0
    return low, low + 2**bits - 1


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise ValueError(f"is {width}x{height}, over {size_limit()}")


def size_limit() -> str:
    return f"the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side"


def check_frame(count: int, frame: int | None) -> int:
    """The frame to read. A file of several is never cut to its first unasked."""
    if count == 1:
        return 0
    if frame is None:
        raise ValueError(f"has {count} pages or frames; choose one with --frame (from 0), or save each apart")
    if not 0 <= frame < count:
        raise ValueError(f"has {count} pages or frames, so no frame {frame}")
    return frame
