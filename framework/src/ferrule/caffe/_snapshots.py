"""Snapshots: where they go, what they hold of a run's progress, and those that Caffe wrote."""

from __future__ import annotations

import re
import string
import tempfile
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.caffe._fillers import Values
from ferrule.caffe._hdf5 import opened
from ferrule.caffe._net import Net
from ferrule.caffe._paths import find
from ferrule.caffe._schema import decode
from ferrule.caffe._weights import blob_values, numbered_arrays

_VERSION = 1


class Progress:
    """How far a run has come, through its iterations and through its data."""

    def __init__(self, nets: list[Net], average_loss: int) -> None:
        self.iteration = 0
        self.losses: deque[float] = deque(maxlen=average_loss)
        self._feeds = {
            f"{number}/{spec.name}/{'/'.join(spec.top)}": feed
            for number, net in enumerate(nets)
            for spec, feed in net._feeds
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "iteration": self.iteration,
            "losses": list(self.losses),
            "places": {name: feed.tell() for name, feed in self._feeds.items()},
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (version := state_dict["version"]) > _VERSION:
            raise ValueError(f"it has format version {version}; upgrade ferrule")
        self.iteration = state_dict["iteration"]
        self.losses = deque(state_dict["losses"], self.losses.maxlen)
        for name, feed in self._feeds.items():
            if place := state_dict["places"].get(name):
                feed.seek(place)


class CaffeState(NamedTuple):
    iteration: int
    weights: Path
    history: list[Values]  # one kind for every blob, then the next kind


def read_caffe_state(path: Path) -> CaffeState:
    if path.suffix == ".h5":
        with opened(path) as file:
            iteration, name = int(file["iter"][0]), file["learned_net"][()].decode()
            history = numbered_arrays(file["history"])
    else:
        problem = "it is not a .solverstate, or is damaged"
        state = decode("SolverState", path.read_bytes(), problem)
        if not state.HasField("iter") or not state.learned_net:
            raise ValueError(problem)
        iteration, name = state.iter, state.learned_net
        history = [blob_values(blob, path) for blob in state.history]
    return CaffeState(iteration, find(name, path), history)


def check_writable(folder: Path) -> None:
    """Now, and not after hours of training."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"cannot write snapshots in {folder} ({error.strerror}); pass --snapshot-prefix"
        ) from None


def earlier_weights(like: Path) -> list[tuple[int, Path]]:
    """The files of weights, each with its iteration, that have the prefix of PREFIX_iter_N."""
    name = re.compile(re.escape(like.name.rstrip(string.digits)) + r"(\d+)\.caffemodel")
    found = ((name.fullmatch(path.name), path) for path in like.parent.iterdir())
    return sorted((int(match[1]), path) for match, path in found if match)
