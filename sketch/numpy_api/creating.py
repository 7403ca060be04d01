"""Tensors that are made after others, and what NumPy asks about a tensor."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.filling import copied, packed
from sketch.numpy_api.table import Translation, count_along, new_array, one_of, tensors, translates
from sketch.ops.assignment import fitted
from sketch.ops.attributes import integers, plain, refusal
from sketch.protocols import as_mask, stored
from sketch.tensor import Tensor

translates(np.copy)(lambda a, order="K", subok=False: a._like(a, order, is_array=True))
translates(np.shape)(lambda a: a.shape)
translates(np.ndim)(lambda a: a.ndim)
translates(np.size)(lambda a, axis=None: count_along(a, axis))


@translates(np.astype)
def _astype(x: Tensor, dtype: Any, *, copy: bool = True, device: str | None = None) -> Tensor:
    _check_device(device)
    return x.astype(dtype, copy=copy)


def _check_device(device: object) -> None:
    if device is not None:
        one_of("device", device, ["cpu"])


@translates(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*(each.dtype if isinstance(each, Tensor) else each for each in operands))


@translates(np.copyto)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if np.ndim(src) > np.ndim(dst):
        src = np.reshape(src, fitted(np.shape(src), np.shape(dst)))
    if src.__class__ is int and isinstance(dst, Tensor) and dst.dtype.kind != "b":
        src = copied(src, dst.dtype, dst)
    stored("numpy.copyto", src, dst, casting, as_mask(where))


@translates(np.full_like)
def _full_like(
    a: Tensor,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    _check_device(device)
    fill = copied(fill_value, a.dtype if dtype is None else dtype, a)
    lengths = a.shape if shape is None else integers("shape", plain(shape))
    if fill.ndim > len(lengths):
        fill = fill.reshape(fitted(fill.shape, lengths))
    full = ops.broadcast_to(fill, lengths)
    return a._like(
        full.with_layout(a.layout if full.ndim == a.ndim else None), order, is_array=True
    )


def _filled_with(number: int) -> Translation:
    return lambda a, dtype=None, order="K", subok=True, shape=None, *, device=None: _full_like(
        a, np.int8(number), dtype, order, subok, shape, device=device
    )


translates(np.zeros_like, np.empty_like)(_filled_with(0))
translates(np.ones_like)(_filled_with(1))


@translates(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    if one_of("indexing", indexing, ("xy", "ij")) == "xy" and len(axes) > 1:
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
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim != 2:
        raise refusal("a.shape", a.shape, "that of a matrix; assign through a mask")
    if wrap and a.shape[0] > a.shape[1] + 1:
        raise refusal("wrap", wrap, "False for a tall matrix; assign through a mask")
    fill = packed(val, a.dtype, a).ravel()
    if fill.size:
        fill = fill if fill.size == 1 else fill.take(np.arange(a.shape[1]), mode="wrap")
        a[...] = ops.where(_above_diagonal(a, *a.shape) == 0, fill, a)
