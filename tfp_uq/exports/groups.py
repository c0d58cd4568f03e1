"""Finding a group or a category by its name in a graph, as `forms_of` does in Python. A test holds the two together."""

from __future__ import annotations

import functools
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfp_uq.data.units import forms_of
from tfp_uq.inputs.joined.covariate import NOT_KNOWN, Covariate
from tfp_uq.io.names import same_form

_CHARACTERS = 0x30000  # none beyond has another form
_STRANGER = "\ufffd"
_WHOLE_SCIENTIFIC = "|".join([r"\de\+0?0", *(rf"\d[.,]\d{{{power}}}0*e\+0?{power}" for power in range(15))])
_TIDYING = (
    (r"^[ \x{feff}\x{200b}]+|[ \x{feff}\x{200b}]+$", ""),
    (" +", " "),
    (r"^'('*[=+\-@])", r"\1"),
    (r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1"),
)


def group_indices(groups: Sequence[str], names: tf.Tensor) -> tf.Tensor:
    """Each name's index among the groups, or their number if it is none of them."""
    return _indices(forms_of(groups), names)


def codes_of(covariate: Covariate, cells: tf.Tensor) -> tf.Tensor:
    """As `Covariate.codes` gives them."""
    if covariate.categories is None:
        return cells
    codes = [*range(len(covariate.categories)), *[math.nan] * len(NOT_KNOWN), math.inf]
    return tf.gather(
        tf.constant(codes, tf.float32), _indices(map(same_form, (*covariate.categories, *NOT_KNOWN)), cells)
    )


def _indices(known_forms: Iterable[str], names: tf.Tensor) -> tf.Tensor:
    known = list(map(_folded, known_forms))
    forms = _folded_in_graph(names, {*"".join(known), *" \ufeff\u200b'0123456789.,e+"})
    for pattern, replacement in _TIDYING:
        forms = tf.strings.regex_replace(forms, pattern, replacement)
    is_number = tf.strings.regex_full_match(forms, _WHOLE_SCIENTIFIC)
    numbers = tf.strings.to_number(tf.where(is_number, tf.strings.regex_replace(forms, ",", "."), "0"), tf.float64)
    forms = tf.where(is_number, tf.strings.as_string(numbers, precision=0), forms)
    matches = tf.pad(tf.cast(forms[:, None] == known, tf.int32), [[0, 0], [0, 1]], constant_values=1)
    return tf.argmax(matches, 1, tf.int32)


def _folded(text: str) -> str:
    """Decomposed, since that can be done one character at a time. The bars keep a space from being trimmed."""
    return unicodedata.normalize("NFKD", same_form(f"|{text}|")[1:-1])


@functools.cache
def _every_character() -> list[str]:
    return [_folded(chr(code)) for code in range(_CHARACTERS)]


def _folded_in_graph(names: tf.Tensor, alphabet: set[str]) -> tf.Tensor:
    """TensorFlow cannot normalise text, so the graph holds a table of the characters that could be part of a match."""
    table = {code: form for code, form in enumerate(_every_character()) if alphabet.issuperset(form)}
    codes = _decoded(names)[0]
    folded = tf.strings.reduce_join(tf.where(codes < 0, "", _looked_up(table, codes, _STRANGER)), axis=1)
    codes, lengths = _decoded(folded)
    # A letter's accents may be typed in any order.
    ranks = _looked_up({ord(each): unicodedata.combining(each) for each in alphabet}, codes, 0)
    order = tf.argsort(256 * tf.cumsum(tf.cast(ranks == 0, tf.int32), axis=1) + ranks, stable=True)
    return tf.strings.unicode_encode(
        tf.RaggedTensor.from_tensor(tf.gather(codes, order, batch_dims=1), lengths), "UTF-8"
    )


def _decoded(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    codes = tf.strings.unicode_decode(texts, "UTF-8")
    return codes.to_tensor(-1), codes.row_lengths()


def _looked_up(table: Mapping[int, Any], codes: tf.Tensor, default: Any) -> tf.Tensor:
    keys = sorted(table)
    at = tf.reshape(tf.searchsorted(keys, tf.reshape(codes, [-1])), tf.shape(codes))
    return tf.where(tf.gather([*keys, -2], at) == codes, tf.gather([*map(table.get, keys), default], at), default)
