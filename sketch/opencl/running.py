"""Loads a program onto a device, with its kernels, arena and weights, and enqueues its runs."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import error_of_check
from sketch.ir.routine import Copy
from sketch.ir.stages import Buffer
from sketch.opencl.devices import Device
from sketch.opencl.program import FAULT_BYTES, DeviceProgram, DeviceStep

# The layout of `struct fault` in runtime/opencl/scalars.h.
_FAULT = np.dtype([("check", "i4"), ("value", "i8"), ("length", "i8")], align=True)


class DeviceAddress(NamedTuple):
    """Where an array starts: a PyOpenCL buffer, and a byte in it."""

    buffer: Any
    byte: int = 0


# Where a call's arrays are, in order, under the keys "input" and "output".
CallArrays = Mapping[str, Sequence[DeviceAddress]]


class _BoundStep(NamedTuple):
    """A step's built kernel, with every argument set but for the call's inputs and outputs."""

    step: DeviceStep
    kernel: Any
    # The number of work-items in all, and in a group.
    items: int
    group: int
    # The inputs and outputs that it is passed, each with the number of its argument.
    passed: list[tuple[int, Buffer]]
    # Those that are copied through the arena instead, each with its byte there.
    staged: list[tuple[Buffer, int]]
    # The byte that each passed array started at in the last call, by its argument.
    bytes_set: dict[int, int]
    # What its other arguments point to, which must be kept alive.
    owners: list[object]


class LoadedProgram:
    """A program on a device, for one thread at a time.

    Each run waits for the one before, since they share the arena.
    """

    def __init__(self, program: DeviceProgram, device: Device) -> None:
        self.program, self._device, cl = program, device, device.cl
        passed = (buffer for step in program.steps for buffer in step.launch.passed)
        large = {id(x.value): x.nbytes for x in passed if x.space == "constant"}
        infos = (*program.inputs.values(), *program.outputs.values())
        arena_bytes = program.arena_at + program.arena_bytes
        device.require(arena_bytes + sum(large.values()) + sum(info.nbytes for info in infos))
        self._arena = device.empty(arena_bytes, "the arena of intermediates")
        start = np.zeros(program.arena_at, np.uint8)
        for at, value in program.constants:
            start[at : at + value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
        if start.size:
            cl.enqueue_copy(device.queue, self._arena, start)
        self._steps = list(map(self._bind, program.steps))
        self.is_idle = not program.steps
        # The events that end the last run.
        self.done: list[Any] = []

    def _bind(self, step: DeviceStep) -> _BoundStep:
        device = self._device
        kernel, items, group = device.kernel(step.launch, step.choice)
        passed, owners, at = [], list[object](), 0
        for buffer in step.launch.passed:
            if buffer.value is None:
                # Its buffer and its offset are set for each call.
                passed.append((at, buffer))
                at += 2
            else:
                weights = device.weights(buffer.value)
                kernel.set_arg(at, weights.buffer)
                owners.append(weights)
                at += 1
        if step.places:
            kernel.set_arg(at, self._arena)
        if offsets := step.places + step.launch.offsets:
            owners.append(device.holding(np.array(offsets, np.int64)))
            kernel.set_arg(kernel.num_args - 1, owners[-1])
        pairs = zip(step.launch.placed, step.places, strict=True)
        staged = [(x, byte) for x, byte in pairs if x.space in ("input", "output")]
        return _BoundStep(step, kernel, items, group, passed, staged, {}, owners)

    def enqueue(self, arrays: CallArrays, after: Sequence[Any], queue: Any = None) -> list[Any]:
        """Enqueues one run after the events `after`, and returns an event for each step."""
        cl, queue, arena = self._device.cl, queue or self._device.queue, self._arena
        waits, events = [*self.done, *after], []
        if faults := FAULT_BYTES * len(self.program.checks):
            cleared = arena, np.int32(0), self.program.faults_at, faults
            waits = [cl.enqueue_fill_buffer(queue, *cleared, wait_for=waits)]
        for bound in self._steps:
            self._pass_arrays(bound, arrays)
            launch, sizes = bound.step.launch, ((bound.items,), (bound.group,))
            for buffer, byte in bound.staged:
                outside, inside = arrays[buffer.space][buffer.index], DeviceAddress(arena, byte)
                waits = copy_box(cl, queue, outside, inside, Copy(buffer.nbytes), waits)
            waits = [cl.enqueue_nd_range_kernel(queue, bound.kernel, *sizes, None, waits)]
            events += waits
            for buffer, byte in bound.staged:
                if buffer in launch.written:
                    outside, inside = arrays[buffer.space][buffer.index], DeviceAddress(arena, byte)
                    waits = copy_box(cl, queue, inside, outside, Copy(buffer.nbytes), waits)
            self.done = waits
        return events

    def _pass_arrays(self, bound: _BoundStep, arrays: CallArrays) -> None:
        for at, buffer in bound.passed:
            place = arrays[buffer.space][buffer.index]
            bound.kernel.set_arg(at, place.buffer)
            # Setting a number is slow in PyOpenCL, so one that has not changed is left alone.
            if bound.bytes_set.get(at) != place.byte:
                bound.kernel.set_arg(at + 1, np.int64(place.byte // buffer.dtype.itemsize))
                bound.bytes_set[at] = place.byte

    def raise_faults(self) -> None:
        """Raises the error of any check that failed, for which it waits for the last run."""
        if not self.program.checks:
            return
        faults, device = np.empty(len(self.program.checks), _FAULT), self._device
        copy, start = device.cl.enqueue_copy, self.program.faults_at
        copy(device.queue, faults, self._arena, src_offset=start, wait_for=self.done)
        for failures, (check, *numbers) in zip(self.program.checks, faults.tolist(), strict=True):
            if check:
                raise error_of_check(failures[check - 1], *numbers)


def copy_box(
    cl: Any, queue: Any, source: DeviceAddress, to: DeviceAddress, box: Copy, after: list[Any]
) -> list[Any]:
    """Enqueues the copy of a box after the events `after`, and returns the event that ends it.

    One command takes the rows along two axes, and the host loops over any others.
    """
    outer, inner = box.axes[:-2], box.axes[:-3:-1]
    for index in itertools.product(*(range(axis.length) for axis in outer)):
        steps = list(zip(index, outer, strict=True))
        at = to.byte + sum(i * axis.target_stride for i, axis in steps)
        of = source.byte + sum(i * axis.source_stride for i, axis in steps)
        part: dict[str, object] = {"src_offset": of, "dst_offset": at, "byte_count": box.nbytes}
        if inner:
            lengths, to_pitches, of_pitches = zip(*inner, strict=True)
            part = {"src_origin": (of,), "dst_origin": (at,), "region": (box.nbytes, *lengths)}
            part |= {"src_pitches": of_pitches, "dst_pitches": to_pitches}
        after = [cl.enqueue_copy(queue, to.buffer, source.buffer, **part, wait_for=after)]
    return after
