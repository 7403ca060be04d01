"""Runs a routine on a device. The host takes the turns, and the arrays stay where they are."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.ir import routine
from sketch.ir.graph import Array
from sketch.ir.routine import Counter, Pointer
from sketch.ir.stages import Buffer
from sketch.opencl.devices import Device
from sketch.opencl.linking import LinkedProgram
from sketch.opencl.running import CallArrays, DeviceAddress, LoadedProgram, copy_box

# The host stays at most so many turns ahead, which keeps the queue short and Ctrl-C prompt.
_TURNS_AHEAD = 3
# The turns that each loop takes for a profile or for tuning.
_TIMED_TURNS = 3


class LoadedRoutine:
    """A linked program on a device. It has the same methods as a loaded straight program."""

    is_idle = False

    def __init__(self, program: LinkedProgram, device: Device) -> None:
        self.program, self.device = program, device
        instructions = program.routine.instructions
        device.require(program.arena_at + program.arena_bytes)
        graphs = (x.action for x in instructions if isinstance(x.action, routine.Compute))
        self.parts = {
            x: LoadedProgram(y, device) for x, y in zip(graphs, program.parts, strict=True)
        }
        self.places: dict[routine.Place, DeviceAddress] = {}
        for block in program.blocks:
            memory = device.empty(max(buffer.nbytes for buffer in block), "an array")
            self.places |= dict.fromkeys(block, DeviceAddress(memory))
        self._weights = []
        for place in dict.fromkeys(x for each in instructions for x in each.places):
            if isinstance(place, Buffer) and place.value is not None:
                self._weights.append(device.weights(place.value if place.size else np.zeros(1)))
                self.places[place] = DeviceAddress(self._weights[-1].buffer)
        self.done: list[Any] = []

    def enqueue(self, arrays: CallArrays, after: Sequence[Any], queue: Any = None) -> list[Any]:
        """Returns each step's last event. On a `queue` for timing, loops take only a few turns."""
        self.done = [*self.done, *after]
        return _RoutineCall(self, arrays, queue).run()

    def raise_faults(self) -> None:
        """Does nothing, since `enqueue` has looked at each check as soon as it had run."""


class _RoutineCall:
    """The state of one run: where each buffer is after the swaps so far, and each loop's turn."""

    def __init__(self, loaded: LoadedRoutine, arrays: CallArrays, queue: Any) -> None:
        self._loaded, self._cl = loaded, loaded.device.cl
        self._queue, self._is_timed = queue or loaded.device.queue, queue is not None
        self._places = dict(loaded.places)
        for place in (x for each in loaded.program.routine.instructions for x in each.places):
            if isinstance(place, Buffer) and place.space in arrays:
                self._places[place] = arrays[place.space][place.index]
        self._counters: dict[routine.Place, int] = {}
        # The tables of starts that cannot change during the call.
        self._tables: dict[Buffer, Array] = {}
        self._events: dict[routine.Compute, list[Any]] = {}

    def run(self) -> list[Any]:
        """Enqueues every instruction, and returns the last event of each step."""
        instructions, at = self._loaded.program.routine.instructions, 0
        # For each open loop: its turns, and the instruction at which its body starts.
        loops: list[tuple[int, int]] = []
        # The events that end the latest turns.
        ends: deque[list[Any]] = deque()
        while at < len(instructions):
            (action, places, _), at = instructions[at], at + 1
            if isinstance(action, routine.Repeat):
                self._counters[places[0]] = 0
                turns = min(action.turns, _TIMED_TURNS) if self._is_timed else action.turns
                loops.append((turns, at))
            elif isinstance(action, routine.End):
                self._counters[places[0]] += 1
                if self._counters[places[0]] < loops[-1][0]:
                    at = loops[-1][1]
                else:
                    loops.pop()
                ends.append(self._loaded.done)
                for event in ends.popleft() if len(ends) > _TURNS_AHEAD else ():
                    event.wait()
            else:
                self._execute(action, places)
        return [event for events in self._events.values() for event in events]

    def _execute(self, action: object, places: Sequence[routine.Place]) -> None:
        addresses, loaded = self._places, self._loaded
        match action:
            case routine.Compute():
                self._compute(action, [addresses[x] for x in places])
            case routine.Swap():
                first, second = places
                addresses[first], addresses[second] = addresses[second], addresses[first]
            case routine.Point(offset, moves):
                for (most, stride), start in zip(moves, places[2:], strict=True):
                    offset += min(max(self._start(start), 0), most) * stride
                buffer, byte = addresses[places[1]]
                addresses[places[0]] = DeviceAddress(buffer, byte + offset)
            case routine.Copy():
                to, source = (addresses[x] for x in places)
                loaded.done = copy_box(self._cl, self._queue, source, to, action, loaded.done)

    def _compute(self, action: routine.Compute, places: Sequence[DeviceAddress]) -> None:
        loaded, count = self._loaded, len(action.graph.inputs)
        part, arrays = loaded.parts[action], {"input": places[:count], "output": places[count:]}
        self._events[action] = part.enqueue(arrays, loaded.done, self._queue)
        loaded.done = loaded.done if part.is_idle else part.done
        if not self._is_timed:
            part.raise_faults()

    def _start(self, place: routine.Place) -> int:
        """Returns the index at which a part starts: a loop's turn, or a number on the device.

        Only a start that kernels compute makes the host wait for the device in each turn.
        """
        if isinstance(place, Counter):
            return self._counters[place]
        table: routine.Place = place
        while isinstance(table, Pointer) and table.base:
            table = table.base
        if not (isinstance(table, Buffer) and table.space in ("input", "constant")):
            return int(self._read(place, 1)[0])
        if table not in self._tables:
            self._tables[table] = self._read(table, table.size)
        return int(self._tables[table][(self._places[place].byte - self._places[table].byte) // 8])

    def _read(self, place: routine.Place, count: int) -> Array:
        numbers, (buffer, byte) = np.empty(count, np.int64), self._places[place]
        after = self._loaded.done
        self._cl.enqueue_copy(self._queue, numbers, buffer, src_offset=byte, wait_for=after)
        return numbers
