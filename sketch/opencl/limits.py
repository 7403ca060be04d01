"""Kernels that only move bytes, or only multiply and add, for a profile to compare with."""

from collections.abc import Sequence

import numpy as np

from sketch.ir.stages import Buffer
from sketch.opencl.budget import GroupBudget, LaunchSize
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.program import DeviceProgram, assemble
from sketch.tensor_info import TensorInfo

_FLOAT32 = np.dtype("float32")
# The independent sums that each work-item keeps, so that no multiply-add waits for the one before.
_CHAINS = 12


def limit_program(amounts: Sequence[tuple[int, int, int]]) -> DeviceProgram:
    """Returns a program with two kernels for each of `amounts`.

    An amount is the bytes read, the bytes written and the multiply-adds of a real kernel. The first
    kernel only moves those bytes, and the second only does that arithmetic.
    """
    info = TensorInfo((max(max(each[:2]) for each in amounts) // 4 + 1,), _FLOAT32)
    kernels = [
        [_launch((read // 4, written // 4, products), multiplies, info.size)]
        for read, written, products in amounts
        for multiplies in (False, True)
    ]
    return assemble(kernels, {"source": info}, {"sink": info})


def _launch(amounts: tuple[int, int, int], multiplies: bool, floats: int) -> KernelLaunch:
    def size(budget: GroupBudget) -> LaunchSize:
        work = amounts[2] // _CHAINS if multiplies else max(amounts[:2])
        groups = min(max(1, work // (budget.group * budget.lanes * 16)), 4 * budget.enough_groups)
        return LaunchSize({"GROUP": budget.group, "LANES": budget.lanes}, groups)

    writer = LaunchWriter(["limit"])
    values = {
        "amounts": writer.constant("amounts", np.array(amounts, np.int64)),
        "source": writer.pointer("source", Buffer("input", _FLOAT32, floats)),
        "sink": writer.pointer("sink", Buffer("output", _FLOAT32, floats), is_written=True),
    }
    return writer.launch("limits", size, multiplies=multiplies, chains=_CHAINS, **values)
