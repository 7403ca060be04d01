"""Makes one call of a random function, and keeps all that came of it."""

import contextlib
import warnings
from dataclasses import dataclass, field


@dataclass
class Outcome:
    # These are the caller's own arrays, as the call left them.
    arguments: list
    result: object = None
    error: Exception | None = None
    warned: list = field(default_factory=list)


def on_copies(function, inplace):
    """Returns the function that `sk.jit(function, inplace=inplace)` must behave like."""
    if inplace:
        return function
    return lambda v0, v1, options: function(v0.copy("K"), v1.copy("K"), options)


def call(function, world, arrays):
    """Calls `function` on arrays of its own, of which the first is also the global `given`."""
    outcome = Outcome([array.copy("K") for array in arrays])
    world["given"] = outcome.arguments[0]
    with (
        warnings.catch_warnings(record=True, action="always") as outcome.warned,
        contextlib.redirect_stdout(world["stream"]),
    ):
        try:
            outcome.result = function(*outcome.arguments, world["options"])
        except Exception as error:
            outcome.error = error
    del world["given"]
    return outcome
