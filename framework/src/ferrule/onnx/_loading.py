"""From a file to a module."""

from __future__ import annotations

import difflib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ferrule.onnx._assembly import assemble
from ferrule.onnx._files import Source, read
from ferrule.onnx._model import Model
from ferrule.onnx._reader import Reader
from ferrule.onnx._steps import Body, every_step, needed, outside_reads
from ferrule.onnx._trainable import marked_as_fixed
from ferrule.onnx._types import UnsupportedError, lack_of


def load(
    source: Source,
    *,
    inputs: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
) -> Model:
    """An ONNX model as a trainable module, in eval mode.

    `inputs` and `outputs` cut it at the values of those names. Only that part need be supported.
    """
    where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
    inputs, outputs = _listed("inputs", inputs), _listed("outputs", outputs)
    try:
        reader, fixed = _read(source, cut=inputs or ())
        body = _part(reader, inputs, outputs)
        if problems := list(_problems(reader, body)):
            raise UnsupportedError("ferrule does not support", problems)
    except UnsupportedError as error:
        raise UnsupportedError(where + error.args[0], error.problems) from None
    except ValueError as error:
        raise ValueError(f"{where}{error}") from None
    return assemble(reader, body, fixed).eval()


def _read(source: Source, cut: Sequence[str]) -> tuple[Reader, set[str]]:
    """The file's own copy of the weights is freed on return."""
    proto, path = read(source)
    return Reader(proto, path, cut), marked_as_fixed(proto.graph)


def _listed(kind: str, names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"load: {kind} must be names of values, got {names!r}")
    if kind == "outputs" and not listed:
        raise ValueError("load: outputs is empty; leave it out to keep the model's own")
    if kind == "inputs" and len(set(listed)) < len(listed):
        raise ValueError(f"load: inputs names a value twice: {names!r}")
    return listed


def _unknown(name: str, reader: Reader) -> ValueError:
    made = next((step.outputs for step in reader.body.steps if step.name == name), None)
    if made:
        return ValueError(f"{name!r} is a node, and a cut is at a value; it makes {list(made)}")
    close = ", ".join(map(repr, difflib.get_close_matches(name, reader.names)))
    return ValueError(f"no value is named {name!r}" + (close and f"; the nearest are {close}"))


def _part(reader: Reader, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Body:
    for name in (*(inputs or ()), *(outputs or ())):
        if name not in reader.names:
            raise _unknown(name, reader)
    whole = reader.body
    wanted = tuple(outputs or whole.outputs)
    given = tuple(inputs or ())
    steps = [
        replace(step, outputs=tuple("" if name in given else name for name in step.outputs))
        for step in whole.steps
    ]
    body = Body(given, needed(steps, wanted), wanted)
    unfed = set(outside_reads(body)) & set(whole.inputs)
    if inputs is None:
        return body._replace(inputs=tuple(x for x in whole.inputs if x in unfed or not outputs))
    if unfed:
        raise ValueError(f"these outputs also need the inputs {sorted(unfed)}")
    return body


def _problems(reader: Reader, body: Body) -> Iterator[str]:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name in (*body.inputs, *outside_reads(body)):
        if problem := lack_of(reader.types.get(name)):
            places[problem][f"value {name!r}"] = None
    for step in every_step(body):
        for problem in step.problems:
            places[problem][f"node {step.name!r}"] = None
    for problem, (first, *others) in places.items():
        yield f"{problem}, at {first}" + (f" and {len(others)} more" if others else "")
