"""Finds a device, and keeps what workloads share on it: a queue, built kernels and weights."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sketch.errors import CompileError, DeviceError, warn
from sketch.ir.contents import Contents
from sketch.ir.graph import Array
from sketch.locks import ForkSafeLock, no_fork
from sketch.mapped import release
from sketch.native import cache
from sketch.opencl.budget import (
    DRIVERS_LOCAL_BYTES,
    FEWEST_LANES,
    LEAST_LOCAL_BYTES,
    MOST_LANES,
    TYPICAL_CPU,
    TYPICAL_GPU,
    GroupBudget,
    WorkGroups,
)
from sketch.opencl.code import KernelLaunch
from sketch.resources import resource_folder

_HEADERS = ("opencl/vectors.h", "opencl/scalars.h", "opencl/groups.h", "taps.h", "opencl/windows.h")
# The number of built kernels that each device caches.
_KEPT_PROGRAMS = 1024
# The way out that ends most errors.
_WITHOUT = "or leave target= out to run on the CPU"

_lock = ForkSafeLock()
# The id of the process that has started a driver.
_owner: int | None = None


@functools.cache
def headers() -> str:
    """Returns the text of the headers that every kernel is built after."""
    folder = resource_folder("runtime")
    return "\n".join((folder / name).read_text("utf-8") for name in _HEADERS)


def claim() -> None:
    """Notes that this process uses OpenCL, or raises if it was forked from one that did.

    A driver's threads do not survive a fork, and a call would wait for them for ever.
    """
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise DeviceError(
            "opencl: this process was forked from one that had used OpenCL, and a driver does not "
            'survive that; start processes with multiprocessing.get_context("spawn"), or fork first'
        )


def pyopencl() -> ModuleType:
    """Returns the PyOpenCL module, or raises an error that says how to install it."""
    try:
        with no_fork:
            import pyopencl
            import pyopencl.array
    except ImportError as error:
        raise DeviceError(
            f"opencl: PyOpenCL cannot be imported ({error}); "
            f"run pip install 'workload-sketch[opencl]', {_WITHOUT}"
        ) from None
    return pyopencl


def all_devices() -> list[Any]:
    """Returns PyOpenCL's devices, GPUs first. The first is the default."""
    cl, found = pyopencl(), []
    claim()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        found += platform.get_devices()
    if not found:
        raise DeviceError(
            "opencl: no driver offers a device; install your GPU's OpenCL driver, or for the CPU "
            f"PoCL (apt install pocl-opencl-icd), {_WITHOUT}"
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def lacks(device: Any) -> list[str]:
    """Returns the features that the numerical promises count on and a PyOpenCL device lacks."""
    config, single = pyopencl().device_fp_config, device.single_fp_config
    has = {
        "float64": "cl_khr_fp64" in device.extensions.split(),
        "denormals": single & config.DENORM,
        "exact division": single & config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    }
    return [name for name, is_there in has.items() if not is_there]


def described(device: Any) -> dict[str, Any]:
    """Returns what `sketch info` shows of a PyOpenCL device."""
    types = pyopencl().device_type
    kinds = (kind for kind in ("GPU", "CPU") if device.type & getattr(types, kind))
    return {
        "name": device.name.strip(),
        "kind": next(kinds, "accelerator"),
        "platform": device.platform.name.strip(),
        "driver": device.driver_version,
        "memory_bytes": device.global_mem_size,
        "lacks": lacks(device),
    }


@dataclass(eq=False)
class Weights:
    """An uploaded constant. It is a wrapper because a PyOpenCL buffer cannot be held weakly."""

    buffer: Any


class Device:
    """A PyOpenCL queue, with its device's limits and the kernels and weights that are there."""

    def __init__(self, queue: Any) -> None:
        self.cl, self.queue, self.context, device = pyopencl(), queue, queue.context, queue.device
        self.name, self.driver = device.name.strip(), device.driver_version
        self.lacks = lacks(device)
        self.largest_buffer, self.memory_bytes = device.max_mem_alloc_size, device.global_mem_size
        if device.local_mem_size < LEAST_LOCAL_BYTES:
            raise DeviceError(
                f"opencl: {self.name} has {device.local_mem_size} bytes of local memory, and "
                f"kernels need {LEAST_LOCAL_BYTES}; choose another with device=, {_WITHOUT}"
            )
        if self.name.startswith("llvmpipe"):
            raise DeviceError(
                f"opencl: {self.name} silently ends loops after 65,535 iterations, which gives "
                f"wrong results; install PoCL and choose it with device=, {_WITHOUT}"
            )
        is_cpu = device.local_mem_type == self.cl.device_local_mem_type.GLOBAL
        is_cpu &= not device.type & self.cl.device_type.GPU
        # A CPU's driver may say that it prefers scalars, which it vectorises across work-items.
        # Groups here have only one work-item on a CPU, so they need its native width.
        width = device.native_vector_width_float if is_cpu else device.preferred_vector_width_float
        lanes = min(MOST_LANES, max(FEWEST_LANES, width))
        self._usual = replace(TYPICAL_CPU if is_cpu else TYPICAL_GPU, lanes=lanes)
        group = min(device.max_work_group_size, device.max_work_item_sizes[0])
        local_bytes = device.local_mem_size - DRIVERS_LOCAL_BYTES
        self._limits = GroupBudget(group, 1, MOST_LANES, local_bytes, device.max_compute_units)
        self._program = functools.lru_cache(_KEPT_PROGRAMS)(
            functools.partial(_built, self.context, device)
        )
        self._weights: WeakValueDictionary[Contents, Weights] = WeakValueDictionary()

    def budget(self, choice: WorkGroups) -> GroupBudget:
        """Returns what a work-group may use on this device, given a choice of tuning."""
        return choice.within(self._usual, self._limits)

    def kernel(self, launch: KernelLaunch, choice: WorkGroups) -> tuple[Any, int, int]:
        """Returns a PyOpenCL kernel, and its number of work-items in all and in a group.

        The build is cached, but the kernel is a new object, so the caller may set its arguments.
        """
        self._refuse_what_it_lacks(launch)
        budget, info = self.budget(choice), self.cl.kernel_work_group_info
        exact = [] if "exact division" in self.lacks else ["-cl-fp32-correctly-rounded-divide-sqrt"]
        while True:
            size = launch.size(budget)
            options = ("-cl-std=CL1.2", "-w", *exact, *size.options)
            with _lock:
                kernel = self.cl.Kernel(self._program(launch.source, options), launch.name)
            group = size.defines["GROUP"]
            # A kernel that takes many registers may be held to fewer work-items than the device.
            if group <= max(1, kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.queue.device)):
                return kernel, size.groups * group, group
            budget = replace(budget, group=group // 2)

    def _refuse_what_it_lacks(self, launch: KernelLaunch) -> None:
        if launch.has_float64 and "float64" in self.lacks:
            raise DeviceError(
                f"opencl: {self.name} has no float64, which kernel {launch.name} computes in; see "
                f"explain() for its ops, and keep to float32, choose another device=, {_WITHOUT}"
            )
        if launch.divides and "exact division" in self.lacks:
            warn(
                f"opencl: {self.name} does not round float32 quotients and square roots correctly, "
                "so those may differ from NumPy's by up to 3 ulp"
            )

    def empty(self, nbytes: int, what: str) -> Any:
        """Returns a new buffer. `what` names it in an error."""
        self._require_in_one_buffer(nbytes, what)
        return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, max(1, nbytes))

    def holding(self, value: Array) -> Any:
        """Returns a new buffer with a copy of `value`, which kernels may only read."""
        self._require_in_one_buffer(value.nbytes, "an array")
        flags = self.cl.mem_flags.READ_ONLY | self.cl.mem_flags.COPY_HOST_PTR
        return self.cl.Buffer(self.context, flags, hostbuf=np.ascontiguousarray(value))

    def _require_in_one_buffer(self, nbytes: int, what: str) -> None:
        if nbytes > self.largest_buffer:
            raise self._too_little(f"{what} takes {nbytes:,} bytes")

    def weights(self, value: Array) -> Weights:
        """Returns `value` on the device, uploaded once for all the workloads that hold it."""
        with _lock:
            if (found := self._weights.get(key := Contents(value))) is None:
                found = self._weights[key] = Weights(self.holding(value))
                release(value)
        return found

    def require(self, nbytes: int) -> None:
        """Raises if the device has less memory than this."""
        if nbytes > self.memory_bytes:
            raise self._too_little(f"the workload's arrays take {nbytes:,} bytes")

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Raises PyOpenCL's errors as `DeviceError`s that say what to do.

        A driver may find out that memory is short only once it runs the kernels.
        """
        try:
            yield
        except self.cl.MemoryError as error:
            raise self._too_little(f"the driver is out of memory ({error})") from None
        except self.cl.Error as error:
            if getattr(error, "code", None) in (
                self.cl.status_code.OUT_OF_RESOURCES,
                self.cl.status_code.OUT_OF_HOST_MEMORY,
            ):
                raise self._too_little(f"the driver is out of resources ({error})") from None
            raise DeviceError(
                f"opencl: {self.name} failed ({error}); update its driver, choose another "
                f"device=, {_WITHOUT}"
            ) from error

    def _too_little(self, problem: str) -> DeviceError:
        return DeviceError(
            f"opencl: {problem}, and {self.name} has {self.memory_bytes:,} bytes of memory, with "
            f"at most {self.largest_buffer:,} in one buffer; free other arrays, work on smaller "
            f"batches or on chunks with sketch.dask, {_WITHOUT}"
        )


_of_queues: WeakValueDictionary[Any, Device] = WeakValueDictionary()


def open_device(choice: Any) -> Device:
    """Returns the device for None, part of a name, or a PyOpenCL device or queue."""
    cl = pyopencl()
    claim()
    with _lock:
        if isinstance(choice, cl.CommandQueue):
            return _of_queues.get(choice) or _of_queues.setdefault(choice, Device(choice))
        if isinstance(choice, cl.Device):
            return _with_own_queue(choice)
        devices = all_devices()
        for device in devices:
            if (choice or "").casefold() in device.name.casefold():
                return _with_own_queue(device)
    raise DeviceError(
        f"opencl: no device has {choice!r} in its name; pass part of one of "
        f"{[device.name.strip() for device in devices]}, or None for the first"
    )


@functools.cache
def _with_own_queue(device: Any) -> Device:
    cl = pyopencl()
    try:
        # To Intel's driver, a context that only a queue holds is invalid.
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
    except cl.Error as error:
        raise DeviceError(
            f"opencl: {device.name.strip()} cannot be opened ({error}); see whether another "
            f"process holds it, choose another device=, {_WITHOUT}"
        ) from None
    return _of_queues.setdefault(queue, Device(queue))


def _built(context: Any, device: Any, source: str, options: tuple[str, ...]) -> Any:
    """Returns a built PyOpenCL program. The driver or PyOpenCL caches the binary on disk."""
    cl, whole = pyopencl(), f"{headers()}\n{source}"
    try:
        # Some drivers write a log even when all is well.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(context, whole).build(list(options), [device])
    except cl.RuntimeError as error:
        path = cache.keep_source(whole)
        raise CompileError(
            f"opencl: {device.name.strip()} could not build a kernel. Update its driver, choose "
            f"another device=, {_WITHOUT}.\noptions: {' '.join(options)}\nsource: {path}\n{error}",
            options,
            str(error),
            path,
        ) from None
