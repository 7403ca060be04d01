"""What the OpenCL tests share."""

import contextlib
import functools

import pytest

import sketch as sk
from sketch import targets
from sketch.opencl.budget import WorkGroups
from sketch.opencl.devices import all_devices
from sketch.opencl.executable import DeviceExecutable

# Those of a small GPU, whatever the device is.
SMALL_GROUPS = WorkGroups(group=64, lanes=4, local_kibibytes=16)


@functools.cache
def absence():
    """Why nothing can run, or else nothing."""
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
    """So that tests which were written for the CPU run unchanged."""
    native = targets.NativeWorkload

    def chosen(*arguments, target=None, **options):
        if target is None:
            return targets.workload_of(*arguments, target="opencl", **options)
        return native(*arguments, target=target, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(targets, "NativeWorkload", chosen)
        patch.setattr("sketch.native.programs.find_program", lambda *_: None)
        yield
