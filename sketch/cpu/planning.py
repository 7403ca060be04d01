"""Plans a graph for a CPU: stages by its costs, then their algorithms, then kernels."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from sketch.cpu.algorithms import choose_algorithm, order_float16_as_integers
from sketch.cpu.chaining import chain_stages
from sketch.cpu.cuts import CutFinder
from sketch.cpu.machine import REPEATS, Target
from sketch.ir.graph import Graph
from sketch.ir.stages import AnyKernel, Pipeline, Plan, PlannedKernel
from sketch.plan.partition import partition
from sketch.plan.planner import plan_stages, unfused_bytes
from sketch.plan.quantized import with_integer_products


def make_plan(graph: Graph, target: Target, fuse: bool = True, dynamic: bool = False) -> Plan:
    """If `dynamic`, choices that change no bit are made as for any size."""
    outputs = list(graph.outputs.values())
    kernels: list[AnyKernel] = []
    for part in partition(with_integer_products(outputs, target.byte), fuse):
        if isinstance(part, Pipeline):
            kernels.append(part)
            continue
        stages = plan_stages(part.outputs, fuse, CutFinder(target))
        stages = [
            order_float16_as_integers(choose_algorithm(stage, target, dynamic)) for stage in stages
        ]
        kernels += map(part.placed, chain_stages(stages, target, fuse, dynamic))
    return Plan(_with_repeats(kernels), unfused_bytes(outputs))


def _with_repeats(kernels: list[AnyKernel]) -> tuple[AnyKernel, ...]:
    alike: dict[Hashable, dict[int, PlannedKernel]] = defaultdict(dict)
    for index, kernel in enumerate(kernels):
        if isinstance(kernel, PlannedKernel):
            views = (access.view.axes for access in kernel.loads + kernel.stores)
            alike[kernel.ops, *views][index] = kernel
    for group in alike.values():
        offsets = {(*(x.view.offset for x in k.loads + k.stores),) for k in group.values()}
        if len(offsets) >= REPEATS:
            for index, kernel in group.items():
                kernels[index] = replace(kernel, is_repeated=True)
    return tuple(kernels)
