"""Failing a call on its data."""

import math

from sketch.errors import DATA_ERRORS
from sketch.ops.attributes import refusal
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value
from sketch.ops.elementwise import result_of, truth

# `jit` catches this class of error from its kernels, and has NumPy and SciPy do their work again.
REDO = "FloatingPointError"


@function(2)
def check(b: Builder, x: Value, holds: Value, message: str, error: str = "ValueError") -> Value:
    """`x`, broadcast with `holds`. The call fails unless every element of `holds` is true.

    It fails whether or not the result is used. `error` names the built-in class to raise, and
    `message` should start with the name of the function that the user called. If `x` holds
    integers, "{value}" in the message stands for an element at which the check fails.
    """
    if not isinstance(message, str) or "\0" in message:
        raise refusal("message", message, "a string with no null character")
    if not isinstance(error, str) or error not in DATA_ERRORS:
        raise refusal("error", error, f"one of {', '.join(map(repr, DATA_ERRORS))}")
    return result_of(b.check(x.node, truth(b, holds), message, error), x, holds)


@function()
def check_for_scipy(b: Builder, x: Value, limit: float, filter: str) -> Value:
    """Fails the call unless `x` stays under `limit`, up to which `filter` agrees with SciPy's."""
    b.describe(f"the input of {filter} is " + ("finite" if limit == math.inf else "not huge"))
    is_inside = b.map("bitwise_and", b.map("less", x.node, limit), b.map("greater", x.node, -limit))
    has_others = b.reduce("max", b.map("invert", is_inside), range(x.ndim))
    holds = b.map("invert", b.reshape(has_others, ()))
    message = (
        f"scipy.ndimage.{filter}: SciPy's result for a NaN, an infinity or a huge value is not "
        "the kernel's; call the jit function itself, or import sketch.ndimage"
    )
    return Value(b.check(holds, holds, message, REDO))
