"""The three kinds of model that `ferrule time` takes, each with some input."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ferrule
from ferrule import Tensor, models, nn
from ferrule._cli import _flags
from ferrule._layout import Shape
from ferrule.caffe._fillers import checked_shape

_BATCH = 16  # for a model that does not give one


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in _tensors(part)]
    return [result] if isinstance(result, Tensor) else []


class Subject(NamedTuple):
    model: nn.Module
    inputs: Sequence[Tensor]
    layers: dict[str, str]  # from the profiler's names to the file's; if empty, whatever ran
    ends: Callable[[Any], list[Tensor]] = _tensors  # where in a result the backward pass starts


def subject_of(args: argparse.Namespace) -> Subject:
    path = _flags.path(args.model)
    if path.is_file() and path.suffix.lower() != ".onnx":
        return _caffe(path, args)
    if not path.is_file() and args.model not in models.list_models():
        raise FileNotFoundError(
            f"{args.model} is not a file, nor one of these: {', '.join(models.list_models())}"
        )
    if args.weights or args.data or args.stage or args.level:
        raise ValueError("--weights, --data, --stage and --level are only for Caffe's nets")
    return (_onnx if path.is_file() else _built_in)(args.model, args.input_shape)


def _random(shape: Shape, dtype: Any) -> Tensor:
    """Only zero is sure to be in range as an index."""
    zeros = ferrule.zeros(checked_shape(shape), dtype=dtype)
    return zeros.normal_() if zeros.is_floating_point() else zeros


def _padded(shapes: Sequence[Shape], count: int) -> list[Shape | None]:
    if len(shapes) > count:
        raise ValueError(f"--input-shape is given {len(shapes)} times, for {count} inputs")
    return [*shapes, *[None] * (count - len(shapes))]


def _built_in(name: str, shapes: Sequence[Shape]) -> Subject:
    samples = models.sample_inputs(name, shapes[0][0] if shapes else _BATCH)
    inputs = [
        x if shape in (None, x.shape) else _random(shape or (), x.dtype)
        for x, shape in zip(samples, _padded(shapes, len(samples)), strict=True)
    ]
    return Subject(models.get_model(name), inputs, {})


def _onnx(path: str, shapes: Sequence[Shape]) -> Subject:
    model = ferrule.onnx.load(_flags.path(path))
    inputs = []
    for given, wanted in zip(_padded(shapes, len(model.inputs)), model.inputs, strict=True):
        shape = given or _filled_in(wanted.shape, shapes[0] if shapes else (1,))
        if shape is None:
            raise ValueError(
                f"the input {wanted.name!r} of {path} has the shape {wanted.shape}; "
                "give its sizes with --input-shape"
            )
        inputs.append(_random(shape, wanted.dtype))
    names = [name for name, _ in model.named_modules() if name.startswith("nodes.")]
    return Subject(model, inputs, {name: name.removeprefix("nodes.") for name in names})


def _filled_in(shape: Sequence[int | str | None] | None, like: Shape) -> Shape | None:
    """Each free size is that of `like` on the same axis."""
    sizes = [
        size if isinstance(size, int) else like[axis] if axis < len(like) else 0
        for axis, size in enumerate(shape or ())
    ]
    return None if shape is None or 0 in sizes else tuple(sizes)


def _caffe(path: Path, args: argparse.Namespace) -> Subject:
    from ferrule.caffe._data import Sources
    from ferrule.caffe._net import read_net

    sources = Sources(args.data, optional=True)
    net = read_net(path, args.phase, args.stage, args.level or 0, sources, args.input_shape)
    if args.weights:
        net.load_weights(args.weights)
    inputs = []
    for _, feed in net._feeds:
        # From 0 to 1, random values also serve as labels and as probabilities.
        batch = map(ferrule.from_numpy, feed.next()) if feed.has_data else None
        inputs += [
            x.requires_grad_(net._forces_backward) for x in batch or map(ferrule.rand, feed.shapes)
        ]
    layers = {f"layers.{key}": name or key for key, name in net._names().items()}
    return Subject(
        net, inputs, layers, lambda out: [*out.outputs.values()] if out.loss is None else [out.loss]
    )
