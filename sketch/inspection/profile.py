"""Times each kernel beside the least that this machine could take for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sketch.cpu.machine import Target
from sketch.cpu.program import KernelCode, Phase, Program, Slot, Step
from sketch.emit.rendering import render
from sketch.inspection.explain import Kernel, listed
from sketch.ir.graph import Array
from sketch.native.calling import aligned_empty
from sketch.native.executable import Executable
from sketch.tensor_info import TensorInfo

_TASKS, _SHOWN_NODES = 16, 2


@dataclass(frozen=True)
class KernelProfile:
    """Holds the timing of one run of a kernel.

    name: the kernel's name.
    seconds: its best time.
    gigabytes_per_second: the bytes that it reads and writes, over that time.
    limit_seconds: the time of a loop that only moves those bytes, or only does its multiply-adds.
    limited_by: which of the two is the slower, "memory" or "multiply-add".
    nodes: the names of its ONNX nodes.
    runs: how often it runs in a call.
    """

    name: str
    seconds: float
    gigabytes_per_second: float
    # The time of a loop that only moves the kernel's bytes, or only does its multiply-adds.
    limit_seconds: float
    limited_by: Literal["memory", "multiply-add"]
    # The names of its ONNX nodes.
    nodes: tuple[str, ...] = ()
    # How often it runs in a call. The other figures are those of one run.
    runs: int = 1

    @property
    def share_of_limit(self) -> float:
        """The limit's time over the kernel's. Winograd and 8-bit products can take it above 1."""
        return self.limit_seconds / self.seconds


@dataclass(frozen=True)
class Profile:
    """Holds the timings of a workload, and prints as a table. `Workload.profile` returns one.

    kernels: a `KernelProfile` for each kernel, in order.
    """

    kernels: tuple[KernelProfile, ...]

    @property
    def seconds(self) -> float:
        """The time of one call: each kernel's time by its number of runs, added up."""
        return sum(kernel.seconds * kernel.runs for kernel in self.kernels)

    def __str__(self) -> str:
        width = max([len("kernel"), *(len(kernel.name) for kernel in self.kernels)])
        lines = [f"{'kernel':{width}}  {'time':>12}  {'GB/s':>7}  share of the limit"]
        lines += [
            f"{k.name:{width}}  {k.seconds * 1e6:9.1f} us  {k.gigabytes_per_second:7.1f}  "
            f"{k.share_of_limit:4.0%} ({k.limited_by}){_first_nodes(k)}"
            + f", {k.runs:,} times"
            * (k.runs > 1)
            for k in self.kernels
        ]
        return "\n".join([*lines, f"{'total':{width}}  {self.seconds * 1e6:9.1f} us"])

    __repr__ = __str__


def _first_nodes(kernel: KernelProfile) -> str:
    more = len(kernel.nodes) - _SHOWN_NODES
    text = listed(kernel.nodes[:_SHOWN_NODES]) + f" and {more} more" * (more > 0)
    return text and f"{'':{len('multiply-add') - len(kernel.limited_by)}}  {text}"


def profile_of(
    kernels: Sequence[Kernel], times: Sequence[float], floors: Sequence[float]
) -> Profile:
    """`floors` has two times for each kernel: of its memory traffic, then of its multiply-adds."""
    rows = []
    for kernel, time, memory, peak in zip(kernels, times, floors[::2], floors[1::2], strict=True):
        seconds = max(time, 1e-9)
        computes = kernel.multiply_adds > 0 and peak > memory
        rate = kernel.bytes_moved / seconds / 1e9
        limit = peak if computes else memory
        bound: Literal["memory", "multiply-add"] = "multiply-add" if computes else "memory"
        rows.append(
            KernelProfile(kernel.name, seconds, rate, limit, bound, kernel.nodes, kernel.runs)
        )
    return Profile(tuple(rows))


def amounts_of(kernel: Kernel) -> tuple[int, int, int]:
    """The bytes that it reads and writes, and its multiply-adds."""
    written = kernel._bytes_written
    return max(0, kernel.bytes_moved - written), written, kernel.multiply_adds


def native_limits(workload: Executable, kernels: Sequence[Kernel]) -> Program:
    """Two steps for each kernel, as `profile_of` takes their times."""
    target = workload.program.target
    constants: list[Array] = []
    steps = []
    for kernel, step in zip(kernels, workload.program.kernel_steps, strict=True):
        amounts = aligned_empty((3,), np.dtype("int64"))
        *moved, multiply_adds = amounts_of(kernel)
        amounts[:] = *(nbytes // target.vector_bytes for nbytes in moved), multiply_adds
        slots = (Slot("constant", len(constants)), Slot("input", 0), Slot("output", 0))
        constants.append(amounts)
        tasks = _TASKS if any(phase.tasks > 1 for phase in step.code.phases) else 1
        steps += [Step(_limit_code(target, loop, tasks), slots) for loop in ("stream", "multiply")]
    most = max(max(kernel.bytes_moved, kernel._bytes_written) for kernel in kernels)
    info = TensorInfo((most // 4 + 1,), "float32")
    return Program(target, {"source": info}, {"sink": info}, tuple(constants), 0, tuple(steps))


def _limit_code(target: Target, loop: str, tasks: int) -> KernelCode:
    name = f"limit_{loop}{tasks}"
    source = render("limits.c.j2", header=target.header, tasks=tasks, name=name)
    return KernelCode(name, source, (Phase(f"{name}_{loop}", tasks),), target.vector_bytes)
