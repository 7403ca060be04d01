"""Seeded samples of the checks of each pass. Each module's command line runs more."""

import dataclasses

import pytest

from sketch.ir.graph import Map, topological_order
from sketch.plan import partition
from sketch.recording import graph_of
from tests.loops import drawing
from tests.passes import loops, planning
from tests.seeds import batches, sample

# These reach the passes for bytes, ranges, channels and windows, which the usual mix seldom does.
# Each has its number of quick seeds.
SCRIPTS = {"q": 10, "g": 10, "xr": 30, "xo": 20, "v": 50}


@pytest.mark.parametrize(
    ("source", "count"),
    [("fuzz", 28), ("everyday", 90), ("calls", 32), ("programs", 5), ("time_steps", 30)],
)
def test_small_graphs(source, count):
    planning.tester.run(range(count), source=source, small=True)


@pytest.mark.parametrize(("script", "count"), SCRIPTS.items())
def test_small_graphs_of_rarer_ops(script, count):
    planning.tester.run(range(count), script=script, small=True)


@pytest.mark.parametrize("script", SCRIPTS)
@sample(slow=[range(150)])
def test_graphs_of_rarer_ops(seeds, script):
    planning.tester.run(seeds, script=script)


@sample(slow=batches(0, 1500, 100))
def test_fuzzed_graphs(seeds):
    planning.tester.run(seeds)


@sample(slow=batches(0, 3000, 500))
def test_numpys_functions(seeds):
    planning.tester.run(seeds, source="everyday")


@pytest.mark.parametrize("source", ["calls", "programs", "time_steps", "mixed"])
@sample(slow=batches(0, 120, 40))
def test_filters_and_time_steps(seeds, source):
    planning.tester.run(seeds, source=source)


@pytest.mark.parametrize(("large", "inlined"), [(False, 1), (True, 1), (False, 2), (True, 3)])
def test_loops(large, inlined):
    first = 120 * (2 * inlined + large)
    loops.tester.run(range(first, first + 120), large=large, inlined=inlined)


def test_many_drawn_loops_can_be_unrolled():
    graphs = (graph_of(drawing.InSketch(drawing.drawn(seed)[0]).sketch) for seed in range(120))
    assert sum(loops.written_out(each) is not None for each in graphs) > 30


@pytest.mark.parametrize(
    ("function", "name"), [("plane_by_plane", "planes"), ("simplify", "simplify")]
)
def test_a_wrong_pass_is_named_with_its_seed(monkeypatch, function, name):
    original = getattr(partition, function)

    def adds_for_subtracts(outputs, *others):
        new = {}
        for node in topological_order(outputs := original(outputs, *others)):
            primitive = Map("add") if node.primitive == Map("subtract") else node.primitive
            operands = tuple(map(new.get, node.operands))
            new[node] = dataclasses.replace(node, primitive=primitive, operands=operands)
        return [new[output] for output in outputs]

    monkeypatch.setattr(partition, function, adds_for_subtracts)
    with pytest.raises(AssertionError, match=f"the first wrong pass is {name}:") as caught:
        planning.tester.run(range(50), source="time_steps", small=True)
    assert "python -m tests.passes.planning --seed" in caught.value.__notes__[-1]
