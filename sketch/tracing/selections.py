"""`x[mask]` in a sketch, where its length is unknown. It can be reduced, or go into `y[mask]`.

A selection keeps all the elements, with the mask's axes in place of the unknown one. Elementwise
ops work on those, and an assignment or a reduction starts with a `where`. Nothing traps, so the
rest do no harm.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sketch import ops
from sketch.errors import UnsupportedAttribute, ValidationError
from sketch.ir.graph import Constant, DType, Node
from sketch.numpy_api import masked
from sketch.ops.indexing import items_of, picks_lie_apart
from sketch.tensor import Tensor
from sketch.tensor_info import brief
from sketch.tracing.outlines import same_elements

UNKNOWN_LENGTH = (
    "x[mask] has a length that depends on the data, so it can only go through elementwise ops, "
    "into a reduction such as sum, mean or max, or back into y[mask] with the same mask; "
    "otherwise use np.where(mask, x, 0)"
)


def _is_mask(item: object) -> bool:
    return isinstance(item, Tensor | np.ndarray) and item.dtype == bool


def is_masked(key: object) -> bool:
    """Whether `key` needs a selection. A constant mask of one axis is just a list of indices."""
    items = items_of(key)
    return any(_is_mask(item) and (isinstance(item, Tensor) or item.ndim != 1) for item in items)


def _reduction(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **options: self._reduced(function, *arguments, **options)


class Selection(NDArrayOperatorsMixin):
    def __init__(
        self, elements: Tensor, mask: Tensor, trailing: int, picked: tuple[int, ...] = ()
    ) -> None:
        # `trailing` axes follow the mask's. Lists have indexed the `picked` axes of the selection,
        # which decides how NumPy lays it out.
        self.elements, self.mask, self.trailing, self.picked = elements, mask, trailing, picked

    @staticmethod
    def of(array: Tensor, key: Any) -> Selection:
        view, mask, trailing = _split(array, key)
        return Selection(view._like(view, "C", is_array=True), mask, trailing)

    @staticmethod
    def assign(array: Tensor, key: Any, value: Any) -> None:
        if not is_masked(key):
            raise ValidationError(UNKNOWN_LENGTH)
        target = Selection(*_split(array, key))
        view = target.elements
        spread = ops.assign(view, target._aligned(value), ...)
        mask = ops.reshape(target.mask, target.mask.shape + (1,) * target.trailing)
        view[...] = ops.where(mask, spread, view)

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def ndim(self) -> int:
        return self.elements.ndim - self.mask.ndim + 1

    def __getitem__(self, key: Any) -> Selection:
        """Reorders one of the known axes by a list of indices, as in `x[mask][:, [2, 1, 0]]`."""
        *before, indices = items_of(key) or (None,)
        unknown = self.ndim - self.trailing - 1
        is_list = isinstance(indices, list | np.ndarray) and np.ndim(indices) == 1
        is_plain = all(type(each) is slice and each == slice(None) for each in before)
        if not (is_list and is_plain) or len(before) == unknown or len(before) >= self.ndim:
            raise ValidationError(UNKNOWN_LENGTH)
        axis = len(before) + (self.mask.ndim - 1 if len(before) > unknown else 0)
        taken = self.elements[(*[slice(None)] * axis, indices)]
        elements = taken._like(taken, "C", is_array=True)
        return Selection(elements, self.mask, self.trailing, (*self.picked, len(before)))

    def astype(self, dtype: Any) -> Selection:
        return Selection(self.elements.astype(dtype), self.mask, self.trailing)

    def copy(self) -> Selection:
        return self.astype(self.dtype)

    def clip(self, *bounds: Any, **options: Any) -> Any:
        return self._apply(np.clip, (self, *bounds), options)

    def _reduced(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        first = self.ndim - self.trailing - 1
        return masked.reduced(function, self.elements, self.mask, first, arguments, options)

    sum, prod, mean, var, std = map(_reduction, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, any, all = map(_reduction, (np.max, np.min, np.any, np.all))

    def _aligned(self, operand: Any) -> Any:
        """`operand` on the axes of the elements. It must not vary along the unknown axis."""
        if isinstance(operand, Selection):
            if operand.trailing != self.trailing or not _is_same(operand.mask, self.mask):
                raise ValidationError(UNKNOWN_LENGTH)
            return operand.elements
        shape = np.shape(operand)
        if (at := len(shape) - self.trailing - 1) < 0:
            return operand
        if shape[at] != 1:
            raise ValidationError(
                f"a value of shape {shape} cannot be paired with x[mask], whose length depends on "
                "the data; use a number, a value that broadcasts, or y[mask] with the same mask"
            )
        return np.reshape(operand, (*shape[:at], *(1,) * self.mask.ndim, *shape[at + 1 :]))

    def _apply(
        self, function: Callable[..., Any], inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        options = dict(options)
        outs = options.pop("out", None)
        out = outs[0] if isinstance(outs, tuple) else outs
        if out is not None and not isinstance(out, Selection):
            raise ValidationError(UNKNOWN_LENGTH)
        options = {name: self._aligned(value) for name, value in options.items()}
        options |= {} if out is None else {"out": self._aligned(out)}
        if function is np.power:
            # An exponent that is not selected must not fail the call for being negative.
            mask = ops.reshape(self.mask, self.mask.shape + (1,) * self.trailing)
            options["where"] = mask & options["where"] if "where" in options else mask
        result = function(*map(self._aligned, inputs), **options)
        return Selection(result, self.mask, self.trailing) if out is None else out

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1:
            raise ValidationError(f"numpy.{ufunc.__name__}: {UNKNOWN_LENGTH}")
        return self._apply(ufunc, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if function is np.ndim:
            return self.ndim
        if function is np.result_type:
            return function(*(x.elements if isinstance(x, Selection) else x for x in arguments))
        if function in masked.REDUCTIONS and arguments and arguments[0] is self:
            return self._reduced(function, *arguments[1:], **options)
        if function not in (np.where, np.clip, np.round):
            raise ValidationError(f"numpy.{function.__name__}: {UNKNOWN_LENGTH}")
        return self._apply(function, arguments, options)

    def __len__(self, *arguments: Any) -> NoReturn:
        raise ValidationError(UNKNOWN_LENGTH)

    __bool__ = __iter__ = __setitem__ = __float__ = __int__ = __len__

    def __getattr__(self, name: str) -> NoReturn:
        raise UnsupportedAttribute(f"x[mask].{name}: {UNKNOWN_LENGTH}")

    def __repr__(self) -> str:
        return "x[mask], whose length depends on the data"


def _split(array: Tensor, key: Any) -> tuple[Tensor, Tensor, int]:
    """The view that the rest of `key` picks, the mask, and how many axes follow the mask's."""
    items = items_of(key)
    arrays = [n for n, item in enumerate(items) if isinstance(item, Tensor) or np.ndim(item)]
    if len(arrays) != 1:
        raise ValidationError(
            f"index {brief(key)} may hold only ints and slices beside its mask; "
            "combine masks with & and |"
        )
    given, before, after = items[arrays[0]], items[: arrays[0]], items[arrays[0] + 1 :]
    mask = given.copy() if isinstance(given, Tensor) else array._sketch.constant(given)
    has_ellipsis = [any(item is Ellipsis for item in part) for part in (before, after)]
    view = array[(*before, *[slice(None)] * mask.ndim, *after, *[...][any(has_ellipsis) :])]

    def axes_left(part: Sequence[Any]) -> int:
        return sum(item is None or isinstance(item, slice) for item in part)

    first = view.ndim - axes_left(after) - mask.ndim if has_ellipsis[0] else axes_left(before)
    axes = range(first, first + mask.ndim)
    if (lengths := view.shape[axes.start : axes.stop]) != mask.shape:
        raise ValidationError(
            f"a mask of shape {mask.shape} cannot index axes of lengths {lengths}; "
            "they must be equal, so use np.broadcast_to on the mask"
        )
    if picks_lie_apart(items):
        view, axes = np.moveaxis(view, axes, range(mask.ndim)), range(mask.ndim)  # type: ignore
    return view, mask, view.ndim - axes.stop


def _is_same(mask: Tensor, other: Tensor) -> bool:
    """`x[x < 0] = -x[x < 0]` computes its mask twice."""
    waiting, seen = [(mask._value.node, other._value.node)], set[tuple[Node, Node]]()
    while waiting:
        one, two = pair = waiting.pop()
        if one is two or pair in seen:
            continue
        seen.add(pair)
        if (one.shape, one.dtype, len(one.operands)) != (two.shape, two.dtype, len(two.operands)):
            return False
        if isinstance(one.primitive, Constant) and isinstance(two.primitive, Constant):
            if not same_elements(one.primitive.value, two.primitive.value):
                return False
        elif one.primitive != two.primitive:
            return False
        waiting += zip(one.operands, two.operands, strict=True)
    return True
