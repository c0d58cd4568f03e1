"""For the pages that draw on axes of their own."""

from typing import Any

from tfp_uq import plots


def show(ax: Any, pixels: Any) -> None:
    plots.image(pixels, ax=ax)
