"""What `--target opencl` changes: arrays lie on the device, and a call waits for it."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.engines import Case, Form
from benchmarks.filters.rows import FilterRow
from benchmarks.row import Array
from benchmarks.settings import DEVICE


def device() -> Any:
    from sketch.opencl.devices import open_device

    return open_device(os.environ.get(DEVICE))


def our_form(run: Callable[..., Any], arrays: Sequence[Array], outs: Sequence[Array]) -> Form:
    from pyopencl.array import to_device

    queue = device().queue
    inputs, outputs = ([to_device(queue, x.copy()) for x in side] for side in (arrays, outs))
    out = tuple(outputs) if outputs[1:] else outputs[0]

    def call() -> None:
        run(*inputs, out=out)
        queue.finish()

    return Form(call, lambda _: outputs[0].get())


def same_gpu(library: str) -> int | None:
    """The number by which "torch" or "cupy" knows the OpenCL device, if it can use that."""
    own = device().queue.device
    if not own.type & device().cl.device_type.GPU or not importlib.util.find_spec(library):
        return None
    cuda = importlib.import_module(library).cuda
    if not cuda.is_available():
        return None
    if library == "torch":
        names = list(map(cuda.get_device_name, range(cuda.device_count())))
    else:
        properties = map(cuda.runtime.getDeviceProperties, range(cuda.runtime.getDeviceCount()))
        names = [each["name"].decode() for each in properties]
    return names.index(device().name) if device().name in names else None


def peers() -> list[str]:
    users = {"torch": ["torch", "compile"], "cupy": ["cupy"]}
    return [x for library, own in users.items() if same_gpu(library) is not None for x in own]


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    """Of CuPy, and of the two limits."""
    if engine != "cupy":
        return [_limit(engine, case)]
    import cupy
    from cupyx.scipy import ndimage

    assert isinstance(case, FilterRow)
    cupy.cuda.Device(same_gpu("cupy")).use()
    program = partial(case.program(ndimage, cupy), *map(cupy.asarray, case.arrays()))

    def call() -> Any:
        result = program()
        cupy.cuda.Device().synchronize()
        return result

    return [Form(call, cupy.asnumpy)]


def _limit(engine: str, case: Any) -> Form:
    from sketch.opencl.executable import DeviceExecutable
    from sketch.opencl.limits import limit_program

    read = sum(array.nbytes for array in (*case.arrays(), *case.constants().values()))
    amounts = (
        (0, 0, case.multiply_adds) if engine == "peak" else (read, case.empty_result().nbytes, 0)
    )
    program = limit_program([amounts])
    ones = np.ones(program.inputs["source"].shape, np.float32)
    own = replace(program, steps=(program.steps[engine == "peak"],))
    return Form(our_form(DeviceExecutable(own, device().queue), [ones], [ones]).call)
