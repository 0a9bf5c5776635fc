"""Reading .prototxt files."""

from __future__ import annotations

import contextlib
import difflib
import re
from pathlib import Path

from ferrule.caffe._definition import refuse_unknown_layers, upgraded
from ferrule.caffe._fields import MESSAGES
from ferrule.caffe._schema import Message, new, protobuf

_MAX_BYTES = 8 * 2**20
_UNKNOWN_FIELD = re.compile(r'Message type "caffe\.(\w+)" has no field named "(\w+)"')


def read_text(path: Path, kind: str) -> Message:
    """A "Net" or a "Solver"."""
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES >> 20} MiB, which no .prototxt file is")
    # Caffe never decodes comments, so they come in any encoding.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is binary or UTF-16; a .prototxt file is text in UTF-8")
    text_format = protobuf("text_format")
    try:
        return text_format.Parse(text, new(kind))
    except text_format.ParseError as error:
        problem = _describe(error, text, kind)
    # An unknown field is often only the parameters of an unknown layer, which says more.
    lenient = new(kind)
    with contextlib.suppress(text_format.ParseError, RecursionError):
        text_format.Parse(text, lenient, allow_unknown_field=True)
    for net in [lenient] if kind == "Net" else _inline_nets(lenient):
        refuse_unknown_layers([x for x in upgraded(net, path).layer if x.type], path)
    raise ValueError(f"{path}, {problem}")


def _inline_nets(solver: Message) -> list[Message]:
    return [solver.net_param, solver.train_net_param, *solver.test_net_param]


def _describe(error: Message, text: str, kind: str) -> str:
    number = error.GetLine() or text.count("\n") + 1
    lines = text.split("\n")
    line = lines[min(number, len(lines)) - 1]
    reason = re.sub(r"^\d+(:\d+)? : ", "", str(error)).removeprefix(f"'{line}': ")
    if unknown := _UNKNOWN_FIELD.match(reason):
        reason = _unknown_field(unknown[1], unknown[2], kind)
    elif text.count("{") != text.count("}"):
        reason += f" The file has {text.count('{')} of {{ and {text.count('}')} of }}."
    return f"line {number}: {reason[:200]}" + (
        f"\n    {line.strip()[:200]}" if line.strip() else ""
    )


def _unknown_field(owner: str, name: str, kind: str) -> str:
    def fields(message: str) -> list[str]:
        return re.findall(r"(\w+):", MESSAGES[message])

    if (owner, name) == ("OldLayer", "layer"):
        return "`layers { layer {` is Caffe's first syntax; convert it with upgrade_net_proto_text"
    reason = f"{owner.lower()} has no field {name!r}"
    other = "Solver" if kind == "Net" else "Net"
    if owner == kind and name in fields(other):
        return f"{reason}; this looks like a {other.lower()}'s file"
    close = difflib.get_close_matches(name, fields(owner), 1)
    return reason + (f"; did you mean {close[0]!r}?" if close else "")
