"""DICOM pixels and their lookup tables. No other tag leaves this module, but for a hash of the patient's ID."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import pixels, uid
from scipy.special import expit

import tfp_uq.inputs.image.dicom_jpeg as dicom_jpeg
from tfp_uq.inputs.image.raster import Raster, check_frame, check_size

_WORD = 2**16


class Table(NamedTuple):
    entries: np.ndarray
    first: int  # the value that the first entry stands for
    bits: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.entries[np.clip(np.rint(values).astype(np.int64) - self.first, 0, len(self.entries) - 1)]


def grey_table(scan: Any, sequence: str, *, signed: bool) -> Table | None:
    """The first table of a Modality or VOI LUT sequence. `signed` says whether its input can be negative."""
    for item in scan.get(sequence) or []:
        if item.get("LUTDescriptor") and item.get("LUTData") is not None:
            return _table(item.LUTDescriptor, _entries(scan, item.LUTDescriptor, item.LUTData), signed)
    return None


def palette(scan: Any, *, signed: bool) -> Table:
    descriptor = scan.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in scan:
        data = (scan[f"{colour}PaletteColorLookupTableData"].value for colour in ("Red", "Green", "Blue"))
        entries = np.stack([_entries(scan, descriptor, each) for each in data], axis=-1)
    else:  # segmented
        entries = pixels.apply_color_lut(descriptor[1] + np.arange(_length(descriptor)), scan)[:, :3]
    # Writers confuse the size of an entry with that of its word, both ways round.
    bits = 8 if entries.max() < 256 else 16
    return _table((*descriptor[:2], bits), entries, signed)


def _table(descriptor: Any, entries: np.ndarray, signed: bool) -> Table:
    first = descriptor[1] - _WORD if signed and descriptor[1] >= _WORD // 2 else descriptor[1]
    bits = max(descriptor[2], int(entries.max()).bit_length())
    return Table(entries.astype(np.uint8 if bits <= 8 else np.uint16), first, bits)


def _entries(scan: Any, descriptor: Any, data: Any) -> np.ndarray:
    if isinstance(data, bytes):
        data = np.frombuffer(data, "<u2" if scan.file_meta.TransferSyntaxUID.is_little_endian else ">u2")
    words, length = np.ravel(data).astype("<u2"), _length(descriptor)
    if len(words) >= length:
        return words[:length]
    if len(words) == (length + 1) // 2:  # two entries to a word
        return words.view(np.uint8)[:length]
    raise ValueError("has a lookup table with fewer entries than it states")


def _length(descriptor: Any) -> int:
    return descriptor[0] % _WORD or _WORD


# CT declares 16 bits but uses 12; this span keeps Hounsfield units comparable between scans.
_HOUNSFIELD_LIMITS = (-1024.0, 3071.0)
_COLOUR_SPACES = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
# By whether a file without a file header has implicit types, and is little-endian.
_SYNTAX_OF_ENCODING: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PLUGIN = "tfp-uq"
# What anonymisers write for everyone, in its letters and digits alone. With a number after it, it is a pseudonym.
_NOBODY = re.compile(
    r"(anon|anonym(ous|i[sz]ed?)?|deid(entified)?|unknown|unk|none|null|nil|na|removed|redacted|hidden|masked|empty"
    r"|blank|dummy|default|test|no|not(available|applicable|specified|provided|set)|unspecified)?(patient)?(id)?|0+|x+"
)

# Its warnings about malformed tags quote their values, which may identify a patient.
warnings.filterwarnings("ignore", module=r"pydicom\..*")


for _syntax in dicom_jpeg.SYNTAXES:
    pixels.get_decoder(_syntax).add_plugin(_PLUGIN, (dicom_jpeg.__name__, "decode_frame"))


def opened(file: Any) -> Any:
    if file.read(4) == b"DICM":  # the marker without the preamble before it
        file = io.BytesIO(bytes(128) + b"DICM" + file.read())
    file.seek(0)
    return file


def decode_dicom(file: Any, frame: int | None) -> Raster:
    file = opened(file)
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise ValueError("is not a DICOM image")
    check_size(header.Rows, header.Columns)
    frame = check_frame(int(header.get("NumberOfFrames") or 1), frame)
    file.seek(0)
    scan = pydicom.dcmread(file, force=True)
    if not scan.file_meta.get("TransferSyntaxUID"):
        scan.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[scan.original_encoding]
    interpretation = scan.get("PhotometricInterpretation")
    if interpretation not in ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", *_COLOUR_SPACES):
        raise ValueError("has a photometric interpretation that is missing or not supported")
    values = _stored_values(scan, frame)
    if interpretation == "PALETTE COLOR":
        raster = Raster.from_array(palette(scan, signed=values.dtype.kind == "i")(values))
    elif values.ndim == 3:
        raster = Raster.from_array(values, scan.BitsStored)
    else:
        _lift_frame_settings(scan, frame)
        raster = _grey(scan, values)
    return dataclasses.replace(raster, patient=_patient(scan))


def _stored_values(scan: Any, frame: int) -> np.ndarray:
    """The `BitsStored` bits from `HighBit` down. pydicom would take the lowest of each word."""
    syntax, bits, high = scan.file_meta.TransferSyntaxUID, scan.get("BitsStored"), scan.get("HighBit")
    options: dict[str, Any] = {"index": frame, "decoding_plugin": _PLUGIN if syntax in dicom_jpeg.SYNTAXES else ""}
    if high is None or bits in (None, high + 1, scan.BitsAllocated):
        return pixels.pixel_array(scan, **options)
    if not bits <= high < scan.BitsAllocated:
        raise ValueError(f"has a HighBit of {high}, which does not fit {bits} stored bits in {scan.BitsAllocated}")
    values = pixels.pixel_array(scan, bits_stored=high + 1, **options)
    # A JPEG encoder is given either whole words or the stored bits alone. Only larger values show which.
    is_jpeg = syntax.is_compressed and syntax != uid.RLELossless
    if is_jpeg and -(2 ** (bits - 1)) <= values.min() and values.max() < 2**bits:
        raise ValueError(f"has a HighBit of {high}, but compressed pixels that may lie in the lowest {bits} bits")
    return values >> (high + 1 - bits)


def _patient(scan: Any) -> str:
    issuer, identifier = (str(scan.get(tag) or "").strip(" \0") for tag in ("IssuerOfPatientID", "PatientID"))
    if _NOBODY.fullmatch(re.sub(r"[\W_]", "", identifier.casefold())):
        return ""
    # Neither tag can hold a backslash, so two pairs never join to one text.
    return hashlib.sha256(f"{issuer}\\{identifier}".encode()).hexdigest()[:16]


def _grey(scan: Any, values: np.ndarray) -> Raster:
    stored = Raster.from_array(values, None if values.dtype.kind == "f" else scan.BitsStored)
    rescaled, limits = _rescaled(scan, stored)
    # MONOCHROME1 files state INVERSE too, and mean one inversion by both.
    is_inverse = str(scan.get("PresentationLUTShape")).upper() == "INVERSE"
    return Raster(
        rescaled,
        stored.bits,
        _HOUNSFIELD_LIMITS if scan.get("Modality") == "CT" and stored.bits > 8 else limits,
        _window(scan, signed=limits[0] < 0),
        inverted=is_inverse or scan.PhotometricInterpretation == "MONOCHROME1",
        padding=_padding(scan, stored.values),
    )


def _rescaled(scan: Any, stored: Raster) -> tuple[np.ndarray, tuple[float, float]]:
    """The values in the modality's units, and the limits that they can reach."""
    if table := grey_table(scan, "ModalityLUTSequence", signed=stored.limits[0] < 0):
        reachable = table(np.clip(table.first + np.arange(len(table.entries)), *stored.limits))
        return table(stored.values), (float(reachable.min()), float(reachable.max()))
    slope, intercept = _number(scan, "RescaleSlope"), _number(scan, "RescaleIntercept")
    if slope is None and intercept is None:
        return stored.values, stored.limits
    slope, intercept = slope or 1.0, intercept or 0.0
    low, high = sorted(limit * slope + intercept for limit in stored.limits)
    declares_none = stored.values.dtype.kind == "f"
    return stored.values.astype(float) * slope + intercept, stored.limits if declares_none else (low, high)


def _padding(scan: Any, values: np.ndarray) -> np.ndarray | None:
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(values.dtype.str[1:], "")
    stated = (_number(scan, f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit"))
    ends = np.array([end for end in stated if end is not None])
    if not len(ends):
        return None
    if not prefix:  # the tag's sign is often not the pixels'
        ends = ends.astype(np.int64).astype(values.dtype)
    return (ends.min() <= values) & (values <= ends.max())


def _number(scan: Any, keyword: str) -> float | None:
    """A tag's first value. An empty tag is an absent one."""
    value = np.ravel(scan.get(keyword))[0]
    return None if value is None or not str(value).strip() else float(value)


def _lift_frame_settings(scan: Any, frame: int) -> None:
    """Enhanced files keep their rescaling and window in functional groups."""
    groups = [
        *scan.get("SharedFunctionalGroupsSequence", []),
        *scan.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
    ]
    for group in groups:
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            for settings in group.get(name, []):
                scan.update(settings)


def _window(scan: Any, *, signed: bool) -> Callable[[np.ndarray], np.ndarray] | None:
    if table := grey_table(scan, "VOILUTSequence", signed=signed):
        return lambda values: table(values) / (2**table.bits - 1)
    centre, width = _number(scan, "WindowCenter"), _number(scan, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    # The three functions of DICOM PS3.3 C.11.2.1. pydicom's own map to a range that depends on other tags.
    shape = scan.get("VOILUTFunction")
    if shape == "SIGMOID":
        return lambda values: expit(4 * (values - centre) / width)
    if shape == "LINEAR_EXACT" or width <= 1:
        return lambda values: (values - centre) / width + 0.5
    return lambda values: (values - (centre - 0.5)) / (width - 1) + 0.5
