"""Turns a graph with loops and parts into instructions over buffers.

Each stored value has a buffer. A write or a loop takes over the buffer of a value that nothing
reads later, and otherwise works on a copy. A turn ends by swapping buffers, so that those of the
carried inputs hold what the next turn needs. `memory.py` makes pointers of the swapped ones.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from sketch.control.boxes import Box
from sketch.control.ordering import Straight, behind_reshapes, ordered, overwritten_by
from sketch.ir import graph, routine
from sketch.ir.graph import Graph, Node, PassedNumber
from sketch.ir.routine import Action, Compute, Counter, Instruction, Place, Pointer
from sketch.ir.stages import Buffer
from sketch.symbolic import max


def lowered(whole: Graph) -> tuple[list[Instruction], list[Buffer]]:
    """Returns the instructions, and the buffer that holds each output after them."""
    code, places = _Instructions(), list[Place]()
    for index, node in enumerate(whole.inputs.values()):
        places.append(buffer := Buffer("input", node.dtype, node.size, index))
        code.passed_numbers += [buffer] * isinstance(node.primitive, PassedNumber)
    return code.instructions, _Scope(code, whole, places, (), depth=0).outputs()


class _Instructions:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.passed_numbers: list[Buffer] = []

    def add(self, action: Compute | Action, *places: Place) -> None:
        if action != routine.Copy(0):
            self.instructions.append(Instruction(action, places))

    def copy_of(self, place: Place, like: Node) -> Buffer:
        self.add(routine.Copy(like.nbytes), buffer := _buffer_for(like), place)
        return buffer

    def corner_of(self, box: Box, place: Place, starts: Sequence[Place]) -> Pointer:
        self.add(box.corner, pointer := Pointer(place), place, *starts)
        return pointer

    def has_no_nan(self, place: Place | None) -> bool:
        while isinstance(place, Pointer):
            place = place.base
        if isinstance(place, Buffer) and place.value is not None:
            return not np.isnan(place.value).any()
        return place in self.passed_numbers


def _buffer_for(node: Node) -> Buffer:
    return Buffer("arena", node.dtype, node.size)


class _Scope:
    """Lowers the whole graph, or the body of one loop."""

    def __init__(
        self,
        code: _Instructions,
        whole: Graph,
        inputs: Sequence[Place],
        carried: Collection[Buffer],
        depth: int,
    ) -> None:
        self._code, self._whole, self._depth = code, whole, depth
        self._places = dict(zip(whole.inputs.values(), inputs, strict=True))
        # The buffers that this scope may change, and that nothing has taken over yet.
        self._owned = set(carried)
        self._results: dict[Node, list[Buffer]] = {}
        self._steps = ordered(whole, [x for x, at in self._places.items() if at in self._owned])
        self._last_reads: dict[Node, int] = {}
        for at, step in enumerate(self._steps):
            self._last_reads |= dict.fromkeys(map(behind_reshapes, step.operands), at)
        ends = map(behind_reshapes, whole.outputs.values())
        self._last_reads |= dict.fromkeys(ends, len(self._steps))
        self._uncopied = self._reads_in_place()

    def _reads_in_place(self) -> set[Node]:
        """Finds the parts that a pointer can stand for, and keeps their arrays for that long."""
        found, last, end = set[Node](), self._last_reads, len(self._steps)
        for step in reversed(self._steps):
            if isinstance(step, Node) and isinstance(step.primitive, graph.ReadPart):
                x = behind_reshapes(step.operands[0])
                is_changed = last[x] < end and x in overwritten_by(self._steps[last[x]])
                if Box.of(step).is_contiguous and last[step] < (last[x] if is_changed else end):
                    found.add(step)
                    last[x] = max(last[x], last[step])
        return found

    def outputs(self) -> list[Buffer]:
        """Adds the instructions, and returns a buffer of its own for each output."""
        for at, step in enumerate(self._steps):
            if isinstance(step, Straight):
                self._compute(step)
                continue
            match step.primitive:
                case graph.ReadPart():
                    self._read(step)
                case graph.WritePart():
                    self._write(step, at)
                case graph.Loop() as loop:
                    self._repeat(step, loop, at)
                case graph.LoopResult(index):
                    self._hold(step, self._results[step.operands[0]][index])
        return [self._taken(x, True) for x in self._whole.outputs.values()]

    def _place(self, node: Node) -> Place:
        node = behind_reshapes(node)
        if node not in self._places:
            assert isinstance(node.primitive, graph.Constant)
            self._places[node] = Buffer.holding(node.primitive.value)
        return self._places[node]

    def _hold(self, node: Node, buffer: Buffer) -> Buffer:
        self._places[node] = buffer
        self._owned.add(buffer)
        return buffer

    def _taken(self, node: Node, is_last_read: bool) -> Buffer:
        """Returns a buffer that holds the node's elements, and that may be changed."""
        place = self._place(node)
        if not (is_last_read and isinstance(place, Buffer) and place in self._owned):
            return self._code.copy_of(place, node)
        self._owned.remove(place)
        return place

    def _taken_by(self, step: Node, at: int, operand: Node) -> Buffer:
        x = behind_reshapes(operand)
        is_alone = list(map(behind_reshapes, step.operands)).count(x) == 1
        return self._taken(x, is_alone and self._last_reads[x] == at)

    def _compute(self, part: Straight) -> None:
        places, inputs = list(map(self._place, part.operands)), {}
        for index, (x, place) in enumerate(zip(part.operands, places, strict=True)):
            kind = PassedNumber if x.size == 1 and self._code.has_no_nan(place) else graph.Input
            inputs[x] = Node(kind(index), (), x.shape, x.dtype)
        outputs = {f"output{index}": x for index, x in enumerate(part.outputs)}
        named = {f"input{index}": x for index, x in enumerate(inputs.values())}
        straight = Graph({}, outputs, tuple(part.checks)).with_inputs(named, inputs)
        places += [self._hold(x, _buffer_for(x)) for x in part.outputs]
        self._code.add(Compute(straight), *places)

    def _read(self, node: Node) -> None:
        box, (x, *starts) = Box.of(node), map(self._place, node.operands)
        self._places[node] = corner = self._code.corner_of(box, x, starts)
        if node not in self._uncopied:
            self._code.add(box.reading, self._hold(node, _buffer_for(node)), corner)

    def _write(self, node: Node, at: int) -> None:
        box, (part, *starts) = Box.of(node), map(self._place, node.operands[1:])
        buffer = self._hold(node, self._taken_by(node, at, node.operands[0]))
        self._code.add(box.writing, self._code.corner_of(box, buffer, starts), part)

    def _repeat(self, node: Node, loop: graph.Loop, at: int) -> None:
        code, counter = self._code, Counter(self._depth)
        places = list(map(self._place, node.operands))
        # The buffer of each carried input, and the output that feeds it.
        carried: dict[Buffer, int] = {}
        for index, source in enumerate(loop.sources):
            if isinstance(source, int):
                places[index] = buffer = self._taken_by(node, at, node.operands[index])
                carried[buffer] = source
        code.add(routine.Repeat(loop.turns), counter)
        for index, table in enumerate(node.operands):
            if loop.sources[index] == "rows":
                size = math.prod(table.shape[1:])
                row = Box((loop.turns, size), (1, size), (None, 0), table.dtype)
                places[index] = code.corner_of(row, places[index], [counter])
        outputs = _Scope(code, loop.body, places, carried, self._depth + 1).outputs()
        self._results[node] = self._rotate(carried, outputs, list(loop.body.outputs.values()))
        code.add(routine.End(), counter)

    def _rotate(
        self, carried: dict[Buffer, int], outputs: Sequence[Buffer], nodes: Sequence[Node]
    ) -> list[Buffer]:
        """Hands outputs to the inputs that they feed, and returns where each output then is."""
        holders, feeding = list(outputs), dict[int, Buffer]()
        for buffer, source in carried.items():
            if source in feeding:
                holders.append(self._code.copy_of(outputs[source], nodes[source]))
            feeding[len(holders) - 1 if source in feeding else source] = buffer
        for index, buffer in feeding.items():
            if (other := holders[index]) is not buffer:
                self._code.add(routine.Swap(), buffer, other)
                holders = [{buffer: other, other: buffer}.get(x, x) for x in holders]
        return holders[: len(outputs)]
