"""A compiled plan as plain values, and as text."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sketch.inspection.facts import describe_kernel, repeats_in, whole_tensor
from sketch.inspection.heading import comment, heading_of
from sketch.ir import stages
from sketch.ir.graph import Origin
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.printing.values import name_results
from sketch.ir.routine import Enclosing
from sketch.ir.stages import Access, Buffer, Plan


class Written(NamedTuple):
    """What a target has made of a planned kernel."""

    name: str
    # Its C. With OpenCL, that of each of its launches.
    code: tuple[str, ...]
    # How each of its stages is computed, or else how the whole of it is.
    methods: Sequence[str]
    schedule: Any
    schedules: tuple[Any, ...]
    # The buffer that each member of its `struct arrays` points at.
    pointers: Mapping[str, Buffer]


@dataclass(frozen=True)
class Flow:
    """A value that a kernel reads or writes, constants aside."""

    # "input", "output" or "arena". With `number` it names the buffer.
    space: str
    number: int
    tensor: str


@dataclass(frozen=True)
class Kernel:
    """Describes one compiled kernel. `Workload.kernels` lists them.

    name: its name in the C and in `explain()`.
    ops: the names of the ops that it computes, in order.
    reason: why the next op is not fused into it.
    bytes_moved: how many bytes it reads and writes.
    bytes_unfused: how many its ops would read and write as a kernel each.
    multiply_adds: how many its convolutions and matrix products take.
    source: its C, or its OpenCL C.
    schedule: the settings of its loops that are in use.
    schedules: all the settings that tuning may choose from, the default first.
    """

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
    # The two parts of `source`.
    _heading: str = field(default="", repr=False)
    _code: tuple[str, ...] = field(default=(), repr=False)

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
        """The names of the ONNX nodes that it computes, in whole or in part."""
        return tuple(dict.fromkeys(origin.label for origin in self._origins if origin.label))


def list_kernels(
    plan: Plan[stages.PlannedKernel], generated: Sequence[Written], arrays: ArrayNames
) -> tuple[Kernel, ...]:
    """Returns the description of each kernel of a straight graph's plan."""
    numbers: dict[Buffer, int] = {}

    def flows(accesses: Sequence[Access]) -> tuple[Flow, ...]:
        found = {}
        for access in accesses:
            buffer = access.buffer
            if buffer.space in ("input", "output", "arena"):
                arena = buffer.space == "arena"
                number = numbers.setdefault(buffer, len(numbers)) if arena else buffer.index
                found[buffer] = Flow(buffer.space, number, whole_tensor(buffer))
        return tuple(found.values())

    kernels = []
    for planned, made in zip(plan.kernels, generated, strict=True):
        stores = planned.stores
        own = {store.buffer for store in stores}
        loads = [load for load in planned.loads if load.buffer not in own]
        name_results(planned.work, arrays)
        description = describe_kernel(planned, made.methods, arrays)
        heading = heading_of(made.name, planned, description, made.pointers, arrays)
        kernel = Kernel(
            made.name,
            planned.ops,
            planned.reason,
            bytes_moved=planned.bytes_moved,
            bytes_unfused=plan.bytes_unfused(planned),
            multiply_adds=planned.multiply_adds,
            source=heading + "\n".join(made.code),
            schedule=made.schedule,
            schedules=made.schedules,
            _origins=planned.origins,
            _description=tuple(description),
            _reads=flows(loads),
            _writes=flows(stores),
            _bytes_written=sum(store.nbytes for store in stores if store.buffer.space != "local"),
        )
        kernels.append(replace(kernel, _heading=heading, _code=made.code))
    return tuple(kernels)


def joined_source(kernels: Sequence[Kernel]) -> str:
    """Returns the C of the kernels. What several share is given once, with the first's heading."""
    numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, kernel in enumerate(kernels, 1):
        numbers[kernel._code].append(number)
    pieces = []
    for code, own in numbers.items():
        first, notes = kernels[own[0] - 1], list[str]()
        if len(kernels) > 1:
            notes.append(f"It runs as kernel {', '.join(map(str, own))} of {len(kernels)}.")
        if len(own) > 1:
            notes.append("The later ones have other arrays, and may have other numbers.")
        if first._loops:
            notes.append(f"It runs {first._repeats}.")
        note = comment(textwrap.wrap(" ".join(notes), 92)) if notes else ""
        pieces += [first._heading + note + code[0], *code[1:]]
    return "\n".join(pieces)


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
    """Returns a paragraph for each kernel. Those that repeat the ones before them get one line."""
    lines = [
        f"{len(kernels)} kernel{'' if len(kernels) == 1 else 's'} for {setting}, "
        f"with {format_bytes(arena_bytes)} of intermediates"
    ]
    keys = [
        (x.name, x.ops, x.reason, x.nodes, x.bytes_moved, x.schedule, x._loops) for x in kernels
    ]
    for start, period, count in repeats_in(keys, least=3):
        for number, kernel in enumerate(kernels[start : start + period], start + 1):
            lines += ["", f"kernel {number}: {kernel.name}", *(f"  {x}" for x in _facts(kernel))]
        if count > 1:
            shown = (
                f"kernel {start + 1}" if period == 1 else f"kernels {start + 1} to {start + period}"
            )
            rest = f"kernels {start + period + 1} to {start + period * count}"
            lines += ["", f"{rest}: the C of {shown}, {count - 1} more times, on other arrays"]
    return "\n".join(lines)


def _facts(kernel: Kernel) -> Iterator[str]:
    if kernel.nodes:
        yield f"nodes:  {listed(kernel.nodes)}"
    yield from kernel._description
    if kernel._loops:
        yield f"runs:   {kernel._repeats}"
    if kernel.schedule != kernel.schedules[0]:
        yield f"tuned:  {kernel.schedule}"
    moved, unfused = format_bytes(kernel.bytes_moved), format_bytes(kernel.bytes_unfused)
    yield f"moves:  {moved}, against {unfused} unfused"
    yield f"ends:   {kernel.reason}"
