"""`demo`: a study of a data set that needs no download."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfp_uq.io.storage import PathLike, staged
from tfp_uq.workflows.saving import check_destination
from tfp_uq.workflows.study import Study
from tfp_uq.workflows.train import train

# So few epochs leave enough errors for the rule to have something to refer.
_DEMO: dict[str, Any] = {"model": "bayesian-cnn", "epochs": 4, "batch_size": 32, "folds": 1}


def demo(out: PathLike | None = None, overwrite: bool = False) -> Study | None:
    """Train on the bundled digits, with no download. By default the study is in a new folder under `runs/`."""
    folders = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = Path(out or next(path for path in folders if not (path / "study.json").exists()))
    check_destination(out, overwrite)
    write_digits(out / "digits")
    return train(out / "digits", out, overwrite=overwrite, **_DEMO)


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
