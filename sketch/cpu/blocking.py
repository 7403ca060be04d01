"""Chooses how many turns of a loop are planned together, so that they can share the cache.

Each count is planned and weighed: the trips to memory that it saves, against the halos that it
computes twice and the longer compile. Neither the clock nor the number of threads has a say.
"""

import math

from sketch.control.routines import routine_of
from sketch.control.splitting import body_of_turns
from sketch.cpu import machine
from sketch.cpu.machine import Target
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.graph import Loop, topological_order
from sketch.ir.stages import AnyKernel, Pipeline


def turns_to_inline(loop: Loop, runs: int, target: Target) -> int:
    """Returns how many turns of an innermost loop become one body.

    `runs` is how often a call runs the loop. The loop's constants must be in its body, and what is
    the same in every turn must have been hoisted.
    """
    nodes, turns = topological_order(loop.body.roots), loop.turns
    arrays = {node for node in nodes if not node.operands}.union(loop.body.outputs.values())
    footprint = sum(x.nbytes for x in arrays)
    if footprint <= machine.SHARED_CACHE_BYTES:
        return 1
    # A short loop is written out whole if that saves traffic, whatever its compile costs.
    if turns <= machine.SHORT_LOOP_TURNS and turns * len(nodes) <= machine.SHORT_LOOP_NODES:
        whole, single = (_cycles_of_turn(loop, count, target) for count in (turns, 1))
        if whole < (1 - machine.CLEAR_GAIN) * single:
            return turns
    compiling = machine.COMPILING_CYCLES * len(nodes) / runs
    if turns * footprint / machine.MEMORY_BYTES_PER_CYCLE <= compiling:
        return 1
    best, single = 1, _cycles_of_turn(loop, 1, target)
    least = turns * single + compiling
    for counts in machine.INLINED_TURNS:
        # Turns that are left over are a loop of their own, with its own kernels to compile.
        count = next((n for n in counts if turns % n == 0), counts[0])
        left = turns % count
        if count > turns:
            break
        cycles = left * single + (count + bool(left)) * compiling
        if cycles < least:
            cycles += (turns - left) * _cycles_of_turn(loop, count, target)
        if cycles >= least:
            break
        best, least = count, cycles
    return best


def _cycles_of_turn(loop: Loop, count: int, target: Target) -> float:
    """Returns what a turn spends on memory and on halos, in a body of `count` turns."""
    graphs = routine_of(body_of_turns(loop, count)).graphs
    kernels = (kernel for graph in graphs for kernel in make_plan(graph, target).kernels)
    return sum(_cycles_of_kernel(kernel, target) for kernel in kernels) / count


def _cycles_of_kernel(kernel: AnyKernel, target: Target) -> float:
    """Returns the cycles on memory and halos, or infinity if its rings outgrow the cache."""
    cycles = kernel.bytes_moved / machine.MEMORY_BYTES_PER_CYCLE
    if not isinstance(kernel, Pipeline):
        return cycles
    schedule = schedule_pipeline(kernel, target, 1, Schedule())
    if schedule.ring_bytes() * schedule.dimensions[-1].step > machine.CORE_CACHE_BYTES:
        return math.inf
    return cycles + schedule.work * schedule.halo_share
