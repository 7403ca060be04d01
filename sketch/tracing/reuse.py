"""Finds the compiled code for a new trace by its graph.

A constant that has been seen to change becomes an input, so it costs one compile and no more.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from sketch.ir.graph import Array, Contraction, Graph, Input, Node, with_nodes_replaced
from sketch.pickling import restore_workload
from sketch.recording import WorkloadSketch, description_of, graph_of
from sketch.tensor_info import TensorInfo
from sketch.tracing.outlines import Outline, same_elements
from sketch.workload import Workload


@dataclass(eq=False)
class Compiled:
    # The signature whose traces it serves, or None for any.
    owner: Hashable
    form: Hashable
    # By their places among the outline's constants.
    compiled_in: dict[int, Array]
    passed: list[int]
    workload: Workload
    # The last one that was asked for.
    bound: BoundWorkload | None = None


class CompiledGraphs:
    def __init__(self, size: int, options: Mapping[str, Any]) -> None:
        self._size, self._options = size, options
        # The most recently used first.
        self._kept: list[tuple[int, Compiled]] = []

    def find(self, sketch: WorkloadSketch, owner: Hashable) -> tuple[Compiled, list[Array]]:
        """Compiles if it must. The workload takes the arrays returned after the sketch's inputs.

        With no owner, the sketch's arrays other than weights are passed from the start.
        """
        outline = Outline.of([value.node for value in sketch._outputs.values()])
        sides = (sketch._inputs.items(), sketch._outputs.items())
        described = [(name, v.shape, v.dtype, v.layout) for side in sides for name, v in side]
        form, constants = (outline.form, len(sketch._inputs), *described), outline.constants
        digest, found, outdated = hash(form), None, None
        passed = set[int]()
        for its_digest, each in self._kept:
            if its_digest != digest or (each.passed and each.owner != owner) or each.form != form:
                continue
            pairs = each.compiled_in.items()
            changed = [n for n, value in pairs if not same_elements(value, constants[n])]
            if not changed:
                found = each
                break
            if each.owner == owner:
                outdated = each
                passed.update(each.passed, changed)
        if found is None:
            passed.update(_plain_arrays(outline) if owner is None else ())
            workload = self._compile(sketch, outline, sorted(passed))
            compiled_in = {n: value for n, value in enumerate(constants) if n not in passed}
            found = Compiled(owner, form, compiled_in, sorted(passed), workload)
        others = [pair for pair in self._kept if pair[1] not in (found, outdated)]
        self._kept = [(digest, found), *others][: self._size]
        return found, [constants[n] for n in found.passed]

    def _compile(self, sketch: WorkloadSketch, outline: Outline, passed: Sequence[int]) -> Workload:
        if not passed:
            return sketch.compile(**self._options)
        graph, infos = graph_of(sketch), sketch.inputs
        inputs, rebuilt = dict(graph.inputs), dict[Node, Node]()
        constants = outline.constant_nodes
        for node in (constants[n] for n in passed):
            name = f"captured{len(inputs) - len(graph.inputs)}"
            while name in inputs:
                name += "_"
            inputs[name] = rebuilt[node] = replace(node, primitive=Input(len(inputs)))
            infos[name] = TensorInfo(node.shape, node.dtype)
        results = with_nodes_replaced(graph.outputs.values(), rebuilt)
        outputs = dict(zip(graph.outputs, results, strict=True))
        return Workload(Graph(inputs, outputs), infos, sketch.outputs, None, **self._options)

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
        return bound


def _plain_arrays(outline: Outline) -> list[int]:
    """The constants that are neither numbers nor weights, which are quicker packed beforehand."""
    weights = set()
    for node in outline.nodes:
        if isinstance(node.primitive, Contraction):
            source = node.operands[1]
            while len(source.operands) == 1:
                (source,) = source.operands
            weights.add(source)
    constants = outline.constant_nodes
    return [n for n, node in enumerate(constants) if node.shape and node not in weights]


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
        vars(self).update(vars(workload))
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

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]:
        return self._unbound.time_steps(*self._completed(arrays), repeats=repeats)

    def explain(self) -> str:
        notes = [f"traced again at every call, because {self.doubt}"] if self.doubt else []
        if count := len(self.values):
            notes.append(f"{count} captured value{'s' * (count != 1)} passed at run time")
        return "\n".join([*notes, super().explain()])

    def export_c(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        return self._sketch.compile(**self._options).export_c(folder, name)

    def build_extension(self, folder: str | os.PathLike[str], name: str = "workload") -> Path:
        return self._sketch.compile(**self._options).build_extension(folder, name)

    def __reduce__(self) -> Any:
        return restore_workload, (description_of(self._sketch), self._options)
