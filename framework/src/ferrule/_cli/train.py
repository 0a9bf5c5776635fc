"""Train a net as a Caffe solver file describes.

Ctrl-C or SIGTERM takes a snapshot and stops. SIGHUP takes one and goes on.
"""

from __future__ import annotations

import argparse
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ferrule
from ferrule._cli import _flags
from ferrule._cli._flags import add_flag
from ferrule._cli._reporting import reporting

_EFFECTS = {"sigint": "stop", "sighup": "snapshot"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "solver", required=True, metavar="FILE", help="the solver's .prototxt")
    add_flag(parser, "snapshot", metavar="FILE", help="a .solverstate to go on from")
    add_flag(
        parser,
        "weights",
        type=_flags.names,
        default=[],
        metavar="A,B",
        help=".caffemodel files to start from, for the layers that they name",
    )
    add_flag(parser, "max-iter", type=_flags.positive, metavar="N", help="replaces the solver's")
    add_flag(parser, "snapshot-prefix", metavar="PATH", help="replaces the solver's")
    for name, effect in _EFFECTS.items():
        add_flag(
            parser,
            f"{name}-effect",
            choices=["stop", "snapshot", "none"],
            default=effect,
            help=f"what {name.upper()} does (default: {effect})",
        )
    _flags.add_common(parser)


def _effects(args: argparse.Namespace) -> dict[int, str]:
    chosen = {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect, "SIGTERM": "stop"}
    return {getattr(signal, name): x for name, x in chosen.items() if hasattr(signal, name)}


@contextmanager
def _deferred_signals(effects: dict[int, str]) -> Iterator[list[int]]:
    """Collects them for the end of the iteration. A second Ctrl-C to stop does not wait."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        received.append(number)
        if number == signal.SIGINT and effects[number] == "stop":
            signal.signal(number, signal.default_int_handler)
            # print() may be what was interrupted, and Ctrl-C may have ended the pipe's reader.
            with suppress(OSError):
                os.write(
                    2, b"\nStopping after this iteration. Ctrl-C again quits with no snapshot.\n"
                )

    before = {
        number: signal.signal(number, signal.SIG_IGN if effect == "none" else note)
        for number, effect in effects.items()
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@reporting()
def run(args: argparse.Namespace) -> int:
    if args.snapshot and args.weights:
        raise ValueError("give --snapshot to resume a run or --weights to start one, not both")
    solver = ferrule.caffe.Solver(
        args.solver,
        data=args.data,
        device=_flags.device(args),
        max_iter=args.max_iter,
        snapshot_prefix=args.snapshot_prefix,
        weights=[] if args.snapshot or args.weights else None,
        train_state={"stage": args.stage, "level": args.level},
    )
    for weights in args.weights:
        solver.load_weights(weights)
    if args.snapshot:
        solver.restore(args.snapshot)

    def should_stop() -> bool:
        while received and effects[received[0]] == "snapshot":
            received.pop(0)
            solver.snapshot()
        return bool(received)

    effects = _effects(args)
    with _deferred_signals(effects) as received:
        return 0 if solver.solve(should_stop) else 128 + received[0]
