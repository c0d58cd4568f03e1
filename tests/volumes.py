"""Made-up scans, saved as NIfTI or as DICOM. An affine maps voxels to millimetres to the right, front and head."""

import nibabel
import numpy as np
import pydicom
from pydicom import uid


def write_nifti(path, values, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(np.asarray(values, np.float32), np.eye(4) if affine is None else affine).to_filename(path)
    return path


def write_series(folder, values, affine, patient="", **tags):
    """The last axis is the slices', and their names and numbers are shuffled. Returns the files in their true order."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, series, paths = np.diag([-1, -1, 1, 1]) @ affine, uid.generate_uid(), []
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    for at, number in enumerate(np.random.default_rng(0).permutation(values.shape[2])):
        scan = pydicom.Dataset()
        scan.set_pixel_data((values[..., at].T + 1024).astype(np.uint16), "MONOCHROME2", 16)
        scan.update(
            {
                "SOPClassUID": uid.CTImageStorage,
                "Modality": "CT",
                "PatientID": patient,
                "SeriesInstanceUID": series,
                "InstanceNumber": int(number),
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
                "PixelSpacing": spacing[::-1].round(6).tolist(),
                "ImageOrientationPatient": (lps[:3, :2] / spacing).T.ravel().round(6).tolist(),
                "ImagePositionPatient": (lps @ [0, 0, at, 1])[:3].round(4).tolist(),
            }
            | tags
        )
        paths.append(folder / f"{series[-8:].replace('.', '')}_{number}.dcm")
        scan.save_as(paths[-1], enforce_file_format=True)
    return paths
