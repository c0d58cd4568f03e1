"""Reading PNG and JPEG as `read_image` does, in TensorFlow operations. What it would read differently, it refuses."""

from __future__ import annotations

import tensorflow as tf
from keras import ops

from tfp_uq.inputs.image import gate
from tfp_uq.inputs.image.decoding import MIRRORED, TRANSPOSED, UPSIDE_DOWN
from tfp_uq.inputs.image.preprocessing import Preprocessing, scale, stretch
from tfp_uq.inputs.image.raster import MAX_PIXELS, MAX_SIDE, size_limit
from tfp_uq.inputs.image.resizing import resize
from tfp_uq.inputs.serving import Fault, Tensor, fault_if, first_fault

_ORIENTATION_TAG = 0x0112
_PALETTE = 3  # a PNG's colour type; those above it have alpha
_START_OF_SCAN, _APP1 = 0xDA, 0xE1
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)


def read_encoded(content: tf.Tensor, preprocessing: Preprocessing) -> tuple[tf.Tensor, tf.Tensor]:
    """One encoded image as float32 `[height, width, 3]`, 0 to 255, at the model's size, and its `Fault`."""
    is_png, is_jpeg = (tf.strings.substr(content, 0, len(mark)) == mark for mark in (b"\x89PNG", b"\xff\xd8\xff"))
    message = "Not a PNG or JPEG image. Decode other formats with read_image and use the `pixels` signature."
    with tf.control_dependencies([require(is_png | is_jpeg, message)]):
        data = _Bytes(tf.identity(content))
    values, is_deep, orientation = tf.cond(is_png, lambda: _png(data), lambda: _jpeg(data))
    if preprocessing.intensity == "stretch":
        image = stretch(values, ops)
    else:
        low, high = preprocessing.intensity if isinstance(preprocessing.intensity, tuple) else (0.0, 65535.0)
        image = tf.cond(is_deep, lambda: scale(values, low, high, ops), lambda: values)
    image = _upright(image, orientation)
    fault = first_fault(
        fault_of_size(tf.shape(image)[0], tf.shape(image)[1], preprocessing),
        tf.cond(is_deep, lambda: fault_of_deep_values(values, preprocessing), lambda: tf.constant(0)),
    )
    return resized(image, fault, preprocessing.size), fault


def fault_of_size(height: Tensor, width: Tensor, preprocessing: Preprocessing) -> Tensor:
    if preprocessing.source_sizes is None:
        return fault_if(False, Fault.NONE)
    is_smaller, is_larger = gate.size_misses(height, width, preprocessing, ops)
    return first_fault(fault_if(is_smaller, Fault.TOO_SMALL), fault_if(is_larger, Fault.TOO_LARGE))


def fault_of_deep_values(values: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Of one 16-bit image, before it is scaled."""
    if preprocessing.intensity == "stretch":
        return fault_if(False, Fault.NONE)
    if isinstance(preprocessing.intensity, tuple):
        low, high = preprocessing.intensity
        return fault_if(gate.is_off_range(values, low, high, ops), Fault.OFF_SCALE)
    return fault_if(gate.is_left_flat(ops.min(values), ops.max(values)), Fault.OFF_SCALE)


def resized(image: tf.Tensor, fault: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """An image with a fault is not worth the work, and becomes black."""
    return tf.cond(fault > 0, lambda: tf.zeros((*size, 3)), lambda: _resized(image, size))


def _resized(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    shape = tf.unstack(tf.shape(image))
    fits = tf.equal(shape[0], size[0]) & tf.equal(shape[1], size[1])
    result = tf.cond(fits, lambda: image, lambda: tf.clip_by_value(resize(image, size, ops, shape), 0, 255))
    return tf.ensure_shape(result, (*size, 3))


def require(condition: tf.Tensor, message: str) -> tf.Operation:
    return tf.debugging.Assert(condition, [message])


def require_size(height: tf.Tensor, width: tf.Tensor) -> tf.Operation:
    height, width = tf.cast(height, tf.int64), tf.cast(width, tf.int64)
    within = (tf.maximum(height, width) <= MAX_SIDE) & (height * width <= MAX_PIXELS) & (height * width > 0)
    return require(within, f"The image is empty, or over {size_limit()}.")


class _Bytes:
    def __init__(self, content: tf.Tensor) -> None:
        self.content = content
        self.values = tf.io.decode_raw(content, tf.uint8)
        self.length = tf.size(self.values, tf.int64)

    def number(self, at: tf.Tensor | int, length: int, big_endian: tf.Tensor | bool = True) -> tf.Tensor:
        """The unsigned integers that start at `at`. Reading past the end repeats the last byte."""
        places = tf.range(length, dtype=tf.int64)
        digits = tf.gather(self.values, tf.minimum(tf.cast(at, tf.int64)[..., None] + places, self.length - 1))
        powers = tf.where(big_endian, length - 1 - places, places)
        return tf.reduce_sum(tf.bitwise.left_shift(tf.cast(digits, tf.int64), 8 * powers), axis=-1)

    def has(self, at: tf.Tensor, name: bytes) -> tf.Tensor:
        return self.number(at, len(name)) == int.from_bytes(name)


def _png(data: _Bytes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    def next_chunk(at: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_kind = tf.stack([data.has(at + 4, kind) for kind in (b"eXIf", b"acTL", b"tRNS")])
        return at + 12 + data.number(at, 4), tf.where(is_kind, at + 8, found)

    start, shapes = [tf.constant(8, tf.int64), tf.zeros(3, tf.int64)], [tf.TensorShape([]), tf.TensorShape([3])]
    exif, animation, key = tf.unstack(tf.while_loop(lambda at, _: at < data.length, next_chunk, start, shapes)[1])
    is_still = (animation == 0) | (data.number(animation, 4) <= 1)
    checks = [require_size(data.number(20, 4), data.number(16, 4)), require(is_still, "The PNG has several frames.")]
    with tf.control_dependencies(checks):
        content = tf.identity(data.content)
    is_deep = data.number(24, 1) == 16
    values = tf.cond(
        is_deep,
        lambda: tf.cast(tf.io.decode_png(content, 4, tf.uint16), tf.float32),
        lambda: tf.cast(tf.io.decode_png(content, 4), tf.float32),
    )
    return _on_white(values, data, key), is_deep, _orientation(data, exif)


def _on_white(values: tf.Tensor, data: _Bytes, key: tf.Tensor) -> tf.Tensor:
    """`key` is where a PNG names its transparent colour, or 0. TensorFlow heeds that only for a palette."""
    kind, top = data.number(25, 1), 2 ** data.number(24, 1) - 1

    def blended() -> tf.Tensor:
        (colour, alpha), white = tf.split(tf.cast(values, tf.int64), [3, 1], -1), tf.maximum(top, 255)
        keyed = data.number(key + kind * tf.range(3, dtype=tf.int64), 2) * (white // top)  # grey is 0, and colour 2
        is_shown = tf.reduce_any(colour != keyed, -1, keepdims=True)
        alpha = tf.where(kind >= _PALETTE, alpha, white * tf.cast(is_shown, tf.int64))
        return tf.cast(white - (white - colour) * alpha // white, tf.float32)

    return tf.cond((kind > _PALETTE) | (key > 0), blended, lambda: values[..., :3])


def _jpeg(data: _Bytes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    def before_pixels(at: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return (at < data.length) & (data.number(at, 2) != 0xFF00 + _START_OF_SCAN)

    def next_segment(at: tf.Tensor, exif: tf.Tensor, frame: tf.Tensor) -> tuple[tf.Tensor, ...]:
        marker = data.number(at, 2) - 0xFF00
        exif = tf.where((exif == 0) & (marker == _APP1) & data.has(at + 4, b"Exif\0\0"), at + 10, exif)
        frame = tf.where((frame == 0) & tf.reduce_any(marker == tf.constant(_FRAME_MARKERS, tf.int64)), at, frame)
        is_padding = (marker <= 0) | (marker == 0xFF)
        return tf.where(is_padding, at + 1, at + 2 + data.number(at + 2, 2)), exif, frame

    start = [tf.constant(value, tf.int64) for value in (2, 0, 0)]
    _, exif, frame = tf.while_loop(before_pixels, next_segment, start, shape_invariants=[tf.TensorShape([])] * 3)
    readable = (frame > 0) & (data.number(frame + 9, 1) < 4)
    with tf.control_dependencies(
        [require(readable, "The JPEG is damaged, CMYK or lossless. Use the `pixels` signature.")]
    ):
        sized = require_size(data.number(frame + 5, 2), data.number(frame + 7, 2))
    with tf.control_dependencies([sized]):
        values = tf.io.decode_jpeg(data.content, 3, dct_method="INTEGER_ACCURATE")
    return tf.cast(values, tf.float32), tf.constant(False), _orientation(data, exif)


def _orientation(data: _Bytes, exif: tf.Tensor) -> tf.Tensor:
    """The tag in the first directory of the EXIF block that starts at `exif`, or 0. TensorFlow ignores it."""

    def read() -> tf.Tensor:
        start = tf.where(data.has(exif, b"Exif\0\0"), exif + 6, exif)
        big_endian = data.has(start, b"MM")
        directory = start + data.number(start + 4, 4, big_endian)
        entries = directory + 2 + 12 * tf.range(data.number(directory, 2, big_endian))
        is_long = data.number(entries + 2, 2, big_endian) == 4
        values = tf.where(is_long, data.number(entries + 8, 4, big_endian), data.number(entries + 8, 2, big_endian))
        return tf.reduce_sum(tf.boolean_mask(values, data.number(entries, 2, big_endian) == _ORIENTATION_TAG)[-1:])

    return tf.cond(exif > 0, read, lambda: tf.constant(0, tf.int64))


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def among(values: tuple[int, ...]) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    turned = tf.cond(among(TRANSPOSED), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    return tf.reverse(turned, tf.boolean_mask([0, 1], tf.stack([among(UPSIDE_DOWN), among(MIRRORED)])))
