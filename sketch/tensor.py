"""Tensors: values recorded in a sketch, which behave like NumPy's arrays."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, cast

import numpy as np

from sketch import ops, protocols
from sketch.errors import UnsupportedAttribute, UnsupportedCall, ValidationError
from sketch.ir.graph import DType, Shape
from sketch.ops.application import Application
from sketch.ops.base import Op, Recordable
from sketch.ops.builder import Value
from sketch.ops.looping import Body
from sketch.spellings import way_out
from sketch.tensor_info import TensorInfo, parse_dtype

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Operator = Callable[["Tensor", Any], "Tensor"]


class SketchLike(Protocol):
    """A WorkloadSketch, as its tensors and its description see it."""

    # One step for each tensor: an op, or the value of an input or a constant.
    _steps: list[Application | Value]
    _label: str

    def input(self, shape: Shape, dtype: DTypeLike, layout: str | None, name: str) -> Tensor: ...
    def constant(self, array: ArrayLike) -> Tensor: ...
    def output(self, tensor: Tensor, name: str) -> None: ...
    def _as_body(self) -> Body: ...
    def _record(
        self, op: object, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Tensor: ...


def _method(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """A method that calls `function`, or what that does on tensors if it is one of NumPy's."""
    name = function.__name__

    def method(*arguments: Any, **options: Any) -> Any:
        return protocols.call(f"Tensor.{name}", function, arguments, options)

    method.__name__ = name
    is_numpys = function is vars(np).get(name)
    method.__doc__ = f"Returns `numpy.{name}(self, ...)`." if is_numpys else function.__doc__
    return method


def _operator(op: Callable[..., Any], ufunc: np.ufunc, reflected: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if protocols.opts_out(other):
            return NotImplemented
        return (ufunc if protocols.overrides_ufuncs(other) else op)(*operands)

    return method


def _operators(op: Callable[..., Any], ufunc: np.ufunc) -> tuple[Operator, Operator]:
    """An operator and its reflected form."""
    return _operator(op, ufunc), _operator(op, ufunc, reflected=True)


def _power(base: Any, exponent: Any) -> Any:
    # NumPy's operator squares a mask into int8, where its function gives int64.
    if exponent.__class__ is int and exponent == 2 and base.dtype == bool:
        return ops.square(base)
    return ops.power(base, exponent)


def _equality(op: Callable[..., Any], ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    compare = _operator(op, ufunc)
    return lambda self, other: (
        NotImplemented if isinstance(other, str | None) else compare(self, other)
    )


def _refusal(use: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(self: Tensor, *arguments: Any) -> NoReturn:
        raise UnsupportedCall(f"{use} is not supported on a Tensor; {instead}")

    return refuse


class Tensor(Recordable, metaclass=abc.ABCMeta):
    """Stands for an array in a sketch. It has a shape, a type and a layout, but no elements.

    Get one from `WorkloadSketch.input`. Operators, indexing, these methods and NumPy's functions
    record ops on it. The arrays inside a `jit` function count as instances too, and only those can
    be changed in place or be given as `out=`.
    """

    __slots__ = ("__weakref__", "_index", "_sketch", "_value")

    def __init__(self, sketch: SketchLike, index: int) -> None:
        step = sketch._steps[index]
        self._sketch = sketch
        self._index = index
        self._value = step if isinstance(step, Value) else step.result

    @property
    def info(self) -> TensorInfo:
        """The shape, type and layout together, as a `TensorInfo`."""
        return self._value.info

    @property
    def shape(self) -> Shape:
        """The lengths of the axes."""
        return self._value.shape

    @shape.setter
    def shape(self, shape: Shape) -> NoReturn:
        raise UnsupportedAttribute("a Tensor's shape cannot be set; write t = t.reshape(shape)")

    @property
    def dtype(self) -> DType:
        """The NumPy type of the elements."""
        return self._value.dtype

    @property
    def layout(self) -> str | None:
        """The names of the axes, such as "NHWC", or None."""
        return self._value.layout

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._value.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._value.node.size

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of all the elements, in bytes."""
        return self._value.node.nbytes

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return ops.transpose(self)

    @property
    def real(self) -> Tensor:
        """The tensor itself, since there are no complex types."""
        return self

    @property
    def imag(self) -> Tensor:
        """Zeros of the same shape and type, since there are no complex types."""
        return self._like(
            ops.broadcast_to(self._sketch.constant(self.dtype.type(0)), self.shape), "A"
        )

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return self.swapaxes(-1, -2)

    @_method
    def astype(
        self,
        dtype: DTypeLike,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Tensor:
        """Returns the tensor cast to `dtype`. A float outside an integer type's range wraps."""
        if casting == "same_value":
            raise UnsupportedCall("astype: casting='same_value' is not supported; leave it out")
        if casting != "unsafe" and not np.can_cast(self.dtype, parse_dtype(dtype), casting):
            raise UnsupportedCall(
                f"astype: casting={casting!r} rules out {self.dtype} to {dtype}; leave it out"
            )
        if not copy and self.dtype == parse_dtype(dtype):
            return self if order in ("K", "A") else self._contiguous(order)
        converted = ops.Cast(dtype, saturate=False)(self)
        return converted if order == "K" else self._like(converted, order)

    @_method
    def with_layout(self, name: str | None) -> Tensor:
        """Returns the tensor with its axes named by the layout `name`. No element moves."""
        return ops.with_layout(self, name)

    @_method
    def to_layout(self, name: str) -> Tensor:
        """Returns the tensor with its axes reordered from its own layout into `name`."""
        return ops.to_layout(self, name)

    @_method
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """Returns the same elements in a new shape, with no layout. One length may be -1."""
        lengths = shape[0] if len(shape) == 1 else shape
        reshaped: Tensor = protocols.TRANSLATIONS[np.reshape](self, lengths, order, copy=copy)
        return reshaped

    @_method
    def transpose(self, *axes: Any) -> Tensor:
        """Returns the tensor with its axes permuted, or reversed if none are given."""
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @_method
    def copy(self, order: str = "C") -> Tensor:
        """Returns a copy, which later changes to this tensor do not reach."""
        return self._like(self, order)

    @_method
    def flatten(self, order: str = "C") -> Tensor:
        """Returns a copy with one axis."""
        return ops.reshape(self._like(self, order), self.size, order)

    @_method
    def fill(self, value: Any) -> None:
        """Sets every element to `value`, in place. It works only under `jit`."""
        if np.ndim(value):
            raise ValidationError("fill: the value must be one number; write x[...] = values")
        self[...] = value

    @_method
    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        """Stores the values at these row-major places, in place. It works only under `jit`."""
        np.put(cast(Any, self), indices, values, cast(Any, mode))

    @_method
    def view(self, dtype: DTypeLike | None = None) -> Tensor:
        """Returns the same bytes as `dtype`. Another width changes the last axis's length."""
        return self[...] if dtype is None else ops.view(self, dtype)

    @_method
    def sort(self, axis: int = -1, kind: Any = None, order: None = None, **options: Any) -> None:
        """Sorts along `axis`, in place. It works only under `jit`; in a sketch, use `np.sort`."""
        self[...] = np.sort(self, operator.index(axis), kind, order, **options)

    @_method
    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Tensor:
        """Returns the elements limited to the range from `min` to `max`. Either may be None."""
        return cast(Tensor, np.clip(self, min, max, out))

    sum = _method(np.sum)
    prod = _method(np.prod)
    mean = _method(np.mean)
    max = _method(np.max)
    min = _method(np.min)
    argmax = _method(ops.argmax)
    argmin = _method(ops.argmin)
    argsort = _method(np.argsort)
    cumsum = _method(ops.cumsum)
    cumprod = _method(ops.cumprod)
    take = _method(ops.take)
    choose = _method(np.choose)
    searchsorted = _method(np.searchsorted)
    repeat = _method(np.repeat)
    diagonal = _method(ops.diagonal)
    trace = _method(np.trace)
    conj = conjugate = _method(np.real)
    conj.__doc__ = "Returns the same values, since there are no complex types."
    squeeze = _method(ops.squeeze)
    all = _method(np.all)
    any = _method(np.any)
    var = _method(np.var)
    std = _method(np.std)
    dot = _method(np.dot)
    round = _method(np.round)
    swapaxes = _method(np.swapaxes)
    ravel = _method(np.ravel)

    __add__, __radd__ = _operators(ops.add, np.add)
    __sub__, __rsub__ = _operators(ops.subtract, np.subtract)
    __mul__, __rmul__ = _operators(ops.multiply, np.multiply)
    __truediv__, __rtruediv__ = _operators(ops.divide, np.divide)
    __floordiv__, __rfloordiv__ = _operators(ops.floor_divide, np.floor_divide)
    __mod__, __rmod__ = _operators(ops.remainder, np.remainder)
    __divmod__, __rdivmod__ = _operators(_method(np.divmod), np.divmod)
    __pow__, __rpow__ = _operators(_power, np.power)
    __matmul__, __rmatmul__ = _operators(ops.matmul, np.matmul)
    __and__, __rand__ = _operators(ops.bitwise_and, np.bitwise_and)
    __or__, __ror__ = _operators(ops.bitwise_or, np.bitwise_or)
    __xor__, __rxor__ = _operators(ops.bitwise_xor, np.bitwise_xor)
    __lshift__, __rlshift__ = _operators(ops.left_shift, np.left_shift)
    __rshift__, __rrshift__ = _operators(ops.right_shift, np.right_shift)
    __lt__, __gt__ = _operator(ops.less, np.less), _operator(ops.greater, np.greater)
    __le__ = _operator(ops.less_equal, np.less_equal)
    __ge__ = _operator(ops.greater_equal, np.greater_equal)
    __eq__ = _equality(ops.equal, np.equal)
    __ne__ = _equality(ops.not_equal, np.not_equal)
    __neg__, __pos__ = _method(ops.negative), _method(ops.positive)
    __abs__, __invert__ = _method(ops.abs), _method(ops.invert)
    __round__ = _refusal("round()", "use np.round")
    __delitem__ = _refusal("del", "join the rest with np.concatenate")

    def __getitem__(self, key: Any) -> Tensor:
        items = ops.items_of(key)
        if not ops.has_computed_indices(items):
            return ops.getitem(self, key)
        marked, indices = ops.split_key(items, self.shape)
        picked: Tensor = ops.gather([self, *indices], marked)
        return picked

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

    def __contains__(self, value: object) -> NoReturn:
        raise ValidationError(
            "a Tensor has no truth value while it is being recorded, so `in` cannot answer; "
            "use (tensor == value).any()"
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ValidationError(
            "a Tensor cannot be assigned to in a WorkloadSketch; use jit, "
            "or build a new one with where, pad or concatenate"
        )

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValidationError(
            "a Tensor has no elements while it is being recorded, so it cannot become an array "
            "or a number, index an array, or be stored in one; leave out np.asarray(t), write "
            "np.stack([t, u]) for np.array([t, u]), t.astype(np.float32) for np.float32(t) and "
            "sketch.take(table, t) for table[t] or np.take(table, t), "
            "assign into np.zeros_like(t) rather than np.zeros(shape), import sketch.ndimage in "
            "place of scipy.ndimage, and give other libraries the workload's result"
        )

    __float__ = __int__ = __complex__ = __trunc__ = __array__
    __index__ = _refusal("use as a Python integer", "pass the number as an int, not as an array")

    def __format__(self, specification: str) -> str:
        return self.__array__() if specification else str(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(f"'Tensor' object has no attribute {name!r}")
            methods = {each: f"Tensor.{each}" for each in dir(Tensor) if each[0] != "_"}
            raise UnsupportedAttribute(f"Tensor.{name} is not supported; {way_out(name, methods)}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return protocols.after_others(
            filter(protocols.overrides_ufuncs, (*inputs, *options.get("out", ()))),
            lambda other: other.__array_ufunc__(ufunc, method, *inputs, **options),
            lambda: protocols.call_ufunc(ufunc, method, inputs, options),
        )

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return protocols.after_others(
            filter(protocols.overrides_functions, protocols.operands_in(arguments, options)),
            lambda other: other.__array_function__(function, types, arguments, options),
            lambda: protocols.call_function(function, arguments, options),
        )

    def __repr__(self) -> str:
        return f"<Tensor {self.info}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._sketch, self._index)

    def _record(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Tensor:
        # A tensor of `jit` has no sketch yet, and knows how to meet one that has.
        for each in protocols.operands_in(inputs, attributes):
            if isinstance(each, Recordable) and getattr(each, "_sketch", self) is None:
                return cast(Tensor, each._record(op, inputs, attributes))
        return self._sketch._record(op, inputs, attributes)

    # A tensor of a WorkloadSketch is a value. One of `jit` has memory, and overrides these.

    def _like(self, value: Tensor, order: str, *, is_array: bool = False) -> Tensor:
        """`value` in memory of its own. Orders "K" and "A" follow this tensor's."""
        return value

    def _contiguous(self, order: str) -> Tensor:
        return self

    def _receive(self, name: str, result: Any, casting: Any, where: Any = True) -> None:
        """Stores `result` as `out=` does."""
        raise ValidationError(
            f"{name}: out= is not supported on a Tensor of a WorkloadSketch; use the result, or jit"
        )
