"""Products of vectors, matrices and tensors, and norms."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.numpy_api.einsum import contracted, einsum
from sketch.numpy_api.table import as_array, as_float, axes_of, tensors, translates
from sketch.ops.attributes import no_out, plain, refusal, several_axes


@translates(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = tensors(a, b)
    pair = plain(axes)
    if type(pair) is int:
        pair = list(range(-pair, 0)), list(range(pair))
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise refusal("axes", axes, "a count, or the axes of each of the two")
    of_a, of_b = (several_axes(each, x.ndim, "axes") for each, x in zip(pair, (a, b), strict=True))
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValidationError(
            f"axes {of_a} of shape {a.shape} and {of_b} of {b.shape} must have equal lengths"
        )
    labels = [of_a[of_b.index(axis)] if axis in of_b else a.ndim + axis for axis in range(b.ndim)]
    return contracted((a, range(a.ndim)), (b, labels), ())[0]


@translates(np.dot)
def _dot(a: Any, b: Any, out: None = None) -> Any:
    no_out(out)
    a, b = (as_array(x) if isinstance(x, list | tuple) else x for x in (a, b))
    if np.ndim(a) and np.ndim(b) in (1, 2):
        return ops.matmul(a, b)
    return np.tensordot(a, b, (-1, -2) if np.ndim(a) and np.ndim(b) else 0)


@translates(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = tensors(a, b)
    return _tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@translates(np.outer)
def _outer(a: Any, b: Any) -> Any:
    a, b = tensors(a, b)
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


translates(np.vdot)(lambda a, b: ops.matmul(*(x.ravel() for x in tensors(a, b))))
translates(np.vecdot, np.linalg.vecdot)(lambda x1, x2: einsum("...i,...i", x1, x2))
translates("matvec")(lambda x1, x2: einsum("...ij,...j", x1, x2))
translates("vecmat")(lambda x1, x2: einsum("...i,...ij", x1, x2))


@translates(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = tensors(a, b)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*(((1,) * rank + x.shape)[x.ndim :] for x in (a, b)), strict=True))
    left = a.reshape([each for length, _ in pairs for each in (length, 1)])
    right = b.reshape([each for _, length in pairs for each in (1, length)])
    return (left * right).reshape([math.prod(pair) for pair in pairs])


@translates(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = (np.moveaxis(x, each, 0) for x, each in zip(tensors(a, b), (axisa, axisb), strict=True))
    if (len(u), len(v)) != (3, 3):
        raise ValidationError(f"the vectors have {len(u)} and {len(v)} elements; pad each to 3")
    return np.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axisc)


@translates(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return ops.sum(ops.diagonal(a, offset, axis1, axis2), -1, dtype)


@translates(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise refusal("ord", ord, "a number, for vectors")
    dtype = as_float(x).dtype
    size = abs(x.astype(np.promote_types(dtype, "float32")))
    if ord in (math.inf, -math.inf):
        norm = size.max(axis, None, keepdims, 0) if ord > 0 else size.min(axis, None, keepdims)
    elif ord == 0:
        norm = ops.sum(size != 0, axis, size.dtype, keepdims=keepdims)
    else:
        power = 2.0 if ord is None else float(ord)
        norm = ops.sum(size**power, axis, keepdims=keepdims) ** (1 / power)
    return norm.astype(dtype)


@translates(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(x, axis)
    if len(axes) == 1 or (len(axes) == 2 and ord in ("fro", "f", None)) or (axis is ord is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord if len(axes) == 1 else 2)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise ValidationError(
            f"ord={ord!r} over {len(axes)} axes is not supported; a matrix has the norms 'fro', "
            "±1 and ±inf here, and np.linalg.vector_norm takes any axes as one vector"
        )
    sums = ops.sum(abs(as_float(x)), axes[abs(ord) != 1], keepdims=True)
    return (ops.max if ord > 0 else ops.min)(sums, axes, keepdims=keepdims)


def _centred(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """A variable in each row."""
    parts = tensors(m) if y is None else tensors(m, y)
    if any(part.ndim > 2 for part in parts):
        raise refusal("m.shape", parts[0].shape, "that of a vector or a matrix")
    rows = np.vstack([part if rowvar or part.ndim < 2 else part.T for part in parts])
    rows = rows.astype("float64" if dtype is None else dtype)
    return rows - rows.mean(1, keepdims=True)


@translates(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = _centred(m, y, rowvar, dtype)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return (rows @ rows.T / max(freedom, 0)).squeeze()


@translates(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariances = _cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = ops.sqrt(ops.diagonal(covariances))
    return ops.clip(covariances / spreads[:, None] / spreads, -1, 1)
