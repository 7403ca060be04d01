"""Runs what planning hands to a target, in NumPy: stages, pipelines and routines, over buffers.

A buffer starts out as rubbish, so a load of what nothing has stored shows in the results.
"""

import numpy as np

from sketch.ir import graph, routine, stages
from sketch.ir.terms import loading
from sketch.ir.verify import verify
from sketch.plan.arena import place_in_arena
from tests import interpreter

RUBBISH = 0x55


class Memory:
    """The buffers of one call of a graph."""

    def __init__(self, whole, arrays):
        self.inputs = [np.asarray(x, order="C") for x in arrays]
        self.outputs = [_rubbish(x.shape, x.dtype) for x in whole.outputs.values()]
        self._others = {}

    def elements(self, buffer):
        """Returns a flat view of a buffer."""
        if buffer.space in ("input", "output"):
            arrays = self.inputs if buffer.space == "input" else self.outputs
            return arrays[buffer.index].reshape(-1)
        if buffer not in self._others:
            is_constant = buffer.space == "constant"
            made = np.ravel(buffer.value) if is_constant else _rubbish(buffer.size, buffer.dtype)
            self._others[buffer] = made
        return self._others[buffer]

    def load(self, access, moved=0):
        places = _places(access.view) + moved
        assert places.min(initial=0) >= 0, "a load lies before its buffer"
        return np.asarray(self.elements(access.buffer).view(access.dtype)[places])

    def store(self, access, value):
        places = _places(access.view)
        assert places.min(initial=0) >= 0, "a store lies before its buffer"
        assert access.buffer.space not in ("input", "constant"), "a store is to a read-only buffer"
        assert (value.shape, value.dtype) == (places.shape, access.dtype), "a store does not fit"
        self.elements(access.buffer).view(access.dtype)[places] = value

    def run(self, part):
        """Runs a kernel of stages, a pipeline, or the ordinary graph between two pipelines."""
        if isinstance(part, stages.StageKernel):
            for stage in part.stages:
                self._run_stage(stage)
        elif isinstance(part, stages.Pipeline):
            self._run_pipeline(part)
        else:
            self._run_segment(part)

    def _run_segment(self, segment):
        inputs = dict(enumerate(self.inputs))
        for node in graph.topological_order(segment.outputs):
            is_input = isinstance(node.primitive, graph.Input)
            if is_input and (buffer := segment.buffers.get(("input", node.primitive.index))):
                inputs[node.primitive.index] = self.elements(buffer).reshape(node.shape)
        for index, value in enumerate(interpreter.evaluate_nodes(segment.outputs, inputs)):
            buffer = segment.buffers.get(("output", index))
            place = self.elements(buffer) if buffer else self.outputs[index]
            place.reshape(value.shape)[...] = value

    def _run_pipeline(self, pipeline):
        given = {x.primitive.index: self._term(x.shape, at) for x, at in pipeline.leaves.items()}
        results = interpreter.evaluate_nodes(list(pipeline.results), given)
        for access, value in zip(pipeline.results.values(), results, strict=True):
            self.store(access, value)

    def _run_stage(self, stage):
        before = self._terms(stage.prologue)
        for at, access in stage.kept:
            self.store(access, before[at])
        operands = [before[at] for at in stage.prologue.results]
        weighting = self._terms(stage.weights)
        weights = [weighting[at] for at in stage.weights.results]
        results = []
        for at, (anchor, x) in enumerate(zip(stage.anchors, operands, strict=True)):
            # A Find has the places as its own operand, and shares x with the Reduce before it.
            given = [operands[at - 1], x] if isinstance(anchor, graph.Find) else [x, *weights]
            if stage.interpolates:
                given[1] = given[1].flat[0]
            if stage.table is not None:
                given += self._terms(loading([stage.table], stage.table.view.shape))
            results.append(interpreter.compute(anchor, given, stage.shape, stage.sum_dtypes[at]))
        if stage.count is not None:
            self.store(stage.count, results[0].max(keepdims=True))
        after = self._terms(stage.epilogue, results)
        for at, access in zip(stage.epilogue.results, stage.stores, strict=True):
            self.store(access, after[at])

    def _terms(self, formula, results=()):
        values = []
        for term in formula.terms:
            values.append(self._term(formula.shape, term, values, results))
        return values

    def _term(self, shape, term, earlier=(), results=()):
        operands = [earlier[at] for at in getattr(term, "operands", ())]
        match term:
            case stages.Lookup():
                moves = zip(operands, term.axes, strict=True)
                value = self.load(term, sum(i.astype(int) * axis.stride for i, axis in moves))
            case stages.Access():
                value = self.load(term)
            case stages.Offsets():
                value = _places(term.view).astype(term.dtype)
            case stages.Number():
                value = np.full(shape, self.elements(term.passed)[0] if term.passed else term.value)
            case stages.Result():
                value = results[term.index]
            case stages.Apply():
                function = graph.Map(term.function, term.failure)
                value = interpreter.compute(function, operands, shape, term.dtype)
        assert (value.shape, value.dtype) == (shape, term.dtype), f"{term} does not fit {shape}"
        return value


def _rubbish(shape, dtype):
    return np.full(shape, np.frombuffer(bytes([RUBBISH] * dtype.itemsize), dtype)[0], dtype)


def _places(view):
    """Returns the number of the element that each position of a view reaches."""
    steps = (np.array(x.table or range(x.length), int) * x.stride for x in view.axes)
    return np.asarray(view.offset + sum(np.ix_(*steps)))


def run_routine(instructions, whole, arrays):
    """Returns the outputs. The buffers of the arena share their bytes, as they do in a call."""
    offsets, size = place_in_arena([x.live for x in instructions], 8)
    memory, arena, variables = Memory(whole, arrays), np.full(size, RUBBISH, np.uint8), {}

    def bytes_at(place):
        if not isinstance(place, stages.Buffer):
            return variables[place]
        if place.space == "arena":
            return arena[offsets[place] :][: place.nbytes]
        return memory.elements(place).view(np.uint8)

    def array_in(data, node):
        return data[: node.nbytes].view(node.dtype).reshape(node.shape)

    at, loops = 0, []
    while at < len(instructions):
        (action, places, _), at = instructions[at], at + 1
        match action:
            case routine.Compute(straight):
                verify(straight.roots)
                nodes = [*straight.inputs.values(), *straight.outputs.values()]
                values = list(map(array_in, map(bytes_at, places), nodes))
                written = values[len(straight.inputs) :]
                # A kernel may write before it has read everything.
                for array in written:
                    array.fill(-1)
                results = [x.copy() for x in interpreter.evaluate(straight, values)]
                for array, result in zip(written, results, strict=True):
                    array[...] = result
            case routine.Repeat(turns):
                variables[places[0]] = np.zeros(8, np.uint8)
                loops.append((turns, at))
            case routine.End():
                counter = variables[places[0]].view(np.int64)
                counter += 1
                if counter[0] < loops[-1][0]:
                    at = loops[-1][1]
                else:
                    loops.pop()
            case routine.Swap():
                variables[places[1]], variables[places[0]] = map(bytes_at, places)
            case routine.Point(offset, moves):
                for (most, stride), start in zip(moves, places[2:], strict=True):
                    offset += stride * bytes_at(start)[:8].view(np.int64)[0].clip(0, most)
                variables[places[0]] = bytes_at(places[1])[offset:]
            case routine.Copy(nbytes, axes):
                shape = [*(axis.length for axis in axes), nbytes]
                target, source = (
                    np.ndarray(shape, np.uint8, bytes_at(x), 0, [*(y[side] for y in axes), 1])
                    for side, x in enumerate(places, 1)
                )
                assert not np.shares_memory(target, source)
                target[...] = source
    return memory.outputs
