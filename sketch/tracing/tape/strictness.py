"""What is raised in place of a break, where a function has to be one graph."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ops.base import Op
from sketch.recording import WorkloadSketch
from sketch.tracing.selections import UNKNOWN_LENGTH
from sketch.tracing.tape.calls import name_of, template_of
from sketch.tracing.tape.lazy import LAZY, tensors_in
from sketch.tracing.tape.lowering import can_record
from sketch.tracing.variables import Variable

# A trace may be of arrays that would never fit in memory, as under Dask.
_MOST_BYTES = 1 << 30


def refusal_of(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
) -> ValidationError:
    """Returns the error that a WorkloadSketch gives for the call, which names a way out."""
    sketch = WorkloadSketch()

    def variable(tensor: Any) -> Variable:
        if tensor._elements.form.shape is None:
            raise ValidationError(UNKNOWN_LENGTH)
        made = Variable(sketch.input(*tensor._elements.form[:3]))
        made._is_scalar = tensor._elements.form.is_scalar
        return made

    with suppress(Exception):
        try:
            _called_with(variable, function, arguments, keywords)
        except ValidationError as error:
            return error.with_traceback(None)
    return refusal_for(f"{name_of(function)} needs elements")


def refusal_to_expose(tensor: Any, user: str) -> ValidationError:
    if user.startswith("ndarray.__array") or tensor._elements.form.shape is None:
        return refusal_of(np.asarray, [tensor], None)
    return refusal_for(f"{user} needs a real array")


def refusal_of_argument(description: str) -> ValidationError:
    return ValidationError(
        f"jit: {description}, so only NumPy can compute with it; pass a plain array of a real "
        "type, or name it in layout="
    )


def refusal_for(reason: str) -> ValidationError:
    return ValidationError(
        f"jit: {reason}, but a Tensor has no elements while one graph is being recorded; "
        "do that outside the function"
    )


def numpys_errors(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
) -> list[Exception]:
    """Returns in a list the error that the call raises in plain Python whatever the elements are.

    That is no refusal, and the function's handlers may catch it.
    """
    forms = [x._elements.form for x in tensors_in([*arguments, *(keywords or {}).values()], [])]
    is_huge = any(x.shape is None or np.prod(x.shape, dtype=float) * 8 > _MOST_BYTES for x in forms)
    # Any other function may write a file, or reject most data, as `cholesky` does.
    if is_huge or not (isinstance(function, Op) or can_record(function)):
        return []
    # An error that depends on the elements comes for only one of the two fills, or in other words.
    first = _error_for(0, function, arguments, keywords)
    second = first and _error_for(1, function, arguments, keywords)
    return [first] if first and (type(first), str(first)) == (type(second), str(second)) else []


def _error_for(
    fill: int, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
) -> Exception | None:
    def stand_in(tensor: Any) -> Any:
        elements = tensor._elements
        if elements.recipe is not None and len(elements.recipe.operands) == 1:
            # A view that is made again is read-only where NumPy's is.
            view = elements.recipe.numpy_call.run(
                [stand_in(type(tensor)(*elements.recipe.operands))]
            )
            if not elements.recipe.path:
                return view
        array = np.full(elements.form.shape, fill, elements.form.dtype)
        return array[()] if elements.form.is_scalar else array

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            _called_with(stand_in, function, arguments, keywords)
    except (MemoryError, RecursionError):
        return None
    except Exception as error:
        return error.with_traceback(None)
    return None


def _called_with(
    stand_in: Callable[[Any], Any],
    function: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None,
) -> None:
    def leaf(value: Any) -> Any:
        if type(value) in LAZY:
            return stand_in(value)
        # The call may write to it.
        return value.copy("K") if isinstance(value, np.ndarray) and value.flags.writeable else value

    function(*template_of(list(arguments), leaf), **template_of(dict(keywords or {}), leaf))
