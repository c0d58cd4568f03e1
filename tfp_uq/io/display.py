"""Short tables for a notebook. Whatever a user wrote stays text."""

import html
from collections.abc import Mapping

import pandas as pd


def rows_as_html(table: pd.DataFrame, heading: str) -> str:
    return f"<p>{html.escape(heading)}</p>" + table.to_html(max_rows=6, na_rep="", show_dimensions=True)


def facts_as_html(facts: Mapping[str, str]) -> str:
    left = 'style="text-align: left; vertical-align: top"'
    rows = (
        f"<tr><th {left}>{html.escape(topic)}</th><td {left}>{html.escape(text)}</td></tr>"
        for topic, text in facts.items()
    )
    return f"<table>{''.join(rows)}</table>"
