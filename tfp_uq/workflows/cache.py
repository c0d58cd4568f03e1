"""`cache`: where the features of frozen backbones are kept."""

from pathlib import Path

from tfp_uq.inference import feature_cache


def cache(*, clear: bool = False) -> Path | None:
    """The file that holds the features of frozen backbones, or None if the cache is off. `clear` empties it."""
    if (path := feature_cache.cache_file()) is not None and clear:
        feature_cache.clear(path)
    return path
