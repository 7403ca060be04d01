"""Tensors of a sketch that can be changed as NumPy's arrays can, for the tape's steps.

A variable holds a tensor of the sketch, and a write makes it hold another, so the graph stays
pure. A view remembers the op that made it. It is written by undoing that op on its parent, and
read by applying the op again if the memory that they share has been written since.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch import loops, ops, protocols
from sketch.errors import UnsupportedCall, ValidationError
from sketch.ir.graph import Shape, Transpose
from sketch.ir.view import View, inverse
from sketch.numpy_api.filling import assigned
from sketch.numpy_api.scattering import scattered
from sketch.ops.application import Application
from sketch.ops.attributes import choice, plain
from sketch.ops.base import OPS, Op
from sketch.ops.builder import Value
from sketch.ops.indexing import items_of
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo
from sketch.tracing import strides
from sketch.tracing.memory import Memory
from sketch.tracing.selections import Selection, is_masked
from sketch.tracing.strides import Strides

_VIEW_OPS = frozenset(
    ["slice", "transpose", "reshape", "squeeze", "expand_dims", "broadcast_to", "with_layout",
     "to_layout", "sliding_window_view", "diagonal", "view"]
)  # fmt: skip
_READ_ONLY_OPS = ("broadcast_to", "sliding_window_view", "diagonal", "gather")


def _in_place(symbol: str, name: str) -> Callable[[Variable, Any], Any]:
    def operator(self: Variable, other: Any) -> Any:
        result = getattr(self, name)(other)
        if self._is_scalar or not isinstance(result, Tensor):
            return result
        problem = self._objection(result.info, "same_kind")
        if problem or result.shape != self.shape:
            problem = problem or f"shape {result.shape} is not the target's {self.shape}"
            fits = np.can_cast(result.dtype, self.dtype, "same_kind")
            raise (ValidationError if fits else UnsupportedCall)(
                f"{symbol}=: the result cannot be stored, because {problem}; "
                f"write x = x {symbol} y to give the name a new tensor"
            )
        self._write(result)
        return self

    return operator


class _RunTimePart(NamedTuple):
    """What makes a view whose place is known only at run time."""

    starts: list[Any]
    shape: Shape


class Variable(Tensor):
    __slots__ = ("_held", "_indices", "_is_order_unsure", "_is_read_only", "_is_scalar", "_made_by",
                 "_memory", "_parent", "_strides", "_writes_seen")  # fmt: skip

    def __init__(self, held: Tensor, laid_out: Strides = None):
        """A new array with the elements that `held` has now."""
        self._sketch = held._sketch
        self._held = value_of(held)
        self._strides = laid_out
        self._memory, self._writes_seen = Memory(), 0
        self._parent: Variable | None = None
        self._made_by: Application | _RunTimePart | None = None
        # Of a view that computed indices pick, as they were then.
        self._indices: list[Any] = []
        # NumPy's scalars are immutable, unlike its 0-d arrays.
        self._is_scalar = self._is_read_only = False
        # Whether NumPy's strides may be others than `_strides`.
        self._is_order_unsure = False

    @property
    def _value(self) -> Value:  # type: ignore[override]
        return self._current()._value

    @property
    def _index(self) -> int:  # type: ignore[override]
        return self._current()._index

    def _current(self) -> Tensor:
        self._memory.check_known()
        stale, variable = [], self
        while variable._writes_seen != self._memory.writes and variable._parent is not None:
            stale.append(variable)
            variable = variable._parent
        for view in reversed(stale):
            assert view._made_by is not None
            if isinstance(made_by := view._made_by, _RunTimePart):
                view._held = loops.read_part(variable._held, made_by.starts, made_by.shape)
            else:
                inputs = [variable._held, *view._indices]
                view._held = self._sketch._record(OPS[made_by.name], inputs, made_by.attributes)
            view._writes_seen, variable = self._memory.writes, view
        return self._held

    def _record(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Tensor:
        result = Variable(self._sketch._record(op, inputs, attributes))
        applied = self._sketch._steps[result._held._index]
        assert isinstance(applied, Application)
        given = list(protocols.operands_in(inputs[: op.operand_count], {}))
        given += [each for each in attributes.values() if isinstance(each, Variable | np.ndarray)]
        result._is_order_unsure = _is_order_unsure(applied, given)
        # Indices that are all scalars pick a view, as Python's integers do.
        is_row = applied.name == "gather" and all(getattr(x, "_is_scalar", 0) for x in given[1:])
        if is_row and applied.result.shape:
            result._indices = list(map(value_of, given[1:]))
        if (applied.name in _VIEW_OPS or result._indices) and self._share_with(
            result, applied, inputs
        ):
            return result
        arrays = [each for each in given if each is not None]
        result._is_scalar = not applied.result.shape and _gives_scalar(applied, self)
        if applied.name in _VIEW_OPS or any(map(_strides_of, arrays)):
            shapes = [each.shape for each in applied.operands if each is not None]
            pairs = list(zip(map(_strides_of, arrays), shapes, strict=False))
            result._strides = strides.of_result(applied, pairs)
        result._is_order_unsure &= strides.has_several_orders(result.shape)
        return result

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        result = Tensor.__array_function__(self, function, types, arguments, options)
        given = list(protocols.operands_in(arguments, options))
        is_unsure = strides.is_unsure(function.__name__, any(map(_has_other_order, given)))
        for each in protocols.operands_in([result], {}):
            if isinstance(each, Variable) and not any(each is x for x in given):
                each._is_order_unsure |= is_unsure and strides.has_several_orders(each.shape)
        return result

    def _share_with(self, view: Variable, applied: Application, inputs: Sequence[Any]) -> bool:
        """Makes the result of a rearranging op a view of this array, where NumPy's would be."""
        if applied.name == "slice":
            items = items_of(inputs[1])
            if any(isinstance(item, list | tuple | range | np.ndarray) for item in items):
                return False
            if not applied.result.shape and _gives_scalar(applied, self):
                return False
        # Bytes that are seen as bool or float16 would not all come back as they were.
        is_lossy = (
            applied.name == "view" and view.dtype in (bool, np.float16) and view.dtype != self.dtype
        )
        view._is_read_only = applied.name in _READ_ONLY_OPS or is_lossy
        if self._is_scalar:
            return False
        if self._is_order_unsure and strides.regroups(applied):
            view._memory = Memory(twin=self._memory)
            return True
        laid_out = strides.of_view(applied, self._strides or View.dense(self.shape))
        if laid_out is None:
            return False
        view._strides = None if strides.is_contiguous(laid_out, view.shape, "c") else laid_out
        view._parent, view._made_by = self, applied
        view._memory, view._writes_seen = self._memory, self._memory.writes
        view._is_read_only |= self._is_read_only
        return True

    def _box(self, starts: Sequence[Any], shape: Shape) -> Variable:
        """Returns the view of that shape from `starts` on, which may be tensors."""
        box = _RunTimePart([value_of(each) for each in starts], shape)
        view = Variable(loops.read_part(self._current(), box.starts, shape))
        laid_out = self._strides or View.dense(self.shape)
        for axis, length in enumerate(shape):
            laid_out = laid_out.select(axis, range(length))
        view._strides = None if strides.is_contiguous(laid_out, shape, "c") else laid_out
        view._parent, view._made_by = self, box
        view._memory, view._writes_seen = self._memory, self._memory.writes
        view._is_read_only, view._is_order_unsure = self._is_read_only, self._is_order_unsure
        return view

    def _alike(self, held: Tensor) -> Variable:
        """Returns a new array that lies as this one does, and holds a tensor of any sketch."""
        other = Variable(held, self._strides)
        other._is_scalar, other._is_order_unsure = self._is_scalar, self._is_order_unsure
        return other

    def _write(self, value: Tensor) -> None:
        """Replaces every element. `value` has this shape."""
        value, own = value_of(value), self._current()
        if value.dtype != own.dtype:
            value = value.astype(own.dtype)
        updates = [(self, _with_layout(value, own.layout or value.layout))]
        while (view := updates[-1][0])._parent is not None:
            assert view._made_by is not None
            parent = _undone(view._made_by, view._parent._current(), updates[-1][1])
            updates.append((view._parent, parent))
        self._memory.count_write()
        for variable, tensor in updates:
            variable._held, variable._writes_seen = tensor, self._memory.writes

    def _objection(self, value: TensorInfo, casting: Any) -> str | None:
        """Why NumPy would not store a ufunc's result here."""
        if self._is_scalar:
            return "the target is a scalar, which cannot change"
        if self._is_read_only:
            return "the target is a read-only view, such as broadcast_to or a computed index gives"
        if not np.can_cast(value.dtype, self.dtype, casting):
            return f"{value.dtype} cannot be stored in {self.dtype} under casting={casting!r}"
        lengths = zip(value.shape[::-1], self.shape[::-1], strict=False)
        if value.ndim > self.ndim or any(length not in (1, own) for length, own in lengths):
            return f"shape {value.shape} does not fit the target's {self.shape}"
        return None

    def _receive(self, name: str, result: Any, casting: Any, where: Any = True) -> None:
        if type(result) in (int, float):
            result = np.asarray(result, np.result_type(result, self.dtype))
        value = value_of(result) if isinstance(result, Tensor) else self._sketch.constant(result)
        if problem := self._objection(value.info, casting):
            raise ValidationError(
                f"{name}: out= cannot take the result, because {problem}; "
                "use the result itself, or assign it with target[...] = result"
            )
        if where is not True:
            value = value_of(ops.where(where, value.astype(self.dtype), self))
        self._write(value if value.shape == self.shape else ops.broadcast_to(value, self.shape))

    def __getitem__(self, key: Any) -> Any:
        return Selection.of(self, key) if is_masked(key) else Tensor.__getitem__(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if problem := self._objection(self.info, "no"):
            raise ValidationError(f"assign: {problem}; assign to np.copy(target)")
        if is_masked(key) or isinstance(value, Selection):
            return Selection.assign(self, key, value)
        if ops.has_computed_indices(items_of(key)):
            return self._write(scattered(self, key, assigned(self, key, value)))
        # `x[key] += 1` has written through the view already, and now assigns that view.
        made_by = value._made_by if type(value) is Variable and value._parent is self else None
        sliced = made_by if type(made_by) is Application and made_by.name == "slice" else None
        if sliced and sliced.attributes["key"] == plain(key):
            return None
        return self._write(ops.assign(self, assigned(self, key, value), key))

    __iadd__, __isub__ = _in_place("+", "__add__"), _in_place("-", "__sub__")
    __imul__, __itruediv__ = _in_place("*", "__mul__"), _in_place("/", "__truediv__")
    __ifloordiv__, __imod__ = _in_place("//", "__floordiv__"), _in_place("%", "__mod__")
    __ipow__, __imatmul__ = _in_place("**", "__pow__"), _in_place("@", "__matmul__")
    __iand__, __ior__ = _in_place("&", "__and__"), _in_place("|", "__or__")
    __ilshift__, __irshift__ = _in_place("<<", "__lshift__"), _in_place(">>", "__rshift__")
    __ixor__ = _in_place("^", "__xor__")

    def _like(self, value: Tensor, order: str, *, is_array: bool = False) -> Variable:
        laid_out = strides.of_copy(self._strides, self.shape, value.shape, order)
        copy = Variable(value, laid_out)
        copy._is_scalar = self._is_scalar and not is_array
        copy._is_order_unsure = self._is_order_unsure and order.lower() in "ak"
        return copy

    def _contiguous(self, order: str) -> Tensor:
        order = choice("order", order, ("c", "f"))
        if self._is_order_unsure:
            twin = self._like(self, order)
            twin._memory = Memory(twin=self._memory)
            return twin
        is_contiguous = strides.is_contiguous(self._strides, self.shape, order)
        return self if is_contiguous else self._like(self, order)

    def __copy__(self) -> Variable:
        return self._like(self, "K")

    def __deepcopy__(self, memo: object) -> Variable:
        return self._like(self, "K")


def value_of(tensor: Tensor) -> Tensor:
    """What it holds now, as a tensor that never changes."""
    return tensor._current() if isinstance(tensor, Variable) else tensor


def _with_layout(tensor: Tensor, layout: str | None) -> Tensor:
    return tensor if tensor.layout == layout else ops.with_layout(tensor, layout)


def _undone(made_by: Application | _RunTimePart, parent: Tensor, view: Tensor) -> Tensor:
    """The parent whose view has the elements of `view`."""
    if isinstance(made_by, _RunTimePart):
        return loops.write_part(parent, view, made_by.starts)
    if made_by.name == "slice":
        return ops.assign(parent, view, **made_by.attributes)
    if made_by.name == "view":
        return _with_layout(ops.view(view, parent.dtype), parent.layout)
    for node in strides.index_maps(made_by):
        if isinstance(node.primitive, Transpose):
            view = ops.transpose(view, inverse(node.primitive.permutation))
        else:
            view = ops.reshape(view, node.operands[0].shape)
    return _with_layout(view, parent.layout)


def _gives_scalar(applied: Application, first: Variable) -> bool:
    """Whether NumPy's result, which has no axes, is a scalar and not an array."""
    if applied.name in ("slice", "gather"):
        return Ellipsis not in items_of(applied.attributes["key"])
    if applied.name == "Cast" or applied.name in _VIEW_OPS:
        return first._is_scalar and applied.name != "broadcast_to"
    return applied.name not in ("where", "pad")


def _strides_of(operand: object) -> Strides:
    return operand._strides if isinstance(operand, Variable) else strides.strides_of(operand)


def _has_other_order(operand: object) -> bool:
    is_unsure = isinstance(operand, Variable) and operand._is_order_unsure
    return is_unsure or bool(_strides_of(operand))


def _is_order_unsure(applied: Application, operands: Sequence[Any]) -> bool:
    is_inherited = any(isinstance(each, Variable) and each._is_order_unsure for each in operands)
    has_other_order = any(map(_strides_of, operands))
    if applied.name == "gather" and strides.picks_first(applied):
        return is_inherited or has_other_order
    return is_inherited or strides.is_unsure(applied.name, has_other_order)
