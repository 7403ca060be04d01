"""Runs one filter on arrays, through the general kernel or a workload that is planned for them."""

import contextlib
import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch import ops
from sketch.errors import FilterError, ValidationError
from sketch.ir.graph import Array, DType, Graph, Shape
from sketch.ir.view import Order, inverse
from sketch.locks import no_fork
from sketch.ndimage.arrays import as_array, as_place, order_of
from sketch.ndimage.keys import key_of
from sketch.ndimage.settings import FilterSetting, Orders, setting_of
from sketch.ops.base import Op
from sketch.recording import WorkloadSketch, graph_of
from sketch.tensor_info import plainest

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


def run(op: Op, given: dict[str, Any], output: Any, setting: FilterSetting | None = None) -> Any:
    """Checks a call and runs it. `given` are its arguments by name, and `output` is to be filled.

    `setting` is the call's own, if the caller has found it and seen that it could not run this.
    """
    settings = dict(given)
    names = ["input", *["mask"] * (settings.get("mask") is not None)]
    try:
        arrays = {name: as_array(name, settings.pop(name)) for name in names}
        place = None if output is None else as_place(output, arrays["input"].shape)
    except ValidationError as error:
        raise FilterError(f"{op.name}: {error}") from None
    x, mask = arrays["input"], arrays.get("mask")
    if place is not None:
        settings["output"] = plainest(place.dtype)
    is_untried = setting is None or not setting.is_lowered
    if setting is None:
        key, _ = key_of([op], (arrays | settings).items())
        setting = None if key is None else setting_of(key)
    result = None
    if setting is not None and is_untried:
        # An empty array's graph has no filter in it, and so says nothing of other shapes.
        if x.size and not setting.is_lowered:
            _lower(setting, op, arrays, settings)
        result = setting.run(x, mask, place)
    if result is None:
        workload, orders = _planned(op, arrays, place, settings)
        result = orders.run(workload, x, mask, place)
        if setting is not None:
            setting.note_plan(workload, orders, x, mask, place)
    return result if output is None else output


def _lower(
    setting: FilterSetting, op: Op, arrays: dict[str, Array], settings: dict[str, Any]
) -> None:
    """Gives a setting its general filter, if it can have one."""
    # A bad argument is left for planning to report, so that each error has one wording.
    with contextlib.suppress(ValidationError):
        setting.general = _general().general_filter(op, arrays, settings)
        setting.is_lowered = True


@functools.cache
def _general() -> Any:
    """Returns the module of the general kernel, whose imports would slow that of the package."""
    with no_fork:
        import sketch.ndimage.general as general
    return general


def _planned(
    op: Op, arrays: dict[str, Array], place: Array | None, settings: dict[str, Any]
) -> tuple["Workload", Orders]:
    """Returns the workload for a call, and the orders in which that takes the arrays."""
    orders = {name: order_of(array) for name, array in arrays.items()}
    order = orders["input"] if place is None else order_of(place)
    forms = tuple((name, plainest(x.dtype), x.shape, orders[name]) for name, x in arrays.items())
    call = _FilterCall(op, forms, order, _frozen(list(settings.items())), settings)
    workload = _workloads().get(call, functools.partial(_compiled, call))
    all_orders = orders["input"], orders.get("mask", ()), order
    return workload, Orders(*(() if x == tuple(sorted(x)) else x for x in all_orders))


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
