"""Numbers that follow from an array's lengths, and note all that is done with them.

Ordinary planning code runs on these as it does on ints and floats. Their `Derivation` then holds
the arithmetic that led to each number, and a *guard* for each comparison that was made. Other
lengths that pass the guards would have taken the same way through the code, so their plan is the
same one with the arithmetic done again. runtime/binding.c does that.

Whatever needs the plain number, as `range`, NumPy and formatting do, *pins* it: the guard is that
it keeps its value. So code that knows nothing of this module stays right, and at worst serves one
shape only. The functions at the end of this module do such things without pinning.
"""

from __future__ import annotations

import builtins
import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

# A length or a stride up to this is taken for a count of channels, and always stays in the C.
FEW = 4
# An estimate serves for values that are up to so many times larger or smaller.
_ESTIMATE_RANGE = 4
# The registers of binding.c hold 128 bits.
_LARGEST = 2**126
UNGUARDED = "\N{ZERO WIDTH SPACE}"
_Number = TypeVar("_Number", int, float)


class BindingInstruction(NamedTuple):
    """One step of a derivation. Its result is in the register that has its position.

    `operation` is an `sk_operation` of binding.h, less its prefix. `a` and `b` are registers, but
    for a "length" `a` is its position, and for a "constant" its value.
    """

    operation: str
    is_real: bool
    a: Any
    b: int = 0


class Derivation:
    """The arithmetic and the guards of one run of some code, in order and each just once."""

    def __init__(self) -> None:
        self.instructions: list[BindingInstruction] = []
        self._results: dict[BindingInstruction, Symbolic] = {}
        # Until planning starts, text is only for messages and descriptions. Formatting a number
        # then pins nothing, and gives `UNGUARDED` and its register.
        self.is_planning = False
        # Whether any number but a count of up to `FEW` has been pinned.
        self.has_pinned = False
        # The registers that a guard holds to one value.
        self.fixed: set[int] = set()

    def lengths(self, values: Sequence[int]) -> list[int]:
        """Returns numbers that stand for the lengths of a call. Equal ones have to stay equal.

        A length of up to `FEW` is pinned, since plans and kernels are made for such counts.
        """
        firsts: dict[int, int] = {}
        for at, value in enumerate(values):
            length = self.note(BindingInstruction("length", False, at), value)
            if value in firsts:
                self.apply("equal", length, firsts[value], 0)
            firsts.setdefault(value, pinned(length) if value <= FEW else length)
        return [firsts[value] for value in values]

    def note(self, instruction: BindingInstruction, value: float) -> Any:
        """Returns the result of an instruction, which at this run's lengths is `value`."""
        if (result := self._results.get(instruction)) is None:
            if not instruction.is_real and abs(value) >= _LARGEST:
                raise OverflowError(f"{value} is too large to derive")
            result = self._results[instruction] = Symbolic(value, len(self.instructions), self)
            self.instructions.append(instruction)
        return result

    def register(self, number: Any, is_real: bool) -> int:
        """Returns the register that holds a plain or a symbolic number, as a real if `is_real`."""
        if type(number) is not Symbolic:
            value = float(number) if is_real else int(number)
            number = self.note(BindingInstruction("constant", is_real, value), value)
        elif number.derivation is not self:
            raise TypeError("these numbers are of different derivations")
        elif is_real and type(number.value) is not float:
            number = self.note(
                BindingInstruction("real", True, number.register), float(number.value)
            )
        return cast(int, number.register)

    def apply(self, operation: str, a: Any, b: Any, value: float) -> Any:
        """Returns the result of an operation on two numbers, which is real if either one is."""
        is_real = isinstance(a, float) or isinstance(b, float) or operation == "divide"
        registers = self.register(a, is_real), self.register(b, is_real)
        if operation == "equal" and type(b) is not Symbolic:
            self.fixed.add(registers[0])
        return self.note(
            BindingInstruction(operation, is_real, *registers), float(value) if is_real else value
        )

    @contextlib.contextmanager
    def unnoted(self) -> Iterator[None]:
        """Forgets what is noted meanwhile, for code that decides nothing about the plan."""
        count, fixed, has_pinned = len(self.instructions), set(self.fixed), self.has_pinned
        try:
            yield
        finally:
            for instruction in self.instructions[count:]:
                del self._results[instruction]
            del self.instructions[count:]
            self.fixed, self.has_pinned = fixed, has_pinned

    def close(self) -> list[BindingInstruction]:
        """Returns the instructions and lets go of them, as a cache may still hold some number."""
        instructions, self.instructions, self._results = self.instructions, [], {}
        return instructions


def _plain(number: Any) -> Any:
    """Returns a number's value in this run, with no guard."""
    return number.value if type(number) is Symbolic else number


def _for_numpy(operands: Sequence[Any]) -> list[Any]:
    """Returns operands for NumPy, which stay symbolic only beside an array of objects."""
    if any(type(each) is np.ndarray and each.dtype == object for each in operands):
        return [array_of([x], object, ()) if type(x) is Symbolic else x for x in operands]
    return list(map(pinned, operands))


def _arithmetic(name: str, function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: Symbolic, other: Any) -> Any:
        a, b = (other, self) if is_reflected else (self, other)
        if type(other) in (Symbolic, int, float, bool):
            return _combined(self.derivation, name, function, a, b)
        if isinstance(other, Sequence | np.generic | np.ndarray):
            return function(*_for_numpy((a, b)))
        return NotImplemented

    return method


def _combined(
    derivation: Derivation, name: str, function: Callable[[Any, Any], Any], a: Any, b: Any
) -> Any:
    value = function(_plain(a), _plain(b))
    if name in ("add", "multiply") and type(a) is not Symbolic:
        a, b = b, a
    if type(b) in (int, bool):
        if (name, b) in (("add", 0), ("subtract", 0), ("multiply", 1)):
            return a
        if type(value) is int and (name, b) in (("multiply", 0), ("remainder", 1)):
            return 0
        if type(value) is int and (name, b) == ("quotient", 1):
            return a
    if name == "pin" or (name in ("quotient", "remainder") and type(value) is float):
        return function(pinned(a), pinned(b))
    return derivation.apply(name, a, b, value)


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Symbolic, other: Any) -> Any:
        if type(other) not in (Symbolic, int, float, bool):
            is_numpys = isinstance(other, np.generic | np.ndarray)
            return function(*_for_numpy((self, other))) if is_numpys else NotImplemented
        if type(other) is Symbolic and other.derivation is not self.derivation:
            return NotImplemented
        holds = function(self.value, _plain(other))
        if other is not self:
            guard, is_swapped = _GUARDS[function][holds]
            a, b = (other, self) if is_swapped else (self, other)
            self.derivation.apply(guard, a, b, 0)
        return holds

    return method


# For each comparison, the guard if it is false and if it is true, and whether the operands swap.
_GUARDS = {
    operator.lt: (("at_most", True), ("less", False)),
    operator.le: (("less", True), ("at_most", False)),
    operator.gt: (("at_most", False), ("less", True)),
    operator.ge: (("less", False), ("at_most", True)),
    operator.eq: (("unequal", False), ("equal", False)),
    operator.ne: (("equal", False), ("unequal", False)),
}
GUARDS = frozenset(guard for pair in _GUARDS.values() for guard, _ in pair)


class Symbolic:
    """An int or a float that follows from some lengths. `isinstance` takes it for a plain one.

    It is no subclass of those, since C code would then read its value and leave no guard.
    """

    __slots__ = ("derivation", "register", "value")

    def __init__(self, value: Any, register: int, derivation: Derivation) -> None:
        self.value, self.register, self.derivation = value, register, derivation

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_for_numpy(operands), **options)

    def __getattr__(self, name: str) -> Any:
        # Asking for what no number has must not pin it.
        getattr(self.value, name)
        return getattr(pinned(self), name)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(pinned(self), dtype)

    def __hash__(self) -> int:
        """All of a derivation's numbers collide, so that a dict compares them and leaves guards."""
        return id(self.derivation)

    __add__, __radd__ = (_arithmetic("add", operator.add, x) for x in (False, True))
    __sub__, __rsub__ = (_arithmetic("subtract", operator.sub, x) for x in (False, True))
    __mul__, __rmul__ = (_arithmetic("multiply", operator.mul, x) for x in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic("divide", operator.truediv, x) for x in (False, True))
    __mod__, __rmod__ = (_arithmetic("remainder", operator.mod, x) for x in (False, True))
    __floordiv__ = _arithmetic("quotient", operator.floordiv)
    __rfloordiv__ = _arithmetic("quotient", operator.floordiv, True)
    __pow__, __rpow__ = (_arithmetic("pin", operator.pow, x) for x in (False, True))
    __and__, __rand__ = (_arithmetic("pin", operator.and_, x) for x in (False, True))
    __or__, __ror__ = (_arithmetic("pin", operator.or_, x) for x in (False, True))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, _GUARDS)

    def _unary(self, operation: str, value: int) -> Any:
        return self.derivation.note(BindingInstruction(operation, False, self.register), value)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return max(self, -self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __lshift__(self, bits: Any) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << bits)

    def __rlshift__(self, number: Any) -> Any:
        return number * self._unary("power_of_two", 1 << self.value)

    def bit_length(self) -> Any:
        return self._unary("bit_length", self.value.bit_length())

    def __floor__(self) -> Any:
        return self if type(self.value) is int else self._unary("floor", math.floor(self.value))

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return math.floor(self) if self >= 0 else math.ceil(self)

    def __round__(self) -> Any:
        return self if type(self.value) is int else self._unary("round", round(self.value))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __int__(self) -> int:
        return int(pinned(math.trunc(self)))

    def __float__(self) -> float:
        return float(pinned(self))

    def __format__(self, style: str) -> str:
        if self.derivation.is_planning:
            return format(pinned(self), style)
        return f"{UNGUARDED}{self.register}"

    def __repr__(self) -> str:
        return format(self)


def is_symbolic(number: object) -> bool:
    return type(number) is Symbolic


def pinned(number: Any) -> Any:
    """Returns the plain number, and guards that it stays the same."""
    if type(number) is not Symbolic:
        return number
    number.derivation.apply("equal", number, number.value, 0)
    number.derivation.has_pinned |= abs(number.value) > FEW
    return number.value


def array_of(numbers: Sequence[Any], dtype: Any, shape: Sequence[int] = (-1,)) -> Any:
    """Returns some numbers as an array of `dtype`, or as one of objects if any is symbolic."""
    dtype = object if Symbolic in map(type, numbers) else dtype
    return np.fromiter(numbers, dtype, len(numbers)).reshape(shape)


def as_float(number: Any) -> float:
    """Returns `float(number)`, but keeps a symbolic number so."""
    return cast(float, number * 1.0) if type(number) is Symbolic else float(number)


def plain_if_fixed(number: _Number) -> _Number:
    """Returns the plain number if a guard holds it to that already, and else the number itself."""
    symbolic: Any = number
    is_fixed = type(symbolic) is Symbolic and symbolic.register in symbolic.derivation.fixed
    return cast(_Number, symbolic.value) if is_fixed else number


def estimate(number: _Number) -> _Number:
    """Returns a plain number that is near this one, for a choice that only affects speed.

    The choice must change no bit, and must be valid whatever the true number is.
    """
    symbolic: Any = number
    if type(symbolic) is not Symbolic:
        return number
    size, slack = abs(symbolic.value), _ESTIMATE_RANGE
    symbolic.derivation.apply("at_most", abs(symbolic), (size + 1) * slack, 0)
    symbolic.derivation.apply("at_most", size, (abs(symbolic) + 1) * slack, 0)
    return cast(_Number, symbolic.value)


def _extreme(builtin: Any) -> Any:
    def extreme(*values: Any, **options: Any) -> Any:
        """Does as the built-in function, but leaves no guard on which number it picks."""
        numbers = values if len(values) > 1 else tuple(values[0])
        if Symbolic not in map(type, numbers) or "key" in options:
            return builtin(numbers, **options)
        result = numbers[0]
        for number in numbers[1:]:
            value = builtin(_plain(result), _plain(number))
            source = next((x for x in (result, number) if type(x) is Symbolic), None)
            if source is None:
                result = value
            elif number is not result:
                result = source.derivation.apply(builtin.__name__, result, number, value)
        return result

    return extreme


if TYPE_CHECKING:
    from builtins import max as max
    from builtins import min as min
else:
    min, max = _extreme(builtins.min), _extreme(builtins.max)


class _SymbolicRange:
    """A range with symbolic ends. Its `len` and iterating over it pin its count."""

    __slots__ = ("count", "start", "step", "stop")

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.count = max(0, (stop - start + step - (1 if step > 0 else -1)) // step)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return range

    def __len__(self) -> int:
        return operator.index(self.count)

    def __bool__(self) -> bool:
        return self.count > 0

    def __iter__(self) -> Iterator[int]:
        return (self[at] for at in range(self.count))

    def __contains__(self, number: int) -> bool:
        at, rest = divmod(number - self.start, self.step)
        return not rest and 0 <= at < self.count

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            kept = sliced(self.count, at)
            start, stop = (self.start + end * self.step for end in (kept.start, kept.stop))
            return range_of(start, stop, self.step * kept.step)
        if not -self.count <= at < self.count:
            raise IndexError("range object index out of range")
        return self.start + (at + self.count if at < 0 else at) * self.step

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range) or self.count != count_of(other):
            return False
        is_short = self.count <= 1
        return not self or (self.start == other.start and (is_short or self.step == other.step))

    def __hash__(self) -> int:
        return hash(_SymbolicRange)

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}{f', {self.step}' * (self.step != 1)})"


def range_of(*bounds: Any) -> range:
    """Returns `range(*bounds)`, of which any may be symbolic."""
    if Symbolic not in map(type, bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return cast(range, _SymbolicRange(start, stop, step))


def count_of(numbers: Sequence[int]) -> int:
    """Returns `len(numbers)`, which for a `range_of` may be symbolic."""
    ranged: Any = numbers
    return ranged.count if type(ranged) is _SymbolicRange else len(numbers)


def sliced(length: int, part: slice) -> range:
    """Returns `range(length)[part]`. The length and the slice's ends may be symbolic."""
    if Symbolic not in (type(length), type(part.start), type(part.stop)):
        return range(length)[part]
    step = 1 if part.step is None else operator.index(part.step)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def place(end: int | None, default: int) -> int:
        if end is None:
            return default
        return max(end + length, low) if end < 0 else min(end, high)

    first, last = (low, high) if step > 0 else (high, low)
    return range_of(place(part.start, first), place(part.stop, last), step)
