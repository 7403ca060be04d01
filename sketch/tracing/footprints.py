"""The memory that a trace keeps alive: its constants, and the arguments that are not arrays."""

import array
import gc
import io
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from sketch.ops.builder import Value
from sketch.recording import WorkloadSketch
from sketch.targets.budget import Footprint, footprint_of_arrays, footprint_of_nodes
from sketch.tensor_info import TensorInfo
from sketch.tracing.proof import Wrapper
from sketch.tracing.signatures import SCALARS, leaves_of
from sketch.tracing.trace import Trace

# An argument may lead to a whole application, so only the nearest objects are measured.
_MOST_OBJECTS = 1000
# An estimate for a small object, such as a number's entry in a signature.
_OBJECT_BYTES = 200
_LARGE_BYTES = 1 << 14
_MEASURED = (array.array, bytearray, bytes, dict, io.BytesIO, list, set, str, tuple)
# Estimates for an item of a long container, and for an object that cannot be measured.
_ITEM_BYTES, _OPAQUE_BYTES = 32, 4 << 20
_SMALL = (object, NoneType, EllipsisType)


def footprint_of_sketch(sketch: WorkloadSketch) -> Footprint:
    """It holds all that was recorded, whether or not an output depends on it."""
    values: list[Value | None] = []
    for step in sketch._steps:
        values += [step] if isinstance(step, Value) else [step.result, *step.operands]
    return footprint_of_nodes(sketch, [value.node for value in values if value])


def footprint_of_trace(trace: Trace) -> Footprint:
    leaves = leaves_of(trace.call)
    held = _reached_from(x for x in leaves if not isinstance(x, int | float | TensorInfo))
    return footprint_of_sketch(trace.sketch) | held | {id(trace): _OBJECT_BYTES * len(leaves)}


def objects_in(trace: Trace) -> list[object]:
    """The arguments that are neither arrays nor numbers nor text."""
    return [x for x in leaves_of(trace.call) if not isinstance(x, (*SCALARS, TensorInfo))]


def _reached_from(roots: Iterable[object]) -> Footprint:
    """The large arrays and containers among these objects and those that they refer to."""
    waiting: deque[Any] = deque(roots)
    footprint, seen = Footprint(), set[int]()
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.popleft()) in seen:
            continue
        seen.add(id(value))
        if issubclass(kind := type(value), np.ndarray):
            footprint |= footprint_of_arrays([value])
            waiting += value.flat[:_MOST_OBJECTS].tolist() if value.dtype == object else []
        elif kind is FunctionType:
            # Its globals, like a class or a module, stay alive in any case.
            waiting += value.__closure__, value.__defaults__
        elif not issubclass(kind, type | ModuleType | Wrapper):
            parts = gc.get_referents(value)
            if (size := _bytes_of(value, parts)) >= _LARGE_BYTES:
                footprint[id(value)] = size
            waiting += parts[:_MOST_OBJECTS]
    return footprint


def _bytes_of(value: object, parts: Sequence[object]) -> int:
    """Estimates an object's size, with that of the `parts` that are too many to visit."""
    kind = type(value)
    if kind in _MEASURED:
        return sys.getsizeof(value) + _ITEM_BYTES * max(0, len(parts) - _MOST_OBJECTS)
    # An extension's object, such as an image's pixels, may own any amount of memory out of sight.
    is_opaque = not parts and kind.__hash__ is object.__hash__ and not gc.is_tracked(value)
    return _OPAQUE_BYTES if is_opaque and kind not in _SMALL else 0
