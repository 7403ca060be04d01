"""Ops whose results are known at compile time."""

import math
from collections.abc import Sequence

import numpy as np

from sketch import ops
from sketch.ir.graph import Array, DType
from sketch.onnx.table import Context, Ints, lowers, require
from sketch.ops.attributes import MAX_INDICES
from sketch.ops.builder import FLOAT32, Value, scalar
from sketch.recording import adopted
from sketch.symbolic import is_symbolic
from sketch.tensor import Tensor
from sketch.tensor_info import check_shape

_STORED_ELEMENTS = 2**22


@lowers("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    node: Context,
) -> Tensor:
    given = [] if value is None else [value]
    given += [np.array(each, "float32") for each in (value_float, value_floats) if each is not None]
    given += [np.array(each, "int64") for each in (value_int, value_ints) if each is not None]
    require(len(given) == 1, f"it must have one value, and has {len(given)}")
    return node.held(given[0])


@lowers("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None, node: Context) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    require(fill.size == 1, f"value must have one element, and has {fill.size}")
    # Stored whole, it can be packed and folded like any other weights.
    if min(shape, default=0) > 0 and math.prod(shape) <= _STORED_ELEMENTS:
        check_shape(shape)
        return node.sketch.constant(np.broadcast_to(fill.reshape(()), shape))
    return node.filled(shape, fill.reshape(()))


@lowers("Range")
def number_range(
    start: Array, limit: Array, delta: Array, *, stash_type: DType = FLOAT32, node: Context
) -> Tensor:
    dtype = start.dtype
    for name, value in (("start", start), ("limit", limit), ("delta", delta)):
        require(value.size == 1, f"{name} must be a scalar, not of shape {value.shape}")
        require(np.isfinite(value).all(), f"{name} is {value.item()}, but must be finite")
    first, end, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta must not be 0")
    with np.errstate(over="ignore"):
        if dtype.kind == "f":
            require(stash_type.kind == "f", f"stash_type must be a float type, not {stash_type}")
            # Worked out any wider, 0 to 7 by 0.7 would get an eleventh number: the limit itself.
            real = (stash_type if dtype == np.float16 else dtype).type
            count = float(np.ceil((real(end) - real(first)) / real(step)))
        else:
            count = -((first - end) // step)
    require(
        count <= MAX_INDICES,
        f"{first} to {end} by {step} is past the limit of 2**24 numbers; make them an input",
    )
    return node.sketch.constant((first + np.arange(int(max(count, 0))) * step).astype(dtype))


@lowers("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None, node: Context) -> Tensor:
    return _lengths(x.shape[start:end], node)


@lowers("Size")
def size_of(x: Tensor, *, node: Context) -> Tensor:
    return (
        _lengths([x.size], node).reshape(())
        if is_symbolic(x.size)
        else node.sketch.constant(np.array(x.size, np.int64))
    )


def _lengths(lengths: Sequence[int], node: Context) -> Tensor:
    """Returns a constant list. If some lengths are symbolic, `KnownValues` follows them."""
    if not any(map(is_symbolic, lengths)):
        return node.sketch.constant(np.array(lengths, np.int64))
    numbers = (Value(scalar(length, np.dtype("int64"))) for length in lengths)
    return ops.concatenate([adopted(node.sketch, each).reshape(1) for each in numbers])


@lowers("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: DType | None = None, node: Context) -> Tensor:
    require(x.ndim == 2, f"shape {x.shape} must have two axes")
    rows, columns = (node.counting(length, axis, 2) for axis, length in enumerate(x.shape))
    return ops.equal(columns - rows, k).astype(x.dtype if dtype is None else dtype)
