"""The compiled object, whichever target it is for."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketch.cpu.program import Program
from sketch.inspection.explain import Kernel, explain
from sketch.native.calling import Callee, aligned_empty
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from sketch.inspection.profile import Profile
    from sketch.inspection.report import WorkloadView
    from sketch.tuning import Timed


class Workload(Callee[TensorInfo]):
    """A compiled sketch. Get one from `WorkloadSketch.compile`, and call it on arrays."""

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
        """In the order that they run."""
        raise NotImplementedError

    @property
    def source(self) -> str:
        """All its C, or all its OpenCL C."""
        raise NotImplementedError

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        """The best seconds of each kernel over `repeats` runs of the whole workload."""
        raise NotImplementedError

    def explain(self) -> str:
        """Each kernel's ops, shapes and memory traffic, and why it ends where it does."""
        return explain(self._setting, self.program.arena_bytes, self.kernels)

    def profile(self, *arrays: Any, repeats: int = 20) -> Profile:
        """Times each kernel on `arrays`, beside what this machine can do. Print the result."""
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
        """Writes the plan, the last profile and the C as one self-contained HTML page."""
        from sketch.inspection.report import write_page

        return write_page(self._view(), path)

    def export_c(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Writes NAME.h, C sources, weights, a Makefile and a main, which need no Python."""
        from sketch.shipping.export import export_c

        return export_c(self._shipped(), folder, name)

    def build_extension(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Builds a module NAME whose `run` needs only numpy and cffi."""
        from sketch.shipping.extension import build_extension

        return build_extension(self._shipped(), folder, name)

    def _limits(self) -> Timed:
        """For each kernel, one that only moves its bytes, and one that only multiplies."""
        raise NotImplementedError

    def _shipped(self) -> Program:
        """What leaves the process as C."""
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
