"""Walks a model's graph and records it in a sketch, with a verdict on every part."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import onnx

from sketch.errors import ValidationError
from sketch.graph import Array
from sketch.onnx import lowerings, schemas  # noqa: F401  (lowerings fills the table)
from sketch.onnx.files import DEFAULT_DOMAINS, Model, UnreadableModelError, text
from sketch.onnx.inputs import InputShapes, Shapes, declared_shape, declared_type, graph_inputs
from sketch.onnx.known import KnownValues
from sketch.onnx.table import LOWERINGS, Context, Lowering, require
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo

Role = Literal["input", "node", "output"]


@dataclass(frozen=True)
class Verdict:
    """On one input, node or output."""

    role: Role
    # A node's op; otherwise the role again.
    op: str
    name: str
    # "unchecked": nothing is wrong so far, but an operand comes from a refused part.
    status: Literal["ok", "refused", "unchecked"]
    error: ValidationError | None = None
    outputs: tuple[TensorInfo, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.op if self.op.isidentifier() else repr(self.op)} {self.name!r}"


class _UnknownOperandError(Exception):
    """An operand comes from a part that was refused."""


class Importer:
    """`feeds` are values of inputs, which may be built in where an op needs a known operand."""

    def __init__(
        self, model: Model, shapes: Shapes | None, feeds: Mapping[str, Array] | None = None
    ) -> None:
        self.verdicts: list[Verdict] = []
        self.known = KnownValues(feeds)
        self._model = model
        self._sketch = WorkloadSketch()
        self._shapes = InputShapes(model.graph, shapes)
        graph = model.graph
        self._weights = {text(each.name): each for each in graph.initializer}
        self._declared = {text(each.name): each for each in (*graph.value_info, *graph.output)}
        # None stands for a result of a refused part.
        self._tensors: dict[str, Tensor | None] = {}
        self._used = {text(name) for node in graph.node for name in node.input if name}
        self._used |= {text(each.name) for each in graph.output}
        _check_names(graph)

        for value in graph_inputs(graph):
            self._tensors[text(value.name)] = None
            self._judge("input", "input", text(value.name), partial(self._input, value))
        for node in _in_order(graph):
            op, name = text(node.op_type), _node_name(node)
            if not self._judge("node", op, name, partial(self._node, node)):
                self._stand_in_for(node)
        for value in graph.output:
            self._judge("output", "output", text(value.name), partial(self._output, value))

    def finished_sketch(self) -> WorkloadSketch:
        raise_refusals(self.verdicts)
        return self._sketch

    def _judge(
        self, role: Role, op: str, name: str, record: Callable[[], tuple[Tensor, ...]]
    ) -> bool:
        try:
            verdict = Verdict(role, op, name, "ok", outputs=tuple(each.info for each in record()))
        except _UnknownOperandError:
            verdict = Verdict(role, op, name, "unchecked")
        except UnreadableModelError:
            raise
        except ValidationError as error:
            verdict = Verdict(role, op, name, "refused", error)
        self.verdicts.append(verdict)
        return verdict.status == "ok"

    def _input(self, value: onnx.ValueInfoProto) -> tuple[Tensor]:
        name, dtype = text(value.name), declared_type(value)
        tensor = self._tensors[name] = self._sketch.input(self._shapes.of(value), dtype, name=name)
        self.known.add_input(name, tensor)
        return (tensor,)

    def _output(self, value: onnx.ValueInfoProto) -> tuple[Tensor]:
        tensor = self._tensor(text(value.name))
        if tensor is None:
            raise _UnknownOperandError
        kind = value.type.WhichOneof("value")
        if kind is not None and (kind != "tensor_type" or value.type.tensor_type.elem_type):
            dtype = declared_type(value)
            require(dtype == tensor.dtype, f"it is declared {dtype}, but comes to {tensor.dtype}")
        self._sketch.output(tensor, name=text(value.name))
        return (tensor,)

    def _node(self, node: onnx.NodeProto) -> tuple[Tensor, ...]:
        lowering = _lowering_of(node)
        schema = schemas.find_schema(node.op_type, self._model.opset)
        schemas.check_operand_counts(node, schema)
        attributes = lowering.bind_attributes(schemas.attribute_values(node, schema), self._model)
        outputs = tuple(map(text, node.output))
        for index, name in enumerate(outputs):
            if lowering.outputs is not None and index >= lowering.outputs and name in self._used:
                raise ValidationError(f"its output {schema.outputs[index].name} is not supported")

        tensors = [self._tensor(text(name)) if name else None for name in node.input]
        schemas.check_input_types(schema, [None if t is None else t.dtype for t in tensors])
        inputs = [
            None
            if tensor is None
            else lowering.bind_input(i, schemas.formal_input(schema, i).name, tensor, self.known)
            for i, tensor in enumerate(tensors)
        ]
        if any(name and tensor is None for name, tensor in zip(node.input, tensors, strict=True)):
            raise _UnknownOperandError
        context = Context(self._sketch, self.known, self._model.opset, outputs)
        results = lowering.record(inputs, attributes, context)
        self._tensors.update(zip(outputs, results, strict=False))
        return results[: len(outputs)]

    def _tensor(self, name: str) -> Tensor | None:
        if name not in self._tensors:
            sparse = any(each.values.name == name for each in self._model.graph.sparse_initializer)
            require(not sparse, f"weights {name!r} are sparse; save the model with dense ones")
            require(name in self._weights, f"it needs {name!r}, which nothing in the model gives")
            self._tensors[name] = self._sketch.constant(self._model.array(self._weights[name]))
        return self._tensors[name]

    def _stand_in_for(self, node: onnx.NodeProto) -> None:
        """Where the file describes a refused node's results, what follows can still be checked."""
        operands = (self._tensors.get(text(name)) for name in node.input)
        varies = any(each is not None and not self.known.is_constant(each) for each in operands)
        for name in map(text, node.output):
            self._tensors[name] = None
            value = self._declared.get(name)
            if varies and value is not None and declared_shape(value) is not None:
                try:
                    stand_in = self._sketch.input(self._shapes.of(value), declared_type(value))
                except ValidationError:
                    continue
                self._tensors[name] = stand_in


def raise_refusals(verdicts: list[Verdict]) -> None:
    lines = [f"{each.label}: {each.error}" for each in verdicts if each.error is not None]
    if len(lines) > 1:
        lines.insert(0, f"{len(lines)} parts of the model cannot be compiled:")
    if lines:
        raise ValidationError("\n  ".join(lines))


def _lowering_of(node: onnx.NodeProto) -> Lowering:
    if node.domain not in DEFAULT_DOMAINS:
        raise ValidationError(
            f"ops of domain {text(node.domain)!r} are not supported; export with standard ops only"
        )
    if node.op_type not in LOWERINGS:
        raise ValidationError(
            "this op is not supported; cut it out with onnx.utils.extract_model, or export "
            "the model without it"
        )
    return LOWERINGS[node.op_type]


def _node_name(node: onnx.NodeProto) -> str:
    """A node without a name goes by its first result."""
    return text(node.name or next(filter(None, node.output), ""))


def _check_names(graph: onnx.GraphProto) -> None:
    if not graph.output:
        raise UnreadableModelError("the model has no outputs")
    names = [each.name for each in graph.initializer]
    names += [each.name for each in graph_inputs(graph)]
    names += [name for node in graph.node for name in node.output if name]
    seen = set()
    for name in map(text, names):
        if not name or name in seen:
            raise UnreadableModelError(
                f"the model gives two values the name {name!r}; each must have its own"
                if name
                else "the model has an input or weights with no name"
            )
        seen.add(name)


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """ONNX wants operands before their users, but graph editors often leave them unsorted."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: [producers[name] for name in node.input if name in producers]
        for index, node in enumerate(nodes)
    }
    if all(max(earlier, default=-1) < index for index, earlier in needs.items()):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        name = _node_name(nodes[error.args[1][0]])
        raise UnreadableModelError(f"node {name!r} depends on its own result") from None
