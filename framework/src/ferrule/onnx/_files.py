"""Reading a model and the tensors in it."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, checker, external_data_helper, numpy_helper

from ferrule.onnx._types import Array

Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto

_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    b"PK\x03\x04": "it is a ZIP archive, as PyTorch's and Keras's files are",
    b"\x1f\x8b": "it is compressed with gzip",
    b"\x89HDF": "it is an HDF5 file",
    b"<": "it looks like a web page",
}


def read(source: Source) -> tuple[ModelProto, Path | None]:
    """The model, and its path if it has one."""
    if isinstance(source, ModelProto):
        return _whole(source, b""), None
    if isinstance(source, bytes):
        return _parsed(source), None
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"load: expected a path, bytes or a ModelProto, got {type(source).__name__}"
        )
    return _parsed(Path(source).read_bytes()), Path(source).absolute()


def _parsed(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        raise _foreign(data, "it is cut short, damaged or of another format") from None
    return _whole(model, data)


def _whole(model: ModelProto, data: bytes) -> ModelProto:
    if not model.graph.output:
        raise _foreign(data, "it has no graph with outputs")
    if not model.opset_import:
        raise _foreign(data, "it names no opset, and may be cut short")
    if _has_garbled_name(model):
        raise _foreign(data, "a name in it is not UTF-8, so it may be damaged")
    return model


def _has_garbled_name(message: Message) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    if isinstance(message, TensorProto):  # Listing its fields would copy its data.
        return isinstance(message.name, bytes) or any(map(_has_garbled_name, message.external_data))
    for field, value in message.ListFields():
        items: Any = [value] if isinstance(value, Message | str | bytes) else value
        if field.type == field.TYPE_MESSAGE and any(map(_has_garbled_name, items)):
            return True
        is_name = field.type == field.TYPE_STRING and field.name != "doc_string"
        if is_name and any(isinstance(item, bytes) for item in items):
            return True
    return False


def _foreign(data: bytes, otherwise: str) -> ValueError:
    reason = next((why for start, why in _FOREIGN.items() if data.startswith(start)), otherwise)
    return ValueError(f"not an ONNX model: {reason}")


def array_of(stored: TensorProto, model_path: Path | None) -> Array:
    folder = ""
    if external_data_helper.uses_external_data(stored):
        file = _data_file(stored, model_path)
        folder, stored = str(file.parent), copy.copy(stored)
        for entry in stored.external_data:
            if entry.key == "location":
                entry.value = file.name
    try:
        if min(stored.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(stored.dims)}")
        return numpy_helper.to_array(stored, folder)
    except (ValueError, TypeError, checker.ValidationError) as error:
        raise ValueError(f"the data of tensor {stored.name!r} is damaged: {error}") from None


def _data_file(stored: TensorProto, model_path: Path | None) -> Path:
    location = {entry.key: entry.value for entry in stored.external_data}.get("location", "")
    where = f"the data of tensor {stored.name!r} is in {location!r}"
    if model_path is None:
        raise ValueError(f"{where}; load the model by its path, so that this can be found")
    folder = model_path.parent.resolve()
    file = (folder / location).resolve()
    # In Hugging Face's cache, the model and its data are both links into one other folder.
    is_listed = Path(os.path.normpath(folder / location)).is_relative_to(folder)
    if not (
        file.is_relative_to(folder) or (is_listed and file.parent == model_path.resolve().parent)
    ):
        raise ValueError(f"{where}, which leads out of the model's folder; copy it in there")
    if not file.is_file():
        raise ValueError(f"{where}, which is not a file in {folder}")
    return file
