"""Asks NumPy how it lays out a result whose order in memory is an accident of its method.

A stretch can only hand on a result whose order is known, since later steps may depend on that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.ir.graph import Array
from sketch.ops.base import Op
from sketch.tracing import strides
from sketch.tracing.tape.calls import Call
from sketch.tracing.tape.context import SILENT
from sketch.tracing.variables import Variable

# NumPy is asked about arrays of up to this many elements. A trace may be of any size.
_LARGEST_PROBE = 1 << 24


def settle_order(result: Any, call: Call, operands: Sequence[Any], numbers: Sequence[Any]) -> bool:
    """Has NumPy show on zeros how it lays out a result whose order is unsure. Says if it has."""
    if type(result) is not Variable or not result._is_order_unsure or result._is_read_only:
        return False
    if result._memory.has_twins or isinstance(call.function, Op) or result.size > _LARGEST_PROBE:
        return False
    if not all(_can_stand_in(each, result) for each in operands):
        return False
    zeros = [strides.zeros_with(x._strides, x.shape, x.dtype) for x in operands]
    given = [x[()] if each._is_scalar else x for x, each in zip(zeros, operands, strict=True)]
    arguments, keywords = call.filled([*given, *numbers])
    try:
        # These take far longer than a pass over their operands, and go by strides alone.
        if call.function is np.tensordot or (
            call.function is np.einsum and not keywords.get("optimize")
        ):
            arguments = [_shrunk(x) if type(x) is np.ndarray else x for x in arguments]
        array = SILENT.copy().run(call.function, *arguments, **keywords)
    except Exception:
        return False
    if type(array) is not np.ndarray or array.ndim != result.ndim:
        return False
    if not array.flags.writeable or not _is_dense(array):
        return False
    lay_out(result, strides.laid_out_like(array, result.shape))
    return True


def lay_out(result: Variable, laid_out: strides.Strides) -> None:
    """A function may have made its result as a view of an array that nothing else holds."""
    result._strides, result._is_order_unsure, result._parent = laid_out, False, None


def _can_stand_in(operand: Any, result: Variable) -> bool:
    """Whether zeros can take an operand's place, and the result is no view of it."""
    if type(operand) is not Variable or operand._is_order_unsure:
        return False
    return operand._memory is not result._memory and 0 < operand.size < _LARGEST_PROBE


def _shrunk(array: Array) -> Array:
    return array[(slice(2),) * array.ndim]


def _is_dense(array: Array) -> bool:
    return bool(array.transpose(np.argsort(array.strides)).flags.f_contiguous)
