"""A pydicom plugin that decodes JPEG and JPEG-LS with imagecodecs. pydicom's usual one is under the GPL."""

from __future__ import annotations

from typing import Any

import imagecodecs
from pydicom import uid

SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(content: bytes, runner: Any) -> bytes:
    """The components as they are stored: pydicom converts colours and signs."""
    if _END_OF_IMAGE not in content[content.rfind(b"\xff\xda") :]:  # the decoder would fill the rest with grey
        raise ValueError("the JPEG data is truncated")
    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    room = bytearray(2 * shape[0] * shape[1] * shape[2])  # so that a frame cannot be larger than its header says
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(content, out=room)  # type: ignore[arg-type]
    else:
        space = "RGB" if shape[2] == 3 else None  # the same on both sides, so nothing is converted
        values = imagecodecs.jpeg_decode(content, colorspace=space, outcolorspace=space, out=room)  # type: ignore[arg-type]
    if values.shape not in (shape, shape[:2]):
        raise ValueError("the JPEG data has another size than the header states")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return values.tobytes()
