"""A program on a device: its kernels, its arena and its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import error_of_check
from sketch.ir.stages import Buffer
from sketch.opencl.devices import Device
from sketch.opencl.program import FAULT_BYTES, Program, Step

_FAULT = np.dtype(
    {"names": ["check", "value", "length"], "formats": ["i4", "i8", "i8"]}, align=True
)


class Place(NamedTuple):
    """Of an array on the device."""

    buffer: Any
    byte: int = 0


class _Ready(NamedTuple):
    step: Step
    kernel: Any
    items: int
    group: int
    # The inputs and outputs that it is passed, each with the number of its argument.
    passed: list[tuple[int, Buffer]]
    # Those that are copied through the arena instead, each with its place there.
    staged: list[tuple[Buffer, Place]]
    bytes_set: dict[int, int]
    # What its other arguments point to.
    owners: list[object]


class Loaded:
    """For one thread at a time. Each run waits for the one before, as they share the arena."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self._device, cl = program, device, device.cl
        launches = [step.launch for step in program.steps]
        large = {
            id(x.value): x.nbytes for each in launches for x in each.passed if x.space == "constant"
        }
        infos = (*program.inputs.values(), *program.outputs.values())
        arena_bytes = program.arena_at + program.arena_bytes
        device.require(arena_bytes + sum(large.values()) + sum(info.nbytes for info in infos))
        self._arena = device.empty(arena_bytes, "the arena of intermediates")
        start = np.zeros(program.arena_at, np.uint8)
        for at, value in program.constants:
            start[at : at + value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
        if start.size:
            cl.enqueue_copy(device.queue, self._arena, start)
        self._steps = list(map(self._ready, program.steps))
        self.is_idle = not program.steps
        # The events that end the last run.
        self.done: list[Any] = []

    def _ready(self, step: Step) -> _Ready:
        device = self._device
        kernel, items, group = device.kernel(step.launch, step.choice)
        passed, owners, at = [], list[object](), 0
        for buffer in step.launch.passed:
            if buffer.value is None:
                passed.append((at, buffer))
            else:
                weights = device.weights(buffer.value)
                kernel.set_arg(at, weights.buffer)
                owners.append(weights)
            at += 1 + (buffer.value is None)
        places = device.holding(np.array(step.places + step.launch.offsets or [0], np.int64))
        kernel.set_arg(at, self._arena)
        kernel.set_arg(at + 1, places)
        pairs = zip(step.launch.placed, step.places, strict=True)
        staged = [
            (x, Place(self._arena, byte)) for x, byte in pairs if x.space in ("input", "output")
        ]
        return _Ready(step, kernel, items, group, passed, staged, {}, [*owners, places])

    def enqueue(
        self,
        inputs: Sequence[Place],
        outputs: Sequence[Place],
        after: Sequence[Any],
        queue: Any = None,
    ) -> list[Any]:
        """An event for each step."""
        cl, queue = self._device.cl, queue or self._device.queue
        sides, waits, events = {"input": inputs, "output": outputs}, [*self.done, *after], []
        if faults := FAULT_BYTES * len(self.program.checks):
            cleared = self._arena, np.int32(0), self.program.faults_at, faults
            waits = [cl.enqueue_fill_buffer(queue, *cleared, wait_for=waits)]
        for ready in self._steps:
            self._pass_arrays(ready, sides)
            launch, sizes = ready.step.launch, ((ready.items,), (ready.group,))
            for buffer, inside in ready.staged:
                outside = sides[buffer.space][buffer.index]
                waits = self._copy(queue, outside, inside, buffer.nbytes, waits)
            waits = [cl.enqueue_nd_range_kernel(queue, ready.kernel, *sizes, None, waits)]
            events += waits
            for buffer, inside in ready.staged:
                if buffer in launch.written:
                    outside = sides[buffer.space][buffer.index]
                    waits = self._copy(queue, inside, outside, buffer.nbytes, waits)
            self.done = waits
        return events

    def _pass_arrays(self, ready: _Ready, sides: Mapping[str, Sequence[Place]]) -> None:
        for at, buffer in ready.passed:
            place = sides[buffer.space][buffer.index]
            ready.kernel.set_arg(at, place.buffer)
            # PyOpenCL takes long to find that an argument is a number.
            if ready.bytes_set.get(at) != place.byte:
                ready.kernel.set_arg(at + 1, np.int64(place.byte // buffer.dtype.itemsize))
                ready.bytes_set[at] = place.byte

    def _copy(
        self, queue: Any, source: Place, to: Place, nbytes: int, after: list[Any]
    ) -> list[Any]:
        amounts = {"src_offset": source.byte, "dst_offset": to.byte, "byte_count": nbytes}
        copy = self._device.cl.enqueue_copy
        return [copy(queue, to.buffer, source.buffer, **amounts, wait_for=after)]

    def raise_faults(self) -> None:
        """Waits for the last run, if it has checks."""
        if not self.program.checks:
            return
        faults, device = np.empty(len(self.program.checks), _FAULT), self._device
        start = self.program.faults_at
        device.cl.enqueue_copy(
            device.queue, faults, self._arena, src_offset=start, wait_for=self.done
        )
        for failures, (check, *numbers) in zip(self.program.checks, faults.tolist(), strict=True):
            if check:
                raise error_of_check(failures[check - 1], *numbers)
