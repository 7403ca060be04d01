"""Makes pointers of the buffers that loops swap, and says how long each buffer has to last.

The turns are known, and so is the memory that each pointer has when an outermost loop ends. What
follows reads that memory directly, and an output is made in its own array with no copy.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from sketch.ir.routine import (
    Copy,
    End,
    Instruction,
    Place,
    Point,
    Pointer,
    Repeat,
    Swap,
    loops_around,
)
from sketch.ir.stages import Buffer

# A smaller output may not start at a cache line, which would slow the turns more than a copy does.
_LEAST_ROTATED_OUTPUT_BYTES = 1 << 16

# For each buffer, the one whose memory it has.
_Holders = dict[Place, Place]


def placed(instructions: Sequence[Instruction], outputs: Sequence[Buffer]) -> list[Instruction]:
    """`outputs` are the buffers that hold the results once the instructions have run."""
    holders: _Holders = {}
    done: list[Instruction] = []
    rotated: set[Place] = set()
    loops = loops_around([x.action for x in instructions])
    for _, pairs in itertools.groupby(zip(loops, instructions, strict=True), lambda x: x[0][:1]):
        group = [instruction for _, instruction in pairs]
        swapped = (place for x in group if isinstance(x.action, Swap) for place in x.places)
        pointers: _Holders = {place: Pointer() for place in swapped}
        memory = [holders.get(place, place) for place in pointers]
        done += [
            _moved(Instruction(Point(), x), {}) for x in zip(pointers.values(), memory, strict=True)
        ]
        names = holders | pointers
        done += [_moved(x, names) for x in group]
        done[-1] = done[-1]._replace(live=done[-1].live + _in_arena(memory))
        holders = _composed(holders, _permutation(iter(group)))
        rotated.update(memory)
    own: _Holders = {}
    for index, buffer in enumerate(outputs):
        place, output = (
            holders.get(buffer, buffer),
            Buffer("output", buffer.dtype, buffer.size, index),
        )
        if place in rotated and 0 < buffer.nbytes < _LEAST_ROTATED_OUTPUT_BYTES:
            done.append(_moved(Instruction(Copy(buffer.nbytes), (output, place)), {}))
        else:
            own[place] = output
    return [
        Instruction(
            action, tuple(own.get(x, x) for x in places), tuple(x for x in live if x not in own)
        )
        for action, places, live in _kept_through_loops(done)
    ]


def _in_arena(places: Sequence[Place]) -> tuple[Buffer, ...]:
    return tuple(x for x in places if isinstance(x, Buffer) and x.space == "arena")


def _moved(instruction: Instruction, names: Mapping[Place, Place]) -> Instruction:
    """Returns it with other places, and with the buffers that it reaches."""
    reached = []
    for place in instruction.places:
        while isinstance(place, Pointer) and place.base:
            place = place.base
        reached.append(names.get(place, place))
    places = tuple(names.get(x, x) for x in instruction.places)
    return Instruction(instruction.action, places, _in_arena(reached))


def _kept_through_loops(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """What a loop uses from outside has to last until its end, since the next turn uses it too."""
    first_uses: dict[Buffer, int] = {}
    starts: list[int] = []
    for at, instruction in enumerate(instructions):
        for buffer in instruction.live:
            first_uses.setdefault(buffer, at)
        if isinstance(instruction.action, Repeat):
            starts.append(at)
        elif isinstance(instruction.action, End):
            start = starts.pop()
            used = (x for each in instructions[start : at + 1] for x in each.live)
            live = tuple(dict.fromkeys(x for x in used if first_uses[x] < start))
            instruction = instruction._replace(live=live)
        yield instruction


def _permutation(instructions: Iterator[Instruction]) -> _Holders:
    """Returns what the swaps come to, up to the end of the current loop."""
    holders: _Holders = {}
    for action, places, _ in instructions:
        if isinstance(action, End):
            break
        if isinstance(action, Swap):
            holders = _composed(holders, dict(zip(places, reversed(places), strict=True)))
        elif isinstance(action, Repeat):
            turn = _permutation(instructions)
            # By repeated squaring, so that the time does not follow the number of turns.
            for bit in range(action.turns.bit_length()):
                holders = _composed(holders, turn) if action.turns >> bit & 1 else holders
                turn = _composed(turn, turn)
    return holders


def _composed(first: _Holders, then: _Holders) -> _Holders:
    return first | {place: first.get(other, other) for place, other in then.items()}
