"""An ONNX network as a frozen layer, run by ONNX Runtime."""

from __future__ import annotations

import base64
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfp_uq.errors import InputError, gist
from tfp_uq.io.onnx_runtime import check_extra, open_session
from tfp_uq.layers.randomness import Tensor


@keras.saving.register_keras_serializable("tfp_uq")
class OnnxNetwork(keras.layers.Layer):
    """`graph` is an ONNX model in base 64. Its first input is float32 images, and its other inputs are weights.

    `shape` is that of one image's output, and `batch` the only length of batch that the graph takes, if it has one.
    `rescales` says that it takes pixels from 0 to 255, by its own showing.
    """

    def __init__(
        self, graph: str, shape: Sequence[int] = (), batch: int | None = None, rescales: bool = False, **kwargs: Any
    ) -> None:
        check_extra()
        import onnx

        super().__init__(**{"dtype": "float32", **kwargs})
        self.graph, self.shape, self.batch, self.rescales = graph, tuple(shape), batch, rescales
        for slot in self.definition().graph.input[1:]:
            held = slot.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(held.elem_type).name
            self.add_weight([side.dim_value for side in held.shape.dim], "zeros", dtype, trainable=False)
        self.session, self.built, self.supports_jit = functools.cache(self._open), True, False

    @property
    def op_name(self) -> str:
        """By which an export finds this layer's place in a TensorFlow graph."""
        return f"onnx_call_{id(self)}"

    def definition(self) -> Any:
        import onnx

        return onnx.ModelProto.FromString(base64.b64decode(self.graph))

    def call(self, images: Tensor) -> Tensor:
        if self.batch is None:
            return self._outside(images, 1)
        count = ops.shape(images)[0]
        rows = ops.minimum(ops.arange((count + self.batch - 1) // self.batch * self.batch), count - 1)
        batches = ops.take(images, ops.reshape(rows, (-1, self.batch)), axis=0)
        return ops.reshape(self._outside(batches, 2), (-1, *self.shape))[:count]

    def _outside(self, images: Tensor, leading_axes: int) -> Tensor:
        shape, backend = (*images.shape[:leading_axes], *self.shape), keras.backend.backend()
        if backend == "jax":
            import jax

            return jax.pure_callback(self.run, jax.ShapeDtypeStruct(shape, "float32"), jax.lax.stop_gradient(images))
        if backend == "tensorflow":
            import tensorflow as tf

            outputs = tf.numpy_function(self.run, [images], tf.float32, stateful=False, name=self.op_name)
            return tf.ensure_shape(outputs, shape)
        return ops.convert_to_tensor(self.run(ops.convert_to_numpy(images)))

    def run(self, images: np.ndarray) -> np.ndarray:
        """For one batch of images, or an array of batches."""
        if images.ndim == 5:
            return np.stack([self.run(batch) for batch in images])
        session = self.session()
        try:
            return session.run(None, {session.get_inputs()[0].name: np.asarray(images, np.float32)})[0]
        except Exception as error:
            size = f"{images.shape[2]}x{images.shape[1]}"
            raise InputError(f"The ONNX network fails on images of {size}. Set --size. {gist(error)}") from error

    def _open(self) -> Any:
        """The weights are passed apart, since one ONNX message ends at 2 GB."""
        model = self.definition()
        weights = dict(zip([slot.name for slot in model.graph.input[1:]], self.get_weights(), strict=True))
        for slot in model.graph.input[1:]:
            tensor = model.graph.initializer.add(name=slot.name, dims=weights[slot.name].shape)
            tensor.data_type, tensor.data_location = slot.type.tensor_type.elem_type, tensor.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
        del model.graph.input[1:]
        try:
            return open_session(model.SerializeToString(), weights)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run the network: {gist(error)}") from error

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.session.cache_clear()
        self.session()  # inside a compiled graph, its failure could not be told plainly

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], *self.shape)

    def get_config(self) -> dict[str, Any]:
        own = {"graph": self.graph, "shape": list(self.shape), "batch": self.batch, "rescales": self.rescales}
        return {**super().get_config(), **own}
