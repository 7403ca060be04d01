"""A program, compiled and loaded."""

from collections.abc import Callable, Iterator, Mapping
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
from sketch.native.images import Binding, LoadedImage, image_of
from sketch.native.loading import Library, ffi, load, runtime
from sketch.native.progress import RUN_DELAY_SECONDS, Progress
from sketch.native.threads import MAX_THREADS
from sketch.tensor_info import TensorInfo


class BoundProgram(Caller[TensorInfo]):
    """Runs the program for one shape. It knows nothing of the plan that led to it."""

    def __init__(
        self,
        binding: Binding,
        inputs: Mapping[str, TensorInfo] | None = None,
        outputs: Mapping[str, TensorInfo] | None = None,
    ) -> None:
        """A caller that has the infos of the inputs and the outputs can save making them again."""
        self.loaded, image, runner = binding.loaded, binding.loaded.image, runtime().functions
        if image.turns:
            runner = _ShownLoopRunner(runner, image.turns)
        if inputs is None or outputs is None:
            inputs, outputs = binding.infos(image.inputs), binding.infos(image.outputs)
        Caller.__init__(self, inputs, outputs, runner, binding.tables)


class Executable(BoundProgram):
    """Callable where the CPU has the program's target; elsewhere nothing is compiled."""

    program: Program

    def __init__(self, program: Program, threads: int) -> None:
        self.threads = checked_threads(threads)
        if host.can_run(program.target):
            libraries = load_kernels(program)
            binding = LoadedImage(image_of(program, self.threads), libraries).bind_own(())
            super().__init__(binding, program.inputs, program.outputs)
        else:
            runner = SimpleNamespace(sk_run=_refuse, sk_run_into=_refuse)
            Caller.__init__(self, program.inputs, program.outputs, runner, program.target)
        self.program = program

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


def load_kernels(program: Program) -> list[Library]:
    """Returns the library of each distinct kernel, and compiles those that the cache lacks."""
    codes = {step.code.name: step.code for step in program.kernel_steps}
    return load([kernel_unit(code, program.target) for code in codes.values()])


def checked_threads(threads: Any) -> int:
    whole = isinstance(threads, Integral) and not isinstance(threads, bool)
    if not whole or not 1 <= threads <= MAX_THREADS:
        raise ValidationError(
            f"compile: threads={threads!r} is not a whole number from 1 to {MAX_THREADS}; "
            "pass one, or None to use every CPU"
        )
    return int(threads)
