"""A workload whose kernels are C, compiled for this CPU or another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sketch.cpu.program import Program
from sketch.ir.graph import NO_ORIGIN, Array, Graph, Stencil, topological_order
from sketch.ir.view import Order, dense_order, inverse
from sketch.locks import no_fork
from sketch.native import host
from sketch.native.executable import BoundProgram, Executable
from sketch.native.images import Binding
from sketch.ops.builder import Builder
from sketch.targets.options import PlanOptions
from sketch.targets.plans import bound_graph
from sketch.tensor_info import TensorInfo
from sketch.workload import Workload

if TYPE_CHECKING:
    from sketch.inspection.explain import Kernel

# For each array, the order of its axes in memory, or () to take it as it is written.
Orders = tuple[Order, ...]
Reorderer = Callable[[Orders, Orders], "NativeWorkload"]
_IN_PLACE_BYTES, _KEPT_ORDERS = 256 * 1024, 8


class NativeWorkload(Executable, Workload):
    _listed: tuple[Kernel, ...] = ()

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
        cached: bool = False,
        binding: Binding | None = None,
    ) -> None:
        """If `dynamic`, its kernels take their lengths and numbers at run time.

        If `cached`, its program comes from the cache of plans, unless the caller has its `binding`
        already. It is then planned for itself only when it is inspected.
        """
        self._graph, self._recipe = graph, recipe
        self._options = options = PlanOptions.of(dynamic, threads, fuse, tune, target)
        self._inputs, self._outputs, self.threads = inputs, outputs, options.threads
        if cached and host.can_run(options.target):
            binding = binding or bound_graph(graph, inputs, outputs, options)
            BoundProgram.__init__(self, binding, inputs, outputs)
            # Its class stays in memory, even once inspection has given it a plan of its own.
            self._binding = binding
        else:
            self._compile()
        self.target = options.target.name
        self._setting = f"{self.target} on {self.threads} thread{'s' * (self.threads != 1)}"
        again = {"threads": self.threads, "fuse": fuse, "tune": tune, "target": target}
        self._again: dict[str, Any] | None = again | {"dynamic": dynamic, "cached": cached}

    def _compile(self) -> None:
        """Plans the graph for these very shapes, and runs that plan from now on."""
        # A workload whose plan is in the cache imports nothing of the compiler.
        with no_fork:
            from sketch.targets.compiling import compilation_of

        made = compilation_of(self._graph, self._inputs, self._outputs, self._options)
        self._compilation = made
        Executable.__init__(self, made.program, self.threads)

    @functools.cached_property
    def program(self) -> Program:  # type: ignore[override]
        self._compile()
        return self._compilation.program

    @property
    def constants(self) -> Sequence[Array]:
        return self.loaded.image.constants if hasattr(self, "loaded") else self.program.constants

    @functools.cached_property
    def _reordered(self) -> Reorderer:
        return functools.lru_cache(_KEPT_ORDERS)(
            functools.partial(_reordered, self._graph, self._again or {})
        )

    @functools.cached_property
    def _is_filter(self) -> bool:
        """Filters give a Fortran-order result for a Fortran-order array, at any size."""
        nodes = topological_order(self._graph.outputs.values())
        return any(type(node.primitive) is Stencil for node in nodes)

    @functools.cached_property
    def _least_in_place(self) -> int:
        """Another plan takes a compile, and packs the constants again."""
        return max(_IN_PLACE_BYTES, sum(x.nbytes for x in self.constants))

    def _call_in_general(self, values: Sequence[Any], out: Any) -> Any:
        if self._again is None or len(values) != len(self._input_forms):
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
            assert self.program
            _, routine, plans, generated = self._compilation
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
        from sketch.targets.compiling import plans_of

        return passes_text(self._graph, functools.partial(plans_of, self._graph, self._options))

    def _limits(self) -> Executable:
        from sketch.inspection.profile import native_limits

        return Executable(native_limits(self, self.kernels), self.threads)

    def _shipped(self) -> Workload:
        """Exported C has its lengths in it, so a dynamic workload is compiled again."""
        if not (self._options.dynamic and self._recipe):
            return self
        restore, arguments = self.__reduce__()
        return cast(Workload, restore(*arguments))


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
    workload._again = None
    return workload
