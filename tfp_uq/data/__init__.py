"""From files, sheets and arrays to cases that a model can train on. Imports no TensorFlow until `batches`."""

from tfp_uq.data.cases import Cases, Split
from tfp_uq.data.loading import load
from tfp_uq.inputs.image.focus import fuse_focal_stack
from tfp_uq.inputs.image.preprocessing import Preprocessing, read_image

__all__ = ["Cases", "Preprocessing", "Split", "fuse_focal_stack", "load", "read_image"]
