"""What NumPy's makers of arrays, such as `np.asarray`, do on variables.

NumPy has no protocol for these, so only calls that were intercepted come here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.graph import Array
from sketch.numpy_api.filling import copied, packed
from sketch.numpy_api.table import holds_tensor, tensors
from sketch.ops.attributes import choice, integer, integers, plain
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor
from sketch.tensor_info import TYPES, parse_dtype
from sketch.tracing import strides
from sketch.tracing.signatures import leaves_of
from sketch.tracing.variables import Variable


def stacked(value: Any, dtype: Any = None) -> Any:
    """Returns one tensor for a list that holds tensors, and anything else as it is."""
    if not isinstance(value, list | tuple) or not holds_tensor(value):
        return value
    if dtype is not None:
        like = next(each for each in leaves_of(value) if isinstance(each, Tensor))
        value = [packed(stacked(item, dtype), parse_dtype(dtype), like) for item in value]
    (whole,) = tensors(value)
    return whole._like(whole, "C", is_array=True)


def _array(
    sketch: WorkloadSketch,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    # SciPy passes a member of NumPy's enumeration.
    copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}.get(getattr(copy, "name", ""), copy)
    x, order = stacked(object, dtype), choice("order", order or "K", ("c", "f", "a", "k")).upper()
    if not isinstance(x, Tensor):
        return np.array(x)
    result = x if dtype is None else x.astype(dtype, copy=False)
    if copy or getattr(x, "_is_scalar", False):
        result = result._like(result, order, is_array=True)
    elif order in "CF":
        result = result._contiguous(order)
    if copy is not None and not copy and result is not object:
        raise ValidationError("numpy.array: copy=False, but a copy is needed; leave it out")
    missing = integer("ndmin", ndmin, 0) - result.ndim
    return result[(None,) * missing] if missing > 0 else result


def _asarray(
    sketch: WorkloadSketch, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Any:
    return _array(sketch, a, dtype, copy=copy, order=order)


def _in_order(order: str) -> Callable[..., Any]:
    return lambda sketch, a, dtype=None: _array(sketch, a, dtype, copy=None, order=order, ndmin=1)


def _full(
    sketch: WorkloadSketch, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C"
) -> Any:
    like = Variable(sketch.constant(0))
    (fill,) = tensors(like, fill_value)[1:] if dtype is None else [copied(fill_value, dtype, like)]
    full = ops.broadcast_to(fill, integers("shape", plain(shape)))
    return full._like(full.with_layout(None), choice("order", order, ("c", "f")), is_array=True)


def _scalar_type(dtype: np.dtype[Any]) -> Callable[..., Any]:
    def convert(sketch: WorkloadSketch, value: Any, /) -> Any:
        x = _array(sketch, value, dtype, copy=None)
        return x if x.ndim else x[()]

    return convert


def copy_of_constant(array: Array) -> Array:
    """Returns an array that may be written. It is the step that puts a constant on the tape."""
    return array.copy("K")


def _constant(sketch: WorkloadSketch, array: Array) -> Variable:
    return Variable(sketch.constant(array), strides.strides_of(array))


# Each takes the sketch, and then the arguments of the function that is its key.
CONVERSIONS: dict[Any, Callable[..., Any]] = {
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: _in_order("C"),
    np.asfortranarray: _in_order("F"),
    np.full: _full,
    copy_of_constant: _constant,
    **{dtype.type: _scalar_type(dtype) for dtype in TYPES.values()},
}
