"""A compiled plan as plain values, and as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sketch.emit.describe import Fact, as_lines, describe_tensor
from sketch.ir import stages
from sketch.ir.graph import Origin
from sketch.ir.routine import Enclosing
from sketch.ir.stages import Access, Buffer, Plan


class Written(NamedTuple):
    """What a target has made of a planned kernel."""

    name: str
    source: str
    facts: Sequence[Fact]
    schedule: Any
    schedules: tuple[Any, ...]


@dataclass(frozen=True)
class Flow:
    """A value that a kernel reads or writes, constants aside."""

    # "input", "output" or "arena". With `number` it names the buffer.
    space: str
    number: int
    tensor: str


@dataclass(frozen=True)
class Kernel:
    """One pass over memory."""

    name: str
    # The public ops that it does, in order.
    ops: tuple[str, ...]
    # Why it ends where it does.
    reason: str
    bytes_moved: int
    # What its ops would move as a kernel each.
    bytes_unfused: int
    multiply_adds: int
    source: str = field(repr=False)
    # A `Schedule`, or with OpenCL a `WorkGroups`.
    schedule: Any = field(repr=False)
    # Every schedule that is legal for it, the default first.
    schedules: tuple[Any, ...] = field(repr=False)
    _origins: tuple[Origin, ...] = field(repr=False)
    _description: tuple[str, ...] = field(repr=False)
    _reads: tuple[Flow, ...] = field(repr=False)
    _writes: tuple[Flow, ...] = field(repr=False)
    _bytes_written: int = field(repr=False)
    # The loops around it, outermost first.
    _loops: tuple[Enclosing, ...] = field(default=(), repr=False)

    @property
    def runs(self) -> int:
        """How often it runs in a call. Its bytes and multiply-adds are those of one run."""
        return math.prod(loop.turns for loop in self._loops)

    @property
    def _repeats(self) -> str:
        loops = (f"{loop.turns:,} turns of loop {loop.number}" for loop in self._loops)
        return f"{self.runs:,} times, in {', each with '.join(loops)}"

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the ONNX nodes that it does all or part of."""
        return tuple(dict.fromkeys(origin.label for origin in self._origins if origin.label))


def list_kernels(plan: Plan[stages.Kernel], generated: Sequence[Written]) -> tuple[Kernel, ...]:
    numbers: dict[Buffer, int] = {}

    def flows(accesses: Sequence[Access]) -> tuple[Flow, ...]:
        found = {}
        for access in accesses:
            buffer = access.buffer
            if buffer.space in ("input", "output", "arena"):
                arena = buffer.space == "arena"
                number = numbers.setdefault(buffer, len(numbers)) if arena else buffer.index
                tensor = describe_tensor(access.view.distinct_shape, buffer.dtype)
                found[buffer] = Flow(buffer.space, number, tensor)
        return tuple(found.values())

    kernels = []
    for planned, made in zip(plan.kernels, generated, strict=True):
        stores = planned.stores
        own = {store.buffer for store in stores}
        loads = [load for load in planned.loads if load.buffer not in own]
        kernel = Kernel(
            made.name,
            planned.ops,
            planned.reason,
            bytes_moved=planned.bytes_moved,
            bytes_unfused=plan.bytes_unfused(planned),
            multiply_adds=planned.multiply_adds,
            source=made.source,
            schedule=made.schedule,
            schedules=made.schedules,
            _origins=planned.origins,
            _description=tuple(as_lines(made.facts)),
            _reads=flows(loads),
            _writes=flows(stores),
            _bytes_written=sum(store.nbytes for store in stores if store.buffer.space != "local"),
        )
        kernels.append(kernel)
    return tuple(kernels)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"


def listed(names: Sequence[str]) -> str:
    """On one line, whatever they hold."""
    return ", ".join(name if name.isprintable() else ascii(name) for name in names)


def explain(setting: str, arena_bytes: int, kernels: Sequence[Kernel]) -> str:
    lines = [
        f"{len(kernels)} kernel{'s' * (len(kernels) != 1)} for {setting}, "
        f"with {format_bytes(arena_bytes)} of intermediates"
    ]
    for number, kernel in enumerate(kernels, 1):
        moved, unfused = format_bytes(kernel.bytes_moved), format_bytes(kernel.bytes_unfused)
        facts = [f"nodes:  {listed(kernel.nodes)}"] * bool(kernel.nodes) + [*kernel._description]
        facts += [f"runs:   {kernel._repeats}"] * bool(kernel._loops)
        facts += [f"tuned:  {kernel.schedule}"] * (kernel.schedule != kernel.schedules[0])
        facts += [f"moves:  {moved}, against {unfused} unfused", f"ends:   {kernel.reason}"]
        lines += ["", f"kernel {number}: {kernel.name}", *(f"  {fact}" for fact in facts)]
    return "\n".join(lines)
