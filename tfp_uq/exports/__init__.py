"""SavedModel and ONNX exports, and the runtime that needs no TensorFlow."""
