"""A schedule, which replays a route, with estimates of the time that it takes and saves."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch.tracing.replay.routes import Computation, Register, Route
from sketch.tracing.replay.samples import TWISTER
from sketch.tracing.replay.source import Replay
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import member
from sketch.tracing.tape.journal import Line
from sketch.tracing.tape.stretches import Kernels, Stretch

# In microseconds: a line of Python; a call of a workload; and each array or number that it passes.
_LINE, _CALL, _ARRAY = 0.06, 5.0, 0.7
# And what a line costs beyond that if it has any of these. A Mersenne Twister has a large state.
_COSTS_OF_LINES = {".dtype ==": 0.2, "undo.save(": 2.0, "are_apart(": 1.0, "share_owner(": 0.3}
_SAVING_A_STATE, _SAVING_A_TWISTER = 3.0, 60.0
# Copying an element from or to an array with gaps takes as long as this many passes.
_STRIDED_PASSES = 3
_PRODUCTS = (operator.matmul, np.matmul, np.dot, member("dot"))
# Kernels take about this share of the time that NumPy spends on the elements that are not stored.
_KERNEL_SHARE = 0.15


@dataclass(eq=False)
class WorkloadCall:
    """A stretch of a route, which is one call of a workload."""

    stretch: Stretch
    # Its numbers as they were, and the places of those that each turn passes.
    numbers: list[Any]
    passed: tuple[int, ...]
    computations: list[Computation]
    # The inputs that have to be copied for it, since their elements do not lie side by side.
    strided: list[Register]
    kernels: Kernels | None = None

    @property
    def lines(self) -> tuple[Line, ...]:
        return tuple(sorted({each.line for each in self.computations}))

    @property
    def outline(self) -> Hashable:
        """What is equal for launches that most likely share their kernels."""
        steps = (each for each in self.computations if each.arrays)
        return tuple((x.function, x.line, x.arrays[0].form) for x in steps)

    @functools.cached_property
    def time(self) -> float:
        """About how many microseconds it takes."""
        stretch = self.stretch
        products = sum(each.work for each in self.computations if each.function in _PRODUCTS)
        copied = sum(each.size for each in self.strided) * _STRIDED_PASSES
        whole = min(stretch.stored + products, stretch.last.work)
        work = whole + _KERNEL_SHARE * (stretch.last.work - whole) + copied
        arrays = len(stretch.last.listing.inputs) + len(stretch.wanted) + len(self.passed)
        return costs.saving(work) + _CALL + _ARRAY * (arrays + 4 * len(self.strided))

    @property
    def gain(self) -> float:
        """The microseconds that it saves a turn."""
        return costs.saving(self.stretch.last.work, self.stretch.last.length) - self.time


@dataclass
class RouteSchedule:
    replay: Replay
    launches: list[WorkloadCall]
    # The microseconds that its checks and its undo log take, and that its lines take in NumPy.
    overhead: float
    in_numpy: float
    # How many outside arrays its kernels write.
    written: int

    @functools.cached_property
    def gain(self) -> float:
        """The microseconds that replaying a turn saves."""
        return sum(each.gain for each in self.launches) - self.overhead

    def loss_after(self, launched: int) -> float:
        """Returns about what a turn has lost that fails a check after so many launches."""
        if not launched:
            return self.overhead / 2
        return self.overhead + self.in_numpy + sum(x.time for x in self.launches[:launched])


def time_in_numpy(route: Route) -> float:
    """Returns about how many microseconds a turn takes without `jit`."""
    computations = [each for each in route.operations if isinstance(each, Computation)]
    steps = [each for each in computations if each.arrays]
    work = sum(each.work for each in steps if not each.is_view)
    return costs.saving(work, len(steps)) + _LINE * len(route.operations)


def overhead_of(lines: Sequence[str], generators: Iterable[Register]) -> float:
    """Returns the microseconds that a replay's own lines take, if it saves those generators."""
    text = "\n".join(lines)
    special = sum(cost * text.count(part) for part, cost in _COSTS_OF_LINES.items())
    states = (_SAVING_A_TWISTER if x.scalar == TWISTER else _SAVING_A_STATE for x in generators)
    return _LINE * len(lines) + special + sum(states)
