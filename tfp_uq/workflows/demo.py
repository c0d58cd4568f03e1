"""A data set that needs no download."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from tfp_uq.io.storage import staged


def write_digits(folder: Path) -> None:
    """scikit-learn's 1,797 handwritten 8x8 digits (Alpaydin and Kaynak, UCI), as class folders of PNG files."""
    from sklearn.datasets import load_digits

    if folder.exists():
        return
    digits = load_digits()
    with staged(folder) as partial:
        for number, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            (partial / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(image * 255 / 16)).save(partial / str(label) / f"{number:04}.png")
