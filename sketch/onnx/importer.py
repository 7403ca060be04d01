"""Walks a model's graph and records it in a sketch, with a verdict on every part."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import Array
from sketch.onnx import lowerings, schemas  # noqa: F401  (lowerings fills the table)
from sketch.onnx.files import UnreadableModelError, text
from sketch.onnx.inputs import InputShapes, Shapes, declared_type
from sketch.onnx.known import KnownValues
from sketch.onnx.lengths import ScaledLengths
from sketch.onnx.nodes import Node
from sketch.onnx.outline import Outline
from sketch.onnx.table import LOWERINGS, Context, Lowering, require
from sketch.onnx.unrounded import Unrounded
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
    # "unused": an input that would be refused, but that no output needs. The sketch lacks it.
    status: Literal["ok", "refused", "unchecked", "unused"]
    error: ValidationError | None = None
    outputs: tuple[TensorInfo, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.op if self.op.isidentifier() else repr(self.op)} {self.name!r}"


class _UnknownOperandError(Exception):
    """An operand comes from a part that was refused."""


def import_model(
    outline: Outline, shapes: Shapes | None, feeds: Mapping[str, Array] | None = None
) -> Importer:
    """`feeds` are values of inputs, which may be built in where an op needs a known operand."""
    meant = Importer(outline, shapes, feeds, ScaledLengths(outline, literal=False))
    if not (meant.lengths.in_doubt and meant.conflicts):
        return meant
    # A file may fix a resized length further on, by a declared shape or the shape of its weights.
    literal = Importer(outline, shapes, feeds, ScaledLengths(outline, literal=True))
    return literal if literal.conflicts < meant.conflicts else meant


class Importer:
    def __init__(
        self,
        outline: Outline,
        shapes: Shapes | None,
        feeds: Mapping[str, Array] | None,
        lengths: ScaledLengths,
    ) -> None:
        self.verdicts: list[Verdict] = []
        self.known = KnownValues(feeds)
        self.lengths = lengths
        self._outline = outline
        self._sketch = WorkloadSketch()
        self._shapes = InputShapes(outline.inputs, shapes)
        # None stands for a result of a refused part.
        self._tensors: dict[str, Tensor | None] = dict.fromkeys(outline.inputs)
        self._unrounded = Unrounded()

        for name, value in outline.inputs.items():
            self._judge("input", "input", name, partial(self._input, name, value))
        for node in outline.nodes:
            if not self._judge("node", node.op, node.name, partial(self._node, node)):
                self._stand_in_for(node)
        for name, value in outline.outputs.items():
            self._judge("output", "output", name, partial(self._output, name, value))

    @property
    def conflicts(self) -> tuple[int, int]:
        """How many parts are refused, and how many values have other shapes than declared."""
        contradicted = sum(
            tensor is not None and self._outline.contradicts(name, tensor.shape)
            for name, tensor in self._tensors.items()
        )
        return len(refusals(self.verdicts)), contradicted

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
            is_unused = role == "input" and name not in self._outline.used
            is_left_out = is_unused and self._tensors[name] is None
            verdict = Verdict(role, op, name, "unused" if is_left_out else "refused", error)
        self.verdicts.append(verdict)
        return verdict.status == "ok"

    def _input(self, name: str, value: onnx.ValueInfoProto) -> tuple[Tensor]:
        dtype = declared_type(value)
        tensor = self._tensors[name] = self._sketch.input(self._shapes.of(value), dtype, name=name)
        self.known.add_input(name, tensor)
        return (tensor,)

    def _output(self, name: str, value: onnx.ValueInfoProto) -> tuple[Tensor]:
        tensor = self._tensor(text(value.name))
        if tensor is None:
            raise _UnknownOperandError
        kind = value.type.WhichOneof("value")
        if kind is not None and (kind != "tensor_type" or value.type.tensor_type.elem_type):
            dtype = declared_type(value)
            require(dtype == tensor.dtype, f"it is declared {dtype}, but comes to {tensor.dtype}")
        self._sketch.output(tensor, name=name)
        return (tensor,)

    def _node(self, node: Node) -> tuple[Tensor, ...]:
        lowering = _lowering_of(node)
        schema = schemas.find_schema(node.op, node.opset)
        node = schemas.fit_operands(node, schema)
        given = schemas.attribute_values(node, schema)
        attributes = lowering.bind_attributes(given, self._outline.model)
        for index, name in enumerate(node.outputs):
            is_given = lowering.outputs is None or index < lowering.outputs
            if not is_given and name in self._outline.used:
                raise ValidationError(f"its output {schema.outputs[index].name} is not supported")

        tensors = [self._tensor(name) if name else None for name in node.inputs]
        schemas.check_input_types(schema, [None if t is None else t.dtype for t in tensors])
        inputs: list[object] = [None] * len(tensors)
        for i, tensor in enumerate(tensors):
            if tensor is not None:
                label = schemas.formal_input(schema, i).name
                inputs[i] = lowering.bind_input(i, label, tensor, self.known)
        if any(name and tensor is None for name, tensor in zip(node.inputs, tensors, strict=True)):
            raise _UnknownOperandError
        context = Context(
            self._sketch, self.known, self.lengths, self._unrounded, node.opset, node.outputs
        )
        results = lowering.record(inputs, attributes, context)
        self._tensors.update(zip(node.outputs, results, strict=False))
        return results[: len(node.outputs)]

    def _tensor(self, name: str) -> Tensor | None:
        if name not in self._tensors:
            self._tensors[name] = self._sketch.constant(self._outline.weights(name))
        return self._tensors[name]

    def _stand_in_for(self, node: Node) -> None:
        """Where the file describes a refused node's results, what follows can still be checked."""
        operands = map(self._tensors.get, node.inputs)
        varies = any(each is not None and not self.known.is_constant(each) for each in operands)
        for name in filter(None, node.outputs):
            self._tensors[name] = None
            if varies and (value := self._outline.declaration(name)) is not None:
                try:
                    stand_in = self._sketch.input(self._shapes.of(value), declared_type(value))
                except ValidationError:
                    continue
                self._tensors[name] = stand_in


def refusals(verdicts: list[Verdict]) -> list[Verdict]:
    return [each for each in verdicts if each.status == "refused"]


def raise_refusals(verdicts: list[Verdict]) -> None:
    """An unused input refuses no model, but a refusal lists all that is unsupported."""
    if refusals(verdicts):
        lines = [f"{each.label}: {each.error}" for each in verdicts if each.error is not None]
        if len(lines) > 1:
            lines.insert(0, f"{len(lines)} parts of the model cannot be compiled:")
        raise ValidationError("\n  ".join(lines))


def _lowering_of(node: Node) -> Lowering:
    if node.domain:
        raise ValidationError(
            f"ops of domain {node.domain!r} are not supported; export with standard ops only"
        )
    if node.op not in LOWERINGS:
        raise ValidationError(
            "this op is not supported; cut it out with onnx.utils.extract_model, or export "
            "the model without it"
        )
    return LOWERINGS[node.op]
