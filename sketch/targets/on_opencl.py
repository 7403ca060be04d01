"""A workload whose kernels are OpenCL C. Only calling it, or tuning it, needs a driver."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

from sketch.control.routines import by_plan, is_straight, joined, routine_of
from sketch.errors import ValidationError
from sketch.inspection.explain import Kernel, Written, joined_source
from sketch.inspection.loops import list_workload
from sketch.inspection.passes import passes_text
from sketch.inspection.profile import amounts_of
from sketch.ir.graph import Graph
from sketch.ir.log import Log
from sketch.ir.printing.listing import ArrayNames
from sketch.opencl.budget import CHOICES
from sketch.opencl.devices import headers
from sketch.opencl.executable import DeviceExecutable
from sketch.opencl.generating import generate_kernel
from sketch.opencl.limits import limit_program
from sketch.opencl.linking import LinkedProgram, link
from sketch.opencl.looping import LoadedRoutine
from sketch.opencl.planning import make_plan
from sketch.opencl.program import DeviceProgram, assemble
from sketch.opencl.running import LoadedProgram
from sketch.opencl.tuning import chosen_work_groups
from sketch.tensor_info import TensorInfo
from sketch.workload import Workload


class DeviceWorkload(DeviceExecutable, Workload):
    target = _setting = "opencl"
    threads = 1

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, TensorInfo],
        outputs: Mapping[str, TensorInfo],
        recipe: Any,
        *,
        fuse: bool = True,
        tune: bool = False,
        device: Any = None,
    ) -> None:
        self._graph, self._recipe, self._fuses, self._tunes = graph, recipe, fuse, tune
        self._routine = None if is_straight(graph) else routine_of(graph)
        super().__init__(self._planned(inputs, outputs, has_float64=True), device)
        if tune:
            with self.device.failures():
                self._ready()

    @property
    def queue(self) -> Any:
        """The PyOpenCL queue that it runs on, for making arrays that it can take."""
        return self.device.queue

    @property
    def kernels(self) -> list[Kernel]:
        choices = {step.kernel: step.choice for step in self.program.steps}
        written = [
            Written(
                each.name,
                tuple(dict.fromkeys(x.source for x in each.launches)),
                [each.method],
                choices[number],
                CHOICES,
                each.launches[0].pointers if len(each.launches) == 1 else {},
            )
            for number, each in enumerate(self._generated)
        ]
        arrays = ArrayNames(self.inputs, self.outputs)
        return list(list_workload(self._routine, self._plans, written, arrays))

    @property
    def source(self) -> str:
        """The headers, and then each distinct kernel."""
        return f"{headers()}\n{joined_source(self.kernels)}"

    def __copy__(self) -> Self:
        """A pickle would keep only the name of its device."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _planned(
        self, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo], has_float64: bool
    ) -> DeviceProgram | LinkedProgram:
        self._has_float64 = has_float64
        graphs = self._routine.graphs if self._routine else [self._graph]
        self._plans = [make_plan(graph, self._fuses, has_float64) for graph in graphs]
        self._plan = joined(self._plans)
        self._generated = list(map(generate_kernel, self._plan.kernels))
        launches = [x.launches for x in self._generated]
        if self._routine:
            return link(self._routine, by_plan(launches, self._plans), inputs, outputs)
        return assemble(launches, inputs, outputs)

    def _ready(self) -> LoadedProgram | LoadedRoutine:
        if self._loaded is None:
            program = self.program
            if "float64" in self.device.lacks and any(x.launch.has_float64 for x in program.steps):
                self.program = self._planned(program.inputs, program.outputs, has_float64=False)
            choices = chosen_work_groups(self._plan.kernels, self.program, self.device, self._tunes)
            self.program = self.program.choosing(choices)
        return super()._ready()

    def _passes(self) -> str:
        def plan(log: Log) -> None:
            graphs = routine_of(self._graph, log=log).graphs if self._routine else [self._graph]
            for graph in graphs:
                make_plan(graph, self._fuses, self._has_float64, log)

        return passes_text(self._graph, plan)

    def _limits(self) -> DeviceExecutable:
        return DeviceExecutable(limit_program(list(map(amounts_of, self.kernels))), self.queue)

    def _shipped(self) -> NoReturn:
        raise ValidationError(
            "export: exported C and extensions run on a CPU, and this workload is for OpenCL; "
            "compile for a CPU's target, or take its OpenCL C from .source"
        )
