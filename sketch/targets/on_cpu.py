"""A workload whose kernels are C, compiled for this CPU or another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sketch.control.routines import by_plan, is_straight, joined, routine_of
from sketch.cpu import blocking
from sketch.cpu.emit.assembly import assemble
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.linking import link
from sketch.cpu.machine import Target
from sketch.cpu.planning import make_plan
from sketch.cpu.program import Program
from sketch.ir.graph import NO_ORIGIN, Graph, Stencil, topological_order
from sketch.ir.log import Log, no_log
from sketch.ir.routine import Routine
from sketch.ir.stages import AnyKernel, Plan
from sketch.ir.view import Order, dense_order, inverse
from sketch.native import host
from sketch.native.executable import Executable
from sketch.ops.builder import Builder
from sketch.tensor_info import TensorInfo
from sketch.tuning import scheduled_kernels, tuned_kernels
from sketch.workload import Workload

if TYPE_CHECKING:
    from sketch.inspection.explain import Kernel

# For each array, the order of its axes in memory, or () to take it as it is written.
Orders = tuple[Order, ...]
Reorderer = Callable[[Orders, Orders], "NativeWorkload"]
_IN_PLACE_BYTES, _KEPT_ORDERS = 256 * 1024, 8


class NativeWorkload(Executable, Workload):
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
        dynamic: bool = False,
    ) -> None:
        """If `dynamic`, its kernels take their lengths and numbers at run time."""
        chosen = host.resolve_target(target)
        threads = host.default_threads() if threads is None else threads
        self._plan_again = functools.partial(_plans, graph, chosen, fuse, dynamic)
        routine, plans = self._plan_again()
        plan = joined(plans)
        generated = scheduled_kernels(plan, chosen, threads, dynamic)

        def program_of(kernels: Sequence[GeneratedKernel]) -> Program:
            if routine is None:
                return assemble(kernels, chosen, inputs, outputs)
            return link(routine, by_plan(kernels, plans), chosen, inputs, outputs)

        if tune:
            generated = tuned_kernels(plan, generated, program_of, chosen, threads, dynamic)
        super().__init__(program_of(generated), threads)
        self._recipe, self._is_dynamic = recipe, dynamic
        # Without the buffers, which hold packed weights that the program has copied.
        self._planned = routine, plans, [each._replace(buffers=()) for each in generated]
        self._listed: tuple[Kernel, ...] = ()
        self.target = chosen.name
        self._setting = f"{chosen.name} on {self.threads} thread{'s' * (self.threads != 1)}"
        options: dict[str, Any] = {"threads": threads, "fuse": fuse, "tune": tune, "target": target}
        options["dynamic"] = dynamic
        self._reordered: Reorderer | None = functools.lru_cache(_KEPT_ORDERS)(
            functools.partial(_reordered, graph, options)
        )
        # Filters give a Fortran-order result for a Fortran-order array, at any size.
        self._is_filter = any(
            type(x.primitive) is Stencil for x in topological_order(graph.outputs.values())
        )
        # Another plan takes a compile, and packs the constants again.
        self._least_in_place = max(_IN_PLACE_BYTES, sum(x.nbytes for x in self.program.constants))

    def _call_in_general(self, values: Sequence[Any], out: Any) -> Any:
        if self._reordered is None or len(values) != len(self._input_forms):
            return super()._call_in_general(values, out)
        places = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        inputs, outputs = self._orders_of(values, places)
        if not any(inputs + outputs):
            return super()._call_in_general(values, out)
        given = list(map(_transposed, places, outputs)) if places and any(outputs) else out
        results = self._reordered(inputs, outputs)(*map(_transposed, values, inputs), out=given)
        if not any(outputs):
            return results
        if out is None:
            places = [x.T for x in (results if isinstance(results, tuple) else [results])]
        return places[0] if len(places) == 1 else tuple(places)

    def _orders_of(self, values: Sequence[Any], places: Sequence[Any]) -> tuple[Orders, Orders]:
        """Of the inputs and the outputs that are to be taken as they lie."""
        forms = self._input_forms + self._output_forms * bool(places)
        given = [isinstance(x, np.ndarray) and (x.shape, x.dtype) for x in (*values, *places)]
        is_plain = given == forms and all(type(x) is np.ndarray for x in (*values, *places))
        if self._is_filter and is_plain:
            largest = max(values, key=np.size, default=np.empty(0))
            if largest.flags.fnc and all(place.flags.f_contiguous for place in places):
                sides = self._input_forms, self._output_forms
                inputs, outputs = (
                    tuple(tuple(range(len(shape)))[::-1] for shape, _ in x) for x in sides
                )
                return inputs, outputs
        is_large = (
            it == form and x.nbytes >= self._least_in_place
            for x, it, form in zip(values, given, forms, strict=False)
        )
        inputs = tuple(
            dense_order(x) if large else () for x, large in zip(values, is_large, strict=True)
        )
        return inputs, ((),) * len(self._output_forms)

    @property
    def kernels(self) -> list[Kernel]:
        from sketch.inspection.explain import Written
        from sketch.inspection.loops import list_workload
        from sketch.ir.printing.listing import ArrayNames

        if not self._listed:
            routine, plans, generated = self._planned
            written = [
                Written(
                    x.code.name, (x.code.source,), x.methods, x.schedule, x.schedules, x.pointers
                )
                for x in generated
            ]
            arrays = ArrayNames(self.inputs, self.outputs)
            self._listed = list_workload(routine, plans, written, arrays)
        return list(self._listed)

    @property
    def source(self) -> str:
        from sketch.inspection.explain import joined_source

        return joined_source(self.kernels)

    def _passes(self) -> str:
        from sketch.inspection.passes import passes_text

        return passes_text(self._plan_again.args[0], self._plan_again)

    def _limits(self) -> Executable:
        from sketch.inspection.profile import native_limits

        return Executable(native_limits(self, self.kernels), self.threads)

    def _shipped(self) -> Workload:
        """Exported C has its lengths in it, so a dynamic workload is compiled again."""
        if not (self._is_dynamic and self._recipe):
            return self
        restore, arguments = self.__reduce__()
        return cast(Workload, restore(*arguments))


def _plans(
    graph: Graph, target: Target, fuse: bool, dynamic: bool, log: Log = no_log
) -> tuple[Routine | None, list[Plan[AnyKernel]]]:
    """Returns the routine that runs a graph's loops, if it has any, and the plan of each piece."""
    inlined = functools.partial(blocking.turns_to_inline, target=target)
    routine = None if is_straight(graph) else routine_of(graph, inlined, log)
    graphs = routine.graphs if routine else [graph]
    return routine, [make_plan(each, target, fuse, dynamic, log) for each in graphs]


def _transposed(array: Any, order: Order) -> Any:
    return array.transpose(order) if order else array


def _reordered(
    graph: Graph, options: Mapping[str, Any], given: Orders, wanted: Orders
) -> NativeWorkload:
    """It takes these transposes of the graph's inputs, and gives those of its outputs."""
    b, inputs, originals = Builder(NO_ORIGIN), {}, {}
    for (name, node), order in zip(graph.inputs.items(), given, strict=True):
        inputs[name] = replace(node, shape=b.transpose(node, order).shape)
        originals[node] = b.transpose(inputs[name], inverse(order))
    graph = graph.with_inputs(inputs, originals)
    results = map(b.transpose, graph.outputs.values(), wanted)
    outputs = dict(zip(graph.outputs, results, strict=True))
    infos = [
        {k: TensorInfo(x.shape, x.dtype) for k, x in side.items()} for side in (inputs, outputs)
    ]
    workload = NativeWorkload(replace(graph, outputs=outputs), infos[0], infos[1], None, **options)
    workload._reordered = None
    return workload
