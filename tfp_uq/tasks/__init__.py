"""What is asked of a case. Each task has its own folder, and a line in `kinds.TASKS`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
