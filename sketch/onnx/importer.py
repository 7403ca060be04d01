"""Walks a model's graph and records it in a sketch, with a verdict on every part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx.defs import OpSchema

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Array
from sketch.onnx import contributed, lowerings, reference, schemas  # noqa: F401  (fills the table)
from sketch.onnx.files import text
from sketch.onnx.inputs import InputShapes, OpenShapeError, Shapes, declared_type
from sketch.onnx.known import KnownValues, RunTimeValueError
from sketch.onnx.lengths import ScaledLengths
from sketch.onnx.narrow import NarrowType
from sketch.onnx.nodes import OnnxNode
from sketch.onnx.outline import ModelOutline
from sketch.onnx.sources import UnreadableModelError
from sketch.onnx.table import LOWERINGS, Context, NodeLowering, require
from sketch.onnx.unrounded import Unrounded
from sketch.ops.builder import Value, constant
from sketch.recording import WorkloadSketch, adopted
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo

Role = Literal["input", "node", "output"]
_MOST_AXES, _LONGEST = 8, 2**20
# Their operands are evaluated, so that their larger results need not be.
_GROWING = ("Expand", "Tile", "DequantizeLinear")
_SHAPED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


class Verdict(NamedTuple):
    """On one input, node or output."""

    role: Role
    # A node's op; otherwise the role again.
    op: str
    name: str
    # "unchecked": nothing is wrong so far, but an operand comes from a refused part.
    # "unused": an input that would be refused, but that no output needs. The sketch lacks it.
    status: Literal["ok", "refused", "unchecked", "unused"]
    error: ValidationError | None = None
    results: tuple[Tensor, ...] = ()

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(each.info for each in self.results)

    @property
    def is_settled_by_values(self) -> bool:
        return isinstance(self.error, RunTimeValueError)

    @property
    def label(self) -> str:
        return f"{self.op if self.op.isidentifier() else repr(self.op)} {self.name!r}"


class _Checked(NamedTuple):
    """All of a node that is the same at every shape."""

    lowering: NodeLowering
    schema: OpSchema
    node: OnnxNode
    attributes: dict[str, Any]
    # The schema's name for each input, and the types of inputs that it was found to take.
    labels: list[str]
    accepted: set[tuple[graph.DType | NarrowType | None, ...]]


class _UnknownOperandError(Exception):
    """An operand comes from a part that was refused."""


class RefusedModelError(ValidationError):
    """An unused input refuses no model, but a refusal lists all that is unsupported."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        lines = [f"{each.label}: {each.error}" for each in verdicts if each.error is not None]
        if len(lines) > 1:
            lines.insert(0, f"{len(lines)} parts of the model cannot be compiled:")
        super().__init__("\n  ".join(lines))
        self.verdicts = verdicts

    def __reduce__(self) -> tuple[Any, ...]:
        return ValidationError, self.args


class Importer:
    def __init__(
        self,
        outline: ModelOutline,
        shapes: Shapes | None,
        feeds: Mapping[str, Array] | None,
        lengths: ScaledLengths,
        evaluates: bool = False,
    ) -> None:
        self.verdicts: list[Verdict] = []
        self.known = KnownValues(feeds)
        self.lengths = lengths
        # What nodes compute on, beside an input. Those that only decide a shape are not here.
        self.operands: dict[str, Tensor] = {}
        self.latest: OnnxNode | None = None
        self._outline = outline
        self._sketch = WorkloadSketch()
        self.shapes = InputShapes(outline.inputs, shapes)
        # None stands for a result of a refused part.
        self._tensors: dict[str, Tensor | None] = dict.fromkeys(outline.inputs)
        self._unrounded = Unrounded()
        self._narrow = dict(outline.narrow_weights)
        self._evaluates = evaluates
        self._adopted: dict[Value, Tensor] = {}
        # The values that surely depend on an input's elements, even where their shapes are open.
        self._varying = set(outline.inputs)
        # Constants that are no tensors, such as sequences.
        self._foreign: dict[str, Any] = {}
        # The nodes still to come, last first.
        self._waiting = outline.nodes[::-1]

    def judged(self) -> Iterator[Verdict]:
        """Records one part after another."""
        for name, value in self._outline.inputs.items():
            yield self._judge("input", "input", name, partial(self._input, name, value))
        while self._waiting:
            node = self.latest = self._waiting.pop()
            yield self._judge("node", node.op, node.name, partial(self._node, node))
            if self.verdicts[-1].status != "ok":
                self._stand_in_for(node)
            if self._varies(node):
                self._varying.update(node.outputs)
        for name, value in self._outline.outputs.items():
            yield self._judge("output", "output", name, partial(self._output, name, value))

    def completed(self) -> Importer:
        list(self.judged())
        return self

    def values(self) -> dict[str, graph.Node]:
        """By their names in the model, operands first."""
        return {name: x._value.node for name, x in self._tensors.items() if x is not None}

    def constant_lengths(self, names: Iterable[str]) -> list[int]:
        """The shapes of the constants among these, and the elements of any that may be shapes."""
        lengths: list[int] = []
        for tensor in map(self._tensors.get, names):
            if tensor is not None and self.known.is_constant(tensor):
                lengths += tensor.shape
                if tensor.dtype == "int64" and tensor.size <= _MOST_AXES:
                    with suppress(ValidationError):
                        lengths += self.known.require(tensor, "").ravel().tolist()
        return [each for each in lengths if 1 < each < _LONGEST]

    def refuse_input(self, name: str, reason: str) -> None:
        index = list(self._outline.inputs).index(name)
        self.verdicts[index] = Verdict("input", "input", name, "refused", ValidationError(reason))

    @property
    def conflicts(self) -> tuple[int, int]:
        """How many parts are refused, and how many values have other shapes than declared."""
        contradicted = sum(
            tensor is not None and self._outline.contradicts(name, tensor.shape)
            for name, tensor in self._tensors.items()
        )
        return len(refusals(self.verdicts)), contradicted

    def raise_refusals(self, leaving_to_calls: bool = False) -> None:
        """A call gives shapes and values, so a lack of those may be left to it."""
        verdicts = self.verdicts
        if leaving_to_calls:
            settled = OpenShapeError | RunTimeValueError
            verdicts = [each for each in verdicts if not isinstance(each.error, settled)]
        if refusals(verdicts):
            raise RefusedModelError(verdicts)

    def finished_sketch(self) -> WorkloadSketch:
        self.raise_refusals()
        self._sketch._label = ""
        return self._sketch

    def _judge(
        self, role: Role, op: str, name: str, record: Callable[[], tuple[Tensor, ...]]
    ) -> Verdict:
        try:
            verdict = Verdict(role, op, name, "ok", None, record())
        except _UnknownOperandError:
            verdict = Verdict(role, op, name, "unchecked")
        except UnreadableModelError:
            raise
        except ValidationError as error:
            is_unused = role == "input" and name not in self._outline.used
            is_left_out = is_unused and self._tensors[name] is None
            verdict = Verdict(role, op, name, "unused" if is_left_out else "refused", error)
        self.verdicts.append(verdict)
        return verdict

    def _input(self, name: str, value: onnx.ValueInfoProto) -> tuple[Tensor]:
        dtype = declared_type(value)
        tensor = self._tensors[name] = self._sketch.input(self.shapes.of(value), dtype, name=name)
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
        self._sketch.output(self._settled(tensor) if self._evaluates else tensor, name=name)
        return (tensor,)

    def _checked(self, node: OnnxNode) -> _Checked:
        lowering = LOWERINGS[node.qualified_op]
        schema = schemas.find_schema(node)
        node = schemas.fit_operands(node, schema)
        given = schemas.attribute_values(node, schema)
        attributes = lowering.bind_attributes(given, self._outline.model)
        labels = [schemas.formal_input(schema, index).name for index in range(len(node.inputs))]
        return _Checked(lowering, schema, node, attributes, labels, set())

    def _node(self, node: OnnxNode) -> tuple[Tensor, ...]:
        if node.op == "Constant" and node.outputs[0] in self._outline.constants:
            return (self._constant(node.outputs[0]),)
        if node.domain and node.qualified_op not in LOWERINGS:
            raise _unsupported(node)
        if node.op == "If":
            return self._branch(node)
        entry = LOWERINGS.get(node.qualified_op)
        if entry is None or not self._foreign.keys().isdisjoint(node.inputs):
            return self._evaluated(node)
        if not self._varies(node) and entry.lacks(dict(node.attributes)):
            return self._evaluated(node)
        key, checked = id(node), self._outline.checked
        checked[key] = checked.get(key) or self._checked(node)
        lowering, schema, node, attributes, labels, accepted = checked[key]
        tensors = [self._tensor(x, lowering.takes_narrow) if x else None for x in node.inputs]
        if self._evaluates and (node.op in _GROWING or self._varies(node)):
            tensors = [
                each if each is None or lowering.takes_integers(index) else self._settled(each)
                for index, each in enumerate(tensors)
            ]
        pairs = zip(node.inputs, tensors, strict=True)
        types = tuple([None if x is None else self._narrow.get(k, x.dtype) for k, x in pairs])
        if types not in accepted:
            schemas.check_input_types(schema, types)
            accepted.add(types)
        inputs = [
            None
            if tensor is None
            else lowering.bind_input(index, labels[index], tensor, self.known)
            for index, tensor in enumerate(tensors)
        ]
        if any(name and tensor is None for name, tensor in zip(node.inputs, tensors, strict=True)):
            raise _UnknownOperandError
        if self._varies(node):
            named = zip(node.inputs, inputs, strict=True)
            self.operands |= {name: x for name, x in named if isinstance(x, Tensor)}
        context = Context(
            self._sketch, self.known, self.lengths, self._unrounded, self._narrow, node
        )
        self._sketch._label = node.name
        checks, earlier = self._sketch._checks, len(self._sketch._checks)
        results: tuple[Tensor, ...] = lowering.record(inputs, attributes, context)
        if self._evaluates:
            # A check of constants is made now, so that no call has to compute them for its sake.
            checks[earlier:] = [each for each in checks[earlier:] if not self.known.passes(each)]
        self._tensors.update(zip(node.outputs, results, strict=False))
        if node.op == "Constant":
            self._outline.constants[node.outputs[0]] = results[0]._value
            del checked[key]
        return results[: len(node.outputs)]

    def _varies(self, node: OnnxNode) -> bool:
        if node.op in ("If", "Shape", "Size", "EyeLike"):
            return False
        return not self._varying.isdisjoint(
            node.inputs[:1] if node.op == "CastLike" else node.reads()
        )

    def _settled(self, tensor: Tensor) -> Tensor:
        value = self.known.settled(tensor)
        if value is not None and value not in self._adopted:
            self._adopted[value] = adopted(self._sketch, value)
        return tensor if value is None else self._adopted[value]

    def _known(self, name: str, label: str) -> Any:
        if name in self._foreign:
            return self._foreign[name]
        if (tensor := self._tensor(name)) is None:
            raise _UnknownOperandError
        return self.known.require(tensor, label)

    def _branch(self, node: OnnxNode) -> tuple[()]:
        """The nodes of the branch that an If takes come next."""
        schema = schemas.find_schema(node)
        name = schemas.fit_operands(node, schema).inputs[0]
        branches = schemas.attribute_values(node, schema)
        condition = np.asarray(self._known(name, "cond"))
        require(
            condition.dtype == bool and condition.size == 1,
            f"cond must be one bool, not {condition.dtype} of shape {condition.shape}",
        )
        taken = branches["then_branch" if condition.item() else "else_branch"]
        self._waiting += reversed(self._outline.branch(node, condition.item(), taken))
        return ()

    def _evaluated(self, node: OnnxNode) -> tuple[Tensor, ...]:
        """Any standard op will do where its operands are constants."""
        if self._varies(node) or not reference.can_evaluate(node):
            raise _unsupported(node)
        tensors = [self._tensor(name) for name in node.reads() if name not in self._foreign]
        if not all(each is None or self.known.is_constant(each) for each in tensors):
            raise _unsupported(node)
        values = {name: self._known(name, repr(name)) for name in node.reads()}
        evaluator, results = reference.Evaluator(self._outline.model, self._of_arrays), []
        for name, value in zip(node.outputs, evaluator.results(node, values), strict=False):
            if reference.is_tensor(value):
                results.append(self._sketch.constant(value))
                self._tensors[name] = results[-1]
            elif name:
                self._foreign[name] = value
        return tuple(results)

    def _of_arrays(self, node: OnnxNode, arrays: Sequence[Array | None]) -> list[Array]:
        sketch, known = WorkloadSketch(), KnownValues(None)
        lowering, schema, node, attributes, labels, _ = self._checked(node)
        schemas.check_input_types(schema, [None if x is None else x.dtype for x in arrays])
        inputs = [
            None if x is None else lowering.bind_input(at, labels[at], sketch.constant(x), known)
            for at, x in enumerate(arrays)
        ]
        context = Context(sketch, known, self.lengths, Unrounded(), {}, node)
        results = lowering.record(inputs, attributes, context)[: len(node.outputs)]
        require(not context.narrow, "in a loop, it must give 8 or 16-bit integers")
        return [known.require(each, "") for each in results]

    def _tensor(self, name: str, takes_narrow: bool = False) -> Tensor | None:
        if name in self._narrow and not takes_narrow:
            raise ValidationError(
                f"{name!r} has type {self._narrow[name]}, which is supported only on its way to "
                "DequantizeLinear; dequantize it first, or quantize to 8 or 16-bit integers"
            )
        require(name not in self._foreign, f"{name!r} is not a tensor of a supported type")
        return self._tensors[name] if name in self._tensors else self._constant(name)

    def _constant(self, name: str) -> Tensor:
        constants = self._outline.constants
        if name not in constants:
            constants[name] = Value(constant(self._outline.weights(name)))
        tensor = self._tensors[name] = adopted(self._sketch, constants[name])
        return tensor

    def _stand_in_for(self, node: OnnxNode) -> None:
        """Where the file describes a refused node's results, what follows can still be checked."""
        operands = map(self._tensors.get, node.inputs)
        varies = any(each is not None and not self.known.is_constant(each) for each in operands)
        for name in filter(None, node.outputs):
            self._tensors[name] = None
            if varies and (value := self._outline.declaration(name)) is not None:
                try:
                    stand_in = self._sketch.input(self.shapes.of(value), declared_type(value))
                except ValidationError:
                    continue
                self._tensors[name] = stand_in


def refusals(verdicts: list[Verdict]) -> list[Verdict]:
    return [each for each in verdicts if each.status == "refused"]


def _unsupported(node: OnnxNode) -> ValidationError:
    if node.domain and node.domain != contributed.DOMAIN:
        return ValidationError(
            f"ops of domain {node.domain!r} are not supported; export with standard ops only"
        )
    if node.domain:
        return ValidationError(
            f"this op of domain {node.domain!r} is not supported; export the model with standard "
            "ops in its place, and without ONNX Runtime's fusions"
        )
    reason = ""
    if node.op in _SHAPED_BY_DATA:
        reason = ", since the data decides the shape of its result"
    elif (
        node.op in ("Loop", "Scan")
        or ("Sequence" in node.op and node.op != "ReverseSequence")
        or (node.op in LOWERINGS and not LOWERINGS[node.op].only)
    ):
        reason = ", since loops and sequences must be of constants alone"
    return ValidationError(
        f"this op is not supported{reason}; cut it out with onnx.utils.extract_model, or export "
        "the model without it"
    )
