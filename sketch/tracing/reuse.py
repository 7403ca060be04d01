"""Finds the compiled code for a new trace by its graph.

Once a length or a number has been seen to vary, kernels take all of them at run time, so that a
new one costs a plan and no compile. A constant that varies becomes an input, and costs neither.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from sketch.ir.contents import Contents
from sketch.ir.graph import Array
from sketch.native.images import Binding
from sketch.recording import WorkloadSketch, graph_of, recipe_of
from sketch.targets import workload_of
from sketch.targets.budget import Footprint, Tally, footprint_of_workload
from sketch.tensor_info import TensorInfo
from sketch.tracing.footprints import footprint_of_sketch
from sketch.tracing.outlines import Outline, same_elements
from sketch.workload import Workload

if TYPE_CHECKING:
    from sketch.inspection.explain import Kernel
    from sketch.tuning import Timed


@dataclass(eq=False)
class Compiled:
    # The signature whose traces it serves, or None for any.
    owner: Hashable
    # The hashes of the outline's parts, and all that has to be equal for it to serve a trace.
    digests: _Digests
    form: Hashable
    # By their places among the outline's constants.
    compiled_in: dict[int, Contents]
    varied: set[int]
    passed: list[int]
    workload: Workload
    own_footprint: Footprint
    # The last one that was asked for.
    bound: BoundWorkload | None = None
    bound_footprint: Footprint = field(default_factory=dict)

    @property
    def footprint(self) -> Footprint:
        return self.own_footprint | self.bound_footprint


class _Digests(NamedTuple):
    input_types: int
    input_shapes: int
    skeleton: int
    sizes: int
    form: int


class CompiledGraphs:
    def __init__(self, size: int, options: Mapping[str, Any], dynamic: bool | None) -> None:
        self._size, self._options = size, options
        # What is tuned is tuned for its lengths.
        self._dynamic = False if dynamic is None and options["tune"] else dynamic
        self._has_varied = False
        # How many workloads it has made.
        self.count = 0
        # The most recently used first.
        self._kept: list[Compiled] = []

    def find(self, sketch: WorkloadSketch, owner: Hashable) -> tuple[Compiled, list[Array]]:
        """Compiles if it must. The workload takes the arrays returned after the sketch's inputs.

        With no owner, the sketch's arrays other than weights are passed from the start.
        """
        outline = Outline.of(graph_of(sketch).roots)
        sides, inputs = (sketch._inputs.items(), sketch._outputs.items()), sketch._inputs.values()
        described = [(name, v.shape, v.dtype, v.layout) for side in sides for name, v in side]
        form = outline.form, len(inputs), *described
        types, shapes = [(len(x.shape), x.dtype) for x in inputs], [x.shape for x in inputs]
        parts = tuple(types), tuple(shapes), outline.skeleton, outline.sizes, form
        digests = _Digests(*map(hash, parts))
        # These compare by samples and digests, so no array is read again for each earlier one.
        contents = list(map(Contents, outline.constants))
        found = outdated = None
        for each in self._kept:
            if each.digests == digests and self._may_serve(each, owner) and each.form == form:
                if all(x == contents[n] for n, x in each.compiled_in.items()):
                    found = each
                    break
                outdated = each if each.owner == owner else outdated
        if found is None:
            varied = self._varied(outline, contents, digests, owner)
            self.count += 1
            found = self._compile(sketch, outline, contents, varied, owner, digests, form)
        others = [each for each in self._kept if each is not found and each is not outdated]
        self._kept = [found, *others][: self._size]
        return found, [outline.constants[n] for n in found.passed]

    @property
    def may_vary(self) -> bool:
        """Whether kernels may take their lengths at run time, and need not be tuned for each."""
        return self._dynamic is not False and not self._options["tune"]

    def of_binding(self, sketch: WorkloadSketch, owner: Hashable, binding: Binding) -> Compiled:
        """Returns the code for one shape of a class, which serves no other trace."""
        self._has_varied, graph = True, graph_of(sketch)
        recipe = recipe_of(sketch, self._options)
        options = {**self._options, "dynamic": True, "cached": True, "binding": binding}
        workload = workload_of(graph, sketch.inputs, sketch.outputs, recipe, **options)
        footprint = footprint_of_workload(workload, graph) | footprint_of_sketch(sketch)
        return Compiled(owner, _Digests(0, 0, 0, 0, 0), None, {}, set(), [], workload, footprint)

    def _may_serve(self, compiled: Compiled, owner: Hashable) -> bool:
        """Only a number is passed for the sake of another signature."""
        if compiled.owner == owner or not compiled.passed:
            return True
        infos = list(compiled.workload.inputs.values())[-len(compiled.passed) :]
        return self._dynamic is not False and all(math.prod(x.shape) == 1 for x in infos)

    def _varied(
        self, outline: Outline, contents: list[Contents], digests: _Digests, owner: Hashable
    ) -> set[int]:
        """The constants that differ from those of earlier traces. It notes what else does."""
        varied, constants = set[int](), outline.constants
        for each in self._kept:
            theirs = each.digests
            if theirs.input_types == digests.input_types:
                self._has_varied |= theirs.input_shapes != digests.input_shapes
            if theirs.skeleton != digests.skeleton:
                continue
            self._has_varied |= theirs.sizes != digests.sizes
            is_own = each.owner == owner and theirs.sizes == digests.sizes
            for n, value in enumerate(constants):
                if is_own or (value.size == 1 and self._dynamic is not False):
                    then = each.compiled_in.get(n, contents[n])
                    if n in each.varied or then != contents[n]:
                        varied.add(n)
        self._has_varied |= any(constants[n].size == 1 for n in varied)
        return varied

    def _compile(
        self,
        sketch: WorkloadSketch,
        outline: Outline,
        contents: list[Contents],
        varied: set[int],
        owner: Hashable,
        digests: _Digests,
        form: Hashable,
    ) -> Compiled:
        wanted = varied | outline.quick_constants() if self._dynamic else varied
        wanted = wanted and wanted & outline.passable()
        wanted = wanted | outline.plain_arrays() if owner is None else wanted
        graph, infos, nodes = graph_of(sketch), sketch.inputs, outline.constant_nodes
        passed, replacements = outline.inputs_for(sorted(wanted), len(infos))
        inputs = dict(graph.inputs)
        for node in (nodes[n] for n in passed):
            name = f"captured{len(inputs) - len(graph.inputs)}"
            while name in inputs:
                name += "_"
            inputs[name], infos[name] = replacements[node], TensorInfo(node.shape, node.dtype)
        recipe = None if passed else recipe_of(sketch, self._options)
        if passed:
            graph = graph.with_inputs(inputs, replacements)
        dynamic = self._has_varied if self._dynamic is None else self._dynamic
        workload = workload_of(
            graph, infos, sketch.outputs, recipe, **self._options, dynamic=dynamic, cached=True
        )
        pairs = enumerate(zip(nodes, contents, strict=True))
        compiled_in = {n: value for n, (node, value) in pairs if node not in replacements}
        footprint = footprint_of_workload(workload, graph)
        footprint |= footprint_of_sketch(sketch) if recipe else {}
        return Compiled(owner, digests, form, compiled_in, varied, passed, workload, footprint)

    def trim(self, tally: Tally) -> None:
        """Drops the code that does not fit. That of a trace which is counted takes no more."""
        self._kept = [each for each in self._kept if tally.admits(each.footprint)]

    def shown(
        self, compiled: Compiled, values: list[Array], sketch: WorkloadSketch, doubt: str | None
    ) -> Workload:
        """A workload that takes just the sketch's inputs, and explains what `jit` does with it."""
        if not values and doubt is None:
            return compiled.workload
        bound = compiled.bound
        if not (bound and bound.doubt == doubt and all(map(same_elements, bound.values, values))):
            bound = BoundWorkload(compiled.workload, values, sketch, self._options, doubt)
            compiled.bound = bound
            compiled.bound_footprint = footprint_of_sketch(sketch)
        return bound


class BoundWorkload(Workload):
    """A workload whose last inputs are given already. What leaves the process compiles them in."""

    def __init__(
        self,
        workload: Workload,
        values: list[Array],
        sketch: WorkloadSketch,
        options: Mapping[str, Any],
        doubt: str | None,
    ) -> None:
        self.values, self.doubt = values, doubt
        self._unbound, self._sketch, self._options = workload, sketch, options

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return MappingProxyType(self._sketch.inputs)

    def _completed(self, arrays: Sequence[Any]) -> list[Any]:
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            names = list(self._unbound.inputs)[len(self._sketch._inputs) :]
            return [{**arrays[0], **dict(zip(names, self.values, strict=True))}]
        return [*arrays, *self.values]

    def __call__(self, /, *arrays: Any, out: Any = None, **unknown: Any) -> Any:
        return self._unbound(*self._completed(arrays), out=out, **unknown)

    @property
    def kernels(self) -> list[Kernel]:
        return self._unbound.kernels

    @property
    def source(self) -> str:
        return self._unbound.source

    def __getattr__(self, name: str) -> Any:
        """Its program, its target and all else are the other's."""
        return getattr(self._unbound, name)

    def _limits(self) -> Timed:
        return self._unbound._limits()

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        return self._unbound.time_steps(*self._completed(arrays), repeats=repeats)

    def explain(self, *, detail: bool = False) -> str:
        notes = [f"traced again at every call, because {self.doubt}"] if self.doubt else []
        if count := len(self.values):
            notes.append(f"{count} captured value{'s' * (count != 1)} passed at run time")
        return "\n".join([*notes, super().explain(detail=detail)])

    def _passes(self) -> str:
        return self._unbound._passes()

    def _shipped(self) -> Workload:
        return self._sketch.compile(**self._options)._shipped()

    def __reduce__(self) -> Any:
        return recipe_of(self._sketch, self._options)
