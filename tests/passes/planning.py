"""Interprets a random graph after each planning pass, with no compiler.

The other testers draw the graphs, and each judges the results as it would those of kernels. So a
pass has to keep every bit, but for the slack that the numerical promises give a sum of floats.
"""

import collections
import contextlib
import functools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
from sketch.cpu.filters.frame import frame_of
from sketch.cpu.filters.joins import with_joins
from sketch.cpu.filters.methods import stencil_limits
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.ir.graph import Graph, Node
from sketch.ir.stages import Pipeline, Plan, Stage, StageKernel
from sketch.ir.verify import verify
from sketch.opencl import planning as opencl
from sketch.plan.expansion import expanded
from sketch.plan.partition import Segment
from sketch.recording import graph_of
from tests.everyday import corners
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
    # The class of the error, if a check of the data has to fail the call.
    error: type | None = None

    def require(self, compute, *arguments):
        """Raises unless `compute(*arguments)` ends as the graph should."""
        if self.error:
            with pytest.raises(self.error):
                compute(*arguments)
        else:
            self.judge(compute(*arguments))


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


def everyday(seed):
    """Returns None if the call is refused. Another tester holds what it records to NumPy."""
    call = random.Random(seed).choice(corners.CALLS)
    function, arrays = corners.as_function(call, seed // 16)
    print(call, *map(repr, arrays), corners.drawn(seed // 16)[1], sep="\n")
    trace = corners.outcome(strict_jit(function).trace_of, (tuple(arrays), {}))
    if isinstance(trace, Exception):
        return None
    whole = graph_of(trace.sketch)
    wanted = corners.outcome(evaluate, whole, arrays)

    def judge(found):
        for result, right in zip(found, wanted, strict=True):
            assert not (problem := corners.difference(result, right, arrays)), problem

    return Case(whole, arrays, judge, error=type(wanted) if isinstance(wanted, Exception) else None)


SOURCES = {
    "fuzz": fuzzed,
    "everyday": everyday,
    "calls": filtered,
    "programs": functools.partial(written, programs.random_program),
    "time_steps": functools.partial(written, time_steps.random_steps),
    "mixed": functools.partial(written, mixed.random_program),
}


class WrongPass(AssertionError):
    """A failure whose message names the pass."""


@contextlib.contextmanager
def blaming(name):
    """Names the pass in whatever goes wrong while it runs, or while its result is judged."""
    try:
        yield
    except WrongPass:
        raise
    except (Exception, pytest.fail.Exception) as error:
        raise WrongPass(f"the first wrong pass is {name}: {error!r}") from error


def check_passes(case, planner):
    """Judges the value of each pass that `planner(log=...)` logs, and returns its plan."""
    parts, of_segments = [], collections.defaultdict(list)

    def log(name, value):
        print("after", name)
        with blaming(name):
            match value:
                case [Node(), *_]:
                    verify(value)
                    case.require(outputs_among, value, case)
                case [Segment() | Pipeline(), *_]:
                    parts[:] = value
                    case.require(outputs_of, parts, case)
                case [Stage() | StageKernel(), *_] | []:
                    of_segments[name].append(value)
                case _:
                    assert isinstance(value, Plan), f"a {type(value)} cannot be interpreted"

    with blaming("the one after the last that is printed"):
        plan = planner(log=log)
    # These passes take one segment at a time, and only all of them give the graph's outputs.
    for name, values in of_segments.items():
        with blaming(name):
            case.require(outputs_of, with_segments_planned(parts, values), case)
    return plan


def with_segments_planned(parts, values):
    """Yields the parts, with the stages or the kernels that a pass has made of each segment."""
    values = iter(values)
    for part in parts:
        if isinstance(part, Pipeline):
            yield part
            continue
        for made in next(values):
            yield part.placed(StageKernel((made,), "") if isinstance(made, Stage) else made)


def check_pipelines(case, target, kernels):
    """Takes the passes from a pipeline to a pipeline, which run only when it is scheduled."""

    def expand(pipeline, **changes):
        return expanded(pipeline, stencil_limits(frame_of(pipeline), target)._replace(**changes))

    case = case._replace(judge=case.judge_reordered or case.judge)
    rewrites = {
        "expansion": expand,
        "expansion, for a target that keeps no promise of a sum itself": functools.partial(
            expand, keeps_promise=lambda node: False
        ),
        "joins": lambda pipeline: with_joins(expand(pipeline), frame_of(pipeline), dynamic=True),
    }
    for name, rewrite in rewrites.items():
        with blaming(name):
            rewritten = [rewrite(x) if isinstance(x, Pipeline) else x for x in kernels]
            case.require(outputs_of, rewritten, case)


def outputs_among(roots, case):
    """The roots end with the checks that no output reads."""
    return evaluate_nodes(roots, case.arrays)[: len(case.whole.outputs)]


def outputs_of(parts, case):
    memory = Memory(case.whole, case.arrays)
    for part in parts:
        memory.run(part)
    return memory.outputs


def check(seed, source="fuzz", script=None, small=False):
    """The seed picks the target too, and now and then plans without fusion, or for OpenCL too."""
    case = fuzzed(seed, script) if script else SOURCES[source](seed)
    if case is None or (small and sum(x.size for x in case.arrays) > SMALL):
        return
    target, fuse = list(TARGETS.values())[seed % len(TARGETS)], seed % 7 > 0
    with blaming("recording"):
        case.require(evaluate, case.whole, case.arrays)
    plan = check_passes(case, functools.partial(make_plan, case.whole, target, fuse))
    with blaming("the CPU's last"):
        case.require(outputs_of, plan.kernels, case)
    if any(isinstance(kernel, Pipeline) for kernel in plan.kernels):
        check_pipelines(case, target, plan.kernels)
    if seed % 3 == 0:
        print("for OpenCL")
        check_passes(case, functools.partial(opencl.make_plan, case.whole, fuse))


OPTIONS = {
    "source": Option("the tester that draws the graphs", list(SOURCES)),
    "script": Option("the ops of every graph, as for the fuzzer"),
    "small": Option(f"pass over the graphs whose inputs have more than {SMALL} elements"),
}
tester = RandomTester("tests.passes.planning", check, 1000, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
