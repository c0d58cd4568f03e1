"""The command's arguments. An option that is not given is absent, so the library's default applies."""

from __future__ import annotations

import argparse
import re
from typing import Any

from tfp_uq import __version__

_STUDY = "a folder that train or tune wrote"
_MODELS = (
    "bayesian-cnn, modified-bayesian-cnn, bucan, compact-cnn, resnet18, resnet50, dinov2-small, vgg16, any other "
    "KerasHub preset or keras.applications network, or a trained .keras file to convert"
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfp-uq",
        description="Bayesian image classifiers that know when to hand a case to a doctor. For research only.",
    )
    parser.add_argument("--version", action="version", version=f"tfp-uq {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    demo = command("demo", "train on bundled digits and write a report, with no download")
    demo.add_argument("--out", metavar="STUDY", help="default: a new folder under runs/")
    _overwrite(demo)

    audit = command("audit", "show what train will see: counts, skipped files, copies and leaks")
    _data(audit)
    audit.add_argument("--json", action="store_true", help="print everything as JSON")

    train = command("train", "train a model, fit its referral policy and write a report")
    tune = command("tune", "search for the best settings, then train them into a study")
    for each in (train, tune):
        _data(each)
        each.add_argument("--out", required=True, metavar="STUDY", help="the study's folder")
        each.add_argument("--model", metavar="NAME", help=f"{_MODELS} (default: the best measured for such data)")
        _overwrite(each)
        _subgroup(each)
        _training(each)
        _policy(each)
    tune.add_argument("--trials", type=int, metavar="N", help="how many to try (default: 20)")
    tune.add_argument("--minutes", type=float, metavar="M", help="start no trial after this much searching")
    tune.add_argument(
        "--objective", choices=("nll", "accuracy", "auc", "augrc"), help="on validation cases (default: nll)"
    )

    predict = command("predict", "decide new images and write a CSV")
    explain = command("explain", "draw Grad-CAM overlays, and slide maps where patches have coordinates")
    for each, out, what in ((predict, "FILE.csv", "the table to write"), (explain, "DIR", "the folder to write")):
        each.add_argument("study", metavar="STUDY", help=_STUDY)
        each.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
        each.add_argument("--out", required=True, metavar=out, help=what)
        each.add_argument("--frame", type=int, metavar="N", help="the page to read from multi-page files, from 0")
    predict.add_argument("--shard", type=_shard, metavar="I/N", help="take only the I-th of N shares, from 1")
    predict.add_argument(
        "--stop-early", action="store_true", help="give clear cases four draws, and no epistemic uncertainty"
    )
    explain.add_argument(
        "--limit", type=int, metavar="N", help="at most this many overlays, the least certain (default: 100)"
    )
    explain.add_argument("--layer", metavar="NAME", help="the feature map to explain (default: found from the graph)")

    report = command("report", "report a study, an outside data set, or any model's probabilities")
    report.add_argument("study", nargs="?", default=None, metavar="STUDY", help=_STUDY)
    report.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    report.add_argument("--data", metavar="DATA", help="evaluate this outside set under the study's policy")
    report.add_argument("--predictions", metavar="FILE.csv", help="instead of a study: label and p_<class> columns")
    report.add_argument("--calibration", metavar="FILE.csv", help="the same for other patients, to fit a policy on")
    report.add_argument("--anonymous", action="store_true", help="leave out images and identifiers, for sharing")
    _subgroup(report)
    _labels(report)
    _policy(report)

    policy = command("policy", "show a study's policy, or set another target without training again")
    policy.add_argument("study", metavar="STUDY", help=_STUDY)
    _policy(policy)

    compare = command("compare", "cross-validate several models on the same patient-grouped folds")
    _data(compare)
    compare.add_argument(
        "--models",
        required=True,
        metavar="A,B,...",
        help="names as for train; add :POSTERIOR, :fine-tune or :OPTION=VALUE",
    )
    compare.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    compare.add_argument("--folds", type=int, metavar="K", help="default: 5")
    _overwrite(compare)
    _training(compare)
    _policy(compare)

    export = command("export", "write a SavedModel version for TF Serving, and check it")
    export.add_argument("study", metavar="STUDY", help=_STUDY)
    export.add_argument("--out", required=True, metavar="DIR", help="the model's folder; a numbered version is added")
    return parser


def _overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace finished work, or work with other settings")


def _subgroup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--subgroup", dest="subgroups", action="append", metavar="C", help="report by this column; repeatable"
    )


def _data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder of images, or an .npz file")
    group = _labels(parser)
    group.add_argument("--size", type=_size, metavar="N", help="or WIDTHxHEIGHT (default: the commonest, at most 224)")
    group.add_argument(
        "--intensity",
        type=_intensity,
        metavar="RULE",
        help="for deep pixels: window, depth, stretch, or =LOW:HIGH (default: window, or one fitted range)",
    )


def _labels(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("data")
    group.add_argument("--labels", metavar="SHEET", help="a CSV, TSV or Excel sheet of files and labels")
    for name in ("file", "label", "patient"):
        group.add_argument(f"--{name}-column", metavar="C", help=f"the {name} column, if it is not obvious")
    group.add_argument("--patient-pattern", metavar="REGEX", help="its first group finds the patient in a file's name")
    group.add_argument("--layout", metavar="LEVELS", help="the folder levels, such as patient/class or */class")
    group.add_argument("--frame", type=int, metavar="N", help="the page to read from multi-page files, from 0")
    return group


def _training(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training (defaults depend on the model)")
    group.add_argument("--epochs", type=int, metavar="N", help="passes over the training part")
    group.add_argument("--batch-size", type=int, metavar="N", help="over all devices together")
    group.add_argument("--learning-rate", type=float, metavar="R", help="Adam's, at the start of its cosine decay")
    group.add_argument("--seed", type=int, metavar="N", help="of the split, training and draws (default: 0)")
    group.add_argument("--augment", choices=("none", "flips", "stain"), help="default: flips for IDC, otherwise none")
    group.add_argument(
        "--class-weights", action="store_true", help="weigh rare classes up; probabilities stay calibrated"
    )
    group.add_argument(
        "--posterior", choices=("variational", "last-layer", "dropout", "ensemble", "none"), help="default: variational"
    )
    group.add_argument("--members", type=int, metavar="N", help="of an ensemble (default: 5)")
    group.add_argument("--draws", type=int, metavar="N", help="at prediction (default: 30)")
    group.add_argument("--fine-tune", action="store_true", help="train a backbone's trunk too")
    group.add_argument("--weights", metavar="PATH", help="a local copy of the backbone")
    group.add_argument("--precision", choices=("float32", "mixed_float16", "mixed_bfloat16"), help="of training")
    group.add_argument("--width", type=float, metavar="W", help="multiplies the channels of bucan or compact-cnn")
    group.add_argument(
        "--option", dest="options", action="append", metavar="NAME=VALUE", help="an argument of the model; repeatable"
    )


def _policy(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("referral (one target at most)")
    group.add_argument("--max-error", type=_share, metavar="E", help="bound the error among kept cases (default: 0.05)")
    group.add_argument(
        "--max-missed", type=_share, metavar="E", help="bound the share of diseased cases cleared unreviewed"
    )
    group.add_argument("--keep", type=_share, metavar="S", help="keep this share, with no promise")
    group.add_argument("--normalised", type=_share, metavar="T", help="the paper's threshold on the normalised score")
    group.add_argument("--confidence", type=_share, metavar="C", help="of the bound (default: 0.95)")
    group.add_argument("--score", metavar="NAME", help="what to refer by (default: the best on validation cases)")
    group.add_argument(
        "--sensitivity", type=_share, metavar="S", help="the operating point of two classes (default: balanced)"
    )
    group.add_argument("--coverage", type=_share, metavar="C", help="of the prediction sets (default: 0.9)")
    group.add_argument("--per-class-sets", action=argparse.BooleanOptionalAction, help="cover each class at that rate")
    group = parser.add_argument_group("classes")
    group.add_argument("--positive-class", metavar="C", help="of two, the disease")
    group.add_argument("--healthy-class", metavar="C", help="of several, the one without disease")
    group.add_argument("--ordered", action="store_true", help="the classes are grades")


def _share(text: str) -> float:
    try:
        return float(text.rstrip("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.05 or 5%, not '{text}'") from None


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected N or WIDTHxHEIGHT, not '{text}'")
    return int(match[2] or match[1]), int(match[1])


def _intensity(text: str) -> str | tuple[float, float]:
    match = re.fullmatch(r"(-?\d+\.?\d*):(-?\d+\.?\d*)", text)
    return (float(match[1]), float(match[2])) if match else text


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected I/N such as 1/4, not '{text}'")
    return int(match[1]), int(match[2])
