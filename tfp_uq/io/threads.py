"""Keeping two pools of threads from fighting over the same cores."""

from __future__ import annotations

from contextlib import AbstractContextManager


def one_blas_thread() -> AbstractContextManager[object]:
    """For loops that call NumPy and SciPy in turn. Each has its own BLAS, whose idle threads starve the other's."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")
