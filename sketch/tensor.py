"""Tensors: values recorded in a sketch, which behave like NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sketch import numpy_api, ops
from sketch.errors import ValidationError
from sketch.graph import DType, Shape
from sketch.ops.base import Op, Recordable
from sketch.ops.builder import Value
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from sketch.recording import WorkloadSketch


def _method(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *arguments: Any, **attributes: Any) -> Tensor:
        return op(self, *arguments, **attributes)

    method.__doc__ = op.__doc__
    return method


def _operators(op: Callable[..., Any]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """An operator and its reflected form."""
    return _method(op), lambda self, other: op(other, self)


class Tensor(Recordable):
    """A value in a WorkloadSketch. It has a shape, a type and a layout, but no elements yet."""

    __slots__ = ("__weakref__", "_index", "_sketch", "_value")

    def __init__(self, sketch: WorkloadSketch, index: int, value: Value) -> None:
        self._sketch = sketch
        self._index = index
        self._value = value

    @property
    def info(self) -> TensorInfo:
        return self._value.info

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def layout(self) -> str | None:
        return self._value.layout

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.node.size

    @property
    def T(self) -> Tensor:
        return ops.transpose(self)

    @property
    def mT(self) -> Tensor:
        return numpy_api.swapaxes(self, -1, -2)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """`Cast(dtype)`. A tensor never changes, so `copy` makes no difference."""
        return ops.Cast(dtype)(self)

    def with_layout(self, name: str | None) -> Tensor:
        """Names the axes, and moves nothing."""
        return ops.with_layout(self, name)

    def to_layout(self, name: str) -> Tensor:
        """Reorders the axes."""
        return ops.to_layout(self, name)

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Tensor:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self) -> Tensor:
        return self

    sum = _method(ops.sum)
    mean = _method(ops.mean)
    max = _method(ops.max)
    min = _method(ops.min)
    clip = _method(ops.clip)
    take = _method(ops.take)
    squeeze = _method(ops.squeeze)
    all = _method(numpy_api.all)
    any = _method(numpy_api.any)
    var = _method(numpy_api.var)
    std = _method(numpy_api.std)
    dot = _method(numpy_api.dot)
    round = _method(numpy_api.round)
    swapaxes = _method(numpy_api.swapaxes)
    ravel = flatten = _method(numpy_api.ravel)

    __add__, __radd__ = _operators(ops.add)
    __sub__, __rsub__ = _operators(ops.subtract)
    __mul__, __rmul__ = _operators(ops.multiply)
    __truediv__, __rtruediv__ = _operators(ops.divide)
    __floordiv__, __rfloordiv__ = _operators(ops.floor_divide)
    __mod__, __rmod__ = _operators(ops.remainder)
    __divmod__, __rdivmod__ = _operators(numpy_api.divmod)
    __matmul__, __rmatmul__ = _operators(ops.matmul)
    __and__, __rand__ = _operators(ops.bitwise_and)
    __or__, __ror__ = _operators(ops.bitwise_or)
    __xor__, __rxor__ = _operators(ops.bitwise_xor)
    __lshift__, __rlshift__ = _operators(ops.left_shift)
    __rshift__, __rrshift__ = _operators(ops.right_shift)
    __lt__, __gt__ = _method(ops.less), _method(ops.greater)
    __le__, __ge__ = _method(ops.less_equal), _method(ops.greater_equal)
    __neg__, __pos__ = _method(ops.negative), _method(ops.positive)
    __abs__, __invert__ = _method(ops.abs), _method(ops.invert)
    __getitem__ = _method(ops.getitem)

    def __pow__(self, exponent: Any) -> Tensor:
        # NumPy's operator squares a mask into int8, where its function gives int64.
        if self.dtype == bool and type(exponent) is int and exponent == 2:
            return ops.square(self)
        return ops.power(self, exponent)

    def __rpow__(self, base: Any) -> Tensor:
        return ops.power(base, self)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, str | None) else ops.equal(self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, str | None) else ops.not_equal(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d Tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise ValidationError(
            "a Tensor has no truth value while it is being recorded; "
            "choose with where(condition, a, b), and combine masks with &, | and ~"
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ValidationError(
            "a Tensor cannot be assigned to; build a new one with where, pad or concatenate"
        )

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValidationError(
            "a Tensor has no elements while it is being recorded, so it cannot become an array "
            "or a number; make it an output, then compile and run the sketch"
        )

    __float__ = __int__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_api.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return numpy_api.call_function(function, arguments, options)

    def __repr__(self) -> str:
        return f"<Tensor {self.info}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from sketch.pickling import restore_tensor

        return restore_tensor, (self._sketch, self._index)

    def _record(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Tensor:
        return self._sketch._record(op, inputs, attributes)
