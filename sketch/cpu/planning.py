"""Plans a graph for a CPU: stages by its costs, then their algorithms, then kernels."""

from functools import partial

from sketch.cpu.algorithms import choose_algorithm, order_float16_as_integers
from sketch.cpu.chaining import chain_stages
from sketch.cpu.cuts import find_cuts
from sketch.cpu.machine import Target
from sketch.ir.graph import Graph
from sketch.ir.stages import Plan
from sketch.plan.planner import plan_stages, unfused_bytes


def make_plan(graph: Graph, target: Target, fuse: bool = True) -> Plan:
    outputs = list(graph.outputs.values())
    stages = plan_stages(outputs, fuse, partial(find_cuts, target))
    stages = [order_float16_as_integers(choose_algorithm(stage, target)) for stage in stages]
    return Plan(tuple(chain_stages(stages, target, fuse)), unfused_bytes(outputs))
