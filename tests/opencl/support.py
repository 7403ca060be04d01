"""What the OpenCL tests share."""

import contextlib
import functools
from types import SimpleNamespace

import pytest

import sketch as sk
from sketch import targets
from sketch.imaging import planned
from sketch.opencl.budget import WorkGroups
from sketch.opencl.devices import all_devices
from sketch.opencl.executable import DeviceExecutable
from sketch.targets import budget, on_cpu

# The work-groups of a small GPU, to be used whatever the device is.
SMALL_GROUPS = WorkGroups(group=64, lanes=4, local_kibibytes=16)


@functools.cache
def absence():
    """Returns why no OpenCL kernel can run here, or an empty string if one can."""
    try:
        all_devices()
    except sk.DeviceError as error:
        return str(error)
    return ""


def require_driver():
    if absence():
        pytest.skip(absence())


def with_work_groups(workload, choice):
    return DeviceExecutable(workload.program.choosing([choice] * len(workload.kernels)), None)


@contextlib.contextmanager
def opencl_by_default():
    """Makes OpenCL the default target, so that tests written for the CPU run on it unchanged."""
    native = on_cpu.NativeWorkload

    def chosen(*arguments, target=None, **options):
        if target is None:
            return targets.workload_of(*arguments, target="opencl", **options)
        return native(*arguments, target=target, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_cpu, "NativeWorkload", chosen)
        # The cache of plans is the CPU's.
        for module in ("sketch.tracing.entries", "sketch.onnx.loaded"):
            patch.setattr(f"{module}.options_if_cached", lambda *_, **__: None)
        recorded = SimpleNamespace(bound=lambda key, lengths, options, record: record(lengths))
        patch.setattr(planned, "plans", recorded)
        patch.setattr(planned, "BoundProgram", lambda parts: chosen(*parts, None))
        patch.setattr(budget, "shared_cache", budget.WorkloadCache(256))
        # The general kernel of the filters is the CPU's, and so are the workloads that they know.
        patch.setattr("sketch.imaging.settings.FilterSetting.run", lambda *_: None)
        patch.setattr("sketch.imaging.settings.FilterSetting.note_plan", lambda *_: None)
        yield
