"""A program that opens its device at the first call, and takes NumPy's or PyOpenCL's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.ir.view import View
from sketch.locks import ForkSafeLock
from sketch.native.arguments import (
    Description,
    check_form,
    is_on_device,
    output_array,
    refuse_shared_memory,
    shares_memory,
)
from sketch.native.calling import Callee, check_repeats
from sketch.opencl import arrays
from sketch.opencl.devices import Device, claim, open_device
from sketch.opencl.linking import LinkedProgram
from sketch.opencl.looping import LoadedRoutine
from sketch.opencl.program import DeviceProgram
from sketch.opencl.running import DeviceAddress, LoadedProgram
from sketch.tensor_info import TensorInfo

# The number of programs for copying strided arrays that each executable keeps loaded.
_KEPT_COPIERS = 16
# An address on the device, and where an array's elements lie from there.
_Located = tuple[DeviceAddress, View]


class DeviceExecutable(Callee[TensorInfo]):
    """A program that can be called. `device` is whatever `open_device` takes."""

    def __init__(self, program: DeviceProgram | LinkedProgram, device: Any) -> None:
        super().__init__(program.inputs, program.outputs)
        self.program, self._choice = program, device
        self._lock = ForkSafeLock()
        self._device: Device | None = None
        self._loaded: LoadedProgram | LoadedRoutine | None = None
        # The buffers that stand in for arrays which kernels cannot use directly, such as NumPy's.
        # They are numbered through the inputs and then the outputs.
        self._staging: dict[int, DeviceAddress] = {}
        self._copiers: dict[DeviceProgram, LoadedProgram] = {}

    @property
    def device(self) -> Device:
        claim()
        self._device = self._device or open_device(self._choice)
        return self._device

    def time_steps(self, *values: Any, repeats: int) -> list[float]:
        """Returns each kernel's best time in seconds, over `repeats` runs of the whole program."""
        check_repeats(repeats)
        inputs, device = self._input_arrays(values), self.device
        with self._lock, device.failures():
            cl, loaded = device.cl, self._ready()
            kernels = [step.kernel for step in self.program.steps]
            best = np.full(max(kernels, default=-1) + 1, np.inf)
            timed = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(device.context, device.queue.device, timed)
            sources, after = self._sources(inputs)
            outputs = [self._staged(len(inputs) + at) for at in range(len(self._outputs))]
            device.queue.flush()
            for _ in range(repeats):
                events = loaded.enqueue({"input": sources, "output": outputs}, after, queue)
                queue.finish()
                seconds = [(event.profile.end - event.profile.start) / 1e9 for event in events]
                best = np.minimum(best, np.bincount(kernels, seconds)) if kernels else best
        return list(map(float, best))

    def _input_array(self, value: Any, name: str, expected: Description) -> Any:
        if not is_on_device(value):
            return super()._input_array(value, name, expected)
        check_form(value, f"input {name!r}", expected)
        arrays.check_usable(value, f"input {name!r}", self.device)
        return value

    def _compute(self, inputs: list[Any], given: Sequence[Any] | None) -> Sequence[Any]:
        device = self.device
        outputs = self._checked(given) if given is not None else None
        with self._lock, device.failures():
            self._ready()
            outputs = self._new_outputs(inputs) if outputs is None else outputs
            # A call that fails a check, or is interrupted in a loop, must leave the arrays that it
            # was given as they were.
            may_stop = isinstance(self.program, LinkedProgram) or bool(self.program.checks)
            self._run(inputs, outputs, given is not None and may_stop)
            device.queue.flush()
        return outputs if given is None else given

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any], spares_outputs: bool) -> None:
        """Enqueues one run, and the copies into outputs that kernels cannot write directly.

        With `spares_outputs`, no output is written until the whole run has succeeded.
        """
        loaded, (sources, after) = self._ready(), self._sources(inputs)
        resident, places, aside = list(filter(is_on_device, inputs)), [], []
        for at, output in enumerate(outputs, len(inputs)):
            is_direct = is_on_device(output) and output.flags.c_contiguous and not spares_outputs
            if is_direct and not any(shares_memory(output, each) for each in resident):
                places.append(DeviceAddress(output.base_data, output.offset))
            else:
                places.append(self._staged(at))
                if output.size:
                    aside.append((places[-1], output))
        resident += filter(is_on_device, outputs)
        after += (event for array in resident for event in self._events_of(array))
        if loaded.is_idle:
            return
        loaded.enqueue({"input": sources, "output": places}, after)
        loaded.raise_faults()
        for place, output in aside:
            loaded.done = self._delivered(place, output, loaded.done)
        # The run comes after their earlier events, so it replaces those. `add_event` could block.
        for array in resident:
            array.events[:] = loaded.done

    def _events_of(self, array: Any) -> list[Any]:
        """Returns an array's pending events, and flushes its queue so that they can complete."""
        if array.events and array.queue not in (None, self.device.queue):
            array.queue.flush()
        return list(array.events)

    def _ready(self) -> LoadedProgram | LoadedRoutine:
        """Returns the program on the device, where the first call loads it."""
        if isinstance(self.program, LinkedProgram):
            self._loaded = self._loaded or LoadedRoutine(self.program, self.device)
        else:
            self._loaded = self._loaded or LoadedProgram(self.program, self.device)
        return self._loaded

    def _checked(self, given: Sequence[Any]) -> list[Any]:
        """Returns the arrays of `out=`, or raises if they cannot take the results."""
        outputs = {}
        for value, (name, expected) in zip(given, self._outputs.items(), strict=True):
            if is_on_device(value):
                check_form(value, label := f"out= for output {name!r}", expected)
                arrays.check_usable(value, label, self.device, is_written=True)
            outputs[name] = value if is_on_device(value) else output_array(value, name, expected)
        refuse_shared_memory(outputs)
        return list(outputs.values())

    def _new_outputs(self, inputs: Sequence[Any]) -> list[Any]:
        """Returns new arrays for the results, which are on the device if any input is."""
        if not any(map(is_on_device, inputs)):
            return [allocate() for allocate in self._allocators]
        device, outputs = self.device, []
        for name, info in self.program.outputs.items():
            data = device.empty(info.nbytes, f"output {name!r}")
            outputs.append(device.cl.array.Array(device.queue, info.shape, info.dtype, data=data))
        return outputs

    def _staged(self, at: int) -> DeviceAddress:
        if at not in self._staging:
            name, info = [*self.program.inputs.items(), *self.program.outputs.items()][at]
            self._staging[at] = DeviceAddress(self.device.empty(info.nbytes, repr(name)))
        return self._staging[at]

    def _sources(self, inputs: Sequence[Any]) -> tuple[list[DeviceAddress], list[Any]]:
        """Returns where kernels can read each input, copied if need be, and events to wait for."""
        device, places, after, earlier = self.device, [], [], self._ready().done
        is_mixed = any(map(is_on_device, inputs))
        for at, array in enumerate(inputs):
            if is_on_device(array) and array.flags.c_contiguous:
                places.append(DeviceAddress(array.base_data, array.offset))
                after += self._events_of(array)
                continue
            if is_mixed and array.size and not is_on_device(array):
                # A copy through the queue would wait for all that is ahead of it.
                places.append(DeviceAddress(device.holding(array)))
                continue
            places.append(self._staged(at))
            if is_on_device(array) and array.size:
                to, waits = (places[-1], View.dense(array.shape)), earlier + self._events_of(array)
                after += self._copied(arrays.located(array), to, array.dtype, waits)
            elif array.size:
                device.cl.enqueue_copy(device.queue, places[-1].buffer, array, wait_for=earlier)
        return places, after

    def _delivered(self, place: DeviceAddress, output: Any, after: list[Any]) -> list[Any]:
        """Copies a result from `place` into `output`, and returns the events that end the copy."""
        device = self.device
        if is_on_device(output):
            source = place, View.dense(output.shape)
            return self._copied(source, arrays.located(output), output.dtype, after)
        is_plain = output.flags.c_contiguous and output.dtype.isnative
        array = output if is_plain else np.empty(output.shape, output.dtype.newbyteorder("="))
        device.cl.enqueue_copy(device.queue, array, place.buffer, wait_for=after)
        if array is not output:
            output[...] = array
        return after

    def _copied(self, source: _Located, to: _Located, dtype: Any, after: list[Any]) -> list[Any]:
        """Enqueues a copy between two views on the device, and returns its events."""
        program = arrays.copying(source[1], to[1], dtype)
        copier = self._copiers.pop(program, None) or LoadedProgram(program, self.device)
        self._copiers = dict([*self._copiers.items(), (program, copier)][-_KEPT_COPIERS:])
        return copier.enqueue({"input": [source[0]], "output": [to[0]]}, after)
