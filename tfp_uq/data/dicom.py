"""DICOM pixels. No other tag leaves this module."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels
from scipy.special import expit

from tfp_uq.data.raster import Raster, check_frame, check_size, depth_limits

# CT declares 16 bits but uses 12; this span keeps Hounsfield units comparable between scans.
_HOUNSFIELD_LIMITS = (-1024.0, 3071.0)

# Its warnings about malformed tags quote their values, which may identify a patient.
warnings.filterwarnings("ignore", module=r"pydicom\..*")


def decode_dicom(file: Any, frame: int | None) -> Raster:
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise ValueError("is not a DICOM image")
    check_size(header.Rows, header.Columns)
    frame = check_frame(int(header.get("NumberOfFrames") or 1), frame)
    file.seek(0)
    scan = pydicom.dcmread(file, force=True)
    scan.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    values = pixels.pixel_array(scan, index=frame)
    _lift_frame_settings(scan, frame)

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return Raster.from_array(pixels.apply_color_lut(values, scan))
    if values.ndim == 3:
        return Raster.from_array(values, scan.BitsStored)
    bits = int(scan.get("BitsStored", 32))
    stored = np.array(depth_limits(bits, signed=values.dtype.kind == "i"), dtype=np.int64)
    low, high = np.sort(pixels.apply_modality_lut(stored, scan)).astype(float)
    return Raster(
        pixels.apply_modality_lut(values, scan)[..., None],
        bits,
        _HOUNSFIELD_LIMITS if scan.get("Modality") == "CT" and bits > 8 else (low, high),
        _window(scan),
        inverted=scan.PhotometricInterpretation == "MONOCHROME1",
    )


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


def _window(scan: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    if scan.get("VOILUTSequence"):
        top = 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
        return lambda values: pixels.apply_voi(np.rint(values).astype(np.int64), scan) / top
    if scan.get("WindowCenter") is None or not scan.get("WindowWidth"):
        return None
    centre, width = (float(np.ravel(value)[0]) for value in (scan.WindowCenter, scan.WindowWidth))
    # The three functions of DICOM PS3.3 C.11.2.1. pydicom's own map to a range that depends on other tags.
    shape = scan.get("VOILUTFunction")
    if shape == "SIGMOID":
        return lambda values: expit(4 * (values - centre) / width)
    if shape == "LINEAR_EXACT" or width <= 1:
        return lambda values: (values - centre) / width + 0.5
    return lambda values: (values - (centre - 0.5)) / (width - 1) + 0.5
