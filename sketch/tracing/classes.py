"""Serves a call on arrays of new shapes without the function, where that never reads a shape.

A function that has had no effect is run again on symbolic lengths. The plan of that run serves
every shape of its class, for as long as all that the function reads is unchanged.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import Graph
from sketch.ir.lengths import Skeleton, is_same_graph
from sketch.ir.view import dense_order
from sketch.native.executable import BoundProgram
from sketch.native.images import Binding
from sketch.recording import WorkloadSketch, graph_of
from sketch.symbolic import Derivation
from sketch.targets import plans
from sketch.targets.options import Infos, PlanOptions
from sketch.tensor_info import TensorInfo
from sketch.tracing.arguments import Call
from sketch.tracing.running import Run, Subject
from sketch.tracing.signatures import arrays_in
from sketch.tracing.tape.steps import Tree
from sketch.tracing.tape.stretches import StretchCompiler
from sketch.tracing.tape.tape import Tape
from sketch.tracing.trace import Trace, with_infos


class NotPlainError(Exception):
    """A call's arrays need more than a bound program does, as transposed ones and bad ones do."""


class PlainProgram(BoundProgram):
    """Runs on the arrays that a workload would take as they are, or would copy."""

    def _call_in_general(self, values: Sequence[Any], out: Any) -> Any:
        forms = [type(x) is np.ndarray and (x.shape, x.dtype) for x in values]
        # For an array that is dense in another order, a workload may have another plan.
        if out is not None or forms != self._input_forms or any(map(dense_order, values)):
            raise NotPlainError
        return super()._call_in_general(values, out)


class ShapeClass(NamedTuple):
    """How the cache of plans knows the classes of one function."""

    key: Hashable
    options: PlanOptions

    def program_for(self, arrays: Sequence[Any]) -> PlainProgram | None:
        binding = plans.in_memory(self.key, lengths_of(arrays), self.options)
        return binding and PlainProgram(binding)


def without_shapes(signature: Any) -> Hashable:
    """Returns what a call's signature shares with those whose arrays have other lengths."""
    if type(signature) is not tuple:
        return signature  # type: ignore[no-any-return]
    if len(signature) == 2 and type(signature[0]) is tuple and isinstance(signature[1], np.dtype):
        return len(signature[0]), signature[1]
    return tuple(map(without_shapes, signature))


def class_of(
    real: Run, sketch: WorkloadSketch, options: PlanOptions
) -> tuple[ShapeClass, Binding] | None:
    """Returns the class of a run that recorded `sketch` and had no effect, and its own program.

    It returns None if the function reads a length, or if some step needs a plain one.
    """
    lengths = lengths_of(real.arrays)

    def record(given: Sequence[int]) -> tuple[Graph, Infos, Infos]:
        own = sketch
        if given is not lengths:
            own = traced_again(real.subject, real.tape.compiler, real.call, given).sketch
        return graph_of(own), own.inputs, own.outputs

    key, derivation = None, Derivation()
    # Whatever a symbolic length makes the function raise, its real run has not.
    with suppress(Exception):
        graph, *_ = record(derivation.lengths(lengths))
        with derivation.unnoted():
            if not is_same_graph(graph, graph_of(sketch)):
                return None
        # Its guards say on which shapes the function records this graph.
        key = Skeleton(graph, vary=False).key_with(derivation)
    if key is None or derivation.has_pinned:
        return None
    return ShapeClass(key, options), plans.bound(key, lengths, options, record)


def lengths_of(arrays: Sequence[Any]) -> list[int]:
    return [length for array in arrays for length in array.shape]


def traced_again(
    subject: Subject, compiler: StretchCompiler, call: Call, lengths: Sequence[int]
) -> Trace:
    """Returns the trace of a call that has had no effect, with other lengths for its arrays."""
    given = iter(lengths)
    shapes = [(tuple(itertools.islice(given, x.ndim)), x.dtype) for x in arrays_in(call)]
    infos = list(itertools.starmap(TensorInfo, shapes))
    tape = Tape(replace(compiler, tree=Tree()), is_one_graph=True)
    with Run(subject, tape, with_infos(call, infos), infos) as run:
        run.execute()
        trace = None if run.ending() is None else run.trace()
        run.let_go()
    if trace is None or tape.effects.deed():
        raise ValueError("the function has taken another way")
    return trace
