"""The hook for the filters that take a function: one step if that records, or SciPy's call."""

import inspect
import types
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from sketch.imaging.borrowed import scipys
from sketch.imaging.windows.filters import by_formula, no_kernel
from sketch.imaging.windows.formula import NoFormula
from sketch.tracing.interception.foreign import call_foreign, exposed
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.lazy import LAZY


def call_window_filter(ours: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Returns the result of `generic_filter` or `vectorized_filter` inside a jit function."""
    if (tape := current_tape.get()) is None:
        return ours(*arguments, **keywords)
    bound, name = inspect.signature(ours).bind(*arguments, **keywords), ours.__name__
    bound.apply_defaults()
    given = bound.arguments
    known = {
        key: value if key in ("input", "output") else exposed(value, f"ndimage.{name}", [])
        for key, value in given.items()
    }
    known["function"] = _with_real_cells(known["function"], name)
    x, output = given["input"], given["output"]
    try:
        if type(x) in LAZY and not issubclass(type(output), ndarray) and output is not x:
            if type(output) in LAZY and output._elements.root is x._elements.root:
                raise NoFormula("output is a view of the input")
            return by_formula(name, **known)
        return call_foreign(by_formula, name, **known)
    except NoFormula as objection:
        reason = str(objection)
    if tape.is_strict:
        tape.refuse(no_kernel(name, reason), reason)
    return call_foreign(scipys(name, reason), **given)


def _with_real_cells(function: Any, name: str) -> Any:
    """Returns the function with an array for each constant tensor that it has captured."""

    def real(cell: types.CellType) -> types.CellType:
        try:
            value = cell.cell_contents
        except ValueError:
            return cell
        is_constant = type(value) in LAZY and value._elements.root.is_constant
        return types.CellType(exposed(value, f"ndimage.{name}", [])) if is_constant else cell

    if type(function) is not types.FunctionType or not function.__closure__:
        return function
    cells = tuple(map(real, function.__closure__))
    twin = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin
