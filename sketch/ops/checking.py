"""Failing a call on its data."""

from sketch.errors import DATA_ERRORS
from sketch.ops.attributes import refusal
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value
from sketch.ops.elementwise import result_of, truth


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
