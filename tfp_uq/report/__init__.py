"""The report: one HTML page, its figures, `metrics.json` and `predictions.csv`. Imports no TensorFlow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
