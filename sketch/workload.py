"""The compiled object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketch.cpu.emit.assembly import assemble
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.planning import make_plan
from sketch.cpu.program import Program
from sketch.inspection.explain import Kernel, explain, list_kernels
from sketch.ir.graph import Graph
from sketch.native import host
from sketch.native.executable import Executable
from sketch.tensor_info import TensorInfo
from sketch.tuning import scheduled_kernels, tuned_kernels

if TYPE_CHECKING:
    from sketch.inspection.profile import Profile


class Workload(Executable):
    """A compiled sketch. Get one from `WorkloadSketch.compile`, and call it on arrays."""

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, TensorInfo],
        outputs: Mapping[str, TensorInfo],
        recipe: Any,
        *,
        threads: int | None = None,
        fuse: bool = True,
        tune: bool = False,
        target: str | None = None,
    ) -> None:
        chosen = host.resolve_target(target)
        threads = host.default_threads() if threads is None else threads
        plan = make_plan(graph, chosen, fuse)
        generated = scheduled_kernels(plan, chosen, threads)

        def program_of(kernels: Sequence[GeneratedKernel]) -> Program:
            return assemble(kernels, chosen, inputs, outputs)

        if tune:
            generated = tuned_kernels(plan, generated, program_of, chosen, threads)
        super().__init__(program_of(generated), threads)
        self._recipe = recipe
        self._kernels = list_kernels(plan, generated)
        self._profile: Profile | None = None

    @property
    def kernels(self) -> list[Kernel]:
        """In the order that they run."""
        return list(self._kernels)

    @property
    def target(self) -> str:
        return self.program.target.name

    @property
    def source(self) -> str:
        """All its C: each distinct kernel, then the table of steps that runs them."""
        from sketch.shipping.export import driver_source

        distinct = dict.fromkeys(kernel.source for kernel in self._kernels)
        return "\n".join([*distinct, driver_source(self.program, "workload")])

    def explain(self) -> str:
        """Each kernel's ops, shapes and memory traffic, and why it ends where it does."""
        return explain(self.program, self.threads, self._kernels)

    def profile(self, *arrays: Any, repeats: int = 20) -> Profile:
        """Times each kernel on `arrays`, beside what this machine can do. Print the result."""
        from sketch.inspection.profile import measure_profile

        self._profile = measure_profile(self, self._kernels, arrays, repeats)
        return self._profile

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the plan, the last profile and the C as one self-contained HTML page."""
        from sketch.inspection.report import WorkloadView, write_page

        view = WorkloadView(self.program, self.threads, self._kernels, self._profile)
        return write_page(view, path)

    def export_c(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Writes NAME.h, C sources, weights, a Makefile and a main, which need no Python."""
        from sketch.shipping.export import export_c

        return export_c(self.program, folder, name)

    def build_extension(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        """Builds a module NAME whose `run` needs only numpy and cffi."""
        from sketch.shipping.extension import build_extension

        return build_extension(self.program, folder, name)

    def _repr_html_(self) -> str:
        from sketch.inspection.report import WorkloadView, fragment

        return fragment(WorkloadView(self.program, self.threads, self._kernels, self._profile))

    def __repr__(self) -> str:
        return (
            f"<Workload: inputs {list(self.inputs)}, outputs {list(self.outputs)}, "
            f"kernels {len(self._kernels)}, target {self.target}>"
        )

    def __reduce__(self) -> Any:
        return self._recipe
