"""The cases of the studies in fixtures/format-2, which the release of that format wrote. Never change them."""

import numpy as np
import pandas as pd

NAMES = {
    "plain": ("normal", "tumour"),
    "per": ("normal", "tumour"),
    "within": ("normal", "tumour"),
    "grades": ("none", "mild", "severe"),
    "findings": ("red", "green", "blue"),
}


def cases_of(kind, count, seed):
    """Pixels, and a sheet. A class, or a finding, brightens the colour channel of its own number."""
    rng, names = np.random.default_rng(seed), NAMES[kind]
    owners = np.arange(count) // 2
    present = np.eye(3)[rng.integers(len(names), size=count)][owners]
    present = (rng.random((count, 3)) < 0.3) if kind == "findings" else present
    levels = 110 + 24 * present + rng.normal(0, 13 if kind != "findings" else 9, (count, 3))
    pixels = (levels[:, None, None] + rng.normal(0, 20, (count, 8, 8, 3))).round().clip(0, 255).astype(np.uint8)
    pixels[5::50] = 255 - 250 * (np.arange(8) % 2)[:, None, None]  # unfamiliar
    pixels[5::50, 0, :, 0] = rng.integers(256, size=(len(pixels[5::50]), 8))
    labels = ["|".join(np.array(names)[row[: len(names)] > 0]) or "No Finding" for row in present]
    columns = {"file": [f"{seed}-{at:03}.png" for at in range(count)], "label": labels}
    columns |= {"patient": [f"P{seed}-{at}" for at in owners], "site": np.array(["A", "B"])[owners % 2]}
    return pixels, pd.DataFrame(columns | {"lesion": [f"L{seed}-{at}" for at in owners]})
