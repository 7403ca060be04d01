"""What a turn has to do, and what it is spared. Nothing here is compiled."""

from dataclasses import replace

import numpy as np
import pytest

import sketch as sk
from sketch.control.routines import routine_of
from sketch.errors import SketchError
from sketch.ir import graph, routine
from sketch.ir.verify import verify
from sketch.loops import read_part, repeat, write_part
from sketch.plan.arena import place_in_arena
from sketch.recording import graph_of
from sketch.tracing.outlines import Outline
from tests.loops.support import counting, looped, recorded_wave

GRID, HISTORY = ((256, 256), "float64"), ((1000, 256), "float64")
STEPS = np.arange(1000)


def actions(sketch, kind, depth=1, inlined=1):
    """Those of one kind that so many loops lie around."""
    found = [
        x.action for x in routine_of(graph_of(sketch), lambda loop, runs: inlined).instructions
    ]
    pairs = zip(found, routine.loops_around(found), strict=True)
    return [x for x, loops in pairs if isinstance(x, kind) and len(loops) == depth]


def nodes(sketch, depth=1, inlined=1):
    computed = actions(sketch, routine.Compute, depth, inlined)
    return [node for x in computed for node in graph.topological_order(x.graph.roots)]


def ops(sketch, depth=1, inlined=1):
    return [x.origin.name for x in nodes(sketch, depth, inlined) if x.operands]


def copied_bytes(sketch, depth=1):
    copies = actions(sketch, routine.Copy, depth)
    return sum(x.nbytes * np.prod([axis.length for axis in x.axes], dtype=int) for x in copies)


def test_a_rotation_copies_nothing_in_a_turn_or_afterwards():
    sketch = looped(lambda old, u: (u, 2 * u - old), 1001, [GRID, GRID], [0, 1])
    assert copied_bytes(sketch) == 0
    assert copied_bytes(sketch, depth=0) == 2 * 256 * 256 * 8


def test_neither_the_instructions_nor_the_memory_follow_the_turns():
    def sizes(turns):
        instructions = routine_of(graph_of(counting(turns))).instructions
        return len(instructions), place_in_arena([x.live for x in instructions], 64)[1]

    assert sizes(10) == sizes(10**15)


def test_loops_in_a_row_share_their_memory():
    outer, body = sk.WorkloadSketch(), sk.WorkloadSketch()
    body.output(body.input(*GRID) + 1)
    x = outer.input(*GRID)
    for turns in range(2, 12):
        (x,) = repeat(outer, body, turns, [x], [0])
    outer.output(x)
    uses = [x.live for x in routine_of(graph_of(outer)).instructions]
    assert place_in_arena(uses, 64)[1] <= 2 * x.nbytes


def test_a_turn_costs_only_the_part_that_it_writes():
    def turn(u, k):
        return [write_part(u, read_part(u, [k, 0], (1, 256)) * 2 + u[3], [k + 1, 0])]

    assert copied_bytes(looped(turn, 1000, [HISTORY, STEPS], [0, "rows"])) == 256 * 8


def test_what_is_read_of_the_old_array_after_a_write_is_all_that_is_kept():
    def turn(u, total, k):
        new = write_part(u, total[None], [k, 0])
        return new, u[5] + read_part(new, [k, 0], (1, 256))[0] + read_part(u, [k, 0], (1, 256))[0]

    sketch = looped(turn, 1000, [HISTORY, ((256,), "float64"), STEPS], [0, 1, "rows"])
    assert copied_bytes(sketch) == 2 * 256 * 8
    graphs = [x.graph for x in actions(sketch, routine.Compute)]
    assert max(x.size for each in graphs for x in each.outputs.values()) == 256


def test_parts_that_do_not_depend_on_each_other_cut_nothing():
    def turn(a, b, k):
        a = write_part(a, read_part(a, [k, 0], (1, 256)) + 1, [k, 0])
        return a, write_part(b, read_part(b, [k, 1], (1, 200)) * 2, [k, 0])

    sketch = looped(turn, 1000, [HISTORY, HISTORY, STEPS], [0, 1, "rows"])
    assert len(actions(sketch, routine.Compute)) == 1


def test_an_output_that_nothing_uses_is_not_computed():
    sketch = looped(lambda u, v: (u + 1, np.exp(v) + u), 9, [GRID, GRID], [0, 1], kept=[0])
    assert ops(sketch) == ["add"]


@pytest.mark.parametrize(("turns", "is_peeled"), [(10, False), (100_000, True)])
def test_what_only_the_last_turn_needs_is_left_to_it_where_that_pays(turns, is_peeled):
    sketch = looped(lambda u: (u + 1, np.exp(u)), turns, [GRID], [0])
    assert ("exp" in ops(sketch), "exp" in ops(sketch, depth=0)) == (not is_peeled, is_peeled)


def test_a_long_loop_does_not_copy_an_output_that_feeds_two_inputs():
    assert copied_bytes(looped(lambda a, b: [a * b], 100_000, [GRID, GRID], [0, 0])) == 0
    assert (
        copied_bytes(
            looped(
                lambda a, b: [a * b, a._sketch.constant(np.ones(GRID[0]))],
                100_000,
                [GRID, GRID],
                [0, 1],
            )
        )
        == 0
    )


def test_only_costly_work_is_hoisted():
    def turn(u, b, i):
        return [u * (1 / (2.5 + i[:, None] ** 2 + i**2)) - 0.25 * b]

    sketch = looped(turn, 100, [GRID, GRID, ((256,), "float64")], [0, "same", "same"])
    assert "divide" in ops(sketch, depth=0)
    assert sorted(ops(sketch)) == ["multiply", "multiply", "subtract"]


def test_constants_are_planned_as_constants_and_a_tables_rows_as_numbers():
    operands = [GRID, np.eye(256), np.ones(9), np.full(9, np.nan)]
    sketch = looped(lambda u, w, a, b: [u @ w.T * a + b], 9, operands, [0, "same", "rows", "rows"])
    leaves = sorted(type(x.primitive).__name__ for x in nodes(sketch) if not x.operands)
    assert leaves == ["Constant", "Input", "Input", "PassedNumber"]


def test_several_turns_can_be_one_body():
    sketch = counting(14)
    assert [x.turns for x in actions(sketch, routine.Repeat, inlined=4)] == [3, 2]
    assert ops(sketch, inlined=4) == ["add"] * 5
    assert len({x.origin for x in nodes(sketch, inlined=4) if x.operands}) == 5


def loop_in(sketch):
    order = graph.topological_order(graph_of(sketch).roots)
    return next(x for x in order if isinstance(x.primitive, graph.Loop))


def test_a_loop_holds_no_constant_and_compares_by_structure():
    def scaling(factor, turns=5, function=np.multiply):
        return looped(lambda u: [function(u, factor)], turns, [GRID], [0])

    one, other = loop_in(scaling(2.0)), loop_in(scaling(3.0))
    assert len({one.primitive, other.primitive}) == 1
    assert (one.operands[1].primitive.value, other.operands[1].primitive.value) == (2, 3)
    forms = [Outline.of(graph_of(scaling(factor)).roots).form for factor in (2.0, 3.0)]
    assert forms[0] == forms[1]
    for different in scaling(2.0, turns=6), scaling(2.0, function=np.add):
        assert loop_in(different).primitive != one.primitive
        assert Outline.of(graph_of(different).roots).form != forms[0]


def test_an_outline_judges_the_constants_of_a_body_as_it_would_outside_one():
    def turn(u):
        weights, bias = np.eye(256), np.arange(256.0)
        return [(u @ weights + bias) * 3.0 + (u.astype("int32") // 7) * np.nan]

    straight = sk.WorkloadSketch()
    straight.output(*turn(straight.input(*GRID)))

    def verdicts(sketch):
        outline = Outline.of(graph_of(sketch).roots)
        kinds = outline.passable(), outline.plain_arrays(), outline.quick_constants()
        return [sorted(outline.constants[at].tobytes() for at in kind) for kind in kinds]

    assert verdicts(looped(turn, 5, [GRID], [0])) == verdicts(straight)
    assert all(verdicts(straight))


@pytest.mark.parametrize(
    ("turns", "operands", "sources", "message"),
    [
        (0, [GRID], [0], "there must be a turn"),
        (3, [GRID], [0, "same"], "must have an operand and a source"),
        (3, [HISTORY], ["same"], r"operand 0 must be float64\(256, 256\)"),
        (3, [GRID], ["rows"], r"operand 0 must be float64\(3, 256, 256\)"),
        (3, [GRID], [2], "the number of an output"),
        (3, [GRID], [1], "as the input that it feeds is"),
    ],
)
def test_a_loop_that_does_not_fit_its_body_is_refused(turns, operands, sources, message):
    outer, body = sk.WorkloadSketch(), sk.WorkloadSketch()
    body.output(x := body.input(*GRID))
    body.output(x.sum())
    with pytest.raises(sk.ValidationError, match=f"^loop: .*{message}"):
        repeat(outer, body, turns, [outer.input(*form) for form in operands], sources)


def test_a_part_that_does_not_fit_is_refused():
    sketch = sk.WorkloadSketch()
    x, number = sketch.input(*GRID), sketch.input((), "float64")
    with pytest.raises(sk.ValidationError, match=r"^read_part: .* does not fit"):
        read_part(x, [0, 0], (1, 257))
    with pytest.raises(sk.ValidationError, match=r"^write_part: .* does not fit"):
        write_part(x, x[0], [0, 0])
    with pytest.raises(sk.ValidationError, match="a start must be a whole number"):
        read_part(x, [number, 0], (1, 1))


def test_the_verifier_looks_into_loops():
    node = loop_in(recorded_wave())
    verify([node])
    loop = node.primitive
    outputs = dict(loop.body.outputs)
    outputs["output2"] = replace(outputs["output2"], primitive=graph.WritePart((None, 1)))
    broken = replace(loop, body=replace(loop.body, outputs=outputs))
    with pytest.raises(SketchError, match="the part must fit"):
        verify([replace(node, primitive=broken)])
    with pytest.raises(SketchError, match="a loop with that output"):
        verify([graph.Node(graph.LoopResult(3), (node,), (), node.dtype)])
