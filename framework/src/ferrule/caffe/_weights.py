"""Caffe's binary files: weights in a .caffemodel, and mean images."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ferrule._checkpoint.files import _replacing, load
from ferrule._layout import Shape
from ferrule.caffe._fillers import Values
from ferrule.caffe._hdf5 import opened
from ferrule.caffe._layers import Layer
from ferrule.caffe._schema import Message, decode, new

_T = TypeVar("_T")


def blob_values(blob: Message, path: Path) -> Values:
    old = blob.num, blob.channels, blob.height, blob.width
    shape = old if any(old) else tuple(blob.shape.dim)
    chunks, dtype = (blob.double_data, "<f8") if blob.double_data else (blob.data, "<f4")
    content = b"".join(chunks)
    if min(shape, default=0) < 0 or len(content) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise ValueError(f"{path} is damaged: a blob of shape {shape} has {len(content):,} bytes")
    return np.frombuffer(content, dtype).reshape(shape).astype(np.float32)


def fits(stored: Shape, wanted: Shape) -> bool:
    """Old files give every blob four dimensions."""
    return (1,) * (4 - len(stored)) + stored == (1,) * (4 - len(wanted)) + wanted


def read_mean(path: Path) -> Values:
    blob = decode("Blob", path.read_bytes(), f"{path} is not a mean image in Caffe's binary format")
    mean = blob_values(blob, path)
    if mean.ndim < 3 or math.prod(mean.shape[:-3]) != 1:
        raise ValueError(f"{path} has the shape {mean.shape}, which is not that of one image")
    return mean.reshape(mean.shape[-3:])


def distinct(named: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """Layers may share a name, and are then told apart by their order."""
    seen, out = Counter[str](), {}
    for name, value in named:
        seen[name] += 1
        out[name if seen[name] == 1 else f"{name} (#{seen[name]})"] = value
    return out


def numbered_arrays(group: Any) -> list[Values]:
    """The datasets "0", "1" and so on of an HDF5 group."""
    return [np.asarray(group[key], np.float32) for key in sorted(group, key=int)]


def is_checkpoint(path: Path) -> bool:
    """Caffe's snapshots have the same names as ours, which are safetensors."""
    with path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def read_weights(path: Path) -> dict[str, list[Values]]:
    """The blobs of each layer that has any."""
    if path.suffix == ".h5":
        with opened(path) as file:
            return {name: numbered_arrays(x) for name, x in file["data"].items() if len(x)}
    problem = f"{path} is not a .caffemodel, or is damaged"
    if path.suffix == ".solverstate":
        problem = f"{path} holds no weights; give the .caffemodel that was written with it"
    stored = decode("Weights", path.read_bytes(), problem)
    layers = [*stored.layer, *(x.layer if x.HasField("layer") else x for x in stored.layers)]
    if not layers:
        raise ValueError(problem)
    return distinct((x.name, [blob_values(b, path) for b in x.blobs]) for x in layers if x.blobs)


def read_checkpoint(path: Path, names: Mapping[str, str]) -> dict[str, list[Values]]:
    """The same, from a snapshot or a net's `state_dict`. `names` gives each module's layer."""
    saved = load(path)
    state = saved.get("net", saved) if isinstance(saved, dict) else None
    if not isinstance(state, dict):
        raise ValueError(f"{path} holds neither a snapshot nor a net's state_dict")
    stored = []
    for key, name in names.items():
        keys = (f"layers.{key}.{index}" for index in itertools.count())
        if found := [state[x].numpy() for x in itertools.takewhile(state.__contains__, keys)]:
            stored.append((name, found))
    return distinct(stored)


def write_weights(path: Path, name: str, layers: Iterable[Layer]) -> None:
    stored = new("Weights", name=name)
    for layer in layers:
        blobs = stored.layer.add(name=layer.spec.name, type=layer.spec.type).blobs
        for blob in layer.blobs:
            content = blob.detach().cpu().numpy().astype("<f4").tobytes()
            blobs.add(shape={"dim": blob.shape}, data=[content])
    with _replacing(path.resolve()) as draft:
        draft.write_bytes(stored.SerializeToString())
