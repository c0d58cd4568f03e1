"""The commands that start from labelled images. Each checks cheap things first."""

from __future__ import annotations

import dataclasses
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import tfp_uq as uq
from tfp_uq.cli import options
from tfp_uq.cli.options import DATA, Declare, Given, take
from tfp_uq.cli.startup import start_tensorflow
from tfp_uq.cli.warning import warn_once
from tfp_uq.errors import InputError
from tfp_uq.models.posteriors import needing_no_training
from tfp_uq.models.registry import ARCHITECTURES
from tfp_uq.models.scales import PIXELS

_MODELS = (
    f"{', '.join(ARCHITECTURES)}, resnet18, resnet50, dinov2-small, vgg16, another KerasHub preset or "
    "keras.applications network, or a trained .keras file to train further"
)
# So few epochs leave enough errors for the rule to have something to refer.
_DEMO = {"model": "bayesian-cnn", "epochs": 4, "batch_size": 32, "folds": 1}


def declare_commands(declare: Declare) -> None:
    parser = declare(demo, "train on bundled digits and write a report, with no download")
    parser.add_argument("--out", metavar="STUDY", help="default: a new folder under runs/")
    options.add_overwrite(parser)

    parser = declare(audit, "show what train will see: counts, skipped files, copies and leaks")
    options.add_data(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")

    training = declare(train, "train a model, fit its referral policy and write a report")
    for parser in (training, declare(tune, "search for the best settings, then train them into a study")):
        options.add_data(parser)
        parser.add_argument("--out", required=True, metavar="STUDY", help="the study's folder")
        parser.add_argument("--model", metavar="NAME", help=f"{_MODELS} (default: the best measured for such data)")
        parser.add_argument(
            "--folds", type=int, metavar="K", help="cross-fit this many members (default: 5 if cheap or needed, else 1)"
        )
        options.add_overwrite(parser)
        options.add_subgroup(parser)
        options.add_training(parser)
        options.add_policy(parser)
    training.add_argument(
        "--fold", type=int, metavar="I", help="train only this member, from 1; the same command without it finishes"
    )
    parser.add_argument("--trials", type=int, metavar="N", help="how many to try (default: 20)")
    parser.add_argument("--minutes", type=float, metavar="M", help="start no trial after this much searching")
    parser.add_argument(
        "--objective", choices=("nll", "accuracy", "auc", "augrc"), help="on validation cases (default: nll)"
    )

    parser = declare(calibrate, "make a study of a model that is already trained, from cases that it has never seen")
    parser.add_argument("model", metavar="MODEL.keras", help="a trained Keras classifier")
    options.add_data(parser)
    parser.add_argument("--out", required=True, metavar="STUDY", help="the study's folder")
    parser.add_argument("--trained-on", metavar="DATA", help="the model's training images; any overlap is refused")
    options.add_unseen(parser)
    parser.add_argument("--trained-on-labels", metavar="SHEET", help="their sheet (default: that of --labels)")
    parser.add_argument(
        "--classes", type=options.names, metavar="A,B,...", help="the model's outputs in order (default: alphabetical)"
    )
    parser.add_argument("--pixels", choices=PIXELS, help="the scale that the model takes (default: 0-255)")
    parser.add_argument(
        "--posterior", choices=tuple(needing_no_training()), help="adds epistemic uncertainty to a plain model"
    )
    parser.add_argument("--draws", type=int, metavar="N", help="at prediction (default: 30)")
    parser.add_argument("--seed", type=int, metavar="N", help="of the split and the draws (default: 0)")
    options.add_overwrite(parser)
    options.add_subgroup(parser)
    options.add_policy(parser)

    parser = declare(compare, "cross-validate several models on the same patient-grouped folds")
    options.add_data(parser)
    parser.add_argument(
        "--models",
        required=True,
        type=options.names,
        metavar="A,B,...",
        help="names as for train; add :POSTERIOR, :fine-tune or :OPTION=VALUE",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--folds", type=int, metavar="K", help="default: 5")
    options.add_overwrite(parser)
    options.add_training(parser)
    options.add_policy(parser)


def demo(given: Given) -> None:
    from tfp_uq.workflows.demo import write_digits
    from tfp_uq.workflows.saving import check_destination

    folders = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = Path(given.pop("out", None) or next(path for path in folders if not (path / "study.json").exists()))
    check_destination(out, given.get("overwrite", False))
    write_digits(out / "digits")
    train({"data": out / "digits", "out": out, **_DEMO, **given})


def audit(given: Given) -> None:
    audited = uq.data.load(given["data"], **take(given, DATA)).audit
    print(json.dumps(dataclasses.asdict(audited), indent=1) if given.get("json") else audited)


def train(given: Given) -> None:
    split, out = _checked_split(given), given.pop("out")
    start_tensorflow()
    announce_study(uq.train(split, out, **given))
    if "fold" in given:
        print(f"Fold {given['fold']} is trained, in {out}. Once all are, run the same command without --fold.")


def tune(given: Given) -> None:
    from tfp_uq.training.recipes import check_search

    check_search(given.get("trials"), given.get("minutes"))
    split = _checked_split(given)
    start_tensorflow()
    announce_study(uq.tuning.tune(split, given.pop("out"), **given))


def compare(given: Given) -> None:
    from tfp_uq.cli.checking import check_compared

    models = given.pop("models")
    _check_settings(given, models, may_carry_settings=True)
    cases = _checked_cases(given, is_study=False)
    check_compared(cases, models, given)
    start_tensorflow()
    print(uq.compare(cases, models, given.pop("out"), **given))


def calibrate(given: Given) -> None:
    from tfp_uq.cli.checking import check_calibrated, check_model_file, goals_of
    from tfp_uq.data.overlap import check_no_overlap, check_unseen
    from tfp_uq.io.progress import log
    from tfp_uq.training.recipes import Recipe

    check_model_file(given["model"])
    Recipe("model.keras", **{name: given[name] for name in ("draws", "seed") if name in given})
    reading, own_sheet = {name: given[name] for name in DATA if name in given}, given.pop("trained_on_labels", None)
    if own_sheet and "trained_on" not in given:
        raise InputError("--trained-on-labels needs --trained-on.")
    cases = _checked_cases(given)
    check_calibrated(cases, given)
    if "trained_on" in given:
        given["trained_on"] = uq.data.load(
            given["trained_on"],
            healthy_class=given.get("healthy_class"),
            **reading | ({"labels": own_sheet} if own_sheet else {}),
        )
        log.info(f"The training images:\n{given['trained_on'].audit}")
        check_no_overlap(given["trained_on"], cases)
    check_unseen(cases, given.get("trained_on"), given.get("unseen", False), bool(goals_of(given).bounded))
    start_tensorflow()
    announce_study(uq.Study.from_model(given.pop("model"), cases, given.pop("out"), **given))


def announce_study(study: Any) -> None:
    if study is None:
        return
    reported = json.loads((study.path / "report" / "metrics.json").read_bytes())
    print(*reported["summary"], sep="\n")
    for warning in reported["warnings"]:
        warn_once(warning, sys.stdout)
    print(f"Study:  {study.path}\nReport: {study.path / 'report' / 'index.html'}")


def _check_settings(given: Given, models: list[str], *, may_carry_settings: bool = False) -> None:
    from tfp_uq.cli.checking import check_model, settings_of
    from tfp_uq.policy.goals import TARGETS
    from tfp_uq.training.recipes import check_folds, parse_model, parse_option, sort_settings

    given["options"] = dict(map(parse_option, given.get("options", [])), **take(given, ("width",)))
    settings = settings_of(given) | {name: given[name] for name in TARGETS if name in given}
    for model in models:
        name, own = parse_model(model, settings) if may_carry_settings else (model, settings)
        check_model(sort_settings(name, own | {"unseen": True})[0])  # a missing file is named first
        sort_settings(name, own)
    if not models:  # the data will choose one, but its numbers can be checked now
        sort_settings("resnet18", settings)
    check_folds(given.get("folds", 1))


def _checked_split(given: Given) -> Any:
    from tfp_uq.cli.checking import checked_split

    _check_settings(given, [given["model"]] if "model" in given else [])
    return checked_split(_checked_cases(given), given)


def _checked_cases(given: Given, *, is_study: bool = True) -> Any:
    """Load the data, once all that can be refused without it has been."""
    from tfp_uq.cli.checking import goals_of
    from tfp_uq.data.cases import check_classes
    from tfp_uq.data.units import with_units
    from tfp_uq.io.progress import log
    from tfp_uq.workflows.planning import check_columns
    from tfp_uq.workflows.saving import check_destination

    goals = goals_of(given)
    if is_study:
        check_destination(Path(given["out"]), given.get("overwrite", False))
    cases = with_units(
        uq.data.load(given.pop("data"), **take(given, DATA), healthy_class=goals.healthy_class), goals.per
    )
    log.info(cases.audit)
    check_classes(cases)
    check_columns(cases, goals)
    return cases
