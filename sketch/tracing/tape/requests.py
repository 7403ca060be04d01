"""A call that the function makes, and what it gives in plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sketch.tracing.tape.breaks import Keywords
from sketch.tracing.tape.eager import with_arrays
from sketch.tracing.tape.lazy import Lazy


class Request(NamedTuple):
    """A call that the function makes. It is to write to `target`, unless that is None."""

    function: Any
    arguments: Sequence[Any]
    keywords: Keywords
    target: Any

    def replacing(self, array_of: Callable[[Lazy], Any]) -> Request:
        """Returns the call with `array_of(tensor)` in place of each tensor."""
        arguments = [with_arrays(each, array_of) for each in self.arguments]
        keywords = {name: with_arrays(x, array_of) for name, x in (self.keywords or {}).items()}
        return Request(self.function, arguments, keywords, with_arrays(self.target, array_of))


def run_on_arrays(function: Any, arguments: Sequence[Any], keywords: Keywords) -> Any:
    """Returns what the call gives in plain Python."""

    def exposed(tensor: Lazy) -> Any:
        return tensor._elements.tape.expose(tensor, "a thread or a callback")

    _, arguments, keywords, _ = Request(function, arguments, keywords, None).replacing(exposed)
    return function(*arguments, **(keywords or {}))
