"""Where each blob comes from: a trained net, an earlier layer that it shares with, or a filler."""

from __future__ import annotations

import logging
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

import ferrule
from ferrule.caffe._definition import blaming, label
from ferrule.caffe._fillers import filled
from ferrule.caffe._layers import Layer
from ferrule.caffe._schema import Message, choice, new
from ferrule.nn import Parameter

log = logging.getLogger("ferrule.caffe")

Learned: TypeAlias = list[tuple[Parameter, Message]]  # each with its lr_mult and decay_mult


def assign_blobs(layers: list[Layer], trained: list[Layer], path: Path) -> Learned:
    """Gives the layers their blobs. Returns those to learn."""
    namesakes = {name: iter(group) for name, group in _by_name(trained).items()}
    owners: dict[str, Parameter] = {}
    settings: dict[Parameter, Message] = defaultdict(lambda: new("Param"))
    for layer in (layer for layer in layers if layer.blobs or layer.spec.param):
        with blaming(layer.spec, path):
            source = next(namesakes.get(layer.spec.name, iter(())), None)
            for index, (blob, param) in enumerate(zip(layer.blobs, _params(layer), strict=True)):
                if param.name in owners:
                    blob = _shared(blob, owners[param.name], param, settings[owners[param.name]])
                elif source is not None:
                    blob = _borrowed(layer, source, index)
                else:
                    if trained and not index:
                        log.warning(
                            "Only a test net has %s, so it is never trained", label(layer.spec)
                        )
                    with ferrule.no_grad():
                        blob.copy_(ferrule.tensor(filled(layer.fillers[index], blob.shape)))
                setattr(layer, str(index), blob)
                settings[blob].MergeFrom(param)
                if param.name:
                    owners[param.name] = blob
    if trained:
        return []
    for blob, param in settings.items():
        blob.requires_grad_(blob.requires_grad and param.lr_mult != 0)
    return [(blob, param) for blob, param in settings.items() if blob.requires_grad]


def _by_name(layers: list[Layer]) -> dict[str, list[Layer]]:
    groups: dict[str, list[Layer]] = {}
    for layer in layers:
        if layer.blobs:
            groups.setdefault(layer.spec.name, []).append(layer)
    return groups


def _params(layer: Layer) -> list[Message]:
    params, count = list(layer.spec.param), len(layer.blobs)
    if len(params) > count:
        raise ValueError(f"it has {len(params)} param blocks for its {count} blobs")
    return params + [new("Param")] * (count - len(params))


def _shared(blob: Parameter, owner: Parameter, param: Message, so_far: Message) -> Parameter:
    is_strict = choice(param, "share_mode") == "STRICT"
    if blob.numel() != owner.numel() or (is_strict and blob.shape != owner.shape):
        raise ValueError(f"it shares {param.name!r} as {blob.shape}, which is {owner.shape}")
    for field in ("lr_mult", "decay_mult"):
        if len({getattr(x, field) for x in (param, so_far) if x.HasField(field)}) > 1:
            raise ValueError(f"it shares {param.name!r}, but with another {field}")
    return owner


def _borrowed(layer: Layer, source: Layer, index: int) -> Parameter:
    own, other = ([blob.shape for blob in each.blobs] for each in (layer, source))
    if len(own) != len(other) or own[index] != other[index]:
        raise ValueError(f"its blobs are {own} for testing, but {other} for training")
    return source.blobs[index]
