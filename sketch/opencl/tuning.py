"""Times other work-groups than the device's limits suggest, and keeps the winners in the cache."""

import json
from collections.abc import Mapping, Sequence

from sketch.native import cache
from sketch.opencl.budget import CHOICES, WorkGroups
from sketch.opencl.devices import Device
from sketch.opencl.executable import DeviceExecutable
from sketch.opencl.linking import LinkedProgram
from sketch.opencl.planning import DeviceKernel
from sketch.opencl.program import DeviceProgram
from sketch.tuning import outlined, parse_record, winners


def chosen_work_groups(
    kernels: Sequence[DeviceKernel],
    program: DeviceProgram | LinkedProgram,
    device: Device,
    tune: bool,
) -> list[WorkGroups]:
    """Returns the recorded choice of work-groups for each kernel.

    A kernel with no record gets the default, or with `tune` whichever is timed to be quickest.
    """
    if not (tune or cache.records()):
        return [WorkGroups()] * len(kernels)
    keys = [_record_key(kernel, device) for kernel in kernels]
    records = [parse_record(cache.read_record(key), WorkGroups) for key in keys]
    current = [record if record in CHOICES else WorkGroups() for record in records]

    def choices(changed: Mapping[int, WorkGroups]) -> list[WorkGroups]:
        return [changed.get(index, choice) for index, choice in enumerate(current)]

    def trial(changed: Mapping[int, WorkGroups]) -> DeviceExecutable:
        return DeviceExecutable(program.choosing(choices(changed)), device.queue)

    untuned = [index for index, record in enumerate(records) if tune and record not in CHOICES]
    untried = {index: _distinct_choices(program, index, device) for index in untuned}
    return choices(winners(keys, untried, WorkGroups(), trial)) if untried else current


def _distinct_choices(
    program: DeviceProgram | LinkedProgram, kernel: int, device: Device
) -> list[WorkGroups]:
    """Returns the choices worth timing: those that size the kernel in a new way on this device."""
    launches = [step.launch for step in program.steps if step.kernel == kernel]
    found: dict[str, WorkGroups] = {}
    for choice in CHOICES:
        found.setdefault(repr([x.size(device.budget(choice)) for x in launches]), choice)
    return list(found.values())[1:]


def _record_key(kernel: DeviceKernel, device: Device) -> str:
    outline = outlined("opencl", kernel.origins, kernel.loads + kernel.stores)
    return cache.content_key(json.dumps([outline, device.name, device.driver]))
