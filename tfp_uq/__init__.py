"""Bayesian medical-image classifiers that know when to hand a case to a doctor. For research only."""

import importlib
import sys

import lazy_loader

__version__ = "0.2.0"

# Everything in __init__.pyi is imported on first use, so that `import tfp_uq` loads no Keras.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "keras" in sys.modules:
    importlib.import_module("tfp_uq.layers")
