"""Tensors that are made after others, and what NumPy asks about a tensor."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.table import Translation, new_array, tensors, translates
from sketch.ops.attributes import choice, refusal
from sketch.protocols import stored
from sketch.tensor import Tensor

translates(np.astype)(lambda x, dtype, copy=True: x.astype(dtype, copy=copy))
translates(np.copy)(lambda a, order="K": a._like(a, order, is_array=True))
translates(np.shape)(lambda a: a.shape)
translates(np.ndim)(lambda a: a.ndim)
translates(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@translates(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*(each.dtype if isinstance(each, Tensor) else each for each in operands))


@translates(np.copyto)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    stored("numpy.copyto", src, dst, casting, where)


@translates(np.full_like)
def _full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tensor:
    fill = fill_value if isinstance(fill_value, Tensor) else a._sketch.constant(fill_value)
    fill = fill.astype(a.dtype if dtype is None else dtype)
    full = ops.broadcast_to(fill, a.shape if shape is None else shape)
    return a._like(
        full.with_layout(a.layout if full.ndim == a.ndim else None), order, is_array=True
    )


def _filled_with(number: int) -> Translation:
    return lambda a, dtype=None, order="K", *, shape=None: _full_like(
        a, number, dtype, order, shape=shape
    )


translates(np.zeros_like, np.empty_like)(_filled_with(0))
translates(np.ones_like)(_filled_with(1))


@translates(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    if choice("indexing", indexing, ("xy", "ij")) == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    lines = zip(tensors(*xi), axes, strict=True)
    grids = [x.reshape([-1 if each == axis else 1 for each in range(len(xi))]) for x, axis in lines]
    grids = grids if sparse else list(np.broadcast_arrays(*grids))
    return tuple(map(new_array, grids) if copy else grids)


def _above_diagonal(m: Any, rows: int, columns: int) -> Any:
    """By how much each element's column is past its row."""
    _, row, column = tensors(m, *(np.arange(length, dtype="int32") for length in (rows, columns)))
    return column - row[:, None]


@translates(np.triu)
def _triu(m: Any, k: Any = 0) -> Any:
    is_kept = _above_diagonal(m, *(m.shape * 2)[-2:]) >= k
    return ops.where(is_kept, m, m.dtype.type(0))


@translates(np.tril)
def _tril(m: Any, k: Any = 0) -> Any:
    is_kept = _above_diagonal(m, *(m.shape * 2)[-2:]) <= k
    return ops.where(is_kept, m, m.dtype.type(0))


@translates(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise refusal("v.shape", v.shape, "that of a vector or a matrix; use np.diagonal")
    if v.ndim == 2:
        return ops.diagonal(v, k)
    line = ops.pad(v, (max(k, 0), max(-k, 0)))
    return ops.where(_above_diagonal(v, len(line), len(line)) == k, line, v.dtype.type(0))


@translates(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise refusal("a.shape", a.shape, "that of a matrix; assign through a mask")
    fill = tensors(a, val)[1].ravel()
    fill = fill if fill.size == 1 else fill.take(np.arange(a.shape[1]), mode="wrap")
    a[...] = ops.where(_above_diagonal(a, *a.shape) == 0, fill.astype(a.dtype), a)
