"""Has NumPy take one step at its line, on real arrays, and makes tensors of the results."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.tracing import sized
from sketch.tracing.tape.calls import Call, OperandSlot
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, Recipe, ValueForm
from sketch.tracing.tape.lazy import LAZY, USUAL_OPERANDS, Lazy, LazyArray, may_hold, tensors_in

# A view that is more views than this away from its root is left to NumPy.
DEEPEST_VIEW = 32
# These copy an array that is read-only, though they never write it. By their ids, each has the
# number of its arguments before any `out`.
_READERS = {id(np.argmax): 2, id(np.argmin): 2, id(np.bincount): 3, id(np.convolve): 3,
            id(np.correlate): 3, id(np.interp): 6, id(np.repeat): 3, id(np.take): 3}  # fmt: skip

# Each tensor among a call's arguments, with the array that was passed in its place.
Passed = list[tuple[Lazy, Any]]


def with_arrays(value: Any, array_of: Callable[[Lazy], Any]) -> Any:
    """Returns the value with an array for each tensor in it. A nest without one is not copied."""
    kind = type(value)
    if kind in LAZY:
        return array_of(value)
    if kind is slice and tensors_in((value,), []):
        return slice(*with_arrays((value.start, value.stop, value.step), array_of))
    if issubclass(kind, tuple | list) and may_hold(value) and tensors_in(value, []):
        return getattr(kind, "_make", kind)([with_arrays(each, array_of) for each in value])
    return value


def run_in_numpy(
    tape: Any,
    function: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None,
    makes_views: bool,
) -> Any:
    """Returns the call's result. The tensors among its arguments have their elements.

    If it `makes_views`, a result that shares an operand's memory can be made again by this call.
    """
    passed: Passed = []
    arrays = _with_reals(arguments, passed, _only_reads(function, arguments, keywords))
    named = (
        dict(zip(keywords, _with_reals(keywords.values(), passed), strict=True)) if keywords else {}
    )
    try:
        # In a list, so that `adopted` can take the only reference.
        if id(function) in sized.PLANNERS:
            box = [tape.call_on_arrays(function, arrays, named)]
        else:
            box = [function(*arrays, **named)]
    except Exception as error:
        if not isinstance(error, ValueError) or not _own_loans(passed):
            # The traceback would hold the arrays, which then count as shared while it lives.
            traceback.clear_frames(error.__traceback__)
            del arrays, named, passed[:]
            raise
        box = []
    if box:
        kind = type(box[0])
        if kind is ndarray and box[0].base is not None and makes_views:
            view = _as_view(tape, box[0], passed, function, arguments, keywords)
            if view is not None:
                return view
        elif kind is not ndarray and not issubclass(kind, tuple | list | ndarray):
            return box[0]
        del arrays, named
        result = adopted(tape, box, passed)
        if not _reaches_a_loan(result, passed):
            return result
        _own_loans(passed)
    # The caller's array was lent read-only, and the function wanted to write it or made a view.
    return run_in_numpy(tape, function, arguments, keywords, makes_views)


def _only_reads(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
) -> bool:
    return len(arguments) <= _READERS.get(id(function), -1) and "out" not in (keywords or ())


def _with_reals(values: Iterable[Any], passed: Passed, is_only_read: bool = False) -> list[Any]:
    """Returns the values with each tensor's array, and adds those to `passed`."""
    reals = []
    for value in values:
        if type(value) in LAZY:
            passed.append((value, value := value._elements.real(is_only_read)))
        elif type(value) not in USUAL_OPERANDS and tensors_in((value,), []):
            value = with_arrays(value, lambda tensor: _with_reals([tensor], passed)[0])
        reals.append(value)
    return reals


def _loans(passed: Passed) -> list[Elements]:
    roots = (tensor._elements.base or tensor._elements for tensor, _ in passed)
    return [root for root in roots if root.loan]


def _own_loans(passed: Passed) -> bool:
    """Returns whether there were any."""
    loans = _loans(passed)
    for root in loans:
        root.own()
    return bool(loans)


def _reaches_a_loan(result: Any, passed: Passed) -> bool:
    if issubclass(type(result), tuple | list):
        return may_hold(result) and any(_reaches_a_loan(each, passed) for each in result)
    if not issubclass(type(result), ndarray) or result.flags.writeable:
        return False
    return any(np.may_share_memory(result, root.array) for root in _loans(passed))


def _as_view(
    tape: Any,
    array: Any,
    passed: Passed,
    function: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None,
) -> Lazy | None:
    """Returns a tensor for a view of the only operand, where later steps on it may be recorded."""
    if len(passed) != 1 or array.dtype not in KERNEL_TYPES:
        return None
    ((tensor, operand),) = passed
    parent = tensor._elements
    root = parent.base or parent
    if array is operand or (array.base is not operand and array.base is not operand.base):
        return None
    if parent.depth >= DEEPEST_VIEW or (tape.is_loose and root.array.size < tape.small):
        return None
    is_static = True

    def leaf(value: Any) -> Any:
        nonlocal is_static
        is_static &= type(value) is not ndarray
        return OperandSlot(0) if value is tensor else value

    call = Call.of(function, arguments, keywords, leaf)
    if not is_static:
        return None
    view = Elements(tape, ValueForm(array.shape, array.dtype))
    view.base, view.depth, view.recipe = root, parent.depth + 1, Recipe(call, call, (parent,), 0)
    return LazyArray(view)


def adopted(tape: Any, box: list[Any], passed: Passed) -> Any:
    """Takes a result out of `box`, and returns it with a tensor for each new array in it.

    After a break, a small array stays as it is, since NumPy is quicker.
    """
    kind = type(box[0])
    if kind is not ndarray:
        is_named = issubclass(kind, tuple) and hasattr(kind, "_make") and not kind.__dictoffset__
        # Another holder of a list must go on seeing the same one, so only tuples are looked into.
        if not (kind is tuple or is_named) or ndarray not in map(type, box[0][:64]):
            return box.pop()
        boxes = [[each] for each in box.pop()]
        return getattr(kind, "_make", kind)([adopted(tape, x, passed) for x in boxes])
    for tensor, array in passed:
        if box[0] is array:
            return tensor
    is_small = tape.is_loose and box[0].size < tape.small
    if is_small or box[0].dtype not in KERNEL_TYPES:
        return box.pop()
    elements = Elements(tape, ValueForm(box[0].shape, box[0].dtype))
    elements.array, elements.is_constant = box.pop(), not tape.is_loose
    elements.made_during = tape.draft
    return LazyArray(elements) if elements.is_private() else elements.array
