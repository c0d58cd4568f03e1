"""The commands that describe a study, or change its policy."""

from __future__ import annotations

import tfp_uq as uq
from tfp_uq.cli import options
from tfp_uq.cli.options import COLUMNS, DATA, Declare, Given, refuse, take
from tfp_uq.cli.predicting import opened_study
from tfp_uq.errors import InputError


def declare_commands(declare: Declare) -> None:
    parser = declare(report, "report a study, an outside data set, or any model's probabilities")
    parser.add_argument("study", nargs="?", default=None, metavar="STUDY", help="a study's folder")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--data", metavar="DATA", help="evaluate this outside set under the study's policy")
    parser.add_argument("--predictions", metavar="FILE.csv", help="instead of a study: label and p_<class> columns")
    parser.add_argument("--calibration", metavar="FILE.csv", help="the same for other patients, to fit a policy on")
    parser.add_argument("--anonymous", action="store_true", help="leave out images and identifiers, for sharing")
    parser.add_argument("--identifiers", action="store_true", help="show file names and patient IDs on the page")
    options.add_one_member(parser)
    options.add_any_size(parser)
    options.add_subgroup(parser)
    options.add_labels(parser)
    options.add_policy(parser)

    parser = declare(
        policy, "show a study's policy, or set another target or --per (none lifts it) without training again"
    )
    options.add_study(parser)
    options.add_policy(parser)


def report(given: Given) -> None:
    from tfp_uq.io.progress import log

    out = given.pop("out")
    if (given["study"] is None) == ("predictions" not in given):
        raise InputError("Give either a STUDY or --predictions FILE.csv.")
    if "data" not in given:
        refuse(take(given, ("one_member", "any_size")), "needs --data")
    if given["study"] is None:
        del given["study"]
        refuse(
            take(given, ("data", *(name for name in DATA if name not in COLUMNS))),
            "cannot go with --predictions",
        )
        print(uq.report.report_csv(given.pop("predictions"), out, **given))
        return
    study, shown = opened_study(given), take(given, ("subgroups", "anonymous", "identifiers"))
    cases = study.load_data(given.pop("data"), **take(given, DATA)) if "data" in given else None
    refuse(given, "cannot go with a study's own report; `tfp-uq policy` changes its policy, and --data adds a data set")
    if cases is not None:
        log.info(cases.audit.unsplit())
    print(study.report(out, cases, **shown))


def policy(given: Given) -> None:
    from tfp_uq.workflows.policy import describe_policy

    study = opened_study(given)
    earlier = study.policy
    if given.get("per") == "none":
        given["per"] = None
    if given:
        study.set_policy(**given)
    print(describe_policy(study, earlier))
