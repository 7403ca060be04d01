"""The compiled object, whichever target it is for."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketch.native.calling import Callee, aligned_empty
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from sketch.inspection.explain import Kernel
    from sketch.inspection.profile import Profile
    from sketch.inspection.report import WorkloadView
    from sketch.tuning import Timed


class Workload(Callee[TensorInfo]):
    """Runs compiled kernels on arrays. `compile` and a jit function's `workload` return one.

    target: the name of the instruction set that it is compiled for, or "opencl".
    threads: how many threads it runs on.
    queue: with OpenCL only, the PyOpenCL queue on which to make arrays for it.
    """

    # With `inputs`, `outputs` and `arena_bytes`.
    program: Any
    target: str
    threads: int
    # Where it runs, in words.
    _setting: str
    # What it is pickled as.
    _recipe: Any
    _profile: Profile | None = None

    @property
    def kernels(self) -> list[Kernel]:
        """A `Kernel` for each kernel, in the order that they run."""
        raise NotImplementedError

    @property
    def source(self) -> str:
        """The C of all its kernels, or their OpenCL C."""
        raise NotImplementedError

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        """The best seconds of each kernel over `repeats` runs of the whole workload."""
        raise NotImplementedError

    def explain(self, *, detail: bool = False) -> str:
        """Returns, as text, what each kernel computes and moves, and why it ends where it does.

        detail: True puts the program after each of the compiler's passes ahead of that.
        """
        from sketch.inspection.explain import explain

        kernels = explain(self._setting, self.program.arena_bytes, self.kernels)
        return f"{self._passes()}\n\n== the kernels\n{kernels}" if detail else kernels

    def profile(self, *arrays: Any, repeats: int = 20) -> Profile:
        """Times each kernel on `arrays`, and returns a `Profile`, which prints as a table.

        repeats: how many times to run. Each kernel's best time counts.
        """
        from sketch.inspection.profile import profile_of

        times, floors = self.time_steps(*arrays, repeats=repeats), []
        if times:
            limits = self._limits()
            (source,) = limits.program.inputs.values()
            data = aligned_empty(source.shape, source.dtype)
            data.fill(1)
            floors = limits.time_steps(data, repeats=repeats)
        self._profile = profile_of(self.kernels, times, floors)
        return self._profile

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the plan, the last profile and the C as one HTML page, and returns its path."""
        from sketch.inspection.report import write_page

        return write_page(self._view(), path)

    def export_c(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Writes C that builds with `make` and no Python into `folder`, and returns that.

        name: the prefix of the files and of the C functions.
        """
        from sketch.shipping.export import export_c

        shipped = self._shipped()
        headings = {kernel.name: kernel._heading for kernel in reversed(shipped.kernels)}
        return export_c(shipped.program, folder, name, headings)

    def build_extension(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Builds the Python module `name` in `folder`, and returns the path of its file.

        The module's `run` is called as this workload is, and needs only numpy and cffi.
        """
        from sketch.shipping.extension import build_extension

        return build_extension(self._shipped().program, folder, name)

    def _passes(self) -> str:
        """Plans the graph again, and returns the program after each pass."""
        raise NotImplementedError

    def _limits(self) -> Timed:
        """For each kernel, one that only moves its bytes, and one that only multiplies."""
        raise NotImplementedError

    def _shipped(self) -> Workload:
        """Returns the workload that leaves the process as C."""
        raise NotImplementedError

    def _view(self) -> WorkloadView:
        from sketch.inspection.report import WorkloadView

        return WorkloadView(self.program, self._setting, tuple(self.kernels), self._profile)

    def _repr_html_(self) -> str:
        from sketch.inspection.report import fragment

        return fragment(self._view())

    def __repr__(self) -> str:
        return (
            f"<Workload: inputs {list(self.inputs)}, outputs {list(self.outputs)}, "
            f"kernels {len(self.kernels)}, target {self.target}>"
        )

    def __reduce__(self) -> Any:
        return self._recipe
