"""Turns ONNX's nodes into steps: checks them, infers types, expands functions, folds constants."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError

from ferrule._dtypes import DType, float32
from ferrule.onnx import _functions
from ferrule.onnx._files import array_of
from ferrule.onnx._inference import output_types
from ferrule.onnx._operators import OPERATORS
from ferrule.onnx._registry import Use
from ferrule.onnx._steps import Body, Step, needed, outside_reads
from ferrule.onnx._types import (
    DTYPES,
    Array,
    UnsupportedError,
    is_known,
    lack_of,
    shapeless,
    type_of,
)

OPSETS = range(7, min(29, onnx.defs.onnx_opset_version()) + 1)
_MAX_DEPTH, _MAX_NODES = 32, 200_000
_INVALID = onnx.checker.ValidationError, InferenceError, onnx.defs.SchemaError


@dataclass(frozen=True)
class _Scope:
    names: ChainMap[str, str]  # from a name in the file to its unique one
    opsets: dict[str, int]
    steps: list[Step]
    prefix: str = ""
    depth: int = 0
    always_runs: bool = True

    def inner(self, **changes: Any) -> _Scope:
        if self.depth == _MAX_DEPTH:
            raise ValueError(f"functions and subgraphs are nested more than {_MAX_DEPTH} deep")
        return replace(self, depth=self.depth + 1, **changes)

    def find(self, name: str, reader: str) -> str:
        if name and name not in self.names:
            raise ValueError(f"{reader} needs the value {name!r}, which nothing before it makes")
        return name and self.names[name]


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Reader:
    """`cut` names values that the caller will supply, so that nothing may be assumed of them."""

    def __init__(self, model: ModelProto, path: Path | None, cut: Collection[str]) -> None:
        self.types: dict[str, TypeProto] = {}
        self.constants: dict[str, Array] = {}
        self.initialisers: set[str] = set()
        self._path, self._cut = path, cut
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._serial, self._nodes_read = itertools.count(), itertools.count()
        scope = _Scope(ChainMap(), _opsets(model.opset_import), [])
        self.body = self._graph(model.graph, scope)
        self.names = dict(scope.names)

    def _define(self, name: str, scope: _Scope) -> str:
        if name and name in scope.names.maps[0]:
            raise ValueError(f"the value {name!r} is made twice")
        if name:
            scope.names[name] = f"{name}#{next(self._serial)}" if scope.depth else name
        return name and scope.names[name]

    def _graph(self, graph: GraphProto, scope: _Scope, given: Sequence[str] = ()) -> Body:
        """A loop's inputs with no declared type have the dtypes of `given`."""
        if graph.sparse_initializer:
            raise UnsupportedError("ferrule does not support", ["sparse initialisers"])
        for stored in graph.initializer:
            self._initialiser(self._define(stored.name, scope), stored)
        stored_names = {stored.name for stored in graph.initializer}
        fed = [info for info in graph.input if info.name not in stored_names]
        inputs = tuple(self._define(info.name, scope) for info in fed)
        for name, info, like in itertools.zip_longest(inputs, fed, given[: len(fed)]):
            if is_known(info.type):
                self.types[name] = info.type
            elif like in self.types:
                self.types[name] = shapeless(self.types[like])
            elif not scope.depth:
                raise ValueError(f"the input {name!r} has no type")
        for node in graph.node:
            self._node(node, scope)
        for info in (*graph.value_info, *graph.output):
            if info.name in scope.names and is_known(info.type):
                self.types.setdefault(scope.names[info.name], info.type)
        outputs = tuple(scope.find(info.name, "the graph's output") for info in graph.output)
        return Body(inputs, tuple(scope.steps), outputs)

    def _initialiser(self, name: str, stored: TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(stored.data_type, list(stored.dims))
        if stored.data_type in DTYPES and name not in self._cut:
            self.constants[name] = array_of(stored, self._path)
            self.initialisers.add(name)

    def _node(self, node: NodeProto, scope: _Scope) -> None:
        if (number := next(self._nodes_read)) > _MAX_NODES:
            raise ValueError(f"it has more than {_MAX_NODES:,} nodes, with its functions expanded")
        name = scope.prefix + (node.name or f"{node.op_type}_{number}")
        label = f"node {name!r} ({node.op_type})"
        inputs = tuple(scope.find(value, label) for value in node.input)
        step = Step(name, node.op_type, inputs, (), (), {}, {})
        try:
            self._translate(node, step, scope)
        except _INVALID as error:
            raise ValueError(f"{label} is not valid: {str(error).strip()}") from None

    def _translate(self, node: NodeProto, step: Step, scope: _Scope) -> None:
        domain = _domain(node.domain)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(function, node, step, scope)
        opset, full_name = scope.opsets.get(domain), f"{domain}.{node.op_type}".lstrip(".")
        if opset is None or not onnx.defs.has(node.op_type, opset, domain):
            return self._refuse(node, step, scope, f"operator {full_name}")
        schema = onnx.defs.get_schema(node.op_type, opset, domain)
        if not domain and opset not in OPSETS:
            problem = f"opset {opset} (it reads {OPSETS[0]} to {OPSETS[-1]})"
            more = [] if node.op_type in OPERATORS else [f"operator {full_name}"]
            return self._refuse(node, step, scope, problem, *more)
        if full_name in OPERATORS:
            return self._operator(schema, node, step, scope)
        inferred = self._infer(schema, node, step, scope)
        types = [self.types.get(name, TypeProto()) for name in step.inputs]
        try:
            found = _functions.standard_body(schema, node, opset, types)
        except (ValueError, RuntimeError):  # ONNX has no definition for these types.
            found = None
        if found:
            opsets = {**scope.opsets, domain: found[1]}
            self._inline(found[0], node, step, replace(scope, opsets=opsets))
        elif self._is_typed(step) or not schema.has_context_dependent_function:  # type: ignore[attr-defined]
            self._refuse(node, step, scope, f"operator {full_name}")
        else:
            self._refuse(node, step, scope, f"{full_name} of values of unknown type")
        self.types |= {scope.names[name]: kind for name, kind in inferred.items()}
        return None

    def _refuse(self, node: NodeProto, step: Step, scope: _Scope, *problems: str) -> None:
        outputs = tuple(self._define(name, scope) for name in node.output)
        scope.steps.append(replace(step, outputs=outputs, problems=problems))

    def _inline(self, function: FunctionProto, node: NodeProto, step: Step, scope: _Scope) -> None:
        formals = itertools.zip_longest(function.input, step.inputs, fillvalue="")
        opsets = scope.opsets | _opsets(function.opset_import)
        names: ChainMap[str, str] = ChainMap({}, dict(formals))
        inner = scope.inner(names=names, opsets=opsets, prefix=step.name + "/")
        for part in _functions.bound_nodes(function, node):
            self._node(part, inner)
        for formal, actual in zip(function.output, node.output, strict=False):
            if actual:
                self._alias(inner.find(formal, step.name), self._define(actual, scope), scope)

    def _alias(self, old: str, new: str, scope: _Scope) -> None:
        if old in self.types:
            self.types[new] = self.types[old]
        roles = OPERATORS["Identity"].roles(1)
        self._add(Step(new, "Identity", (old,), (new,), roles, {}, {}), scope)

    def _operator(self, schema: OpSchema, node: NodeProto, step: Step, scope: _Scope) -> None:
        operator = OPERATORS[node.op_type]
        required = {name for name, attribute in schema.attributes.items() if attribute.required}
        if missing := sorted(required - {x.name for x in node.attribute}):
            raise onnx.checker.ValidationError(f"the attribute {missing[0]!r} is missing")
        bodies = {x.name: self._body(x.g, step, scope) for x in node.attribute if x.HasField("g")}
        inferred = {} if bodies else self._infer(schema, node, step, scope)
        outputs = tuple(self._define(name, scope) for name in node.output)
        self.types |= {scope.names[name]: kind for name, kind in inferred.items()}
        for body in bodies.values():
            self._take_dtypes(outputs, body.outputs[len(body.outputs) - len(outputs) :])
        attributes = {x.name: self._attribute(x) for x in node.attribute if x.name not in bodies}
        dtypes = [self._dtype(name) for name in step.inputs]
        count = max((at + 1 for at, name in enumerate(outputs) if name), default=0)
        problems = [*operator.lacks(Use(attributes, dtypes, count, schema.since_version))]
        problems += filter(None, (lack_of(self.types.get(name)) for name in outputs))
        context = {"outputs": len(outputs), "version": schema.since_version}
        attributes |= {key: value for key, value in context.items() if key in operator.parameters}
        captured = dict.fromkeys(name for body in bodies.values() for name in outside_reads(body))
        roles = operator.roles(len(step.inputs))
        step = replace(step, outputs=outputs, roles=roles, attributes=attributes, bodies=bodies)
        self._add(replace(step, captured=tuple(captured), problems=tuple(problems)), scope)

    def _body(self, graph: GraphProto, step: Step, scope: _Scope) -> Body:
        inner = scope.inner(names=scope.names.new_child(), steps=[], always_runs=False)
        body = self._graph(graph, inner, step.inputs)
        return body._replace(steps=needed(body.steps, body.outputs))

    def _take_dtypes(self, names: Sequence[str], sources: Sequence[str]) -> None:
        for name, source in zip(names, sources, strict=False):
            if source in self.types:
                self.types[name] = shapeless(self.types[source])

    def _dtype(self, name: str) -> DType | None:
        """One that is unknown passes for float32, so that it raises no false alarm."""
        code = self.types[name].tensor_type.elem_type if name in self.types else None
        return DTYPES.get(code or 0, float32) if name else None

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return array_of(value, self._path) if value.data_type in DTYPES else None
        if attribute.strings:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _is_typed(self, step: Step) -> bool:
        return all(name in self.types for name in step.inputs if name)

    def _infer(
        self, schema: OpSchema, node: NodeProto, step: Step, scope: _Scope
    ) -> dict[str, TypeProto]:
        """The types of the outputs, by their names in the file."""
        if not self._is_typed(step) or any(x.HasField("g") for x in node.attribute):
            return {}
        names = {given: name for given, name in zip(node.input, step.inputs, strict=True) if name}
        types = {given: self.types[name] for given, name in names.items()}
        known = {given: self.constants[x] for given, x in names.items() if x in self.constants}
        return output_types(schema, node, types, known, scope.opsets, scope.always_runs)

    def _add(self, step: Step, scope: _Scope) -> None:
        if not scope.depth and self._is_copied_vector(step):
            self.constants[step.outputs[0]] = self.constants[step.inputs[0]]
            self.initialisers.add(step.outputs[0])
        elif self._can_fold(step) and (scope.always_runs or not step.inputs):
            try:
                results = step.run([self.constants.get(name) for name in step.inputs])
            except (RuntimeError, IndexError, ValueError, TypeError, MemoryError) as error:
                raise ValueError(f"node {step.name!r} ({step.op}) is not valid: {error}") from error
            for name, values in zip(step.outputs, results, strict=False):
                if name:
                    self.constants[name] = np.asarray(values)
                    self.types[name] = type_of(self.constants[name])
        else:
            scope.steps.append(step)

    def _is_copied_vector(self, step: Step) -> bool:
        """PyTorch stores equal tensors once, as a new batch norm's are. They must train apart."""
        if step.op != "Identity" or step.inputs[0] not in self.initialisers:
            return False
        return self.constants[step.inputs[0]].ndim == 1 and step.outputs[0] not in self._cut

    def _can_fold(self, step: Step) -> bool:
        if step.problems or not step.is_fixed or any(name in self._cut for name in step.outputs):
            return False
        return all(
            name in self.constants and not self.is_weight(name) for name in step.inputs if name
        )

    def is_weight(self, name: str) -> bool:
        return name in self.initialisers and self.constants[name].dtype.kind == "f"
