"""Products of vectors, matrices and tensors, and norms."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api.einsum import contracted, einsum
from sketch.numpy_api.table import as_array, as_float, ask_numpy, axes_of, tensors, translates
from sketch.ops.attributes import no_out, plain, refusal, several_axes


@translates(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = tensors(a, b)
    pair = plain(axes)
    if pair.__class__ is int:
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
def _outer(a: Any, b: Any, out: None = None) -> Any:
    no_out(out)
    a, b = tensors(a, b)
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


translates(np.vdot)(lambda a, b: ops.matmul(*(x.ravel() for x in tensors(a, b))))
translates("matvec")(lambda x1, x2: _summed_over("...ij,...j", x1, x2, -1))
translates("vecmat")(lambda x1, x2: _summed_over("...i,...ij", x1, x2, -2))


@translates(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False) -> Any:
    x1, x2 = (np.moveaxis(x, axis, -1) for x in tensors(x1, x2))
    product = _summed_over("...i,...i", x1, x2, -1)
    return ops.expand_dims(product, axis) if keepdims else product


def _summed_over(subscripts: str, x1: Any, x2: Any, axis: int) -> Any:
    """The last axis of `x1` against `axis` of `x2`. Unlike in einsum, those do not broadcast."""
    x1, x2 = tensors(x1, x2)
    if not x1.ndim or x2.ndim < -axis or x1.shape[-1] != x2.shape[axis]:
        raise ValidationError(
            f"shapes {x1.shape} and {x2.shape} must be equally long on the axes that are summed; "
            "use np.broadcast_to on the shorter"
        )
    return einsum(subscripts, x1, x2)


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
    dtype, axis = as_float(x).dtype, axes_of(x, axis)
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
    return sums.max(axes, None, keepdims, 0) if ord > 0 else sums.min(axes, None, keepdims)


def _centred(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """A variable in each row."""
    parts = tensors(m) if y is None else tensors(m, y)
    if any(part.ndim > 2 for part in parts):
        raise refusal("m.shape", parts[0].shape, "that of a vector or a matrix")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise UnsupportedCall(f"dtype={dtype} must be a float type; cast the result afterwards")
    first, *second = (np.atleast_2d(part) for part in parts)
    # Versions of NumPy differ on whether a matrix of one row is turned as well.
    turns_a_row = ask_numpy(np.cov, np.zeros((1, 2)), rowvar=False, ddof=0).ndim
    is_turned = not rowvar and parts[0].ndim == 2 and (len(first) != 1 or turns_a_row)
    first = first.T if is_turned else first
    second = [part if rowvar or len(part) == 1 else part.T for part in second if len(first)]
    rows = np.vstack([first, *second])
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
    if ddof is not None and ddof != int(ddof):
        raise refusal("ddof", ddof, "an integer")
    rows = _centred(m, y, rowvar, dtype)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    covariances = (rows @ rows.T / max(freedom, 0)).squeeze()
    return covariances if len(rows) else covariances.astype("float64")


@translates(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariances = _cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = ops.sqrt(ops.diagonal(covariances))
    return ops.clip(covariances / spreads[:, None] / spreads, -1, 1)
