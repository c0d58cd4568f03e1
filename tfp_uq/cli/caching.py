"""The command that shows and clears the feature cache."""

from __future__ import annotations

import tfp_uq as uq
from tfp_uq.cli.options import Declare, Given


def declare_commands(declare: Declare) -> None:
    parser = declare(cache, "show where the features of frozen backbones are kept, or clear them")
    parser.add_argument("--clear", action="store_true", help="remove them; they are computed again when needed")


def cache(given: Given) -> None:
    from tfp_uq.inference.feature_cache import most_bytes

    if (path := uq.cache()) is None:
        print("The feature cache is off, as TFP_UQ_CACHE says.")
        return
    megabytes = path.stat().st_size / 1e6 if path.exists() else 0
    if given.get("clear"):
        uq.cache(clear=True)
        print(f"Cleared {megabytes:,.1f} MB from {path}.")
    else:
        print(
            f"{path} holds {megabytes:,.1f} MB of at most {most_bytes() / 1e6:,.0f}.\n"
            "TFP_UQ_CACHE names another folder, or is `off`. TFP_UQ_CACHE_GB sets the limit. --clear empties it."
        )
