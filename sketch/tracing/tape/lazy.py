"""The tensors that a jit function holds in place of arrays and NumPy's scalars.

Each class is made from the NumPy class that it stands for, and has exactly its attributes. Whatever
is asked of a tensor goes to the tape, which records it or has NumPy do it.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy import ndarray

from sketch import ops, protocols
from sketch.errors import ValidationError
from sketch.ir.graph import DType, Shape
from sketch.ops.base import Op, Recordable
from sketch.ops.builder import Value
from sketch.recording import placeholder
from sketch.symbolic import Symbolic, pinned
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo
from sketch.tracing.interception.callees import is_foreign_class, is_foreign_frame
from sketch.tracing.tape.calls import BINARY_OPERATORS, SUBSCRIPT, Operation, member, target_of
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm

_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")
_UNARY = ("abs", "invert", "neg", "pos")
# These give Python a value of its own.
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "__bool__": bool, "__complex__": complex, "__contains__": operator.contains,
    "__float__": float, "__format__": format, "__hash__": hash, "__index__": operator.index,
    "__int__": int, "__round__": round,
}  # fmt: skip
# Through these, other code reaches the memory itself.
_EXPOSING = ("__array__", "__array_interface__", "__array_struct__", "__array_wrap__", "__buffer__",
             "__dlpack__", "__reduce__", "__reduce_ex__", "base", "ctypes", "data", "flags", "flat",
             "setflags")  # fmt: skip
_GIVING_ADDRESSES = ("__array_interface__", "ctypes")
_LEFT_OUT = ("__array_finalize__", "__class_getitem__", "__release_buffer__", "__setstate__")
_INTS = frozenset([int])
_NUMBERS = frozenset([bool, int, float, *(dtype.type for dtype in KERNEL_TYPES)])
_OTHERWISE_IN_TORCH = ("repeat", "sort", "std", "transpose", "var", "view", "max", "min")


class Lazy(Recordable):
    """A tensor of `jit`. `isinstance` takes it for a `Tensor`, and for what it stands for."""

    __slots__ = ("__weakref__", "_elements")
    # A WorkloadSketch asks this, to refuse a tensor that is not its own.
    _sketch = None
    # So that pandas leaves an operator to the tensor, which then gives it a real array.
    __pandas_priority__ = 1 << 20

    def __init__(self, elements: Elements) -> None:
        self._elements = elements

    @property
    def shape(self) -> Shape:
        elements = self._elements
        if elements.form.shape is None:
            elements.tape.ask(member("shape", False), self)
        shape = elements.form.shape
        assert shape is not None
        # The function must never get a symbolic length, whose type and hash are not an int's.
        return tuple(map(pinned, shape)) if Symbolic in map(type, shape) else shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._become(lambda array: _with_attribute(array.view(), "shape", shape))

    @property
    def dtype(self) -> DType:
        tape = self._elements.tape
        # Kernels keep values and not bytes, so only NumPy knows which arrays are swapped.
        if (tape.has_swapped_bytes or tape.step.has_swapped_bytes) and not tape.is_strict:
            return cast(DType, tape.ask(member("dtype", False), self))
        return self._elements.form.dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._become(lambda array: _with_attribute(array.view(), "dtype", dtype))

    @property
    def ndim(self) -> int:
        shape = self._elements.form.shape
        return self._elements.tape.apply(np.ndim, (self,)) if shape is None else len(shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self._elements.form.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def layout(self) -> str | None:
        return self._elements.form.layout

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self._elements.form.dtype, self.layout)

    @property
    def _value(self) -> Value:  # type: ignore[override]
        return placeholder(self.info)

    def with_layout(self, name: str | None) -> Any:
        """Names the axes, and moves nothing."""
        return self._record(ops.with_layout, (self, name), {})

    def to_layout(self, name: str) -> Any:
        """Reorders the axes."""
        return self._record(ops.to_layout, (self, name), {})

    def _record(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        return self._elements.tape.apply_op(op, inputs, attributes)

    def _settled(self) -> Any:
        tape = self._elements.tape
        if tape.is_strict and not tape.is_at_hand(self._elements):
            return self
        return tape.expose(self, "a function of ndimage")

    def _receive(self, name: str, result: Any, casting: Any) -> None:
        """Stores a filter's result, as its `output=` does."""
        self._elements.tape.apply(operator.setitem, (self, ..., result), None, self)

    def _become(self, remake: Callable[[Any], Any]) -> None:
        """Stands for another array from now on. Earlier views stay those of the present one."""
        tape = self._elements.tape
        array = remake(tape.expose(self, "changing an array's shape or type in place"))
        was_constant = self._elements.root.is_constant
        self._elements = Elements(tape, ValueForm(array.shape, array.dtype))
        self._elements.array, self._elements.is_constant = array, was_constant
        self._elements.is_pinned = array.dtype not in KERNEL_TYPES

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __copy__(self) -> Any:
        return self._elements.tape.apply(copy.copy, (self,))

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return str(self._elements.tape.text_of(repr, self))

    def __str__(self) -> str:
        return str(self._elements.tape.text_of(str, self))

    # NumPy asks these of scalars too, though its own have neither.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(has_own_say, (*inputs, *options.get("out", ())))):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        target = target_of(function, inputs, options)
        return self._elements.tape.apply(function, inputs, options, target)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if any(map(has_own_say, protocols.operands_in(arguments, options))):
            return NotImplemented
        target = target_of(function, arguments, options)
        return self._elements.tape.apply(function, arguments, options, target)


Tensor.register(Lazy)


class _Array(Lazy):
    """What arrays have and scalars lack."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __len__(self) -> int:
        shape = self.shape
        return shape[0] if shape else len(np.empty(()))

    def __iter__(self) -> Iterator[Any]:
        if not (shape := self.shape):
            return iter(np.empty(()))
        tape = self._elements.tape
        if len(shape) == 1 and tape.is_at_hand(self._elements):
            array: Iterable[Any] = tape.expose(self, "a loop over an array")
            return iter(array)
        # In a list, so that a loop that is left to NumPy can put the array in its place.
        return map(functools.partial(row_of, [self]), range(shape[0]))

    def __getitem__(self, key: Any) -> Any:
        elements = self._elements
        if not elements.stretch.is_open and _is_element_at_hand(elements, key):
            return elements.array[key]
        return elements.tape.operate(SUBSCRIPT, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self._elements
        is_number = type(value) in _NUMBERS and not elements.loan
        if is_number and not elements.tape.has_checks and _is_element_at_hand(elements, key):
            elements.array[key], elements.is_changed = value, True
        else:
            elements.tape.apply(operator.setitem, (self, key, value), None, self)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        def resized(array: Any) -> Any:
            array = array.copy("K")
            array.resize(*shape, refcheck=False)
            return array

        self._become(resized)


def row_of(holder: list[Any], index: int) -> Any:
    return holder[0][index]


def _is_element_at_hand(elements: Elements, key: Any) -> bool:
    """Whether the key picks one element of a root's array. A loop over elements takes this way."""
    tape, array = elements.tape, elements.array
    if type(array) is not ndarray or elements.stretch.is_open or elements.form.is_torch:
        return False
    if type(key) is int:
        is_element = array.ndim == 1
    else:
        is_element = (
            type(key) is tuple and len(key) == array.ndim and _INTS.issuperset(map(type, key))
        )
    return is_element and (tape.is_loose or elements.is_constant)


def _with_attribute(array: Any, name: str, value: Any) -> Any:
    setattr(array, name, value)
    return array


def has_own_say(operand: object) -> bool:
    """Whether it has no elements and handles NumPy's calls itself, as it can do with tensors."""
    kind = type(operand)
    if kind in USUAL_OPERANDS or kind is tuple or kind is list:
        return False
    has_protocol = getattr(kind, "__array_ufunc__", None) or hasattr(kind, "__array_function__")
    return bool(has_protocol) and not hasattr(kind, "__array__")


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    operation = Operation(function, False)

    def method(self: Lazy, other: Any) -> Any:
        if type(other) not in USUAL_OPERANDS:
            is_users = not hasattr(other, "__array__") and not is_foreign_class(type(other))
            if is_users and protocols.opts_out(other):
                return NotImplemented
            if has_own_say(other) and (ufunc := _UFUNCS.get(function)):
                return ufunc(self, other)
        return self._elements.tape.operate(operation, self, other)

    return method


def _operator(function: Callable[..., Any], is_reflected: bool) -> Callable[..., Any]:
    operation = Operation(function, is_reflected)
    return lambda self, other: self._elements.tape.operate(operation, self, other)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self._elements.tape.apply(function, (self,))


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Lazy, *others: Any) -> Any:
        if function is format and not others[0]:
            return self._elements.tape.text_of(format, self)
        return self._elements.tape.ask(function, self, *others)

    return method


def _method(name: str) -> Callable[..., Any]:
    function = member(name)

    def method(*arguments: Any, **keywords: Any) -> Any:
        elements = arguments[0]._elements
        if elements.form.is_torch and name in _OTHERWISE_IN_TORCH:
            _check_torch_method(elements, name, bool(arguments[1:] or keywords))
        target = target_of(function, arguments, keywords)
        return elements.tape.apply(function, arguments, keywords, target)

    method.__name__ = name
    return method


def _check_torch_method(elements: Elements, name: str, has_arguments: bool) -> None:
    if has_arguments or name not in ("max", "min"):
        elements.tape.fail(
            ValidationError(
                f"jit: the method {name} means one thing in torch and another in NumPy, and this "
                f"value comes from a torch tensor; write np.asarray(x).{name} for NumPy's"
            )
        )


def _exposing(name: str) -> Callable[[Lazy], Any]:
    def attribute(self: Lazy) -> Any:
        elements = self._elements
        array = elements.tape.expose(self, f"ndarray.{name}")
        if name in ("flags", "setflags"):
            array = elements.detach()
        elements.root.is_pinned |= name in _GIVING_ADDRESSES
        return getattr(array, name)

    return attribute


def _attribute(name: str, getter: Callable[[Any], Any]) -> property:
    def setter(self: Lazy, value: Any) -> None:
        setattr(self._elements.tape.expose(self, f"setting ndarray.{name}"), name, value)

    return property(getter, setter)


def _calling(getter: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: getter(self)(*arguments, **keywords)


_OPERATORS: dict[str, Any] = {
    "__divmod__": _binary(divmod),
    "__rdivmod__": _operator(divmod, True),
    "__getitem__": lambda self, key: self._elements.tape.apply(operator.getitem, (self, key)),
}
for _name in (*BINARY_OPERATORS, *_COMPARISONS):
    _OPERATORS[f"__{_name}__"] = _binary(getattr(operator, f"__{_name}__"))
for _name in BINARY_OPERATORS:
    _OPERATORS[f"__r{_name}__"] = _operator(getattr(operator, f"__{_name}__"), True)
    _OPERATORS[f"__i{_name}__"] = _operator(getattr(operator, f"__i{_name}__"), False)
_OPERATORS |= {f"__{name}__": _unary(getattr(operator, name)) for name in _UNARY}
_OPERATORS |= {name: _conversion(function) for name, function in _CONVERSIONS.items()}

_UFUNCS: dict[Any, Any] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.pow: np.power, operator.matmul: np.matmul, operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor, operator.lshift: np.left_shift,
    operator.rshift: np.right_shift, operator.eq: np.equal, operator.ne: np.not_equal,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, divmod: np.divmod,
}  # fmt: skip


def _disguise(kind: type) -> property:
    """`isinstance` looks at `__class__` where the type itself does not match."""

    def shown(self: Lazy) -> type:
        # Such code would keep what it takes for an array, or hand it to C. Else it converts it.
        return type(self) if is_foreign_frame(sys._getframe(1)) else kind

    return property(shown)


def _class_for(kind: type) -> type[Lazy]:
    base = _Array if kind is ndarray else Lazy
    members: dict[str, Any] = {
        "__slots__": (),
        "__class__": _disguise(kind),
        "__module__": __name__,
    }
    for name in dir(kind):
        found = getattr(kind, name)
        if name in _OPERATORS and found is not None and name not in vars(base):
            members[name] = _OPERATORS[name]
        elif name in _EXPOSING:
            getter = _exposing(name)
            members[name] = _calling(getter) if callable(found) else _attribute(name, getter)
        elif not hasattr(base, name) and name not in _LEFT_OUT:
            getter = _unary(member(name, False))
            members[name] = _method(name) if callable(found) else _attribute(name, getter)
    members["__array_priority__"] = (np.empty(0) if kind is ndarray else kind()).__array_priority__
    if kind is not ndarray:
        # Python would otherwise iterate a scalar through its `__getitem__`.
        members["__iter__"] = None
    return type("Tensor", (base,), members)


LazyArray = _class_for(ndarray)
_SCALAR_CLASSES = {dtype: _class_for(dtype.type) for dtype in KERNEL_TYPES}
LAZY = frozenset([LazyArray, *_SCALAR_CLASSES.values()])
USUAL_OPERANDS = LAZY | _NUMBERS | {ndarray}


def class_of(form: ValueForm) -> type[Lazy]:
    return _SCALAR_CLASSES[form.dtype] if form.is_scalar else LazyArray


def tensors_in(values: Any, found: list[Lazy]) -> list[Lazy]:
    """Adds to `found` the tensors among the values, and those in their tuples, lists and slices."""
    for each in values:
        kind = type(each)
        if kind in LAZY:
            found.append(each)
        elif kind is slice:
            if type(each.start) in LAZY or type(each.stop) in LAZY or type(each.step) in LAZY:
                tensors_in((each.start, each.stop, each.step), found)
        elif kind not in USUAL_OPERANDS and issubclass(kind, tuple | list) and may_hold(each):
            tensors_in(each, found)
    return found


def may_hold(items: Sequence[Any]) -> bool:
    """Whether a list is to be searched for tensors. A long one that ends in numbers or text is not.

    Searching a million numbers at each call would be slow, and a tensor that is missed still
    converts itself when it is asked for its elements.
    """
    return len(items) <= 64 or not {type(items[0]), type(items[-1])} <= {int, float, str}
