"""What a report says of how its results were made."""

from __future__ import annotations

import platform
from importlib import metadata

from tfp_uq import __version__
from tfp_uq.data.cases import Cases

_PACKAGES = ("tensorflow", "keras", "numpy", "scikit-learn")


def versions() -> str:
    found = {dist.name.lower(): dist.version for name in _PACKAGES for dist in metadata.distributions(name=name)}
    return ", ".join([f"tfp-uq {__version__}", f"Python {platform.python_version()}", *map(" ".join, found.items())])


def general_facts(cases: Cases, draws: int, seed: int) -> dict[str, str]:
    return {
        "Preprocessing": f"Images are {cases.preprocessing}.",
        "Prediction": f"{draws} fixed draws in mirrored pairs, from seed {seed}." if draws > 1 else "One pass.",
        "Versions": versions(),
    }
