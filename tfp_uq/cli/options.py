"""The options that commands share. One that is not given is absent, so the library's default applies."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any

from tfp_uq.errors import InputError, listing
from tfp_uq.io.names import is_number
from tfp_uq.models.posteriors import POSTERIORS
from tfp_uq.models.scales import PIXELS
from tfp_uq.tasks.kinds import TASKS

Given = dict[str, Any]
Declare = Callable[[Callable[[Given], int | None], str], argparse.ArgumentParser]  # from its function and summary

COLUMNS = ("file_column", "label_column", "patient_column", "encoding")
SHEET = ("labels", *COLUMNS, "patient_pattern", "layout")
DATA = (*SHEET, "frame", "size", "intensity", "augment", "mpp", "read_as")


def take(given: Given, names: tuple[str, ...]) -> Given:
    return {name: given.pop(name) for name in names if name in given}


def refuse(given: Given, why: str) -> None:
    if given:
        raise InputError(f"{listing('--' + name.replace('_', '-') for name in given)} {why}.")


def add_study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a folder that train, tune, calibrate or adapt wrote")


def add_one_member(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--one-member", action="store_true", help="of a cross-fitted study: faster than the mean of all"
    )


def add_any_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--any-size", action="store_true", help="take images far from the trained size, if they show the same view"
    )


def add_shard(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shard", type=shard, metavar="I/N", help="take only the I-th of N shares, from 1")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace finished work, or work with other settings")


def add_unseen(parser: Any) -> None:
    parser.add_argument(
        "--unseen", action="store_true", help="states that a trained model never saw these images or their patients"
    )


def add_pixels(
    parser: Any, summary: str = "the scale that an .onnx network takes, unless it scales 0-255 itself"
) -> None:
    parser.add_argument("--pixels", choices=PIXELS, help=summary)


def add_subgroup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--subgroup",
        dest="subgroups",
        action="append",
        metavar="C",
        help="report by this column, and store it in the study; repeatable",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder of images, slides or features, or an .npz file")
    group = add_labels(parser)
    for name, meaning in (("unknown", "means not known, such as -1"), ("keep", "is a class, though it sounds unknown")):
        summary = f"a label that {meaning}; repeatable"
        group.add_argument(f"--{name}-label", dest=f"{name}_labels", action="append", metavar="L", help=summary)
    add_reading(group)
    group.add_argument("--read-as", metavar="KIND", help="image, volume, vector or bag, if a folder could hold several")
    group.add_argument("--mpp", type=float, metavar="M", help="microns per pixel of the images, or of slides' tiles")
    group.add_argument(
        "--bags", action="store_true", help="a label belongs to a whole folder, or to all files of a value of --per"
    )
    group.add_argument("--annotations", metavar="DIR", help="for slides: QuPath's GeoJSON files, which label the tiles")
    group.add_argument("--outside", metavar="CLASS", help="of tissue outside every outline (default: it is left out)")


def add_reading(parser: Any) -> None:
    parser.add_argument("--size", type=_size, metavar="N", help="or WIDTHxHEIGHT (default: the commonest, at most 224)")
    parser.add_argument(
        "--intensity",
        type=_intensity,
        metavar="RULE",
        help="for deep pixels: window, depth, stretch, or =LOW:HIGH (default: window, or one fitted range)",
    )


def add_frame(parser: Any) -> None:
    parser.add_argument("--frame", type=int, metavar="N", help="the page to read from multi-page files, from 0")


def add_labels(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("data")
    group.add_argument("--labels", metavar="SHEET", help="a CSV, TSV or Excel sheet of files and labels")
    group.add_argument("--encoding", metavar="NAME", help="of a sheet that is not Unicode, such as cp1250 or gb18030")
    for name in ("file", "label", "patient"):
        group.add_argument(f"--{name}-column", metavar="C", help=f"the {name} column, if it is not obvious")
    for kind in filter(lambda kind: kind.flag, TASKS.values()):
        group.add_argument("--" + kind.flag.replace("_", "-"), action="store_true", help=kind.summary)
    group.add_argument("--patient-pattern", metavar="REGEX", help="its first group finds the patient in a file's name")
    group.add_argument("--layout", metavar="LEVELS", help="the folder levels, such as patient/class or */class")
    add_frame(group)
    return group


def add_training(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training (defaults depend on the model)")
    group.add_argument("--covariates", type=names, metavar="A,B,...", help="sheet columns that the model also reads")
    group.add_argument("--epochs", type=int, metavar="N", help="passes over the training part")
    group.add_argument("--batch-size", type=int, metavar="N", help="over all devices together")
    group.add_argument("--learning-rate", type=float, metavar="R", help="Adam's, at the start of its cosine decay")
    group.add_argument("--seed", type=int, metavar="N", help="of the split, training and draws (default: 0)")
    group.add_argument(
        "--augment",
        choices=("none", "flips", "stain", "shifts"),
        help="default: stain for IDC, shifts for volumes, otherwise none",
    )
    group.add_argument(
        "--class-weights", action="store_true", help="weigh rare classes up; probabilities stay calibrated"
    )
    group.add_argument("--posterior", choices=tuple(POSTERIORS), help="default: variational")
    group.add_argument("--members", type=int, metavar="N", help="of an ensemble (default: 5)")
    group.add_argument("--draws", type=int, metavar="N", help="at prediction (default: 30)")
    group.add_argument("--fine-tune", action=argparse.BooleanOptionalAction, help="train a backbone's trunk too")
    group.add_argument("--weights", metavar="PATH", help="a local copy of the backbone")
    add_pixels(group)
    add_unseen(group)
    group.add_argument("--precision", choices=("float32", "mixed_float16", "mixed_bfloat16"), help="of training")
    group.add_argument("--width", type=float, metavar="W", help="multiplies the channels of bucan or compact-cnn")
    group.add_argument(
        "--option", dest="options", action="append", metavar="NAME=VALUE", help="an argument of the model; repeatable"
    )


def add_policy(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "referral (the first two limits are promised together; the next two promise nothing)"
    )
    group.add_argument(
        "--max-error",
        type=share,
        metavar="E",
        help="the limit on the error among kept cases (default: 0.05; 1 lifts it)",
    )
    group.add_argument(
        "--max-missed",
        type=share,
        metavar="E",
        help="for each disease, the limit on its share cleared without review (default: 0.05; 1 lifts it)",
    )
    group.add_argument("--keep", type=share, metavar="S", help="keep this share, with no promise")
    group.add_argument("--normalised", type=share, metavar="T", help="the paper's threshold on the normalised score")
    group.add_argument("--per", metavar="COLUMN", help="make one decision for each of its values, such as a lesion")
    group.add_argument(
        "--within", metavar="COLUMN", help="certify the target inside each of its groups, such as a site"
    )
    group.add_argument("--confidence", type=share, metavar="C", help="of the bound (default: 0.95)")
    group.add_argument("--score", metavar="NAME", help="what to refer by (default: the best on validation cases)")
    group.add_argument(
        "--sensitivity", type=share, metavar="S", help="the operating point of two classes (default: balanced)"
    )
    group.add_argument(
        "--coverage", type=share, metavar="C", help="of the prediction sets, or of intervals (default: 0.9)"
    )
    group.add_argument(
        "--cover-ends",
        action=argparse.BooleanOptionalAction,
        help="intervals also cover the lowest and the highest true values (default: if the model is strong)",
    )
    group.add_argument(
        "--per-class-sets", action=argparse.BooleanOptionalAction, help="cover each class at that rate (the default)"
    )
    group.add_argument(
        "--rule-out",
        type=share,
        metavar="E",
        help="with several labels, the share of each that rule-out may miss (default: --max-missed or 0.05)",
    )
    group = parser.add_argument_group("classes")
    group.add_argument("--positive-class", metavar="C", help="of two, the disease")
    group.add_argument("--healthy-class", action="append", metavar="C", help="a class without disease; repeatable")
    group.add_argument("--grades", type=names, metavar="A,B,...", help="the classes in order, lowest first")
    group.add_argument(
        "--tolerance", type=_number, metavar="T", help="with --grades or --continuous: up to T off is no error"
    )
    group.add_argument("--refer-from", metavar="GRADE", help="with --grades: this grade or worse is the disease")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def share(text: str) -> float:
    try:
        return float(text.rstrip("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.05 or 5%, not '{text}'") from None


def _number(text: str) -> float:
    if not is_number(text) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise argparse.ArgumentTypeError(f"expected a plain number in the label's unit, such as 2 or 0.5, not '{text}'")
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else number


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected N or WIDTHxHEIGHT, not '{text}'")
    return int(match[2] or match[1]), int(match[1])


def _intensity(text: str) -> str | tuple[float, float]:
    match = re.fullmatch(r"(-?\d+\.?\d*):(-?\d+\.?\d*)", text)
    return (float(match[1]), float(match[2])) if match else text


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected I/N such as 1/4, not '{text}'")
    return int(match[1]), int(match[2])
