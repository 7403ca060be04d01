"""Kernels that only move bytes, or only multiply and add, for a profile to compare with."""

from collections.abc import Sequence

import numpy as np

from sketch.ir.stages import Buffer
from sketch.opencl.budget import Budget, Sizing
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.program import Program, assemble
from sketch.tensor_info import TensorInfo

_FLOAT32 = np.dtype("float32")
_CHAINS = 12


def limit_program(amounts: Sequence[tuple[int, int, int]]) -> Program:
    """Two kernels for each of `amounts`: its bytes read and written, then its multiply-adds."""
    info = TensorInfo((max(max(each[:2]) for each in amounts) // 4 + 1,), _FLOAT32)
    kernels = [
        [_launch((read // 4, written // 4, products), multiplies, info.size)]
        for read, written, products in amounts
        for multiplies in (False, True)
    ]
    return assemble(kernels, {"source": info}, {"sink": info})


def _launch(amounts: tuple[int, int, int], multiplies: bool, floats: int) -> Launch:
    def size(budget: Budget) -> Sizing:
        work = amounts[2] // _CHAINS if multiplies else max(amounts[:2])
        groups = min(max(1, work // (budget.group * budget.lanes * 16)), 4 * budget.enough_groups)
        return Sizing({"GROUP": budget.group, "LANES": budget.lanes}, groups)

    code = Code(Heading(["limit"], []))
    values = {
        "amounts": code.constant("amounts", np.array(amounts, np.int64)),
        "source": code.pointer("source", Buffer("input", _FLOAT32, floats)),
        "sink": code.pointer("sink", Buffer("output", _FLOAT32, floats), is_written=True),
    }
    return code.launch("limits", size, multiplies=multiplies, chains=_CHAINS, **values)
