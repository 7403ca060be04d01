"""Lists the kernels of a routine, with the loops around each and the arrays between them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sketch.control.routines import by_plan
from sketch.inspection.explain import Flow, Kernel, Written, list_kernels
from sketch.ir import stages
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.routine import Compute, Copy, Counter, Place, Point, Routine, Swap, loops_around
from sketch.ir.stages import Buffer, Plan
from sketch.plan.reasons import OUTPUTS


def list_workload(
    routine: Routine | None,
    plans: Sequence[Plan[stages.PlannedKernel]],
    written: Sequence[Written],
    arrays: ArrayNames,
) -> tuple[Kernel, ...]:
    """Returns the description of each kernel. Without a routine there is just one plan."""
    if routine is None:
        return list_kernels(plans[0], written, arrays)
    return _list_routine(routine, plans, by_plan(written, plans), arrays)


def _list_routine(
    routine: Routine,
    plans: Sequence[Plan[stages.PlannedKernel]],
    written: Sequence[Sequence[Written]],
    names: ArrayNames,
) -> tuple[Kernel, ...]:
    """Does so for a routine. `plans` and `written` have an item for each of its graphs."""
    arrays, kernels = _JoinedPlaces(routine), list[Kernel]()
    parts = zip(plans, written, strict=True)
    nests = loops_around([x.action for x in routine.instructions])
    for (action, places, _), loops in zip(routine.instructions, nests, strict=True):
        if not isinstance(action, Compute):
            continue
        sides = {"input": places, "output": places[len(action.graph.inputs) :]}
        read = [arrays.name_of(x, names) for x in places[: len(action.graph.inputs)]]
        stored = [arrays.name_of(x, names) for x in sides["output"]]
        own = ArrayNames(read, [f"next_{x}" if x in read else x for x in stored])
        for kernel in list_kernels(*next(parts), own):
            reads = tuple(arrays.flows(kernel._reads, sides, action, "input"))
            writes = tuple(arrays.flows(kernel._writes, sides, action, "output"))
            reason = kernel.reason
            if reason == OUTPUTS and loops:
                reason = "its results are kept for the rest of the turn, the next turn or later"
            elif reason == OUTPUTS and all(flow.space != "output" for flow in writes):
                reason = "a loop reads its results, or an op on a part of an array does"
            kernel = replace(kernel, reason=reason, _reads=reads, _writes=writes, _loops=loops)
            kernels.append(kernel)
    return tuple(kernels)


class _JoinedPlaces:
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

    def name_of(self, place: Place, names: ArrayNames) -> str:
        """Returns the name of the input that a place starts as, or the output that it ends as."""
        if isinstance(place, Counter):
            return "turn"
        array = self._array_of(place)
        buffers = [x for x in self._members[array] if isinstance(x, Buffer)]
        for space in ("input", "output"):
            for buffer in (x for x in buffers if x.space == space):
                return names.of(buffer)
        if any(x.space == "constant" for x in buffers):
            return "constant" if isinstance(place, Buffer) else "table_row"
        return f"stored{self._numbers[array]}"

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
