"""What `time`, `train` and `test` share. Their flags are spelt as Caffe's are, too."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import ferrule


def add_flag(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    """With two dashes or one, and with underscores as well as hyphens."""
    action = parser.add_argument(f"--{name}", f"-{name}", **options)
    if "-" in name:
        hidden = {**options, "dest": action.dest, "help": argparse.SUPPRESS}
        parser.add_argument(*(x + name.replace("-", "_") for x in ("--", "-")), **hidden)


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, got {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def path(text: str) -> Path:
    """A shell leaves the ~ in `--data=~/mnist` as it is."""
    return Path(text).expanduser()


def add_iterations(parser: argparse.ArgumentParser, meaning: str) -> None:
    text = f"{meaning} (default: 50)"
    add_flag(parser, "iterations", type=positive, default=50, metavar="N", help=text)


def add_common(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "gpu", metavar="0", help="run on the GPU")
    add_flag(
        parser,
        "data",
        type=path,
        metavar="DIR",
        help="a folder of IDX files, CIFAR-10 batches or LMDBs, in place of the net's sources",
    )
    add_flag(parser, "stage", type=names, default=[], metavar="A,B", help="the net's stages")
    add_flag(parser, "level", type=int, metavar="N", help="the net's level")


def device(args: argparse.Namespace) -> str | None:
    if not args.gpu:
        return None
    if args.gpu not in ("0", "all"):
        raise ValueError(f"--gpu takes only 0; choose a GPU by CUDA_VISIBLE_DEVICES={args.gpu}")
    ferrule.cuda.synchronize()  # With no GPU, this says why.
    return "cuda"
