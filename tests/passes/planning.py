"""Interprets a random graph after each planning pass, with no compiler.

The other testers draw the graphs, and each judges the results as it would those of kernels. So a
pass has to keep every bit, but for the slack that the numerical promises give a sum of floats.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.ndimage

import sketch as sk
from sketch.cpu.cuts import CutFinder
from sketch.cpu.filters.frame import frame_of
from sketch.cpu.filters.joins import with_joins
from sketch.cpu.filters.methods import habits_of
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.ir.graph import Graph, topological_order
from sketch.ir.stages import Pipeline, PlannedKernel
from sketch.plan.checks import checked_parts
from sketch.plan.expansion import expanded
from sketch.plan.planes import plane_by_plane
from sketch.plan.planner import plan_stages
from sketch.plan.quantized import with_integer_products
from sketch.plan.ranks import at_full_rank
from sketch.plan.simplify import simplify
from sketch.plan.wholes import reading_wholes
from sketch.recording import graph_of
from tests.fuzz import check as fuzzing
from tests.fuzz.generate import random_graph
from tests.interpreter import evaluate, evaluate_nodes
from tests.ndimage import calls, judging, mixed, programs, time_steps
from tests.ops.support import record
from tests.passes.memory import Memory
from tests.seeds import Option, RandomTester
from tests.strict import strict_jit

SMALL = 60_000


class Case(NamedTuple):
    whole: Graph
    arrays: list
    # Takes the graph's outputs, and raises if they are wrong.
    judge: Callable
    # For a pass that changes the order of a filter's sum, if `judge` does not allow that.
    judge_reordered: Callable | None = None


def fuzzed(seed, script=None):
    print(drawn := random_graph(seed, script))
    arrays = [each.array for each in drawn.entries if each.is_input]
    every = graph_of(drawn.replay(fuzzing.every_tensor(drawn)))
    with blaming("recording"):
        values = dict(zip(every.outputs, evaluate(every, arrays), strict=True))
        judge = fuzzing.judge_of(drawn, values)

    def judge_reordered(found):
        fuzzing.judge_of(drawn, values, all_reorder=True)(found)

    return Case(graph_of(drawn.replay(drawn.outputs)), arrays, judge, judge_reordered)


def filtered(seed):
    name, given = calls.random_call(seed)
    print(judging.described(name, given))
    function, wanted = getattr(sk.ndimage, name), judging.scipys(name, given)
    sketch = record(lambda x: [function(**given | {"input": x})], given["input"])
    return Case(
        graph_of(sketch), [given["input"]], lambda found: judging.check(name, given, *found, wanted)
    )


def written(draw, seed):
    text, arrays = draw(seed)
    program = programs.defined(text, arrays)
    # NumPy warns where a single byte wraps.
    with np.errstate(over="ignore"):
        wanted = program(scipy.ndimage, *arrays)
    trace = strict_jit(lambda *x: program(sk.ndimage, *x)).trace_of((tuple(arrays), {}))

    def judge(found):
        programs.require_equal(trace.assemble(found), wanted)

    return Case(graph_of(trace.sketch), arrays, judge)


SOURCES = {
    "fuzz": fuzzed,
    "calls": filtered,
    "programs": functools.partial(written, programs.random_program),
    "time_steps": functools.partial(written, time_steps.random_steps),
    "mixed": functools.partial(written, mixed.random_program),
}


@contextlib.contextmanager
def blaming(name):
    """Names the pass in whatever goes wrong while it runs, or while its result is judged."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"the first wrong pass is {name}: {error!r}") from error


def check_rewrites(case, target, fuse):
    """Takes the passes from a graph to a graph in the planner's order, whether it would or not."""

    def wholes(outputs):
        nodes = topological_order(outputs)
        return reading_wholes(nodes, outputs, {node for node in nodes if node.operands})

    rewrites = [
        ("quantized", lambda outputs: with_integer_products(outputs, target.byte)),
        ("planes", plane_by_plane),
        ("simplify", lambda outputs: simplify(outputs, fuse)),
        ("ranks", lambda outputs: at_full_rank(outputs) or outputs),
        ("simplify, a second time", lambda outputs: simplify(outputs, fuse)),
        ("wholes", wholes),
    ]
    outputs = list(case.whole.outputs.values())
    with blaming("recording"):
        case.judge(evaluate_nodes(outputs, case.arrays))
    for name, rewrite in rewrites:
        with blaming(name):
            before, outputs = outputs, list(rewrite(outputs))
            if outputs != before:
                case.judge(evaluate_nodes(outputs, case.arrays))


def check_plans(case, target, fuse, by_planes):
    """Takes the passes whose results load and store buffers."""

    def as_stages(segment):
        stages = plan_stages(segment.outputs, fuse, CutFinder(target))
        return segment.placed(PlannedKernel(tuple(stages), ""))

    with blaming("partition"):
        parts = checked_parts(case.whole, target.byte, fuse, by_planes)
        case.judge(outputs_of(parts, case))
    with blaming("fusion, layouts or lowering"):
        lowered = [x if isinstance(x, Pipeline) else as_stages(x) for x in parts]
        case.judge(outputs_of(lowered, case))
    with blaming("one of the CPU's, from stages to kernels"):
        case.judge(outputs_of(make_plan(case.whole, target, fuse).kernels, case))
    if any(isinstance(part, Pipeline) for part in parts):
        check_pipelines(case, target, parts)


def check_pipelines(case, target, parts):
    """Takes the passes from a pipeline to a pipeline."""

    def expand(pipeline, **changes):
        return expanded(pipeline, habits_of(frame_of(pipeline), target)._replace(**changes))

    rewrites = {
        "expansion": expand,
        "expansion, for a target that keeps no promise of a sum itself": functools.partial(
            expand, keeps_promise=lambda node: False
        ),
        "joins": lambda pipeline: with_joins(expand(pipeline), frame_of(pipeline)),
    }
    for name, rewrite in rewrites.items():
        with blaming(name):
            rewritten = [rewrite(x) if isinstance(x, Pipeline) else x for x in parts]
            (case.judge_reordered or case.judge)(outputs_of(rewritten, case))


def outputs_of(parts, case):
    memory = Memory(case.whole, case.arrays)
    for part in parts:
        memory.run(part)
    return memory.outputs


def check(seed, source="fuzz", script=None, small=False):
    """The seed picks the target too, and now and then plans without fusion or planes."""
    case = fuzzed(seed, script) if script else SOURCES[source](seed)
    if small and sum(x.size for x in case.arrays) > SMALL:
        return
    target, fuse = list(TARGETS.values())[seed % len(TARGETS)], seed % 7 > 0
    check_rewrites(case, target, fuse)
    check_plans(case, target, fuse, by_planes=fuse and seed % 3 > 0)


OPTIONS = {
    "source": Option("the tester that draws the graphs", list(SOURCES)),
    "script": Option("the ops of every graph, as for the fuzzer"),
    "small": Option(f"pass over the graphs whose inputs have more than {SMALL} elements"),
}
tester = RandomTester("tests.passes.planning", check, 1000, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
