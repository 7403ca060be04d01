"""A program, compiled and loaded."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from numbers import Integral
from types import MappingProxyType, SimpleNamespace
from typing import Any, NoReturn

from sketch.cpu.machine import C_FLAGS, Target
from sketch.cpu.program import KernelCode, Program
from sketch.errors import SketchError, ValidationError
from sketch.locks import no_fork
from sketch.native import host, loading
from sketch.native.building import Unit, build
from sketch.native.calling import Caller
from sketch.native.loading import Library
from sketch.native.tables import Tables, tabulate
from sketch.native.threads import MAX_THREADS
from sketch.tensor_info import TensorInfo


class Executable(Caller):
    """Callable where the CPU has the program's target; elsewhere nothing is compiled."""

    def __init__(self, program: Program, threads: int) -> None:
        whole = isinstance(threads, Integral) and not isinstance(threads, bool)
        if not whole or not 1 <= threads <= MAX_THREADS:
            raise ValidationError(
                f"compile: threads={threads!r} is not a whole number from 1 to {MAX_THREADS}; "
                "pass one, or None to use every CPU"
            )
        self.program = program
        self.threads = int(threads)
        runner: object
        tables: object
        if host.can_run(program.target):
            self._loaded: _LoadedProgram | None = _LoadedProgram(program, self.threads)
            runner, tables = self._loaded.runtime.functions, self._loaded.tables
        else:
            self._loaded = None
            runner, tables = SimpleNamespace(sk_run=_refuse, sk_run_into=_refuse), program.target
        super().__init__(program.inputs, program.outputs, runner, tables)

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return MappingProxyType(self.program.inputs)

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return MappingProxyType(self.program.outputs)

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        """The best seconds of each step over `repeats` runs of the whole program."""
        if self._loaded is None:
            _refuse(self.program.target)
        if not isinstance(repeats, Integral) or not 1 <= repeats < 2**31:
            raise ValidationError(f"repeats={repeats!r} is not a positive whole number")
        runtime = self._loaded.runtime
        arguments = self._input_arrays(arrays) + [allocate() for allocate in self._allocators]
        with no_fork:
            seconds = runtime.ffi.new("double[]", len(self.program.steps))
        self._launch(runtime.functions.sk_time_steps, arguments, repeats, seconds)
        return list(seconds)


def kernel_unit(code: KernelCode, target: Target, suffix: str = ".so") -> Unit:
    return Unit(code.source, (*C_FLAGS, *target.flags), suffix)


def _refuse(target: Target, *_: object) -> NoReturn:
    raise SketchError(
        f"run: this CPU ({host.cpu_name()}) lacks the instructions of target {target.name!r}; "
        "compile without target= to run here, or use export_c to run on a CPU that has them"
    )


class _LoadedProgram:
    """Owns the `sk_program` at `tables`, and everything that it points to."""

    def __init__(self, program: Program, threads: int) -> None:
        tables = tabulate(program)
        units = [kernel_unit(code, program.target) for code in tables.kernels]
        runtime = loading.loaded_runtime()
        products = build(units if runtime else [*units, loading.RUNTIME_UNIT])
        self.runtime = runtime or loading.load_runtime(products.pop())
        self._libraries: list[Library] = []
        self._functions: dict[str, object] = {}
        for code, product in zip(tables.kernels, products, strict=True):
            self._load_kernel(code, product)

        numbers = {
            "inputs": len(program.inputs),
            "outputs": len(program.outputs),
            "step_count": len(tables.steps),
            "threads": min(threads, tables.useful_threads),
            "arena_bytes": tables.arena_bytes,
            "scratch_bytes": tables.scratch_bytes,
        }
        ffi = self.runtime.ffi
        with no_fork:
            self._constants = [ffi.from_buffer(constant) for constant in program.constants]
            self._lists = self._native_lists(tables)
            self.tables = ffi.new("sk_program *", numbers | self._lists)
        free = self.runtime.functions.sk_free_workspaces
        weakref.finalize(self, free, self.tables).atexit = False

    def _load_kernel(self, code: KernelCode, product: bytes) -> None:
        symbols = {phase.symbol for phase in code.phases}
        declarations = (f"void {symbol}(void *const *, void *, int64_t);" for symbol in symbols)
        library = Library(product, "\n".join(declarations))
        self._libraries.append(library)
        self._functions |= {symbol: getattr(library.functions, symbol) for symbol in symbols}

    def _native_lists(self, tables: Tables) -> dict[str, object]:
        new, enums = self.runtime.ffi.new, self.runtime.functions
        slots = [(getattr(enums, f"SK_{s.space.upper()}"), s.position) for s in tables.slots]
        phases = [(self._functions[phase.symbol], phase.tasks) for phase in tables.phases]
        return {
            "arguments": new("sk_argument[]", tables.arguments),
            "steps": new("sk_step[]", tables.steps),
            "phases": new("sk_phase[]", phases),
            "slots": new("sk_slot[]", slots),
            "constants": new("void *[]", self._constants),
        }
