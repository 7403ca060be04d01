"""What the OpenCL tests share."""

import contextlib
import functools

import pytest

import sketch as sk
from sketch import targets
from sketch.opencl.budget import WorkGroups
from sketch.opencl.devices import all_devices
from sketch.opencl.executable import DeviceExecutable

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
    native = targets.NativeWorkload

    def chosen(*arguments, target=None, **options):
        if target is None:
            return targets.workload_of(*arguments, target="opencl", **options)
        return native(*arguments, target=target, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(targets, "NativeWorkload", chosen)
        patch.setattr("sketch.native.programs.find_program", lambda *_: None)
        # The general kernel of the filters is the CPU's, and so are the workloads that they know.
        patch.setattr("sketch.ndimage.settings.FilterSetting.run", lambda *_: None)
        yield
