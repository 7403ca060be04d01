"""A whole workload as C and tables: what code generation hands to the native layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sketch.cpu.machine import Target
from sketch.ir.graph import Array, DType
from sketch.ir.routine import Action
from sketch.tensor_info import TensorInfo

# The arena, each thread's scratch memory and every constant start at a multiple of these bytes.
ALIGNMENT = 64


class Phase(NamedTuple):
    """An entry point of a kernel, which is called once for each task from 0 to `tasks` - 1.

    Its C is `void symbol(void *const *buffers, void *scratch, int64_t task)`. Tasks may run in any
    order on any thread, and all end before the next phase starts. Neighbouring tasks touch
    neighbouring memory. A phase of one task is too small to share out.
    """

    symbol: str
    tasks: int


class KernelCode(NamedTuple):
    """The C file of one kernel. Equal names mean equal source, and its symbols have the name."""

    name: str
    source: str
    phases: tuple[Phase, ...]
    # Uninitialised memory that each running task has to itself.
    scratch_bytes: int = 0


class Slot(NamedTuple):
    """Says where a buffer is: the index of an input, output or constant, or a byte of the arena.

    A call has one "fault", the `sk_fault` in which kernels report a check that fails. A "pointer"
    is a variable that the runner sets to a buffer or a part of one. A "counter" holds the current
    turn of the loop that is nested `position` deep.
    """

    space: Literal["input", "output", "constant", "arena", "fault", "pointer", "counter"]
    position: int


class Step(NamedTuple):
    """One call of a kernel, with its arguments in the order that its C takes them."""

    code: KernelCode
    buffers: tuple[Slot, ...]


class ControlStep(NamedTuple):
    """An action that the runner takes itself between kernels, such as repeating a loop."""

    action: Action
    buffers: tuple[Slot, ...]


class DerivedConstant(NamedTuple):
    """Numbers that follow from the lengths of a call: int64s, floats, or one narrower integer."""

    dtype: DType
    numbers: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """The steps of a workload, with the constants and the memory that they need.

    Its kernels take row-major arrays that are aligned to their element, and outputs that overlap no
    other array.
    """

    target: Target
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    # Row-major, and already at an address that is a multiple of ALIGNMENT.
    constants: tuple[Array, ...]
    arena_bytes: int
    steps: tuple[Step | ControlStep, ...]
    # In a program for a class of shapes, these are numbered on from the other constants.
    derived: tuple[DerivedConstant, ...] = ()

    @property
    def kernel_steps(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]
