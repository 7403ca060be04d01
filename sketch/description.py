"""Sketches and workloads as plain data: public ops by name, never primitives or machine code.

`replay` must go on reading every format version that was ever written.

Version 3 is a dict of "format", "profile", "steps" and "outputs". Step i makes tensor i:

    ("input", name, shape, type, layout)
    ("constant", array)
    ("op", name, operands, attributes)

An operand is None, ("tensor", i), ("array", array) or ("python", number or list). An array is
(type, shape, little-endian bytes). An output is (name, i). There may also be "labels", which maps
steps to the names of a model's nodes.

The attribute "body" of the op "loop" is itself such a dict.

Earlier versions have the same form. Up to version 2, a float saturated where an op cast it to an
integer, and an integer to a negative power was truncated. In version 1, `resize` took a length
from `scales` by a product of floats.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketch.errors import SketchError
from sketch.ir.graph import Array, Node
from sketch.ops.application import Application
from sketch.ops.attributes import data_type, several_axes, spread
from sketch.ops.base import Op, op_named
from sketch.ops.builder import Value
from sketch.ops.elementwise import Cast
from sketch.ops.layouts import spatial_axes
from sketch.ops.looping import repeat
from sketch.tensor import SketchLike, Tensor
from sketch.tensor_info import brief, type_name

FORMAT = 3


class _StoredArray:
    """Pickles as a plain tuple. Until then it shares the sketch's copy of the elements."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        little_endian = self.array.astype(self.array.dtype.newbyteorder("<"), copy=False)
        return tuple, ((self.array.dtype.name, self.array.shape, little_endian.tobytes()),)


def describe(
    profile: str | None,
    recorded: Sequence[Application | Value],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
) -> dict[str, Any]:
    input_names = {value: name for name, value in inputs.items()}
    indices: dict[Value, int] = {}
    # An array that many ops use is one object, which a pickle holds once.
    arrays: dict[Node, _StoredArray] = {}

    def operand(value: Value | None) -> tuple[str, Any] | None:
        if value is None:
            return None
        if value in indices:
            return "tensor", indices[value]
        if value.number is not None:
            return "python", value.number
        array = np.asarray(value.known)
        if value.untyped:
            return "python", array.tolist()
        return "array", arrays.setdefault(value.node, _StoredArray(array))

    steps: list[tuple[Any, ...]] = []
    for index, step in enumerate(recorded):
        if not isinstance(step, Value):
            attributes = step.attributes
            if step.name == repeat.name:
                attributes = {**attributes, "body": attributes["body"].description}
            steps.append(("op", step.name, list(map(operand, step.operands)), attributes))
        elif step.known is not None:
            steps.append(("constant", _StoredArray(step.known)))
        else:
            name = input_names[step]
            steps.append(("input", name, step.shape, type_name(step.dtype), step.layout))
        indices[step if isinstance(step, Value) else step.result] = index
    named = [(name, indices[value]) for name, value in outputs.items()]
    labels = {i: x.label for i, x in enumerate(recorded) if isinstance(x, Application) and x.label}
    described = {"format": FORMAT, "profile": profile, "steps": steps, "outputs": named}
    return {**described, "labels": labels} if labels else described


def replay(description: Mapping[str, Any], sketch: SketchLike) -> None:
    """Records the steps and the outputs in an empty sketch."""
    version = description.get("format")
    if version not in range(1, FORMAT + 1):
        raise SketchError(
            f"this pickle has format version {brief(version)}, and this "
            f"version of sketch reads up to {FORMAT}; upgrade workload-sketch"
        )
    tensors: list[Tensor] = []

    def operand(kind: str, content: Any) -> Any:
        if kind == "tensor":
            return tensors[content]
        return _array(content) if kind == "array" else content

    for kind, *fields in description["steps"]:
        if kind == "input":
            name, shape, dtype, layout = fields
            tensors.append(sketch.input(shape, dtype, layout, name))
        elif kind == "constant":
            tensors.append(sketch.constant(_array(fields[0])))
        else:
            name, stored, attributes = fields
            op = op_named("truncated.power" if name == "power" and version in (1, 2) else name)
            operands = [each and operand(*each) for each in stored]
            if version == 1 and name == "resize":
                attributes = resize_of_version_1(operands[0], attributes)
            if version in (1, 2):
                operands = _with_saturating_cast(sketch, name, operands, attributes)
            if op is repeat:
                replay(attributes["body"], body := type(sketch)())
                attributes = {**attributes, "body": body._as_body()}
            call = (
                op.arguments(operands, attributes) if isinstance(op, Op) else (operands, attributes)
            )
            sketch._label = description.get("labels", {}).get(len(tensors), "")
            tensors.append(sketch._record(op, *call))
    sketch._label = ""
    for name, index in description["outputs"]:
        sketch.output(tensors[index], name)


def _with_saturating_cast(
    sketch: SketchLike, name: str, operands: list[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """These ops cast their last operand themselves, and did so by saturating up to version 2."""
    if name == "assign":
        dtype = operands[0].dtype
    elif name in ("sum", "prod", "cumsum", "cumprod") and attributes.get("dtype") is not None:
        dtype = data_type(attributes["dtype"])
    else:
        return operands
    *others, last = operands
    if dtype.kind not in "iu" or isinstance(last, int | float):
        return operands
    x = last if isinstance(last, Tensor) else sketch.constant(last)
    return [*others, Cast(dtype)(x) if x.dtype.kind == "f" else last]


def resize_of_version_1(x: Tensor, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """What follows a resize was written for its old length, so that length has to stay."""
    if attributes.get("size") is not None:
        return attributes
    given = attributes.get("axes")
    axes = spatial_axes(x._value) if given is None else several_axes(given, x.ndim)
    pairs = zip(axes, spread("scales", attributes["scales"], len(axes)), strict=True)
    return {**attributes, "size": [math.floor(x.shape[axis] * scale) for axis, scale in pairs]}


def _array(stored: Any) -> Array:
    if isinstance(stored, _StoredArray):
        return stored.array
    name, shape, data = stored
    array: Array = np.frombuffer(data, np.dtype(name).newbyteorder("<")).reshape(shape)
    return array
