"""A whole workload as C and tables: what code generation hands to the native layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sketch.cpu.machine import Target
from sketch.ir.graph import Array
from sketch.ir.routine import Action
from sketch.tensor_info import TensorInfo

# Of the arena, each thread's scratch memory and every constant.
ALIGNMENT = 64


class Phase(NamedTuple):
    """`void symbol(void *const *buffers, void *scratch, int64_t task)`, for tasks 0 to tasks-1.

    Tasks may run in any order on any thread; all end before the next phase starts. Neighbouring
    tasks touch neighbouring memory. A phase of one task is too small to share out.
    """

    symbol: str
    tasks: int


class KernelCode(NamedTuple):
    """One C file. Equal names mean equal source, and symbols are unique to the name."""

    name: str
    source: str
    phases: tuple[Phase, ...]
    # Uninitialised memory that each running task has to itself.
    scratch_bytes: int = 0


class Slot(NamedTuple):
    """Where a buffer is: the index of an input, output or constant, or a byte of the arena.

    A call has one "fault": the `sk_fault` in which kernels report a check that fails.
    A "pointer" is one of the call's variables, and a "counter" is the turn of the loop at a depth.
    """

    space: Literal["input", "output", "constant", "arena", "fault", "pointer", "counter"]
    position: int


class Step(NamedTuple):
    code: KernelCode
    buffers: tuple[Slot, ...]


class ControlStep(NamedTuple):
    """What the runner does itself, between kernels."""

    action: Action
    buffers: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Kernels take row-major arrays aligned to their element, and outputs that overlap nothing."""

    target: Target
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    # Row-major, and already at an address that is a multiple of ALIGNMENT.
    constants: tuple[Array, ...]
    arena_bytes: int
    steps: tuple[Step | ControlStep, ...]

    @property
    def kernel_steps(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]
