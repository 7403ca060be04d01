"""Tests that captured values are as they were, compiled into one Python function.

Every call of a jit function runs them, and this is several times quicker than a loop over a list.
"""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sketch.targets.budget import Footprint, footprint_of_arrays

_COMPARED_BY_VALUE = frozenset(
    [int, float, complex, str, bytes, *(np.dtype(code).type for code in "?bhilqBHILQefd")]
)
# Costs are counted in items of a container, each of which takes some 20 ns to compare.
_COST_OF_A_TEST, _COST_OF_A_TRACE, _COST_OF_AN_OP = 2, 2000, 1000
_BYTES_A_SECOND = 10e9
_BYTES_OF_AN_ITEM = 40


class _SavedBytes(bytearray):
    """A buffer's bytes as they were. Unlike a bytearray, it can be referred to weakly."""


# By the id of what was copied. The guards of all signatures share one copy of unchanged weights.
_copies: WeakValueDictionary[int, _SavedBytes] = WeakValueDictionary()


def _equal(now: object, then: object) -> bool:
    if now is then:
        return True
    if type(now) is not type(then) or type(then) not in _COMPARED_BY_VALUE:
        return False
    # The text tells 0.0 from -0.0, and matches one NaN with another.
    return now == then if isinstance(then, int | str | bytes) else repr(now) == repr(then)


def _equal_items(items: Iterable[object], then: tuple[object, ...]) -> bool:
    now = tuple(items)
    if len(now) != len(then):
        return False
    return all(map(operator.is_, now, then)) or all(map(_equal, now, then))


class Guard:
    """Tests are Python expressions, in which `name(value)` stands for a value."""

    def __init__(self) -> None:
        self.cost = 0
        self._copies: list[_SavedBytes] = []
        self.arrays: list[Any] = []
        # By the id of its code, each function that stores, prints or logs.
        self.with_effects: dict[int, str] = {}
        # Whether any of the code could tell a float from a symbol, as in `Reads`.
        self.sees_through = False
        self._costs: Counter[str] = Counter()
        self._labels: dict[str, str] = {}
        self._values: dict[str, Any] = {"equal": _equal, "equal_items": _equal_items}
        self._names: dict[int, str] = {}

    def name(self, value: object) -> str:
        if type(value) is str:
            return repr(value)
        return self._variable(value)

    def _variable(self, value: object) -> str:
        name = self._names.setdefault(id(value), f"v{len(self._names)}")
        self._values[name] = value
        return name

    @property
    def values(self) -> list[Any]:
        """The objects that its tests name, among which is each function whose code was read."""
        return [self._values[name] for name in self._names.values()]

    @property
    def costliest(self) -> str:
        return self._costs.most_common(1)[0][0]

    def outweighs(self, ops: int, seconds: float) -> bool:
        """Whether testing takes longer than a trace of so many ops, which took `seconds`."""
        # What the function does with an array before it records anything can only be timed.
        is_slow = sum(map(len, self._copies)) / _BYTES_A_SECOND > 2 * seconds + 2e-4
        return is_slow or self.cost > _COST_OF_A_TRACE + _COST_OF_AN_OP * ops

    def require(self, test: str, label: str, cost: int = _COST_OF_A_TEST) -> None:
        if test not in self._labels:
            self._labels[test] = label
            self._costs[label] += cost
            self.cost += cost

    def keep(self, expression: str, value: object, label: str) -> None:
        """`expression` must go on giving `value`."""
        name = self._variable(value)
        by_value = f" or equal({expression}, {name})" * (type(value) in _COMPARED_BY_VALUE)
        self.require(f"({expression} is {name}{by_value})", label)

    def keep_items(self, expression: str, items: tuple[object, ...], label: str) -> None:
        test = f"equal_items({expression}, {self.name(items)})"
        self.require(test, label, _COST_OF_A_TEST + len(items))

    def keep_bytes(self, expression: str, owner: object, contents: Any, label: str) -> None:
        """Holds no view of the memory, which would stop a bytearray from growing."""
        # A bytearray compares itself with any contiguous buffer by memcmp, without a copy.
        copy = _copies.get(id(owner))
        if copy is None or copy.__eq__(contents) is not True:
            copy = _copies[id(owner)] = _SavedBytes(memoryview(contents))
        self.require(f"{self.name(copy.__eq__)}({expression}) is True", label)
        self._copies.append(copy)
        self._costs[label] += len(copy) // 256

    def footprint(self) -> Footprint:
        """The memory that the compiled test keeps alive."""
        copies = {id(copy): len(copy) for copy in self._copies}
        own = {id(self._values): _BYTES_OF_AN_ITEM * self.cost}
        arrays = (each for each in self._values.values() if issubclass(type(each), np.ndarray))
        return footprint_of_arrays(arrays) | copies | own

    def unseen_effect(self, rewritten: Collection[int]) -> str | None:
        """Names code that may have had an effect, and is not among the code that had hooks."""
        unseen = (label for code, label in self.with_effects.items() if code not in rewritten)
        return next((f"`{label}` may have an effect" for label in unseen), None)

    def compiled(self) -> Callable[[], bool]:
        return self._function(" and ".join(self._labels) or "True")

    def first_failure(self) -> str:
        """The label of a value that has changed."""
        failed = (label for test, label in self._labels.items() if not self._function(test)())
        return next(failed, "a value")

    def _function(self, test: str) -> Callable[[], bool]:
        # A copy, because the interpreter specialises code for the globals that it meets.
        return FunctionType(_code_of(test).replace(), self._values)


@functools.lru_cache(maxsize=256)
def _code_of(test: str) -> CodeType:
    # A deleted key or attribute raises, and that is a change too.
    source = f"def holds():\n try: return {test}\n except Exception: return False"
    module = compile(source, "<jit guard>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))
