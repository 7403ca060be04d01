"""Lists the kernels of a routine, with the loops around each and the arrays between them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sketch.inspection.explain import Flow, Kernel, Written, list_kernels
from sketch.ir import stages
from sketch.ir.routine import Compute, Copy, Place, Point, Routine, Swap, loops_around
from sketch.ir.stages import Buffer, Plan


def list_routine(
    routine: Routine, plans: Sequence[Plan[stages.Kernel]], written: Sequence[Sequence[Written]]
) -> tuple[Kernel, ...]:
    """`plans` and `written` have an item for each of the routine's graphs."""
    arrays, kernels = _Arrays(routine), list[Kernel]()
    listed = map(list_kernels, plans, written)
    nests = loops_around([x.action for x in routine.instructions])
    for (action, places, _), loops in zip(routine.instructions, nests, strict=True):
        if not isinstance(action, Compute):
            continue
        sides = {"input": places, "output": places[len(action.graph.inputs) :]}
        for kernel in next(listed):
            reads = tuple(arrays.flows(kernel._reads, sides, action, "input"))
            writes = tuple(arrays.flows(kernel._writes, sides, action, "output"))
            kernels.append(replace(kernel, _reads=reads, _writes=writes, _loops=loops))
    return tuple(kernels)


class _Arrays:
    """Takes the places that the runner swaps, points into or copies between for one array."""

    def __init__(self, routine: Routine) -> None:
        self._joined: dict[Place, Place] = {}
        self._numbers: dict[object, int] = defaultdict(itertools.count().__next__)
        for action, places, _ in routine.instructions:
            if isinstance(action, Swap | Point | Copy):
                first, second = map(self._array_of, places[:2])
                self._joined |= {} if first is second else {first: second}
        self._members: dict[Place, list[Place]] = defaultdict(list)
        for place in dict.fromkeys(x for each in routine.instructions for x in each.places):
            self._members[self._array_of(place)].append(place)

    def _array_of(self, place: Place) -> Place:
        while place in self._joined:
            place = self._joined[place]
        return place

    def flows(
        self, own: Sequence[Flow], sides: dict[str, tuple[Place, ...]], graph: Compute, end: str
    ) -> Iterator[Flow]:
        """Yields one graph's flows as the whole's. `end` is "input" for reads, else "output"."""
        for flow in own:
            if flow.space not in sides:
                yield replace(flow, number=self._numbers[graph, flow.number])
                continue
            array = self._array_of(sides[flow.space][flow.number])
            yield Flow("arena", self._numbers[array], flow.tensor)
            for member in self._members[array]:
                if isinstance(member, Buffer) and member.space == end:
                    yield Flow(end, member.index, flow.tensor)
