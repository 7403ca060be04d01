"""Checks PyOpenCL's arrays as arguments, and copies those that are not row-major."""

import functools
from typing import Any

from sketch.errors import DeviceError, ValidationError
from sketch.ir.graph import DType
from sketch.ir.stages import Access, Buffer, Space, Stage, StageKernel
from sketch.ir.terms import loading
from sketch.ir.view import Axis, View
from sketch.opencl.devices import Device
from sketch.opencl.generating import generate_kernel
from sketch.opencl.program import DeviceProgram, assemble
from sketch.opencl.running import DeviceAddress
from sketch.tensor_info import TensorInfo

# The number of copying programs that are cached.
_KEPT_COPIES = 64


def check_usable(array: Any, label: str, device: Device, is_written: bool = False) -> None:
    """Raises unless kernels on `device` can read the array, or write it. `label` names it."""
    if not array.size:
        return
    if array.context != device.context:
        raise DeviceError(
            f"run: {label} belongs to another OpenCL context than the workload's; compile with "
            "device=array.queue, or make the array on workload.queue"
        )
    if not isinstance(array.base_data, device.cl.MemoryObjectHolder):
        problem = "does not lie in an OpenCL buffer"
    elif any(x % array.dtype.itemsize for x in (array.offset, *array.strides)):
        problem = "does not lie at whole elements"
    elif not array.dtype.isnative:
        problem = "has its bytes swapped"
    elif not _in_buffer(array).lies_within(array.base_data.size // array.dtype.itemsize):
        problem = "reaches outside its buffer"
    elif is_written and _in_buffer(array).distinct_shape != array.shape:
        problem = "is broadcast, so that its elements share memory"
    else:
        return
    raise ValidationError(
        f"run: {label} {problem}; pass one that pyopencl.array.to_device makes of a plain array"
    )


def located(array: Any) -> tuple[DeviceAddress, View]:
    """Returns the address of an array's lowest element, and where the others lie from there."""
    view = _in_buffer(array)
    lowest = DeviceAddress(array.base_data, int(view.reached.start * array.dtype.itemsize))
    return lowest, View(view.axes, view.offset - view.reached.start)


def _in_buffer(array: Any) -> View:
    size = array.dtype.itemsize
    pairs = zip(array.shape, array.strides, strict=True)
    axes = tuple(Axis(n, stride // size if n > 1 else 0) for n, stride in pairs)
    return View(axes, array.offset // size)


@functools.lru_cache(_KEPT_COPIES)
def copying(source: View, destination: View, dtype: DType) -> DeviceProgram:
    """Returns a program that copies its one input to its one output, whatever their strides."""

    def access(space: Space, view: View) -> Access:
        return Access(Buffer(space, dtype, len(view.reached)), view, dtype)

    formula = loading([access("input", source)], source.shape)
    stage = Stage(formula, (access("output", destination),), destination.order)
    info = {"array": TensorInfo(source.shape, dtype)}
    return assemble([generate_kernel(StageKernel((stage,), "")).launches], info, info)
