"""Copies a small operand whose elements lie apart, where a stage would gather it for every row.

In `p[:, None] - p[None]` each row reads all of `p`, a channel at a time. After one copy with the
lanes' axes last, those are plain loads. No bit changes, since the stage keeps its order.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sketch.cpu import machine
from sketch.cpu.costs import Site, main_site, storing_cost, width_index
from sketch.cpu.machine import Target
from sketch.ir.stages import Access, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.ir.view import Axis, View

PACKED = "every row of the next kernel reads this copy, whose elements lie side by side"


def with_packed_operands(kernels: Sequence[StageKernel], target: Target) -> list[StageKernel]:
    """Returns the kernels, each after those that copy its operands."""
    return [each for kernel in kernels for each in _packed(kernel, target)]


def _packed(kernel: StageKernel, target: Target) -> Iterator[StageKernel]:
    """Yields the kernels that copy the operands of `kernel`, and then that kernel, changed."""
    stage, *others = kernel.stages
    formula = stage.main_formula
    reused = [x for x in formula.loads if type(x) is Access and _is_reused(x.view)]
    if reused and not others and stage.algorithm in ("elementwise", "reduction"):
        site, copies = main_site(stage, target), {}
        order = (*(axis for axis in stage.order if axis not in site.along), *site.along)
        for shape, loads in _worth_packing(reused, site, stage.lane_bits).items():
            stores = tuple(intermediate(shape, load.dtype, order) for load in loads)
            sources = tuple(replace(x, view=_without_repeats(x.view)) for x in loads)
            yield StageKernel((Stage(loading(sources, shape), stores, order),), PACKED)
            for load, store in zip(loads, stores, strict=True):
                copies[load] = replace(store, view=store.view.broadcast(formula.shape))
        formula = formula.with_terms(lambda x: copies.get(x, x) if type(x) is Access else x)
        kernel = replace(kernel, stages=(stage.with_main_formula(formula),))
    yield kernel


def _is_reused(view: View) -> bool:
    """Returns whether a view reads each of its elements often enough to be worth a copy."""
    return 1 < math.prod(view.distinct_shape) <= math.prod(view.shape) // machine.PACKED_USES


def _worth_packing(
    loads: Sequence[Access], site: Site, lane_bits: int
) -> Mapping[tuple[int, ...], list[Access]]:
    """Returns the loads by the shape of their copies. One kernel makes all those of a shape."""
    groups: dict[tuple[int, ...], list[Access]] = defaultdict(list)
    gains: dict[tuple[int, ...], float] = defaultdict(float)
    for load in loads:
        shape = load.view.distinct_shape
        gain = (site.access(load.view) - site.vectors)[width_index(lane_bits)]
        # What is repeated within a vector would be so in the copy too.
        if gain > 0 and all(shape[axis] == load.view.shape[axis] for axis in site.along):
            groups[shape].append(load)
            gains[shape] += gain - storing_cost(load.nbytes, site.target)
    return {shape: each for shape, each in groups.items() if gains[shape] > machine.PACKING_GAIN}


def _without_repeats(view: View) -> View:
    """Returns the view with each broadcast axis at length 1."""
    return View(tuple(axis if axis.stride else Axis(1, 0) for axis in view.axes), view.offset)
