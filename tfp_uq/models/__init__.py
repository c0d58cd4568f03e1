"""Networks from raw pixels (0 to 255) to logits. Each is an ordinary `keras.Model`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
