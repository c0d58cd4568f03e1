"""The scales on which a user's model may take its pixels, by name."""

from __future__ import annotations

from typing import NamedTuple

from tfp_uq.errors import InputError, did_you_mean

PerChannel = float | tuple[float, float, float]


class Scale(NamedTuple):
    """From RGB of 0 to 255: the channels reversed if `is_bgr`, then `(pixels - mean) / stddev`."""

    mean: PerChannel
    stddev: PerChannel
    is_bgr: bool = False


# The last three are the modes of `keras.applications`, which calls "signed" (-1 to 1) "tf".
_SCALES = {
    "0-255": Scale(0.0, 1.0),
    "0-1": Scale(0.0, 255.0),
    "signed": Scale(127.5, 127.5),
    "caffe": Scale((103.939, 116.779, 123.68), 1.0, is_bgr=True),
    "torch": Scale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
PIXELS = tuple(_SCALES)


def scale_named(name: str) -> Scale:
    if name not in PIXELS:
        raise InputError(f"--pixels must be one of {', '.join(PIXELS)}, not '{name}'.{did_you_mean(name, PIXELS)}")
    return _SCALES[name]
