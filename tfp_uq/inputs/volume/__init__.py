"""Volumes: NIfTI files, DICOM series and 3-D arrays."""
