"""Applies an op to arguments: the one path behind both validating and recording."""

import dataclasses
import math
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError
from sketch.ir.graph import Array, Node, Origin
from sketch.ops.attributes import loses_axes, plain
from sketch.ops.base import COMPUTED, Op, Recordable
from sketch.ops.builder import FLOAT64, Builder, Value, constant, scalar
from sketch.symbolic import is_symbolic
from sketch.tensor_info import TensorInfo, brief, check_rank, check_shape, check_type, plainest

# NumPy has two spellings of these.
_OLDER_KEYWORDS = {("clip", "a_min"): "min", ("clip", "a_max"): "max"}
_DEFAULT_TYPES = (np.dtype(bool), np.dtype(int), FLOAT64)
# The planner merges smaller constants itself.
_SHARED_BYTES, _SAMPLED_BYTES = 4096, 512
_shared: weakref.WeakValueDictionary[object, Node] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Application:
    name: str
    # None stands for an operand that was left out.
    operands: tuple[Value | None, ...]
    # Those of a dataclass op are its fields. All are built-in types.
    attributes: Mapping[str, Any]
    result: Value
    # What the op told `Builder.describe`, for profiles to judge.
    facts: Mapping[str, object]
    label: str = ""
    # Its nodes that can fail a call.
    checks: tuple[Node, ...] = ()


def apply(
    op: object,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    *,
    value_of: Callable[[Recordable | TensorInfo], Value],
    serial: int,
    label: str = "",
    line: tuple[str, int] | None = None,
) -> Application:
    """Raises a ValidationError that starts with the op's name, or returns. Changes nothing."""
    if not isinstance(op, Op) and not (isinstance(op, type) and hasattr(op, "name")):
        raise ValidationError(
            f"{brief(op)} is not an op; use one such as sketch.relu or sketch.Pool2d('max', 2)"
        )
    try:
        op, fields, attributes = _configure(op, attributes)
        arguments = _bind(op, inputs, attributes)
        if op.with_tensor_attribute:
            given = arguments[list(op.signature.parameters)[op.operand_count]]
            is_operand = isinstance(given, Recordable | TensorInfo) or loses_axes(given)
            op = op.with_tensor_attribute if is_operand else op
        operands = _take_operands(op, arguments, value_of)
        settings = {name: op.plain_setting(name, value) for name, value in arguments.items()}
        builder = Builder(Origin(serial, op.name.rpartition(".")[2], label=label, line=line))
        result = op.lower(builder, *([operands] if op.takes_list else operands), **settings)
        check_rank(result.ndim)
    except ValidationError as error:
        raise type(error)(f"{op.name.removeprefix(COMPUTED)}: {error}") from None
    return Application(
        op.name,
        tuple(operands),
        {**fields, **settings},
        result,
        builder.facts,
        label,
        tuple(builder.checks),
    )


def copy_of(data: object) -> Array:
    """A private copy of an array, a list or a number, in a supported type."""
    if hasattr(data, "mask") and isinstance(data, np.ndarray):
        raise ValidationError("a masked array would lose its mask; pass array.filled(value)")
    if type(data).__module__ == "pyopencl.array":
        raise ValidationError(
            "an array on an OpenCL device is no constant; pass it as an argument, or use its .get()"
        )
    try:
        array = np.asarray(data)
    except ValidationError:
        raise
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise ValidationError(f"{brief(data)} is not an array of numbers: {error}") from None
    if array.dtype.kind in "OSU":
        raise ValidationError(f"{brief(data)} is not a Tensor, an array, a list or a number")
    check_type(array.dtype)
    check_shape(array.shape)
    return np.array(array, plainest(array.dtype), order="C")


def shared_constant(array: Array) -> Node:
    """One node for equal arrays, so that weights used many times are copied and packed once."""
    check_type(array.dtype)
    check_shape(array.shape)
    array = np.asarray(array, plainest(array.dtype))
    order: Any = "F" if array.flags.f_contiguous else "C"
    contents = array.ravel(order).view(np.uint8)
    sample = contents[:: len(contents) // _SAMPLED_BYTES | 1].tobytes()
    key = array.shape, array.dtype, order, sample
    node = _shared.get(key)
    known = None if node is None else Value(node).known
    if node is None or known is None or (known.ravel(order).view(np.uint8) != contents).any():
        node = _shared[key] = constant(array.copy(order))
    return node


def _configure(
    op: Any, keywords: Mapping[str, Any]
) -> tuple[Op, dict[str, Any], Mapping[str, Any]]:
    """The op with plain fields, set or overridden by keywords; those fields; the other keywords."""
    if not dataclasses.is_dataclass(op):
        if not isinstance(op, Op):
            raise ValidationError("not an op; use one such as sketch.relu")
        return op, {}, keywords
    names = [field.name for field in dataclasses.fields(op)]
    fields = {} if isinstance(op, type) else {name: getattr(op, name) for name in names}
    fields.update({name: value for name, value in keywords.items() if name in names})
    fields = {name: plain(value) for name, value in fields.items()}
    op_class: Any = op if isinstance(op, type) else type(op)
    try:
        configured = op_class(**fields)
    except TypeError as error:
        raise ValidationError(str(error)) from None
    return configured, fields, {k: v for k, v in keywords.items() if k not in names}


def _bind(op: Op, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    if op.takes_list and inputs and not isinstance(inputs[0], list | tuple):
        inputs = [inputs]
    parameters = op.signature.parameters
    if not keywords and len(inputs) == len(parameters) == op.operand_count:
        return dict(zip(parameters, inputs, strict=True))
    keywords = {_OLDER_KEYWORDS.get((op.name, key), key): each for key, each in keywords.items()}
    try:
        bound = op.signature.bind(*inputs, **keywords).arguments
    except TypeError as error:
        raise UnsupportedCall(f"{error}; it is called as {op.name}{op.signature}") from None
    return {**bound.pop("kwargs", {}), **bound}


def _take_operands(
    op: Op, arguments: dict[str, Any], value_of: Callable[[Recordable | TensorInfo], Value]
) -> list[Value | None]:
    """Removes the operands from `arguments`, which leaves the attributes."""

    def read(argument: Any) -> Value:
        is_tensor = isinstance(argument, Recordable | TensorInfo)
        value = value_of(argument) if is_tensor else _literal(argument)
        check_type(value.dtype)
        check_shape(value.shape)
        return value

    operands: list[Value | None] = []
    for parameter in op.operand_parameters:
        default = None if parameter.default is parameter.empty else parameter.default
        argument = arguments.pop(parameter.name, default)
        if op.takes_list and isinstance(argument, list | tuple):
            operands.extend(map(read, argument))
        elif op.takes_list:
            raise ValidationError(f"{parameter.name} must be a list of tensors")
        else:
            is_left_out = argument is None and parameter.default is None
            operands.append(None if is_left_out else read(argument))
    return operands


def _literal(data: Any) -> Value:
    if data.__class__ is int and not -(2**63) <= data < 2**64:
        # Past float64's range it can still be compared with integers.
        stand_in = data if abs(data) <= sys.float_info.max else math.inf * (data // abs(data))
        return Value(scalar(stand_in, FLOAT64), number=data, untyped=True)
    if is_symbolic(data):
        return Value(scalar(data, np.dtype(data.__class__)), number=data, untyped=True)
    if type(data) is np.ndarray and data.nbytes >= _SHARED_BYTES and data.dtype.kind in "biuf":
        return Value(shared_constant(data))
    number = data if data.__class__ in (int, float) else None
    array = copy_of(data)
    # A list of NumPy scalars or arrays does have a type of its own.
    has_default_type = array.size > 0 and array.dtype in _DEFAULT_TYPES
    untyped = number is not None or (type(data) in (bool, list, tuple) and has_default_type)
    return Value(constant(array), number=number, untyped=untyped)
