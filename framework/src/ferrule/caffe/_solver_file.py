"""A solver's settings, and the nets that they name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ferrule.caffe._data import Sources
from ferrule.caffe._net import Net
from ferrule.caffe._paths import find
from ferrule.caffe._prototxt import read_text
from ferrule.caffe._rates import check_policy
from ferrule.caffe._schema import Message, new
from ferrule.caffe._updates import checked_type

_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")
_LEAST = {
    **dict.fromkeys(["base_lr", "max_iter", "display", "snapshot", "test_interval", "delta"], 0),
    **dict.fromkeys(["iter_size", "average_loss"], 1),
}


def read_solver(path: Path, overrides: dict[str, Any]) -> Message:
    p = read_text(path, "Solver")
    for name, value in overrides.items():
        if isinstance(value, list | tuple):  # Merging would add to the file's.
            p.ClearField(name)
    p.MergeFrom(new("Solver", **overrides))
    try:
        _check(p)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return p


def _check(p: Message) -> None:
    if sum(map(p.HasField, _TRAIN_FIELDS)) != 1:
        raise ValueError(f"a solver has exactly one of {', '.join(_TRAIN_FIELDS)}")
    for field in ("base_lr", "max_iter"):
        if not p.HasField(field):
            raise ValueError(f"a solver needs a {field}")
    for field, least in _LEAST.items():
        if not getattr(p, field) >= least:
            raise ValueError(f"{field} must be {least} or more, got {getattr(p, field):g}")
    named, count = len(p.test_net_param) + len(p.test_net), len(p.test_iter)
    if count < named or (count > named and not (p.HasField("net") or p.HasField("net_param"))):
        raise ValueError(f"there are {count} test_iter for {named} test nets")
    if len(p.test_state) not in (0, count):
        raise ValueError(f"there are {len(p.test_state)} test_state for {count} test nets")
    if count and min(p.test_interval, *p.test_iter) < 1:
        raise ValueError("testing needs a test_interval and a test_iter above zero")
    check_policy(p)
    checked_type(p)


def nets_of(p: Message, path: Path, sources: Sources) -> tuple[Net, list[Net]]:
    """The net to train, and those to test, which share its blobs."""

    def build(given: str | Message, phase: str, own: Message, trained: Net | None) -> Net:
        file = find(given, path) if isinstance(given, str) else path
        definition = read_text(file, "Net") if isinstance(given, str) else given
        state = new("State", phase=phase)
        state.MergeFrom(definition.state)
        state.MergeFrom(own)
        return Net(definition, file, state, sources, trained=trained)

    main = next(getattr(p, field) for field in _TRAIN_FIELDS if p.HasField(field))
    net = build(main, "TRAIN", p.train_state, None)
    tests = [*p.test_net_param, *p.test_net]
    tests += [main] * (len(p.test_iter) - len(tests))
    states = p.test_state or [new("State")] * len(tests)
    return net, [build(x, "TEST", state, net) for x, state in zip(tests, states, strict=True)]
