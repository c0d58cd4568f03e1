"""Results as the Markdown tables of the docs."""

import itertools
from collections.abc import Iterable, Sequence

import pandas as pd

import tfp_uq as uq


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is made."""
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def print_split(split: uq.data.Split) -> None:
    print(*(f"{name}: {part}" for name, part in split._asdict().items() if len(part)), sep="\n")


def formatted(intervals: pd.DataFrame, metrics: Sequence[str], style: str = ".3f") -> list[str]:
    rows = intervals.loc[list(metrics)].itertuples()
    return [f"{row.value:{style}} ({row.low:{style}} to {row.high:{style}})" for row in rows]


def cells(results: uq.Predictions | uq.Decisions, metrics: Sequence[str]) -> list[str]:
    return formatted(uq.evaluation.intervals(results), metrics)
