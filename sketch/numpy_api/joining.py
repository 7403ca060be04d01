"""Joining tensors, and cutting them up."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api.table import Translation, along, axis_of, tensors, translates
from sketch.ops.attributes import integer, integers, no_out, plain
from sketch.tensor import Tensor


@translates(np.concatenate)
def _concatenate(
    arrays: Any,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    no_out(out)
    arrays = list(arrays)
    if dtype is not None or casting != "same_kind":
        arrays = tensors(*arrays)
        dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else dtype
        if not all(np.can_cast(x.dtype, dtype, casting) for x in arrays):
            raise UnsupportedCall(f"casting={casting!r} rules out dtype={dtype}; use .astype")
        arrays = [x.astype(dtype) for x in arrays]
    # Only a list can hide tensors from the op.
    is_nested = any(isinstance(x, list | tuple) for x in arrays)
    return ops.concatenate(tensors(*arrays) if is_nested else arrays, axis)


@translates(np.stack)
def _stack(
    arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = [np.expand_dims(each, axis) for each in arrays]
    return _concatenate(pieces, axis, out, dtype=dtype, casting=casting)


def _stacking(shaped: Callable[[Any], Any], axis: int) -> Translation:
    def translation(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        pieces = list(map(shaped, tensors(*tup)))
        return _concatenate(pieces, min(axis, pieces[0].ndim - 1), dtype=dtype, casting=casting)

    return translation


translates(np.hstack)(_stacking(np.atleast_1d, 1))
translates(np.vstack)(_stacking(np.atleast_2d, 0))
translates(np.dstack)(_stacking(np.atleast_3d, 2))
translates(np.column_stack)(_stacking(lambda x: x if x.ndim > 1 else x.reshape(x.size, 1), 1))
translates(np.append)(lambda arr, values, axis=None: ops.concatenate(tensors(arr, values), axis))


@translates(np.array_split)
def _array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis, cuts = axis_of(ary, axis), plain(indices_or_sections)
    if not isinstance(cuts, Sequence):
        each, more = divmod(ary.shape[axis], integer("sections", cuts, 1))
        cuts = [each * index + min(index, more) for index in range(1, cuts)]
    bounds = itertools.pairwise([None, *integers("indices", cuts), None])
    return [along(ary, axis, slice(*pair)) for pair in bounds]


@translates(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    length, sections = ary.shape[axis_of(ary, axis)], plain(indices_or_sections)
    if not isinstance(sections, Sequence) and length % integer("sections", sections, 1):
        raise ValidationError(
            f"length {length} does not divide into {sections} equal sections; "
            "use np.array_split, or pass the indices to cut at"
        )
    return _array_split(ary, sections, axis)


translates(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
translates("unstack")(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@translates(np.vsplit)
def _vsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ValidationError(f"shape {ary.shape} must have two axes or more; use np.split")
    return _split(ary, indices_or_sections, 0)


@translates(np.hsplit)
def _hsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, int(ary.ndim > 1))


@translates(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis_of(arr, axis))
    return ops.take(
        arr,
        np.delete(np.arange(arr.shape[axis]), np.asarray(obj) if isinstance(obj, Tensor) else obj),
        axis,
    )
