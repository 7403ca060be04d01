"""The table of ONNX ops, and how a node is matched to its entry.

An entry is a function over sketch ops, and its signature is all that it accepts:

- Inputs go to the parameters in order. One annotated `Ints` or `Array` must be known at compile
  time and arrives as a value; any other arrives as a Tensor.
- Attributes go to the parameters of their names, with ONNX's defaults filled in. An attribute
  without a parameter refuses the node, unless the entry declares it inert. So does a value
  outside a `Literal` annotation. One annotated `DType` arrives as one, and a tensor as an array.
- A parameter named `node` gets the `Context`.

An op outside the standard domain goes by `domain.op`.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, TypeVar

import numpy as np
from onnx import AttributeProto, TensorProto

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.onnx.files import Model, element_type, text
from sketch.onnx.known import KnownValues
from sketch.onnx.lengths import ScaledLengths
from sketch.onnx.narrow import NarrowType
from sketch.onnx.nodes import OnnxNode
from sketch.onnx.unrounded import Unrounded
from sketch.ops.attributes import MAX_INDICES
from sketch.ops.builder import Value, constant
from sketch.recording import WorkloadSketch, adopted
from sketch.tensor import Tensor

Ints = tuple[int, ...]
Flag = Literal[0, 1]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Context:
    sketch: WorkloadSketch
    known: KnownValues
    lengths: ScaledLengths
    unrounded: Unrounded
    # The true types of the values that are held in wider ones, by name. A lowering adds its own.
    narrow: dict[str, NarrowType]
    # The node that is being lowered.
    source: OnnxNode

    @property
    def opset(self) -> int:
        return self.source.opset

    @property
    def outputs(self) -> tuple[str, ...]:
        """The node's output names; empty where it leaves one out."""
        return self.source.outputs

    @property
    def label(self) -> str:
        return f"{self.source.op} {self.source.name!r}"

    def narrow_type(self, index: int) -> NarrowType | None:
        """That of an input, if it has one."""
        names = self.source.inputs
        return self.narrow.get(names[index]) if index < len(names) else None

    def held(self, array: Array) -> Tensor:
        """A constant that is no copy."""
        return adopted(self.sketch, Value(constant(array)))

    def filled(self, shape: Ints, value: Array) -> Tensor:
        return ops.broadcast_to(self.sketch.constant(value), shape)

    def counting(self, length: int, axis: int, rank: int) -> Tensor:
        """0, 1, 2 and on along `axis`, in int32, whose lanes are as many as float32's."""
        require(length <= MAX_INDICES, f"it takes axes of up to 2**24 elements, not {length}")
        shape = (length,) + (1,) * (rank - axis - 1)
        return self.sketch.constant(np.arange(length, dtype=np.int32).reshape(shape))


@dataclass(frozen=True)
class NodeLowering:
    function: Callable[..., Tensor | Sequence[Tensor]]
    # Attributes that cannot change a result which this entry gives.
    inert: tuple[str, ...] = ()
    # Attributes of which it takes just one value.
    only: Mapping[str, str | int] = field(default_factory=dict)
    # Whether its inputs may have the types of `narrow.py`.
    takes_narrow: bool = False

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Each one's annotation, less any `| None`."""
        hints = typing.get_type_hints(self.function)
        names = inspect.signature(self.function).parameters
        return {name: _without_none(hints.get(name)) for name in names}

    @cached_property
    def _input_hints(self) -> list[Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return [self.parameters[x.name] for x in parameters if x.kind != x.KEYWORD_ONLY]

    def lacks(self, attributes: Mapping[str, AttributeProto]) -> bool:
        """Whether they ask for a form of the op that it does not have."""
        given = {k: attributes[k] for k in self.only if k in attributes}
        return any(self.only[k] not in (text(x.s), x.i) for k, x in given.items())

    def bind_attributes(self, attributes: Mapping[str, Any], model: Model) -> dict[str, Any]:
        bound: dict[str, Any] = {}
        refusals = []
        for name, value in attributes.items():
            hint = self.parameters.get(name)
            if name in self.inert or self.only.get(name, self) == value:
                continue
            if name in self.only:
                refusals.append(f"{name}={value!r} is not supported, only {self.only[name]!r}")
            elif name not in self.parameters:
                refusals.append(f"attribute {name!r} is not supported")
            elif typing.get_origin(hint) is Literal and value not in typing.get_args(hint):
                choices = " or ".join(map(repr, typing.get_args(hint)))
                refusals.append(f"{name}={value!r} is not supported, only {choices}")
            elif hint == DType:
                bound[name] = element_type(value)
            else:
                bound[name] = model.array(value) if isinstance(value, TensorProto) else value
        if refusals:
            raise ValidationError("; ".join(refusals))
        return bound

    def bind_input(self, index: int, label: str, tensor: Tensor, known: KnownValues) -> Any:
        hints = self._input_hints
        hint = hints[index] if index < len(hints) else None
        if hint not in (Ints, Array):
            return tensor
        if hint == Array:
            return known.require(tensor, label)
        integers = known.integers(tensor, label)
        if tensor.ndim > 1:
            raise ValidationError(f"its input {label} must be a list, not of shape {tensor.shape}")
        return integers

    def takes_integers(self, index: int) -> bool:
        """Whether an input is a list of known integers, such as a shape."""
        return index < len(self._input_hints) and self._input_hints[index] == Ints

    def record(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], context: Context
    ) -> tuple[Tensor, ...]:
        extra = {"node": context} if "node" in self.parameters else {}
        _check_call(self.function, len(inputs), (*attributes, *extra))
        results = self.function(*inputs, **attributes, **extra)
        return (results,) if isinstance(results, Tensor) else tuple(results)


@cache
def _check_call(function: Callable[..., Any], inputs: int, keywords: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*range(inputs), **dict.fromkeys(keywords))
    except TypeError as error:
        raise ValidationError(f"this version of the op is not supported: {error}") from None


LOWERINGS: dict[str, NodeLowering] = {}


def lowers(
    op: str,
    *,
    inert: tuple[str, ...] = (),
    only: Mapping[str, str | int] | None = None,
    takes_narrow: bool = False,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS[op] = NodeLowering(function, inert, only or {}, takes_narrow)
        return function

    return register


def lower_each(functions: Mapping[str, Callable[..., Tensor]]) -> None:
    LOWERINGS.update({op: NodeLowering(function) for op, function in functions.items()})


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ValidationError(reason)


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> Ints:
    positive = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(positive)) == len(positive), f"axes {tuple(axes)} name one axis twice")
    return positive


def axis_set(axes: Sequence[int], rank: int) -> Ints:
    """For ops to which an axis that is named twice means no more than once."""
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def require_broadcast(name: str, operand: Tensor, shape: Ints) -> None:
    """ONNX's one-way broadcast: the operand may not enlarge the result."""
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    require(
        operand.ndim <= len(shape) and all(own in (1, full) for own, full in pairs),
        f"{name} has shape {operand.shape}, which does not broadcast to {shape}",
    )


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return typing.get_args(hint)[0]
    return hint
