"""Sketches and workloads as plain data: public ops by name, never primitives or machine code.

Stored pickles name the `restore_` functions of this module, so those must keep their names and
go on reading every format version that was ever written.

Version 2 is a dict of "format", "profile", "steps" and "outputs". Step i makes tensor i:

    ("input", name, shape, type, layout)
    ("constant", array)
    ("op", name, operands, attributes)

An operand is None, ("tensor", i), ("array", array) or ("python", number or list). An array is
(type, shape, little-endian bytes). An output is (name, i).

Version 1 has the same form. Its `resize` took a length from `scales` by a product of floats.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch.errors import SketchError
from sketch.ir.graph import Array, Node
from sketch.ops.attributes import several_axes, spread
from sketch.ops.base import op_named
from sketch.ops.builder import Value
from sketch.ops.layouts import spatial_axes
from sketch.tensor_info import brief, type_name

if TYPE_CHECKING:
    from sketch.recording import WorkloadSketch
    from sketch.tensor import Tensor
    from sketch.workload import Workload

FORMAT = 2


@dataclass(frozen=True, eq=False)
class _StoredArray:
    """Pickles as a plain tuple. Until then it shares the sketch's copy of the elements."""

    array: Array

    def fields(self) -> tuple[str, tuple[int, ...], bytes]:
        little_endian = self.array.astype(self.array.dtype.newbyteorder("<"), copy=False)
        return self.array.dtype.name, self.array.shape, little_endian.tobytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self.fields(),)


def describe(sketch: WorkloadSketch) -> dict[str, Any]:
    input_names = {value: name for name, value in sketch._inputs.items()}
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
    for index, step in enumerate(sketch._steps):
        if not isinstance(step, Value):
            steps.append(("op", step.name, list(map(operand, step.operands)), step.attributes))
        elif step.known is not None:
            steps.append(("constant", _StoredArray(step.known)))
        else:
            name = input_names[step]
            steps.append(("input", name, step.shape, type_name(step.dtype), step.layout))
        indices[step if isinstance(step, Value) else step.result] = index
    outputs = [(name, indices[value]) for name, value in sketch._outputs.items()]
    return {"format": FORMAT, "profile": sketch.profile, "steps": steps, "outputs": outputs}


def restore_sketch(description: Mapping[str, Any]) -> WorkloadSketch:
    from sketch.recording import WorkloadSketch

    version = description.get("format")
    if version not in range(1, FORMAT + 1):
        raise SketchError(
            f"this pickle has format version {brief(version)}, and this "
            f"version of sketch reads up to {FORMAT}; upgrade workload-sketch"
        )
    # Its ops were judged when they were recorded, so the profile is set only afterwards.
    sketch = WorkloadSketch()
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
            op = op_named(name)
            operands = [each and operand(*each) for each in stored]
            if version == 1 and name == "resize":
                attributes = resize_of_version_1(operands[0], attributes)
            inputs = [operands] if op.takes_list else operands
            tensors.append(sketch.create_op(op, *inputs, **attributes))
    for name, index in description["outputs"]:
        sketch.output(tensors[index], name)
    sketch._profile = description["profile"]
    return sketch


def restore_workload(description: Mapping[str, Any], options: Mapping[str, Any]) -> Workload:
    return restore_sketch(description).compile(**options)


def restore_tensor(sketch: WorkloadSketch, index: int) -> Tensor:
    return sketch._tensor(index)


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
