"""The commands that take a study to a new site."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from tfp_uq.cli import options
from tfp_uq.cli.making import announce_study
from tfp_uq.cli.options import Declare, Given
from tfp_uq.cli.predicting import SOME_UNREADABLE, opened_study, study_and_images
from tfp_uq.errors import listing


def declare_commands(declare: Declare) -> None:
    parser = declare(select, "write a sheet of images to label, drawn at random so that they can certify")
    options.add_study(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="the sheet's rows")
    parser.add_argument("--out", required=True, metavar="FILE.csv", help="the sheet to write")
    parser.add_argument(
        "--random-share",
        type=options.share,
        metavar="S",
        help="of the rows; the model chooses the rest, which only train (default: 1)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="of the random sample (default: 0)")
    options.add_any_size(parser)
    options.add_labels(parser)

    parser = declare(adapt, "update a study's last layer on labelled cases of a new site, and certify it there")
    options.add_study(parser)
    parser.add_argument("data", metavar="DATA", help="a folder of local images, an .npz file, or the --store of serve")
    parser.add_argument("--out", required=True, metavar="STUDY2", help="the new study's folder")
    parser.add_argument("--seed", type=int, metavar="N", help="of the split (default: 0)")
    options.add_any_size(parser)
    options.add_overwrite(parser)
    options.add_subgroup(parser)
    options.add_labels(parser)
    options.add_policy(parser)


def select(given: Given) -> int:
    from tfp_uq.data.marks import MARK, RANDOM
    from tfp_uq.workflows.select import check_request

    check_request(given["count"], given.get("random_share", 0))
    paths, (study, files) = given["images"], study_and_images(given)
    sheet = study.select(files, **given)
    random = int((sheet[MARK] == RANDOM).sum())
    chosen = f", and {len(sheet) - random:,} were chosen and can only train" * (len(sheet) > random)
    what, how = listing(study.policy.task.coding.choices, 20) or "the number", study.policy.task.coding.how_to_write
    print(
        f"Of {len(files.readable):,} images, {random:,} were drawn at random and can certify{chosen}.\n"
        f"Sheet: {given['out']}\nIn every row, fill in `label` with {what}{how}, and keep "
        "the other columns."
    )
    if files.source.array is None:
        folder = os.path.commonpath([Path(path).absolute() for path in paths])
        folder = paths[0] if len(paths) == 1 else folder
        data = folder if Path(folder).is_dir() else str(Path(folder).parent)
        print("Then: tfp-uq adapt", shlex.join([str(study.path), data, "--labels", given["out"], "--out", "STUDY2"]))
    return SOME_UNREADABLE if files.unreadable else 0


def adapt(given: Given) -> None:
    announce_study(opened_study(given).adapt(**given))
