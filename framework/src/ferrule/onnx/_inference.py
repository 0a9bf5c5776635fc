"""The types of a node's outputs, by ONNX's own rules, which also check the node."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from onnx import NodeProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError, infer_node_outputs

from ferrule.onnx._types import Array, is_known, shapeless

_SMALL = 64  # Inference is shown constants of up to so many elements.


def output_types(
    schema: OpSchema,
    node: NodeProto,
    types: Mapping[str, TypeProto],
    constants: Mapping[str, Array],
    opsets: Mapping[str, int],
    always_runs: bool,
) -> dict[str, TypeProto]:
    """Names are those in the file. An input that `types` lacks counts as left out."""
    if schema.deprecated:  # ONNX infers nothing for these. All keep their first input's dtype.
        pairs = zip(node.output[:1], types.values(), strict=False)
        return {name: shapeless(kind) for name, kind in pairs if name}
    bare = NodeProto(op_type=node.op_type, output=node.output, attribute=node.attribute)
    bare.input.extend(name if name in types else "" for name in node.input)
    data = {name: numpy_helper.from_array(x) for name, x in constants.items() if x.size <= _SMALL}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    infer = functools.partial(infer_node_outputs, schema, bare, opset_imports=imports)
    try:
        found = infer(dict(types), data)
    except InferenceError:
        if always_runs:
            raise
        # This may be the branch that these shapes do not take.
        found = infer({name: shapeless(kind) for name, kind in types.items()})
    return {name: kind for name, kind in found.items() if name and is_known(kind)}
