"""The errors that users can catch, and the warning that they can filter."""

import functools
import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from numpy.exceptions import AxisError


class SketchError(Exception):
    """The base class of every error that this package raises on purpose."""


class ValidationError(SketchError, ValueError):
    """Raised when an op, a graph, or the arguments or data of a call break a rule.

    An error in the data is also of the class that NumPy raises for it, such as `IndexError`.
    """


class UnsupportedCall(ValidationError, TypeError):
    """Arguments, or a use of a tensor, for which Python itself would raise a TypeError."""


class FilterError(ValidationError, RuntimeError, TypeError, AxisError):
    """Bad arguments of a filter. It is of each class that SciPy raises for any of those."""

    # An AxisError makes its message from an axis and a rank, which this one does not have.
    __str__ = Exception.__str__


class IndexOutOfRange(ValidationError, IndexError):
    """An index lies outside its axis."""


class NumberOutOfRange(ValidationError, OverflowError):
    """A number does not fit the type in which it is to be stored."""


class DivisionByZero(ValidationError, ZeroDivisionError):
    """A divisor is zero where NumPy raises for that, as for weights that add up to nothing."""


class NotFinite(ValidationError, FloatingPointError):
    """A filter of SciPy's met a value for which SciPy's result is not the kernel's."""


class UnsupportedAttribute(ValidationError, AttributeError):
    """A method or an attribute that a tensor lacks."""


class CompileError(SketchError):
    """Raised when the C compiler is missing or fails.

    command: the compiler's command line, as a tuple.
    output: what the compiler printed.
    source_path: the C file that failed, or None.
    """

    def __init__(
        self,
        message: str,
        command: Sequence[str] = (),
        output: str = "",
        source_path: Path | None = None,
    ) -> None:
        super().__init__(message)
        self.command = tuple(command)
        self.output = output
        self.source_path = source_path


class MissingSciPy(SketchError, ImportError):
    """A call that has no kernel needs SciPy, which is not installed."""


class DeviceError(SketchError):
    """Raised when the OpenCL device is not found, or cannot run a workload."""


class SketchWarning(UserWarning):
    """Warns that a call goes ahead, but may not do what its author meant."""


# What a check of the data raises, by the name of the built-in class that NumPy raises.
DATA_ERRORS: dict[str, type[ValidationError]] = {
    "ValueError": ValidationError,
    "IndexError": IndexOutOfRange,
    "OverflowError": NumberOutOfRange,
    "ZeroDivisionError": DivisionByZero,
    "FloatingPointError": NotFinite,
}


def error_of_check(failure: str, value: int, length: int) -> ValidationError:
    """The error that a kernel reported: a key of DATA_ERRORS, a space, and the message."""
    name, _, message = failure.partition(" ")
    for field, number in {"{value}": value, "{length}": length, "{last}": length - 1}.items():
        message = message.replace(field, str(number))
    return DATA_ERRORS[name](message)


def joined(ours: type, other: type, message: str) -> SketchError:
    """An error that a handler for either class catches."""
    return _joined_class(ours, other)(message)


@functools.cache
def _joined_class(ours: type, other: type) -> type[SketchError]:
    if other in ours.__mro__:
        return ours
    # NumPy's classes make their messages from arguments of their own.
    methods = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    pickling = {"__reduce__": lambda error: (joined, (ours, other, str(error)))}
    bases = (other,) if issubclass(other, ours) else (ours, other)
    return type(other.__name__, bases, {"__module__": __name__, **methods, **pickling})


@contextmanager
def refusals_led_by(words: str) -> Iterator[None]:
    """Starts the message of a ValidationError with `words`, which say where it arose."""
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"{words} {error}") from None


def is_own_frame(frame: FrameType) -> bool:
    """Whether it runs code of this package."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "sketch"


def warn(message: str) -> None:
    """Warns in the name of the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and is_own_frame(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SketchWarning, stacklevel=level)
