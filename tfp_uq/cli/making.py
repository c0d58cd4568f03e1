"""The commands that start from labelled images."""

from __future__ import annotations

import dataclasses
import json
import sys
from typing import Any

import tfp_uq as uq
from tfp_uq.cli import options
from tfp_uq.cli.options import Declare, Given, take
from tfp_uq.cli.warning import warn_once
from tfp_uq.models.posteriors import needing_no_training
from tfp_uq.models.registry import ARCHITECTURES

_MODELS = (
    f"{', '.join(ARCHITECTURES)}, resnet18, resnet50, dinov2-small, dinov2-base, vgg16, another KerasHub preset or "
    "keras.applications network, an .onnx network, or a trained .keras file to train further"
)


def declare_commands(declare: Declare) -> None:
    parser = declare(demo, "train on bundled digits and write a report, with no download")
    parser.add_argument("--out", metavar="STUDY", help="default: a new folder under runs/")
    options.add_overwrite(parser)

    parser = declare(audit, "show what train will see: counts, skipped files, copies and leaks")
    options.add_data(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    parser.add_argument(
        "--out", metavar="DIR", help="with --annotations, for a picture of each slide (default: outlines)"
    )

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
        "--objective", choices=("nll", "accuracy", "auc", "augrc", "mae"), help="on validation cases (default: nll)"
    )

    parser = declare(calibrate, "make a study of a model that is already trained, from cases that it has never seen")
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a trained model: a .keras, .h5 or .onnx file, or a SavedModel's folder. Loading a Keras 2 file or "
        "a SavedModel trusts its author as running their program would",
    )
    options.add_data(parser)
    parser.add_argument("--out", required=True, metavar="STUDY", help="the study's folder")
    parser.add_argument("--trained-on", metavar="DATA", help="the model's training images; any overlap is refused")
    options.add_unseen(parser)
    parser.add_argument("--trained-on-labels", metavar="SHEET", help="their sheet (default: that of --labels)")
    parser.add_argument(
        "--classes", type=options.names, metavar="A,B,...", help="the model's outputs in order (default: alphabetical)"
    )
    options.add_pixels(parser, "the scale that the model takes (default: 0-255; ONNX has none, unless it scales those)")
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
    from tfp_uq.workflows.demo import demo

    announce_study(demo(**given))


def audit(given: Given) -> None:
    as_json, found = given.pop("json", False), uq.audit(**given)
    print(json.dumps(dataclasses.asdict(found), indent=1) if as_json else found)


def train(given: Given) -> None:
    announce_study(uq.train(**_with_options(given)))
    if "fold" in given:
        print(f"Fold {given['fold']} is trained, in {given['out']}. Once all are, run the same command without --fold.")


def tune(given: Given) -> None:
    from tfp_uq.workflows.tune import tune

    announce_study(tune(**_with_options(given)))


def compare(given: Given) -> None:
    print(uq.compare(**_with_options(given)))


def calibrate(given: Given) -> None:
    announce_study(uq.Study.from_model(given.pop("model"), given.pop("data"), given.pop("out"), **given))


def announce_study(study: Any) -> None:
    if study is None:
        return
    reported = json.loads((study.path / "report" / "metrics.json").read_bytes())
    print(*reported["summary"], sep="\n")
    for warning in reported["warnings"]:
        warn_once(warning, sys.stdout)
    print(f"Study:  {study.path}\nReport: {study.path / 'report' / 'index.html'}")


def _with_options(given: Given) -> Given:
    from tfp_uq.training.recipes import parse_option

    chosen = dict(map(parse_option, given.get("options", [])), **take(given, ("width",)))
    return given | {"options": chosen}
