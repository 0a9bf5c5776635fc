"""Which float initialisers were learnt. ONNX stores masks and scales just as it does weights."""

from __future__ import annotations

import re

import numpy as np
from onnx import GraphProto

from ferrule.onnx._types import Array

NOT_TRAINED = "not trained"  # The doc string that `export` gives to such an initialiser.

# PyTorch's exporter notes what a value was, or which values it was folded from.
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SOURCES = "pkg.onnxscript.optimizer.folded_from"
_ONLY_UNNAMED = re.compile(r"\[('val_\d+'(, )?)+\]")


def marked_as_fixed(graph: GraphProto) -> set[str]:
    """The values that the file's exporter knew not to be parameters."""
    fixed = {stored.name for stored in graph.initializer if stored.doc_string == NOT_TRAINED}
    for info in graph.value_info:
        notes = {entry.key: str(entry.value) for entry in info.metadata_props}
        is_literal = _ONLY_UNNAMED.fullmatch(notes.get(_SOURCES, ""))
        if is_literal or notes.get(_KIND) in ("BUFFER", "CONSTANT_TENSOR"):
            fixed.add(info.name)
    return fixed


def looks_learnt(values: Array) -> bool:
    """A lone number is mostly an exponent or an epsilon, and the lowest float marks a mask."""
    return values.ndim > 0 and bool(values.min(initial=0) > np.finfo(values.dtype).min)
