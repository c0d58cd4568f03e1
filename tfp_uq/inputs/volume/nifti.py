"""NIfTI files."""

from __future__ import annotations

import logging
from typing import Any

import nibabel
import numpy as np

from tfp_uq.inputs.volume.scan import Scan, check_shape

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it prints each fault, which is also raised


def read_nifti(path: str) -> Scan:
    try:
        image: Any = nibabel.load(path, mmap=False)
    except nibabel.filebasedimages.ImageFileError:
        raise ValueError("is not a readable NIfTI file") from None
    header, shape = image.header, (*image.shape[:3], *(side for side in image.shape[3:] if side > 1))
    check_shape(shape)
    if header.get_data_dtype().kind not in "iuf":
        raise ValueError("holds colours or complex numbers")
    stated = [form[:3, :3] for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    if not stated:
        raise ValueError("has no orientation (its qform and sform codes are 0), so left and right are not known")
    if np.linalg.det(stated[0]) * np.linalg.det(stated[-1]) < 0:
        raise ValueError("has a qform and an sform that disagree about left and right")
    values = image.get_fdata(dtype=np.float32).reshape(shape)
    return Scan.upright(values, stated[0] * _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0))
