"""`generic_filter` and `vectorized_filter`: a kernel if the function records, and else SciPy."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sketch.errors import FilterError, ValidationError, warn
from sketch.imaging.borrowed import scipys
from sketch.imaging.windows.arguments import WindowCall, read_generic, read_vectorized
from sketch.imaging.windows.formula import NoFormula, WindowFormula
from sketch.imaging.windows.op import apply_formula
from sketch.ops.base import Recordable

# Returns the module that records callbacks. The tracer builds on the filters, so they cannot import
# it, and the package sets this instead.
load_recorder: Callable[[], Any]

_READERS = {"generic_filter": read_generic, "vectorized_filter": read_vectorized}


def generic_filter(
    input: Any, function: Any, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, extra_arguments: Any = (),
    extra_keywords: Any = None, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Returns `function(window, *extra_arguments, **extra_keywords)` for each element's window.

    The function gets the window's elements as one float64 array with one axis, and returns a
    number. If it records, it becomes one kernel. Otherwise SciPy calls it for each window.
    """
    return _filtered("generic_filter", dict(locals()))


def vectorized_filter(
    input: Any, function: Any, *, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = None, origin: Any = None, axes: Any = None,
    batch_memory: Any = 2**30,
) -> Any:  # fmt: skip
    """Returns `function(windows, axis=...)`, where the last axes of `windows` hold each window.

    The result has the type that the function gives. `mode="valid"` keeps only the windows that lie
    inside the input. If the function records, it becomes one kernel, which stores no windows.
    Otherwise SciPy calls it on at most `batch_memory` bytes of windows at a time.
    """
    return _filtered("vectorized_filter", dict(locals()))


FUNCTIONS = generic_filter, vectorized_filter


def _filtered(name: str, given: dict[str, Any]) -> Any:
    try:
        return by_formula(name, **given)
    except NoFormula as objection:
        reason = str(objection)
    if _is_in_sketch(given["input"]):
        raise no_kernel(name, reason)
    return scipys(name, reason)(**given)


def no_kernel(name: str, reason: str) -> FilterError:
    """Returns the error for a call that needs SciPy, where it has to be part of one graph."""
    return FilterError(
        f"ndimage.{name}: {reason}, so only SciPy can take it; call it on arrays, or write the "
        "function with NumPy's operations alone, and np.where in place of a branch"
    )


def by_formula(name: str, /, **given: Any) -> Any:
    """Returns the result of a call, or raises NoFormula before anything has been done."""
    try:
        call = _READERS[name](given)
    except ValidationError as error:
        raise FilterError(f"ndimage.{name}: {error}") from None
    formula = _formula_for(call)
    if given["size"] is not None and given["footprint"] is not None:
        warn("ignoring size because footprint is set")
    run = functools.partial(
        apply_formula, call.input, formula.text, call.size, call.origin, call.mode, call.cval
    )
    if call.place is not None and call.inside is None:
        run(call.place)
        return call.place
    result = run() if call.inside is None else run()[call.inside]
    if call.place is None:
        return result
    call.place[...] = result
    return call.place


def _formula_for(call: WindowCall) -> WindowFormula:
    is_array = not isinstance(call.input, Recordable)
    if is_array and _traps(np.geterr()):
        raise NoFormula("np.errstate asks for floating-point errors")
    formula: WindowFormula = _recorder().formula_for(call.callback, call.form, call.batches)
    # A sketch has no SciPy to turn to, and rounds there as its other ops do.
    if formula.is_fragile and not _is_in_sketch(call.input):
        raise NoFormula(
            "the function compares or truncates a value whose last bit may differ in a kernel"
        )
    return formula


def _traps(errstate: Mapping[str, Any]) -> bool:
    return not set(errstate.values()) <= {"ignore", "warn"}


def _is_in_sketch(x: Any) -> bool:
    return isinstance(x, Recordable) and getattr(x, "_sketch", None) is not None


@functools.cache
def _recorder() -> Any:
    return load_recorder()  # noqa: F821
