"""A program, compiled and loaded."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from numbers import Integral
from types import SimpleNamespace
from typing import Any, NoReturn

from sketch.cpu.machine import C_FLAGS, Target
from sketch.cpu.program import KernelCode, Program, Step
from sketch.errors import SketchError, ValidationError
from sketch.native import host
from sketch.native.building import Unit
from sketch.native.calling import Caller, LoopRunner, check_repeats
from sketch.native.loading import Library, ffi, load, runtime
from sketch.native.progress import RUN_DELAY_SECONDS, Progress
from sketch.native.tables import Tables, tabulate
from sketch.native.threads import MAX_THREADS
from sketch.tensor_info import TensorInfo


class Executable(Caller[TensorInfo]):
    """Callable where the CPU has the program's target; elsewhere nothing is compiled."""

    def __init__(
        self, program: Program, threads: int, libraries: Sequence[Library] | None = None
    ) -> None:
        """`libraries` are those of its distinct kernels, if they are loaded already."""
        whole = isinstance(threads, Integral) and not isinstance(threads, bool)
        if not whole or not 1 <= threads <= MAX_THREADS:
            raise ValidationError(
                f"compile: threads={threads!r} is not a whole number from 1 to {MAX_THREADS}; "
                "pass one, or None to use every CPU"
            )
        self.program = program
        self.threads = int(threads)
        self.libraries: Sequence[Library] = ()
        if host.can_run(program.target):
            numbers = tabulate(program)
            if libraries is None:
                libraries = load([kernel_unit(code, program.target) for code in numbers.kernels])
            self.libraries, self._runner = libraries, runtime().functions
            tables, self._owners = _linked(program, numbers, libraries, self.threads)
            weakref.finalize(self, self._runner.sk_free_workspaces, tables).atexit = False
            if numbers.turns:
                self._runner = _ShownLoopRunner(self._runner, numbers.turns)
        else:
            self._runner = SimpleNamespace(sk_run=_refuse, sk_run_into=_refuse)
            tables = program.target
        super().__init__(program.inputs, program.outputs, self._runner, tables)

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        """The best seconds of each kernel over `repeats` runs of the whole program.

        A loop takes only a few of its turns, and a kernel's time is that for one of them.
        """
        if not host.can_run(self.program.target):
            _refuse(self.program.target)
        check_repeats(repeats)
        arguments = self._input_arrays(arrays) + [allocate() for allocate in self._allocators]
        seconds = ffi.new("double[]", len(self.program.steps))
        # Tuning makes its arrays up, and the times hold whether or not those pass the checks.
        with suppress(ValidationError):
            self._launch(self._runner.sk_time_steps, arguments, repeats, seconds)
        pairs = zip(self.program.steps, seconds, strict=True)
        return [time for step, time in pairs if isinstance(step, Step)]


class _ShownLoopRunner(LoopRunner):
    """Its first call shows its progress, if that takes long."""

    def __init__(self, runner: Any, turns: int) -> None:
        super().__init__(runner)
        self._turns, self._has_run = turns, False

    def _watching(self) -> AbstractContextManager[Callable[[int], None]]:
        is_first, self._has_run = not self._has_run, True
        return self._progress() if is_first else super()._watching()

    @contextmanager
    def _progress(self) -> Iterator[Callable[[int], None]]:
        with Progress("running", self._turns, RUN_DELAY_SECONDS) as progress:
            yield progress.advance_to


def kernel_unit(code: KernelCode, target: Target, suffix: str = ".so") -> Unit:
    return Unit(code.source, (*C_FLAGS, *target.flags), suffix, is_kernel=True)


def _refuse(target: Target, *_: object) -> NoReturn:
    raise SketchError(
        f"run: this CPU ({host.cpu_name()}) lacks the instructions of target {target.name!r}; "
        "compile without target= to run here, or use export_c to run on a CPU that has them"
    )


def _linked(
    program: Program, tables: Tables, libraries: Sequence[Library], threads: int
) -> tuple[Any, object]:
    """An `sk_program *`, and what owns the tables that it points to."""
    runner = runtime().functions
    loaded = zip(tables.kernels, libraries, strict=True)
    tasks = {p.symbol: library.task(p.symbol) for code, library in loaded for p in code.phases}
    slots = [(getattr(runner, f"SK_{slot.space.upper()}"), slot.position) for slot in tables.slots]
    steps = [(*step[:-1], getattr(runner, step.action)) for step in tables.steps]
    constants = [ffi.from_buffer(constant) for constant in program.constants]
    fields = {
        "inputs": len(program.inputs),
        "outputs": len(program.outputs),
        "step_count": len(tables.steps),
        "threads": min(threads, tables.useful_threads),
        "arguments": ffi.new("sk_argument[]", tables.arguments),
        "steps": ffi.new("sk_step[]", steps),
        "phases": ffi.new("sk_phase[]", [(tasks[p.symbol], p.tasks) for p in tables.phases]),
        "slots": ffi.new("sk_slot[]", slots),
        "numbers": ffi.new("int64_t[]", tables.numbers),
        "pointers": tables.pointers,
        "counters": tables.counters,
        "constants": ffi.new("void *[]", constants),
        "arena_bytes": tables.arena_bytes,
        "scratch_bytes": tables.scratch_bytes,
    }
    return ffi.new("sk_program *", fields), (constants, fields)
