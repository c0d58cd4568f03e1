"""Running an export as another program would."""

import numpy as np
import pytest
import tensorflow as tf

from tfp_uq.exports.runtime import open_session
from tfp_uq.inputs.image.serving import ImageServing
from tfp_uq.inputs.serving import Serving


@pytest.fixture
def without_decoder(monkeypatch):
    """A SavedModel takes only pixels. Its decoder of files is the same for any model, and takes seconds to save."""
    monkeypatch.setattr(ImageServing, "requests", Serving.requests)


def answers(path, pixels, signature="serving_default", **more):
    """Those of an .onnx file, or of a SavedModel's signature that takes pixels."""
    if path.suffix == ".onnx":
        session = open_session(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, {"pixels": np.float32(pixels)}), strict=True))
    request = {name: tf.constant(value) for name, value in {"pixels": np.float32(pixels), **more}.items()}
    loaded = tf.saved_model.load(str(path))
    return {name: values.numpy() for name, values in loaded.signatures[signature](**request).items()}
