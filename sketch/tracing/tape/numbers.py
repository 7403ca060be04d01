"""Finds the floats that change from turn to turn of a loop, and makes them inputs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.tracing.tape.context import SILENT
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.steps import Step

# With these, a Python float is first converted to the other operand's type, or else to float64.
_ARITHMETIC = frozenset(
    [operator.add, operator.sub, operator.mul, operator.truediv, operator.iadd, operator.isub,
     operator.imul, operator.itruediv, operator.lt, operator.le, operator.gt, operator.ge, np.add,
     np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.less, np.greater]
)  # fmt: skip
_REMEMBERED = 4096


class Numbers:
    """It goes by one call's own steps, so that the call's kernels do not depend on earlier ones."""

    def __init__(self) -> None:
        # The kinds of step whose floats have differed between two turns.
        self.varying: set[int] = set()
        # The last step of the latest stretch with each digest.
        self._latest: dict[int, Step] = {}

    def note_stretch(self, last: Step) -> None:
        if len(self._latest) > _REMEMBERED:
            self._latest.clear()
        earlier, self._latest[last.digest] = self._latest.get(last.digest, last), last
        if earlier is not last:
            pairs = zip(earlier.path(), last.path(), strict=False)
            self.varying.update(now.kind for then, now in pairs if then.floats != now.floats)


def as_scalars(function: Any, arguments: Sequence[Any]) -> list[Any] | None:
    """Returns the arguments with a NumPy scalar for a float, if that gives the same result."""
    tensors = [each for each in arguments if type(each) in LAZY]
    if len(tensors) != 1:
        return None
    dtype = tensors[0]._elements.form.dtype
    is_arithmetic = function in _ARITHMETIC and len(arguments) == 2
    if not is_arithmetic and not (function is operator.setitem and dtype.kind == "f"):
        return None
    weak = dtype.type if dtype.kind == "f" else np.float64
    return [SILENT.copy().run(weak, x) if type(x) is float else x for x in arguments]
