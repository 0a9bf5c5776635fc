"""Score a Caffe net's weights on its test data."""

from __future__ import annotations

import argparse

import ferrule
from ferrule._cli import _flags
from ferrule._cli._flags import add_flag
from ferrule._cli._reporting import reporting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "model", required=True, metavar="FILE", help="the net's .prototxt")
    add_flag(parser, "weights", required=True, metavar="FILE", help="a .caffemodel or a snapshot")
    _flags.add_iterations(parser, "how many batches to score")
    _flags.add_common(parser)


@reporting()
def run(args: argparse.Namespace) -> int:
    from ferrule.caffe._scoring import Scorer, described

    device = _flags.device(args) or "cpu"
    net = ferrule.caffe.load(
        args.model, args.weights, stages=args.stage, level=args.level or 0, data=args.data
    )
    scorer = Scorer(net.to(device))
    scores = scorer(args.iterations)
    batch, *_ = *next(iter(net.inputs.values())), 1
    print(f"The means over {args.iterations} batches of {batch}:")
    print(f"Loss: {scorer.loss:g}", *described(net, scores), sep="\n")
    return 0
