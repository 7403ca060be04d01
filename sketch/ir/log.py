"""How a caller gets to see the program after each pass."""

from collections.abc import Callable

# It is called with the name of a pass, and the value that the pass has just returned.
Log = Callable[[str, object], None]


def no_log(name: str, value: object) -> None:
    """Is the `Log` of an ordinary compile, which nobody watches."""
