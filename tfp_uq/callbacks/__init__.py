"""Callbacks for stock `model.fit`. Each stops a run whose loss is not finite.

Their `cases` are `Cases`, or `(images, labels)`, or `(images, labels, patients)`, or labelled batches from a
`tf.data.Dataset`, a `PyDataset` or a generator, which are read into memory once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
