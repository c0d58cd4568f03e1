"""The command that tests new images for drift."""

from __future__ import annotations

import json

from tfp_uq.cli import options
from tfp_uq.cli.options import Declare, Given
from tfp_uq.cli.predicting import opened_study


def declare_commands(declare: Declare) -> None:
    parser = declare(monitor, "test whether new cases are like those that certified the rule, and any audited verdicts")
    options.add_study(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders, or one CSV of predictions")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
    parser.add_argument("--rate", type=options.share, metavar="R", help="of false alarms in all runs (default: 0.05)")
    parser.add_argument("--date-column", metavar="C", help="of the sheet or CSV: take the images day by day")
    parser.add_argument(
        "--date-order", choices=("day-first", "month-first", "year-first"), help="of dates such as 03/04/2025"
    )
    options.add_one_member(parser)
    options.add_any_size(parser)
    options.add_labels(parser)


def monitor(given: Given) -> None:
    from tfp_uq.workflows import monitor as monitoring

    study, as_json = opened_study(given), given.pop("json", False)
    result = monitoring.monitor(study, **given)
    print(json.dumps(result.to_dict()) if as_json else result)
