"""Random loops, nests, rotations, tables and parts give what plain NumPy does."""

import functools
import os

import numpy as np
import pytest

from sketch.control import hoisting, memory, splitting
from sketch.control.routines import is_straight, routine_of
from sketch.control.unrolling import unrolled
from sketch.cpu import blocking
from sketch.errors import ValidationError
from sketch.ir import routine as ir
from sketch.ir.stages import Buffer
from sketch.ir.verify import verify
from sketch.plan.arena import place_in_arena
from sketch.recording import compiled, graph_of, read_options
from tests.everyday.interpreter import evaluate
from tests.loops import drawing

SEEDS = int(os.environ.get("LOOP_SEEDS", "120"))


def interpret(routine, whole, *arrays):
    """Takes a routine's instructions in real memory, with no compiler."""
    offsets, size = place_in_arena([x.live for x in routine.instructions], 8)
    arena, variables = np.full(size, 0x55, np.uint8), {}
    outputs = [np.empty(x.shape, x.dtype) for x in whole.outputs.values()]

    def bytes_at(place):
        if not isinstance(place, Buffer):
            return variables[place]
        if place.space == "arena":
            return arena[offsets[place] :][: place.nbytes]
        sides = {"input": arrays, "output": outputs}
        array = sides[place.space][place.index] if place.value is None else place.value
        return np.ravel(array).view(np.uint8)

    def array_in(data, node):
        return data[: node.nbytes].view(node.dtype).reshape(node.shape)

    at, loops = 0, []
    while at < len(routine.instructions):
        (action, places, _), at = routine.instructions[at], at + 1
        match action:
            case ir.Compute(graph):
                verify(graph.roots)
                nodes = [*graph.inputs.values(), *graph.outputs.values()]
                values = list(map(array_in, map(bytes_at, places), nodes))
                written = values[len(graph.inputs) :]
                # A kernel may write before it has read everything.
                for array in written:
                    array.fill(-1)
                for array, result in zip(written, evaluate(graph, values), strict=True):
                    array[...] = result
            case ir.Repeat(turns):
                variables[places[0]] = np.zeros(8, np.uint8)
                loops.append((turns, at))
            case ir.End():
                counter = variables[places[0]].view(np.int64)
                counter += 1
                at = loops[-1][1] if counter[0] < loops[-1][0] else (loops.pop(), at)[1]
            case ir.Swap():
                variables[places[1]], variables[places[0]] = map(bytes_at, places)
            case ir.Point(offset, moves):
                for (most, stride), start in zip(moves, places[2:], strict=True):
                    offset += stride * bytes_at(start)[:8].view(np.int64)[0].clip(0, most)
                variables[places[0]] = bytes_at(places[1])[offset:]
            case ir.Copy(nbytes, axes):
                shape = [*(axis.length for axis in axes), nbytes]
                target, source = (
                    np.ndarray(shape, np.uint8, bytes_at(x), 0, [*(y[side] for y in axes), 1])
                    for side, x in enumerate(places, 1)
                )
                assert not np.shares_memory(target, source)
                target[...] = source
    return outputs


def rearrange_all(monkeypatch):
    """Treats small loops as large ones are treated."""
    monkeypatch.setattr(splitting, "COMPILING", 1)
    monkeypatch.setattr(hoisting, "_LEAST_SAVING", 1)
    monkeypatch.setattr(memory, "_LEAST_ROTATED_OUTPUT_BYTES", 0)


@pytest.mark.parametrize(("is_large", "inlined"), [(False, 1), (True, 1), (False, 2), (True, 3)])
def test_routines_are_right(is_large, inlined, monkeypatch):
    if is_large:
        rearrange_all(monkeypatch)
    first = (2 * inlined + is_large) * SEEDS
    for seed in range(first, first + SEEDS):
        print("seed", seed)
        program, arrays = drawing.drawn(seed)
        whole = graph_of(drawing.InSketch(program).sketch)
        routine = routine_of(whole, lambda loop, runs: inlined)
        drawing.compare(program, arrays, functools.partial(interpret, routine, whole))


def test_unrolled_graphs_are_right():
    done = 0
    for seed in range(SEEDS):
        print("seed", seed)
        program, arrays = drawing.drawn(seed)
        try:
            whole = unrolled(graph_of(drawing.InSketch(program).sketch), 10_000)
        except ValidationError as error:
            assert "only a call knows" in str(error)
            continue
        assert is_straight(whole)
        verify(whole.roots)
        drawing.compare(program, arrays, lambda *given, whole=whole: evaluate(whole, given))
        done += 1
    assert done > SEEDS // 4


@pytest.mark.parametrize("seed", range(12))
def test_compiled_programs_are_right(seed, monkeypatch):
    if seed % 3 == 0:
        rearrange_all(monkeypatch)
    if seed % 4 == 0:
        monkeypatch.setattr(blocking, "turns_to_inline", lambda loop, runs, **_: 3)
    drawing.check(seed, fuse=seed % 5 > 0)


@pytest.mark.parametrize("seed", range(12, 16))
def test_sizes_at_run_time_give_the_same(seed):
    program, arrays = drawing.drawn(seed)
    options = read_options(None, True, False, None)
    drawing.compare(program, arrays, compiled(drawing.InSketch(program).sketch, options, True))
