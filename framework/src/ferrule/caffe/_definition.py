"""A net's definition: brought up to today's syntax, and cut down to one phase."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrule.caffe._fields import OLD_TYPES
from ferrule.caffe._layers import KINDS
from ferrule.caffe._schema import Message, choice, new

# Each with the field that holds its parameters.
DATA_TYPES = {
    "Data": "data_param",
    "DummyData": "dummy_data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "Input": "input_param",
    "MemoryData": "memory_data_param",
    "WindowData": "window_data_param",
}

_OLD_BLOB_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}


def upgraded(net: Message, path: Path) -> Message:
    """A copy in which old `layers`, and inputs that are declared at the top, are each a `layer`."""
    if net.layers and net.layer:
        raise ValueError(f"{path} has both `layer` and the old `layers`; use one of them")
    inputs = [_input_layer(net, path)] if net.input else []
    layers = [*inputs, *net.layer, *map(_from_old, net.layers)]
    out = new(
        "Net", name=net.name, state=net.state, force_backward=net.force_backward, layer=layers
    )
    for layer in out.layer:
        for block in (layer.data_param, layer.image_data_param, layer.window_data_param):
            for field, value in block.ListFields():
                if field.name in ("scale", "mean_file", "crop_size", "mirror"):
                    setattr(layer.transform_param, field.name, value)
    return out


def _input_layer(net: Message, path: Path) -> Message:
    dims = list(net.input_dim)
    if dims and (net.input_shape or len(dims) != 4 * len(net.input)):
        raise ValueError(f"{path}: each input takes either four input_dim or one input_shape")
    shapes = [*net.input_shape, *({"dim": dims[i : i + 4]} for i in range(0, len(dims), 4))]
    return new("Layer", name="input", type="Input", top=net.input, input_param={"shape": shapes})


def _from_old(old: Message) -> Message:
    fields = {field.name: value for field, value in old.ListFields()}
    per_blob = {name: fields.pop(old_name, []) for old_name, name in _OLD_BLOB_FIELDS.items()}
    fields["type"] = OLD_TYPES[choice(old, "type")]
    fields["param"] = [
        {name: values[i] for name, values in per_blob.items() if i < len(values)}
        for i in range(max(map(len, per_blob.values())))
    ]
    return new("Layer", **fields)


def _meets(state: Message, rule: Message) -> bool:
    stages = set(state.stage)
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or rule.max_level >= state.level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )


def layers_in(net: Message, state: Message, path: Path) -> list[Message]:
    """Those that the phase, level and stages of `state` keep."""
    kept = []
    for layer in net.layer:
        if layer.include and layer.exclude:
            raise ValueError(f"{path}: {label(layer)} has both include and exclude rules")
        met = any(_meets(state, rule) for rule in layer.include or layer.exclude)
        if met == bool(layer.include):
            kept.append(layer)
    if not kept:
        raise ValueError(f"{path} has no layers in phase {choice(state, 'phase')}")
    refuse_unknown_layers(kept, path)
    return kept


def refuse_unknown_layers(layers: Iterable[Message], path: Path) -> None:
    known = {name.lower(): name for name in (*KINDS, *DATA_TYPES)}
    problems = []
    for layer in layers:
        if known.get(layer.type.lower()) != layer.type:
            close = difflib.get_close_matches(layer.type.lower(), known, 1, cutoff=0.8)
            hint = f" (did you mean {known[close[0]]!r}?)" if close else ""
            problems.append(f"layer {layer.name!r} has the unsupported type {layer.type!r}{hint}")
    if problems := list(dict.fromkeys(problems)):  # Each phase may have a layer of one name.
        more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
        raise ValueError(f"{path}: " + "\n  ".join(problems[:20] + more))


def source_options(layer: Message) -> Message:
    """The parameters of a data layer."""
    return getattr(layer, DATA_TYPES[layer.type])


def label(layer: Message) -> str:
    return f"layer {layer.name!r} ({layer.type})"


@contextmanager
def blaming(layer: Message, path: Path) -> Iterator[None]:
    """Says which layer an error came from."""
    try:
        yield
    except (IndexError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path}: {label(layer)}: {error}") from error
