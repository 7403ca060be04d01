"""Runs one filter on arrays, through a workload that is kept for the next such call."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch import ops
from sketch.errors import FilterError, ValidationError
from sketch.ir.graph import Array, DType, Graph, Shape
from sketch.ir.view import Order, dense_order, inverse
from sketch.locks import no_fork
from sketch.native.arguments import shared_view
from sketch.ops.application import copy_of
from sketch.ops.base import Op
from sketch.recording import WorkloadSketch, graph_of
from sketch.tensor_info import check_type, plainest

if TYPE_CHECKING:
    from sketch.targets.budget import WorkloadCache
    from sketch.workload import Workload

_KEPT_WORKLOADS = 64


@dataclass(frozen=True)
class _FilterCall:
    op: Op
    # Each array's name, type and shape, and the order of its axes in memory.
    arrays: tuple[tuple[str, DType, Shape, Order], ...]
    result_order: Order
    key: Hashable
    settings: dict[str, Any] = field(compare=False)


def run(op: Op, given: dict[str, Any], output: Any) -> Any:
    """`given` are the call's arguments by name, and `output` is the array to fill, if any."""
    settings = dict(given)
    names = ["input", *["mask"] * (settings.get("mask") is not None)]
    try:
        arrays = {name: _as_array(name, settings.pop(name)) for name in names}
        place = None if output is None else _as_place(output, arrays["input"].shape)
    except ValidationError as error:
        raise FilterError(f"{op.name}: {error}") from None
    if place is not None:
        settings["output"] = plainest(place.dtype)
    orders = [_order_of(array) for array in arrays.values()]
    order = orders[0] if place is None else _order_of(place)
    described = zip(arrays.items(), orders, strict=True)
    forms = tuple((name, plainest(x.dtype), x.shape, its) for (name, x), its in described)
    call = _FilterCall(op, forms, order, _frozen(list(settings.items())), settings)
    workload = _workloads().get(call, functools.partial(_compiled, call))
    inputs = [x.transpose(its) for x, its in zip(arrays.values(), orders, strict=True)]
    if place is None:
        result = workload(*inputs)
        return result if order == tuple(sorted(order)) else result.transpose(inverse(order))
    workload(*inputs, out=place.transpose(order))
    return output


@functools.cache
def _workloads() -> "WorkloadCache":
    with no_fork:
        from sketch.targets.budget import WorkloadCache
    return WorkloadCache(_KEPT_WORKLOADS)


def _compiled(call: _FilterCall) -> tuple["Workload", Graph]:
    with no_fork:
        from sketch.targets import workload_of

    sketch, tensors = WorkloadSketch(), {}
    for name, dtype, shape, order in call.arrays:
        tensor = sketch.input([shape[axis] for axis in order], dtype, name=name)
        tensors[name] = _transposed(tensor, inverse(order))
    try:
        result = sketch.create_op(call.op, **tensors, **call.settings)
    except ValidationError as error:
        raise FilterError(str(error)) from None
    sketch.output(_transposed(result, call.result_order))
    graph = graph_of(sketch)
    return workload_of(graph, sketch.inputs, sketch.outputs, None, dynamic=True), graph


def _transposed(tensor: Any, order: Order) -> Any:
    return tensor if order == tuple(sorted(order)) else ops.transpose(tensor, order)


def _as_array(name: str, value: Any) -> Array:
    array = shared_view(value, name)
    array = copy_of(value) if array is None else array
    check_type(array.dtype)
    return array


def _as_place(output: Any, shape: Shape) -> Array:
    place = _as_array("output", output)
    if place.shape != shape or not place.flags.writeable:
        problem = f"has shape {place.shape}" if place.shape != shape else "is read-only"
        raise FilterError(f"output {problem}; pass a writable array of shape {shape}, or a type")
    return place


def _order_of(array: Array) -> Order:
    """The order of axes in which it is dense, or else row-major order, which takes a copy."""
    return dense_order(array) or tuple(range(array.ndim))


def _frozen(value: Any) -> Hashable:
    """Equal only for settings that mean the same."""
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, str | int | type | np.dtype | None):
        return type(value), value
    array = np.asarray(value)
    # An object's bytes are its address, which says nothing of what it holds now.
    return (
        object()
        if array.dtype.hasobject
        else (type(value), array.dtype, array.shape, array.tobytes())
    )
