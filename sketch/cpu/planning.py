"""Runs the planning passes for a CPU: stages by its costs, their algorithms, and kernels."""

from sketch.cpu.algorithms import choose_algorithm, order_float16_as_integers
from sketch.cpu.chaining import chain_stages
from sketch.cpu.counting import with_label_counts
from sketch.cpu.machine import REPEATS, Target
from sketch.cpu.packing import with_packed_operands
from sketch.cpu.sharing import with_shared_reductions
from sketch.cpu.storing import CpuCostModel
from sketch.ir.graph import Graph
from sketch.ir.log import Log, no_log
from sketch.ir.stages import AnyKernel, Pipeline, Plan
from sketch.plan.partition import partition
from sketch.plan.planner import plan_stages, unfused_bytes, with_repeats


def make_plan(
    graph: Graph, target: Target, fuse: bool = True, dynamic: bool = False, log: Log = no_log
) -> Plan[AnyKernel]:
    """Returns the kernels that compute a straight graph.

    If `dynamic`, the choices that change no bit are made as they would be for any size.
    """
    kernels: list[AnyKernel] = []
    log("partition", parts := partition(graph, target.byte, fuse, fuse, log))
    for part in parts:
        if isinstance(part, Pipeline):
            kernels.append(part)
            continue
        log("fusion", stages := plan_stages(part.outputs, fuse, CpuCostModel(target)))
        stages = with_label_counts(stages) if fuse else stages
        stages = [order_float16_as_integers(choose_algorithm(x, target, dynamic)) for x in stages]
        log("algorithms and chaining", chained := chain_stages(stages, target, fuse, dynamic))
        if fuse:
            log("packing", chained := with_packed_operands(chained, target))
            log("sharing", chained := with_shared_reductions(chained, target))
        kernels += map(part.placed, chained)
    log("planning", plan := Plan(with_repeats(kernels, REPEATS), unfused_bytes(graph)))
    return plan
