"""Plans a graph for a CPU: stages by its costs, then their algorithms, then kernels."""

from sketch.cpu.algorithms import choose_algorithm, order_float16_as_integers
from sketch.cpu.chaining import chain_stages
from sketch.cpu.cuts import CutFinder
from sketch.cpu.machine import REPEATS, Target
from sketch.cpu.packing import with_packed_operands
from sketch.cpu.sharing import with_shared_passes
from sketch.ir.graph import Graph
from sketch.ir.stages import AnyKernel, Pipeline, Plan
from sketch.plan.checks import checked_parts
from sketch.plan.planner import plan_stages, unfused_bytes, with_repeats


def make_plan(
    graph: Graph, target: Target, fuse: bool = True, dynamic: bool = False
) -> Plan[AnyKernel]:
    """If `dynamic`, choices that change no bit are made as for any size."""
    outputs = list(graph.outputs.values())
    kernels: list[AnyKernel] = []
    for part in checked_parts(graph, target.byte, fuse, by_planes=fuse):
        if isinstance(part, Pipeline):
            kernels.append(part)
            continue
        stages = plan_stages(part.outputs, fuse, CutFinder(target))
        stages = [
            order_float16_as_integers(choose_algorithm(stage, target, dynamic)) for stage in stages
        ]
        chained = chain_stages(stages, target, fuse, dynamic)
        if fuse:
            chained = with_shared_passes(with_packed_operands(chained, target), target)
        kernels += map(part.placed, chained)
    return Plan(with_repeats(kernels, REPEATS), unfused_bytes(outputs))
