"""The command that writes features."""

from __future__ import annotations

import tfp_uq as uq
from tfp_uq.cli import options
from tfp_uq.cli.options import Declare, Given
from tfp_uq.cli.predicting import SOME_UNREADABLE


def declare_commands(declare: Declare) -> None:
    parser = declare(embed, "write a frozen network's features of each image or slide, to train on in their place")
    parser.add_argument("data", nargs="+", metavar="IMAGES_OR_SLIDES", help="files or folders")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write; run again, it resumes")
    parser.add_argument("--model", metavar="NAME", help="a backbone or an .onnx file (default: dinov2-small)")
    parser.add_argument("--weights", metavar="PATH", help="a local copy of the backbone")
    options.add_pixels(parser)
    parser.add_argument("--mpp", type=float, metavar="M", help="microns per pixel of slides' tiles (default: 0.5)")
    options.add_reading(parser)
    options.add_frame(parser)
    options.add_any_size(parser)
    options.add_shard(parser)
    options.add_overwrite(parser)


def embed(given: Given) -> int:
    print(result := uq.embed(**given))
    return SOME_UNREADABLE if result.unreadable else 0
