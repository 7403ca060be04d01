"""How NumPy would lay each array out in memory, which decides whether a reshape is a view."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.ir.graph import Array, DType, Node, Shape
from sketch.ir.view import Axis, View, inverse
from sketch.ops.application import Application
from sketch.ops.attributes import choice
from sketch.ops.indexing import items_of, read_key

# None is dense and row-major, as nearly every array is.
Strides = View | None

_REDUCTIONS = ("sum", "prod", "mean", "max", "min")
# The order of these results is an accident of how NumPy computes them,
_UNSURE = frozenset(
    ["gather", "diagonal", "sliding_window_view", "cross", "delete", "einsum", "unwrap"]
)
# and of these, once an operand is not row-major.
_UNSURE_AFTER_OTHER_ORDERS = frozenset(
    ["view", "roll", "take_along_axis", "erf", "sigmoid", "softplus", "select", "choose", "median",
     "nanmedian", "cumulative_sum", "cumulative_prod", "interp", "gradient", "tensordot",
     "tile"]
)  # fmt: skip


def strides_of(array: Any) -> Strides:
    if not issubclass(type(array), np.ndarray) or array.flags.c_contiguous:
        return None
    # In bytes, since the strides of a record's field need not be whole elements.
    pairs = zip(array.shape, array.strides, strict=True)
    view = View(tuple(Axis(length, stride if length > 1 else 0) for length, stride in pairs))
    if any(axis.stride % array.itemsize for axis in view.axes):
        return view
    return View(tuple(Axis(axis.length, axis.stride // array.itemsize) for axis in view.axes))


def zeros_with(laid_out: Strides, shape: Shape, dtype: DType) -> Array:
    """Returns a read-only array of zeros that lies so."""
    steps = [axis.stride for axis in (laid_out or View.dense(shape)).axes]
    reaches = [(length - 1) * step for length, step in zip(shape, steps, strict=True)]
    memory = np.zeros(sum(map(abs, reaches)) + 1, dtype)
    first = memory[-sum(each for each in reaches if each < 0) :]
    in_bytes = [step * dtype.itemsize for step in steps]
    return np.lib.stride_tricks.as_strided(first, shape, in_bytes, writeable=False)


def is_unsure(name: str, has_other_order: bool) -> bool:
    """Whether NumPy's result of an op or a function may lie otherwise than is worked out here."""
    return name in _UNSURE or (has_other_order and name in _UNSURE_AFTER_OTHER_ORDERS)


def picks_first(applied: Application) -> bool:
    """Whether a gather's indices stand before all else in its key, which keeps row-major order."""
    is_index = [isinstance(item, str) for item in items_of(applied.attributes["key"])]
    return is_index == sorted(is_index, reverse=True)


def has_several_orders(shape: Shape) -> bool:
    return len(_long_axes(shape)) > 1


def regroups(applied: Application) -> bool:
    """Whether it is a reshape that is a view of some orders and a copy of others."""
    if applied.name != "reshape" or applied.operands[0] is None:
        return False
    before = applied.operands[0].shape
    return has_several_orders(before) and _long_axes(before) != _long_axes(applied.result.shape)


def index_maps(applied: Application) -> list[Node]:
    """The nodes of an op that only rearranges, from its result back to its operand."""
    (operand,), node, nodes = applied.operands, applied.result.node, []
    while operand is not None and node is not operand.node:
        nodes.append(node)
        (node,) = node.operands
    return nodes


def of_view(applied: Application, operand: View) -> View | None:
    """None where NumPy would have to copy."""
    view: View | None = operand
    if not applied.result.node.size:
        return None
    if applied.name == "slice" and applied.operands[0]:
        # Its nodes may read past the operand.
        key = read_key(applied.attributes["key"], applied.operands[0])
        for axis, indices in enumerate(key.ranges):
            operand = operand.select(axis, indices)
        return operand.reshape(applied.result.shape)
    if applied.name == "view" and operand.shape == applied.result.shape:
        return operand
    if applied.name in ("view", "gather", "diagonal"):
        return View.dense(applied.result.shape)
    for node in reversed(index_maps(applied)):
        view = view.through(node) if view else None
    return view


def is_contiguous(strides: Strides, shape: Shape, order: str) -> bool:
    dense = View.dense(shape, _reversed(shape) if order == "f" else None)
    return (strides or View.dense(shape)).axes == dense.axes


def of_copy(strides: Strides, original: Shape, shape: Shape, order: object) -> Strides:
    """Of a new array of `shape` that is made after one of the shape `original`."""
    order = choice("order", order, ("c", "f", "a", "k"))
    if order == "k" and strides and len(shape) == len(original):
        return laid_out_like(np.empty_like(_miniature(strides)), shape)
    is_fortran = order == "a" and strides and is_contiguous(strides, original, "f")
    if order == "f" or (is_fortran and not is_contiguous(strides, original, "c")):
        return View.dense(shape, _reversed(shape))
    return None


def of_result(applied: Application, operands: Sequence[tuple[Strides, Shape]]) -> Strides:
    """Of the new array that an op makes. NumPy is asked, on arrays of two elements an axis."""
    name, attributes, shape = applied.name, applied.attributes, applied.result.shape
    if len(shape) < 2 or 0 in shape:
        return None
    if name == "reshape":
        return of_copy(None, shape, shape, attributes.get("order", "c"))
    if name != "slice" and not any(strides for strides, _ in operands):
        return None
    if name in ("Cast", "pad", "sort", "cumsum", "cumprod", "accumulate"):
        return of_copy(*operands[0], shape, "a" if name == "pad" else "k")
    small = [_miniature(strides or View.dense(lengths)) for strides, lengths in operands]
    if name == "slice":
        result = small[0][_miniature_key(attributes["key"])]
    elif name in _REDUCTIONS:
        result = small[0].sum(attributes.get("axis"), keepdims=attributes.get("keepdims", False))
    elif name == "concatenate":
        result = np.concatenate(small, attributes.get("axis", 0))
    elif name == "matmul":
        result = np.matmul(*small)
    elif is_elementwise(name):
        result = np.nditer([*small, None]).operands[-1]
    else:
        return None
    return laid_out_like(result, shape)


def is_elementwise(name: str) -> bool:
    """Whether NumPy has a function of this op's name that works element by element."""
    is_ufunc = isinstance(vars(np).get(name), np.ufunc) and name != "matmul"
    return is_ufunc or name in ("where", "clip", "Cast")


def _long_axes(shape: Shape) -> list[int]:
    return [length for length in shape if length > 1]


def _reversed(shape: Shape) -> tuple[int, ...]:
    return tuple(range(len(shape)))[::-1]


def _miniature(view: View) -> Array:
    lengths = [min(view.distinct_shape[axis], 2) for axis in view.order]
    distinct = np.zeros(lengths, np.int8).transpose(inverse(view.order))
    return np.broadcast_to(distinct, [min(length, 2) for length in view.shape])


def _miniature_key(key: Any) -> tuple[Any, ...]:
    def shrunk(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return np.zeros([min(length, 2) for length in np.shape(item)], int)
        return slice(None) if isinstance(item, slice) else 0 if isinstance(item, int) else item

    return tuple(map(shrunk, items_of(key)))


def laid_out_like(small: Array, shape: Shape) -> Strides:
    """Returns the strides of a dense array of `shape` with its axes in the order of `small`."""
    order = tuple(sorted(range(len(shape)), key=lambda axis: -small.strides[axis]))
    view = View.dense(shape, order)
    return None if view == View.dense(shape) else view
