"""The report's figures. Each draws on the matplotlib `ax` that it is given, or on a new one, and returns that.

`results` are labelled `Decisions`, or `Predictions`, which are then decided for the most probable class.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
