"""The numbers of a stretch, which its steps leave out so that other numbers take the same steps."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import Array, DType, Shape
from sketch.tracing.tape.context import SILENT
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.parts import PartAccess
from sketch.tracing.tape.steps import BLANKS

# These take any number alike: each converts it to the type that it computes in. The numbers may be
# the arguments from this position on.
TAKING_NUMBERS: dict[Any, int] = dict.fromkeys(
    [operator.add, operator.sub, operator.mul, operator.truediv, operator.iadd, operator.isub,
     operator.imul, operator.itruediv, operator.lt, operator.le, operator.gt, operator.ge, np.add,
     np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.less, np.greater, np.clip],
    0,
) | {np.where: 1, operator.setitem: 2}  # fmt: skip
EXACT_INTEGERS = 1 << 53
_REMEMBERED = 4096


class Passed(NamedTuple):
    """Stands for a number, or a table of them, that a workload takes as an input."""

    shape: Shape
    dtype: DType


def is_ordinary(number: Any) -> bool:
    """Whether a step can take it as it would any other: it is no NaN, and a float can hold it."""
    return -EXACT_INTEGERS < number < EXACT_INTEGERS if type(number) is int else number == number


def are_same(numbers: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two lists of numbers and tables are equal, and their zeros have the same signs."""
    if numbers != others:
        return False
    if 0 not in numbers and tuple not in map(type, numbers):
        return True
    pairs = zip(numbers, others, strict=True)
    return not any(differ(x, y) for x, y in pairs if x is not y and (type(x) is tuple or not x))


def differ(number: Any, other: Any) -> bool:
    if type(number) is tuple:
        return not are_same(number, other)
    if type(number) is Passed:
        return bool(number != other)
    return bool(number != other or math.copysign(1, number) != math.copysign(1, other))


def with_blanks(function: Any, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Returns a call's arguments with a blank for each number that may vary, and those numbers."""
    is_part = type(function) is PartAccess
    first = function.first_start if is_part else TAKING_NUMBERS.get(function)
    if first is None:
        return arguments, ()
    places = [n for n in range(first, len(arguments)) if type(arguments[n]) in BLANKS]
    if is_part and first == 2 and _is_storing_a_float(*arguments[:2]):
        places.insert(0, 1)
    elif not is_part and places and not _computes_in_floats(function, arguments, first):
        return arguments, ()
    blanked, numbers = list(arguments), []
    for place in places:
        if is_ordinary(number := blanked[place]):
            blanked[place] = BLANKS[type(number)]
            numbers.append(number)
    return blanked, numbers


def _is_storing_a_float(target: Any, value: Any) -> bool:
    """Whether a number can be stored in any other type depends on the number."""
    return type(value) in BLANKS and type(target) in LAZY and _type_of(target).kind == "f"


def _computes_in_floats(function: Any, arguments: Sequence[Any], first: int) -> bool:
    if function is operator.setitem:
        return _is_storing_a_float(arguments[0], arguments[2])
    has_float = False
    for each in arguments[first:]:
        if type(each) in LAZY:
            has_float |= _type_of(each).kind == "f"
        elif type(each) in BLANKS:
            has_float |= type(each) is not int
        elif each is not None:
            return False
    return has_float


def _type_of(tensor: Any) -> DType:
    dtype: DType = tensor._elements.form.dtype
    return dtype


def types_of(function: Any, arguments: Sequence[Any], count: int) -> tuple[DType, ...]:
    """Returns the type that a call converts each of its `count` blanked numbers to."""
    if not count:
        return ()
    if type(function) is PartAccess:
        starts = len(arguments) - function.first_start
        return (_type_of(arguments[0]),) * (count - starts) + (np.dtype(np.int64),) * starts
    if function is operator.setitem:
        return (_type_of(arguments[0]),)
    given = [each for each in arguments[TAKING_NUMBERS[function] :] if each is not None]
    return (np.result_type(*[_type_of(x) if type(x) in LAZY else x for x in given]),) * count


def shape_of(number: Any) -> Shape:
    """A loop's table is a tuple with an item for each turn."""
    return (len(number), *shape_of(number[0])) if type(number) is tuple else ()


def as_array(number: Any, dtype: DType) -> Array:
    """Converts a number or a table as NumPy does, but with no warning if it overflows."""
    if dtype.itemsize == 8:
        return np.array(number, dtype)
    return SILENT.copy().run(np.array, number, dtype)


class Variation:
    """Finds the numbers that differ between the runs of a stretch in one call.

    It knows nothing of earlier calls, so that a call's kernels do not depend on those.
    """

    def __init__(self) -> None:
        # By its digest, a stretch's latest numbers, and the places of those that have varied.
        self._seen: dict[int, tuple[list[Any], tuple[int, ...]]] = {}
        # By a turn's digest, the places of the numbers that have ever needed a table.
        self.tabled: defaultdict[int, set[int]] = defaultdict(set)

    def places(self, digest: int, numbers: list[Any], is_after_break: bool) -> tuple[int, ...]:
        if (seen := self._seen.get(digest)) is None:
            if len(self._seen) > _REMEMBERED:
                self._seen.clear()
            # After a break, one of NumPy's scalars most likely comes from the data, and a table
            # goes on from where the last one ended.
            kinds = enumerate(map(type, numbers if is_after_break else ()))
            places = tuple(n for n, kind in kinds if issubclass(kind, np.generic | tuple))
        else:
            earlier, places = seen
            for place in places:
                earlier[place] = numbers[place]
            if are_same(earlier, numbers):
                return places
            pairs = enumerate(zip(earlier, numbers, strict=True))
            places = tuple(sorted({*places, *(n for n, (then, now) in pairs if differ(then, now))}))
        self._seen[digest] = list(numbers), places
        return places
