"""How an export takes images: as PNG or JPEG files, or as pixels of any size."""

import contextlib
import functools
import io
import itertools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops
from PIL import ExifTags, Image

from tfp_uq.errors import InputWarning, Unreadable
from tfp_uq.inputs.image import gate
from tfp_uq.inputs.image.graph_decoding import fault_of_size, read_encoded, require_size, resized
from tfp_uq.inputs.image.preprocessing import Preprocessing
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.inputs.serving import Fault, Request, Serving, Tensor, fault_if, first_fault


class ImageServing(Serving):
    name = "pixels"
    rule: Preprocessing

    def screened(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """A batch of any one size held to 0 to 255, and each image's fault. An image with a fault becomes black."""
        within = (1, 2, 3)
        faults = first_fault(
            fault_if(ops.logical_not(ops.all(ops.isfinite(batch), within)), Fault.NOT_FINITE),
            fault_of_size(ops.shape(batch)[1], ops.shape(batch)[2], self.rule),
            fault_if(gate.is_off_scale(ops.min(batch, within), ops.max(batch, within)), Fault.OFF_SCALE),
        )
        return ops.where(faults[:, None, None, None] > 0, 0.0, ops.clip(batch, 0.0, 255.0)), faults

    def samples(self) -> np.ndarray:
        return np.stack(list(self._samples.values()))

    def varied(self, count: int) -> np.ndarray:
        """The corners of the colour cube, each with a texture of its own contrast and grain."""
        rng, images = np.random.default_rng(0), []
        for colour in itertools.islice(itertools.cycle(itertools.product((40, 215), repeat=3)), count):
            side = rng.integers(2, max(self.rule.size) + 2)
            texture = rng.normal(colour, 2 ** rng.uniform(0, 6), (side, side, 3)).clip(5, 250)
            images.append(resize(texture.astype(np.float32), self.rule.size))
        return np.stack(images)

    def requests(self) -> list[Request]:
        rule, one_image = self.rule, tf.TensorSpec(self.rule.shape)

        def from_bytes(contents: Tensor) -> tuple[Tensor, Tensor]:
            return _each(
                lambda content: read_encoded(content, rule), contents, (one_image, tf.TensorSpec((), tf.int32))
            )

        def from_pixels(pixels: Tensor) -> tuple[Tensor, Tensor]:
            with tf.control_dependencies([require_size(*tf.unstack(tf.shape(pixels)[1:3]))]):
                pixels, faults = self.screened(tf.identity(pixels))
            return _each(lambda case: resized(case[0], case[1], rule.size), (pixels, faults), one_image), faults

        return [
            Request(tf.TensorSpec((None,), tf.string, "image_bytes"), from_bytes, list(self._samples)),
            Request(tf.TensorSpec((None, None, None, 3), tf.float32, self.name), from_pixels, self.samples()),
        ]

    def describe(self, signatures: bool) -> str:
        text = "`pixels` takes float32 RGB from 0 to 255"
        if signatures:
            text = f"`serving_default` takes PNG or JPEG bytes as `image_bytes`; {text}."
        else:
            text += ", shaped [batch, {}, {}, 3].".format(*self.rule.size)
        if self.rule.source_sizes is not None:
            text += " Images are referred unless their longer side is {:,} to {:,} pixels.".format(
                *gate.accepted_sides(self.rule)
            )
        return text

    @functools.cached_property
    def _samples(self) -> dict[bytes, np.ndarray]:
        """The sample files that pass the gate, and their pixels. The first, being plain, always does."""
        images = {}
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore", category=InputWarning):
            for content in sample_files(self.rule):
                (path := Path(scratch, "sample")).write_bytes(content)
                with contextlib.suppress(Unreadable):
                    images[content] = self.rule.read(path)
        return images


def sample_files(preprocessing: Preprocessing) -> list[bytes]:
    """Made-up images in each encoding that takes its own path through the graph."""
    rng, size = np.random.default_rng(0), preprocessing.size

    def texture(height: int, width: int) -> np.ndarray:
        return resize(rng.uniform(40, 240, (12, 12, 3)).astype(np.float32), (height, width))

    rotated = Image.Exif()
    rotated[ExifTags.Base.Orientation] = 6
    other = (3 * size[0] // 2 + 1, size[1] + 3)
    low, high = preprocessing.intensity if isinstance(preprocessing.intensity, tuple) else (0, 65535)
    deep = np.clip(low + texture(*other)[..., 0] * (high - low) / 255, 0, 65535)
    kinds: list[tuple[Any, str, dict[str, Any]]] = [
        (np.uint8(texture(*size)), "PNG", {}),
        (np.uint8(texture(*other)), "JPEG", {"exif": rotated}),
        (np.uint8(texture(*size)[..., 0]), "JPEG", {}),
        (np.uint16(deep), "PNG", {}),
    ]
    files = []
    for pixels, kind, options in kinds:
        Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
        files.append(content.getvalue())
    return files


def _each(function: Callable[[Any], Any], batch: Any, result: Any) -> Any:
    return tf.map_fn(function, batch, fn_output_signature=result, parallel_iterations=4)
