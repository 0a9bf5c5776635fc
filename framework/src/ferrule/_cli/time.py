"""Time the forward and backward pass of each layer of a model.

The model is a Caffe .prototxt, an .onnx file, or the name of one of ferrule's own.
"""

from __future__ import annotations

import argparse
import json
import re
from typing import TYPE_CHECKING, Any

import ferrule
from ferrule._cli import _flags
from ferrule._cli._flags import add_flag
from ferrule._cli._reporting import reporting

if TYPE_CHECKING:
    from ferrule._cli._timed import Subject

_PASSES = ("forward", "backward")


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(_flags.positive, re.split(r"\s*[,x ]\s*", text.strip("()[] "))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "model", required=True, help="a .prototxt or .onnx file, or a model's name")
    _flags.add_iterations(parser, "how many to time, after warming up")
    add_flag(
        parser,
        "input-shape",
        type=_shape,
        action="append",
        default=[],
        metavar="N,C,H,W",
        help="time random input of this shape; give it again for each further input",
    )
    add_flag(parser, "phase", type=str.upper, choices=["TRAIN", "TEST"], default="TRAIN")
    add_flag(parser, "weights", metavar="FILE", help="a .caffemodel")
    add_flag(parser, "graph", action="store_true", help="time graph mode, which fuses layers")
    add_flag(parser, "json", nargs="?", const="-", metavar="FILE", help="write JSON, or print it")
    _flags.add_common(parser)


def _passes(subject: Subject) -> Any:
    def both(*inputs: ferrule.Tensor) -> list[ferrule.Tensor]:
        ends = subject.ends(subject.model(*inputs))
        if roots := [end.sum() for end in ends if end.requires_grad]:
            sum(roots[1:], roots[0]).backward()
        return [end.detach() for end in ends]

    return both


def _measure(subject: Subject, args: argparse.Namespace, device: str) -> dict[str, Any]:
    subject.model.to(device).train(args.phase == "TRAIN")
    inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in subject.inputs]
    both, warm_up = (ferrule.compile(_passes(subject)), 2) if args.graph else (_passes(subject), 1)
    with ferrule.profiler.Profiler(verbosity=2, skip=warm_up, device=device) as profiler:
        for _ in range(warm_up + args.iterations):
            both(*inputs)
            for x in (*inputs, *subject.model.parameters()):
                x.grad = None
            profiler.step()
    rows, phases = profiler.layers(), profiler.phases()
    names = subject.layers or {name: name for name in rows if name}
    return {
        "format": 1,
        "model": args.model,
        "device": device,
        "threads": ferrule.get_num_threads(),
        "mode": "graph" if args.graph else "eager",
        "phase": args.phase,
        "input_shapes": [x.shape for x in inputs],
        "iterations": args.iterations,
        "layers": [
            {"name": name, **_milliseconds(rows.get(key, {}))} for key, name in names.items()
        ],
        **_milliseconds(phases),
    }


def _milliseconds(seconds: dict[str, float]) -> dict[str, float]:
    return {f"{name}_ms": seconds.get(name, 0) * 1e3 for name in _PASSES}


def _table(report: dict[str, Any]) -> str:
    shapes = " and ".join(",".join(map(str, shape)) for shape in report["input_shapes"])
    width = max(len(name) for name in ["Layer", *(row["name"] for row in report["layers"])])
    forward, backward = report["forward_ms"], report["backward_ms"]
    lines = [
        f"{report['model']}: {report['iterations']} iterations on {report['device']}, "
        f"in {report['mode']} mode, with input of shape {shapes}",
        "",
        f"{'Layer':<{width}}  forward ms  backward ms",
        *(
            f"{row['name']:<{width}}  {row['forward_ms']:10.3f}  {row['backward_ms']:11.3f}"
            for row in report["layers"]
        ),
        "",
        f"Average Forward pass: {forward:.3f} ms.",
        f"Average Backward pass: {backward:.3f} ms.",
        f"Average Forward-Backward: {forward + backward:.3f} ms.",
        f"Total Time: {(forward + backward) * report['iterations']:.3f} ms.",
    ]
    return "\n".join(lines)


@reporting()
def run(args: argparse.Namespace) -> int:
    from ferrule._cli._timed import subject_of

    given = [_flags.path(name).resolve() for name in (args.model, args.weights) if name]
    if args.json and (target := _flags.path(args.json).resolve()) in given and target.exists():
        raise ValueError(f"--json {args.json} would replace a file that is to be read")
    device = _flags.device(args) or "cpu"
    report = _measure(subject_of(args), args, device)
    text = json.dumps(report, indent=2)
    print(text if args.json == "-" else _table(report))
    if args.json not in (None, "-"):
        _flags.path(args.json).write_text(text + "\n", encoding="utf-8")
    return 0
