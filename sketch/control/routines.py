"""Runs the passes over loops in order, and treats the plans of a routine's graphs as one."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from sketch.control.hoisting import hoisted
from sketch.control.inlining import Inliner
from sketch.control.lowering import lowered
from sketch.control.memory import placed
from sketch.control.simplify import simplify_loops
from sketch.control.splitting import TurnsToInline, blocked, peeled
from sketch.ir.graph import Control, Graph, Loop, topological_order
from sketch.ir.log import Log, no_log
from sketch.ir.routine import Routine
from sketch.ir.stages import Plan, Planned, PlannedKernel
from sketch.ir.verify import verify

Item = TypeVar("Item")


def is_straight(graph: Graph) -> bool:
    """Says whether it has no loop and no part, so that the planner can take it as it is."""
    return not any(isinstance(x.primitive, Control) for x in topological_order(graph.roots))


def routine_of(
    graph: Graph, turns_to_inline: TurnsToInline = lambda loop, runs: 1, log: Log = no_log
) -> Routine:
    """Returns the instructions that run a graph's loops and parts, around its straight graphs."""
    verify(graph.roots)
    log("tidying loops", graph := _tidied(graph))
    log("hoisting", graph := _tidied(hoisted(graph)))
    splits: dict[str, Callable[[Graph], Graph]] = {
        "peeling": peeled,
        "blocking": partial(blocked, turns_to_inline=turns_to_inline),
    }
    for name, split in splits.items():
        if _turns(pieces := split(graph)) != _turns(graph):
            graph = _tidied(pieces)
        log(name, graph)
    log("lowering loops", routine := Routine(tuple(placed(*lowered(graph)))))
    return routine


def _tidied(graph: Graph) -> Graph:
    return simplify_loops(Inliner().graph(graph))


def _turns(graph: Graph) -> list[object]:
    loops = (x.primitive for x in topological_order(graph.roots) if isinstance(x.primitive, Loop))
    return [(loop.turns, _turns(loop.body)) for loop in loops]


def joined(plans: Sequence[Plan[Planned]]) -> Plan[Planned]:
    kernels = tuple(kernel for plan in plans for kernel in plan.kernels)
    return Plan(kernels, {k: n for plan in plans for k, n in plan.unfused_bytes.items()})


def by_plan(items: Sequence[Item], plans: Sequence[Plan[PlannedKernel]]) -> list[Sequence[Item]]:
    """Groups `items`, of which there is one for each kernel of the joined plans."""
    ends = itertools.accumulate((len(plan.kernels) for plan in plans), initial=0)
    return [items[start:end] for start, end in itertools.pairwise(ends)]
