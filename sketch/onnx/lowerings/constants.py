"""Ops whose results are known at compile time."""

from __future__ import annotations

import math

import numpy as np

from sketch.graph import Array
from sketch.onnx.table import Context, Ints, lowers, require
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
    return node.sketch.constant(given[0])


@lowers("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None, node: Context) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    require(fill.size == 1, f"value must have one element, and has {fill.size}")
    # Stored whole, it can be packed and folded like any other weights.
    if min(shape, default=0) > 0 and math.prod(shape) <= _STORED_ELEMENTS:
        check_shape(shape)
        return node.sketch.constant(np.broadcast_to(fill.reshape(()), shape))
    return node.filled(shape, fill.reshape(()))


@lowers("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None, node: Context) -> Tensor:
    return node.sketch.constant(np.array(x.shape[start:end], np.int64))


@lowers("Size")
def size_of(x: Tensor, *, node: Context) -> Tensor:
    return node.sketch.constant(np.array(x.size, np.int64))
