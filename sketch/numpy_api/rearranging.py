"""The same elements in other places."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.rounding import ceil_div
from sketch.numpy_api.table import Translation, axes_of, axis_of, new_array, tensors, translates
from sketch.ops.attributes import integer, integers, plain, refusal, several_axes
from sketch.ops.builder import broadcast_shapes
from sketch.tensor import Tensor

# A table of indices fuses with what follows, but past this length it would rival the data in size.
_LONGEST_TABLE = 2**16

translates(np.lib.stride_tricks.sliding_window_view)(ops.sliding_window_view)
translates(np.ravel)(lambda a, order="C": ops.reshape(a._contiguous(order), a.size, order))
translates(np.broadcast_to)(lambda array, shape, subok=False: ops.broadcast_to(array, shape))
translates(np.matrix_transpose)(lambda x: x.mT)
translates(np.fliplr)(lambda m: _flip(m, 1))
translates(np.flipud)(lambda m: _flip(m, 0))


@translates(np.reshape)
def _reshape(
    a: Tensor,
    shape: Any = None,
    order: str = "C",
    *,
    newshape: Any = None,
    copy: bool | None = None,
) -> Any:
    """`newshape` is what NumPy 2.0 calls `shape`."""
    shape = newshape if shape is None else shape
    if copy is None:
        return ops.reshape(a, shape, order)
    if not copy:
        raise refusal("copy", copy, "True or None; with None it is a view wherever NumPy's is")
    return ops.reshape(a._like(a, order), shape, order)


@translates(np.swapaxes)
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    first, second = axis_of(a, axis1), axis_of(a, axis2)
    return ops.transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@translates(np.moveaxis)
def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources = several_axes(plain(source), a.ndim, "source")
    places = several_axes(plain(destination), a.ndim, "destination")
    if len(sources) != len(places):
        raise ValidationError("numpy.moveaxis: source and destination must be equally long")
    moved = dict(zip(places, sources, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in sources)
    return ops.transpose(a, [moved[n] if n in moved else next(rest) for n in range(a.ndim)])


@translates(np.rollaxis)
def _rollaxis(a: Tensor, axis: int, start: int = 0) -> Any:
    axis, start = axis_of(a, axis), integer("start", plain(start), -a.ndim, a.ndim)
    start += a.ndim * (start < 0)
    return _moveaxis(a, axis, start - (axis < start))


@translates(np.flip)
def _flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if n in axes else 1) for n in range(m.ndim))]


@translates(np.rot90)
def _rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Any:
    if len(plane := several_axes(plain(axes), m.ndim, "axes")) != 2:
        raise refusal("axes", axes, "two axes")
    turns = integers("k", plain(k))[0] % 4
    flipped = _flip(m, [(), plane[1:], plane, plane[:1]][turns])
    return _swapaxes(flipped, *plane) if turns % 2 else flipped


def _at_least(keys: dict[int, Any]) -> Translation:
    """`keys` has the index that adds axes, for each rank that lacks some."""

    def translation(*arys: Any) -> Any:
        results = tuple(x[keys[x.ndim]] if x.ndim in keys else x for x in tensors(*arys))
        return results[0] if len(results) == 1 else results

    return translation


translates(np.atleast_1d)(_at_least({0: None}))
translates(np.atleast_2d)(_at_least({0: (None, None), 1: None}))
translates(np.atleast_3d)(_at_least({0: (None,) * 3, 1: (None, ..., None), 2: (..., None)}))


@translates(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = tensors(*args)
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else ops.broadcast_to(x, shape) for x in arrays)


@translates(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if isinstance(repeats, Tensor):
        raise refusal("repeats", repeats, "known while recording, since it decides the shape")
    a = a.ravel() if axis is None or not a.ndim else a
    axis = axis_of(a, axis or 0)
    counts, length = integers("repeats", plain(repeats)), a.shape[axis]
    if min(counts, default=0) < 0 or len(counts) not in (1, length):
        raise refusal("repeats", repeats, f"0 or more, once or for each of {length} elements")
    if len(counts) != 1 or length * counts[0] <= _LONGEST_TABLE:
        return ops.take(a, np.arange(length).repeat(counts), axis)
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    spread = ops.broadcast_to(ops.expand_dims(a, axis + 1), (*before, length, *counts, *after))
    return new_array(spread.reshape(*before, length * counts[0], *after))


@translates(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = integers("reps", plain(reps))
    rank = max(len(counts), A.ndim)
    pairs = list(zip(*(((1,) * rank + x)[len(x) :] for x in (counts, A.shape)), strict=True))
    single = A.reshape([each for _, length in pairs for each in (1, length)])
    spread = ops.broadcast_to(single, [each for pair in pairs for each in pair])
    return new_array(spread.reshape([math.prod(pair) for pair in pairs]))


@translates(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    """NumPy's repeats the elements, and has nothing to do with the op of this name."""
    shape = integers("new_shape", plain(new_shape))
    if min(shape, default=0) < 0:
        raise refusal("new_shape", new_shape, "lengths of 0 or more")
    if not a.size:
        return np.zeros_like(a, shape=shape, order="C")
    count = math.prod(shape)
    return _tile(a.ravel(), max(0, ceil_div(count, a.size)))[:count].reshape(shape)
