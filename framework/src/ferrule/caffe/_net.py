"""A net from a .prototxt file, as a module."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import ferrule
from ferrule import Tensor, nn
from ferrule._layout import Shape
from ferrule.caffe import _sharing
from ferrule.caffe._data import Feed, Sources
from ferrule.caffe._definition import DATA_TYPES, blaming, layers_in, upgraded
from ferrule.caffe._layers import Layer
from ferrule.caffe._prototxt import read_text
from ferrule.caffe._schema import Message, choice, new
from ferrule.caffe._weights import (
    distinct,
    fits,
    is_checkpoint,
    read_checkpoint,
    read_weights,
    write_weights,
)

PathLike: TypeAlias = str | os.PathLike[str]

log = logging.getLogger("ferrule.caffe")


class Result(NamedTuple):
    outputs: dict[str, Tensor]
    loss: Tensor | None  # the weighted sum of the losses, if there are any


class Net(nn.Module):
    """What `load` returns. Call it with a tensor for each of `inputs`, its data layers' tops.

    `outputs` names the blobs that no layer reads. `layers` holds a module for each other layer.
    """

    def __init__(
        self,
        definition: Message,
        path: Path,
        state: Message,
        sources: Sources,
        shapes: Sequence[Shape] = (),
        trained: Net | None = None,
    ) -> None:
        super().__init__()
        definition = upgraded(definition, path)
        self.name, self._path = definition.name, path
        self._forces_backward = definition.force_backward
        self.inputs: dict[str, Shape] = {}
        self.outputs: list[str] = []
        self.loss_weights: dict[str, float] = {}
        self.layers = nn.ModuleDict()
        self._feeds: list[tuple[Message, Feed]] = []
        training = choice(state, "phase") == "TRAIN"
        self._connect(layers_in(definition, state, path), sources, training, list(shapes))
        with ferrule.no_grad():  # This pass sizes every blob.
            self.eval()(*(ferrule.zeros(shape) for shape in self.inputs.values()))
        self._learned = _sharing.assign_blobs(
            self._layers(), trained._layers() if trained else [], path
        )
        self.train(training)

    def _connect(
        self, specs: list[Message], sources: Sources, training: bool, shapes: list[Shape]
    ) -> None:
        unread: dict[str, bool] = {}
        for spec in specs:
            with blaming(spec, self._path):
                _complete_loss(spec, len(self.layers))
                _check_names(spec, unread)
                if spec.type in DATA_TYPES:
                    trains = (
                        choice(spec, "phase") == "TRAIN" if spec.HasField("phase") else training
                    )
                    feed = sources.open(spec, self._path, trains, shapes)
                    self._feeds.append((spec, feed))
                    self.inputs.update(zip(spec.top, feed.shapes, strict=True))
                else:
                    self.layers[self._key(spec.name)] = Layer(spec)
            unread |= dict.fromkeys(spec.bottom, False) | dict.fromkeys(spec.top, True)
            self.loss_weights |= {
                x: w for x, w in zip(spec.top, spec.loss_weight, strict=False) if w
            }
        if shapes:
            raise ValueError(f"{self._path} has no input left for the shape {shapes[0]}")
        self.outputs = sorted(name for name in unread if unread[name])

    def _key(self, name: str) -> str:
        """Caffe's names may repeat, be empty or hold dots, and a module's may not."""
        key = base = name.replace(".", "_") or "unnamed"
        number = len(self.layers)
        while key in self.layers or hasattr(self.layers, key):
            key, number = f"{base}#{number}", number + 1
        return key

    def _layers(self) -> list[Layer]:
        return [layer for layer in self.layers.children() if isinstance(layer, Layer)]

    def _names(self) -> dict[str, str]:
        """From the keys of `layers` to the names in the file."""
        return {key: x.spec.name for key, x in zip(self.layers, self._layers(), strict=True)}

    def forward(self, *inputs: Tensor, keep: Iterable[str] = ()) -> Result:
        """`keep` names more blobs to return among the outputs."""
        if len(inputs) != len(self.inputs):
            raise TypeError(f"this net takes {list(self.inputs)}, but got {len(inputs)} tensors")
        blobs, loss = dict(zip(self.inputs, inputs, strict=True)), None
        for layer in self._layers():
            spec = layer.spec
            with blaming(spec, self._path):
                tops = layer(*(blobs[name] for name in spec.bottom))
                if len(tops) != len(spec.top):
                    raise ValueError(f"it gives {len(tops)} tops, but names {len(spec.top)}")
            blobs.update(zip(spec.top, tops, strict=True))
            for top, weight in zip(tops, spec.loss_weight, strict=False):
                if weight:
                    term = top.sum() if top.ndim else top
                    term = term if weight == 1 else term * weight
                    loss = term if loss is None else loss + term
        return Result({name: blobs[name] for name in (*self.outputs, *keep)}, loss)

    def next_batch(self) -> list[Tensor]:
        """What the data layers give next, on the net's device."""
        device = next((blob.device for blob in self.parameters()), "cpu")
        batch = []
        for spec, feed in self._feeds:
            with blaming(spec, self._path):
                if not feed.has_data:
                    raise ValueError("it has no data of its own; use a net that has a Data layer")
                batch += [ferrule.from_numpy(values).to(device) for values in feed.next()]
        return batch

    def load_weights(self, path: PathLike) -> None:
        """Copies a .caffemodel's or a snapshot's blobs to the layers of the same names.

        If one does not fit, nothing changes.
        """
        load_weights([self], Path(path).expanduser())

    def save_weights(self, path: PathLike) -> None:
        """Writes a .caffemodel."""
        write_weights(Path(path).expanduser(), self.name, self._layers())


def load_weights(nets: Sequence[Net], path: Path) -> None:
    """Into a net, and into any test nets of its, which may have layers of their own."""
    first = nets[0]
    stored = read_checkpoint(path, first._names()) if is_checkpoint(path) else read_weights(path)
    layers = [
        pair
        for net in nets
        for pair in distinct((x.spec.name, x.blobs) for x in net._layers() if x.blobs).items()
    ]
    found = [(name, blobs) for name, blobs in layers if name in stored]
    if layers and not found:
        raise ValueError(f"{path} has weights for no layer of {first._path}")
    problems = {}
    for name, blobs in found:
        have, got = ([x.shape for x in xs] for xs in (blobs, stored[name]))
        if len(have) != len(got) or not all(map(fits, got, have)):
            problems[name] = f"layer {name!r} has {have}, but the file has {got}"
    if problems:
        lines = [*problems.values(), "To learn a layer afresh, rename it."]
        raise ValueError("\n  ".join([f"{path} does not fit {first._path}:", *lines]))
    values = {x: y for name, blobs in found for x, y in zip(blobs, stored[name], strict=True)}
    with ferrule.no_grad():
        for blob, array in values.items():
            blob.copy_(ferrule.from_numpy(array).reshape(blob.shape).to(blob.device))
    if missing := {name: None for name, blobs in layers if not values.keys() >= set(blobs)}:
        log.warning("%s has no weights for %s", path, ", ".join(missing))


def _complete_loss(spec: Message, position: int) -> None:
    """A loss needs no top, and has a weight of 1 unless it says otherwise."""
    if spec.type.endswith("Loss"):
        if not spec.top:
            spec.top.append(f"{spec.name or position} (automatic)")
        if not spec.loss_weight:
            spec.loss_weight.extend([1, *[0] * (len(spec.top) - 1)])
    if len(spec.loss_weight) not in (0, len(spec.top)):
        raise ValueError("loss_weight must be given once for each top")


def _check_names(spec: Message, known: dict[str, bool]) -> None:
    for name in spec.bottom:
        if name not in known:
            raise ValueError(f"no earlier layer in this phase has the top {name!r}")
    for position, name in enumerate(spec.top):
        in_place = name in spec.bottom[position : position + 1]
        if (name in known and not in_place) or name in spec.top[:position]:
            raise ValueError(f"there is already a top called {name!r}")


def read_net(
    path: Path,
    phase: str,
    stages: Iterable[str],
    level: int,
    sources: Sources,
    shapes: Sequence[Shape],
) -> Net:
    """The stages are added to those of the file's own `state`."""
    if phase.upper() not in ("TRAIN", "TEST"):
        raise ValueError(f"the phase is TRAIN or TEST, got {phase!r}")
    definition = read_text(path, "Net")
    stages = [*definition.state.stage, *([stages] if isinstance(stages, str) else stages)]
    state = new("State", phase=phase.upper(), stage=stages, level=level)
    return Net(definition, path, state, sources, shapes)


def load(
    path: PathLike,
    weights: PathLike | None = None,
    *,
    phase: str = "TEST",
    stages: Iterable[str] = (),
    level: int = 0,
    data: PathLike | None = None,
    input_shapes: Sequence[Shape] = (),
) -> Net:
    """The net in a .prototxt file, with the weights of a .caffemodel or else its fillers'.

    `data` is a folder that stands in for its databases. `input_shapes` stand in for its inputs'.
    """
    path, sources = Path(path).expanduser(), Sources(Path(data).expanduser() if data else None)
    net = read_net(path, phase, stages, level, sources, input_shapes)
    if weights is not None:
        net.load_weights(weights)
    return net
