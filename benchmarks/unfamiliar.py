"""The share of wrong inputs, and of new patients' patches, that an IDC study flags as unfamiliar.

python benchmarks/unfamiliar.py STUDY IDC_FOLDER FUNDUS_FOLDER

STUDY is the shipped one, or one that `train` made with its default split.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

import tfp_uq as uq

study, idc, fundus = uq.Study.load(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
patches = uq.data.load(idc, size=50).split(seed=0).test.images()
inputs = {
    "test patients' patches": patches,
    "fundus photographs": np.stack([study.preprocessing.read(path) for path in sorted(fundus.iterdir())[:300]]),
    "digits": load_digits().images[:300] * 255 / 16,
    "uniform noise": np.random.default_rng(0).uniform(0, 255, patches[:300].shape),
    "black": np.zeros_like(patches[:1]),
    "blank white": np.full_like(patches[:1], 255),
    "red and blue swapped": patches[..., ::-1],
    "red and green swapped": patches[..., [1, 0, 2]],
    "green and blue swapped": patches[..., [0, 2, 1]],
    "heavy blur (sigma 3 pixels)": ndimage.gaussian_filter(patches, 3, axes=(1, 2)),
}
for name, images in inputs.items():
    # The score comes from the posterior means, whatever the number of draws.
    scores = uq.predict(study.model, images, draws=1).scores["unfamiliarity"]
    print(f"{name}: {np.mean(scores > study.policy.unfamiliar_above):.1%} of {len(images):,}")
