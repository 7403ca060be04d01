"""Keeps one copy of each large constant and of each packing of it, for all programs that use it."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from sketch.cpu.program import ALIGNMENT
from sketch.ir.contents import Contents
from sketch.ir.graph import Array, DType
from sketch.ir.stages import Buffer

_HUGE_PAGE = 2 * 1024 * 1024
# Sharing a constant keeps its whole block alive, which a small one is not worth.
SHARED_BYTES = 4096

_kept: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


class _Block(np.ndarray):
    """The memory of constants that have their final place."""


def packing_of(value: Array, way: Hashable, pack: Callable[[], Array]) -> Buffer:
    """`pack` is called only if no program holds these elements packed that `way`."""
    key = Contents(value), way
    if (packed := _kept.get(key)) is None:
        packed = _kept[key] = pack()
    return Buffer("constant", packed.dtype, packed.size, value=packed, key=key)


def placed(buffers: Sequence[Buffer]) -> tuple[list[Array], list[int]]:
    """The distinct values, each row-major and aligned, and each buffer's place among them."""
    places: dict[Hashable, int] = {}
    values: list[Array] = []
    keys = list(map(_key, buffers))
    for key, buffer in zip(keys, buffers, strict=True):
        if places.setdefault(key, len(values)) == len(values):
            assert buffer.value is not None
            values.append(_kept.get(key, buffer.value))
    values = in_blocks(values)
    _kept.update({key: values[at] for key, at in places.items() if _is_shared(values[at])})
    return values, [places[key] for key in keys]


def in_blocks(values: Sequence[Array]) -> list[Array]:
    """Each in its final place, which is that of the same bits if some program has them."""
    found = [each if isinstance(each.base, _Block) else _twin(each) for each in values]
    new = [value for value, twin in zip(values, found, strict=True) if twin is None]
    copies = side_by_side([(each.shape, each.dtype) for each in new])
    for value, copy in zip(new, copies, strict=True):
        copy[...] = value
        if _is_shared(copy):
            _kept[Contents(copy).outline] = copy
    rest = iter(copies)
    return [next(rest) if twin is None else twin for twin in found]


def _twin(value: Array) -> Array | None:
    twin = _kept.get(Contents(value).outline) if _is_shared(value) else None
    return twin if twin is not None and Contents(twin) == Contents(value) else None


def _is_shared(value: Array) -> bool:
    return value.nbytes >= SHARED_BYTES


def _key(buffer: Buffer) -> Hashable:
    assert buffer.value is not None
    is_small = buffer.nbytes < SHARED_BYTES
    return buffer.key or (
        (buffer.dtype, buffer.value.tobytes()) if is_small else Contents(buffer.value)
    )


def side_by_side(forms: Sequence[tuple[Sequence[int], DType]]) -> list[Array]:
    """Empty arrays in one block, in their order of use, which NumPy backs with huge pages."""
    sizes = [
        -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT for shape, dtype in forms
    ]
    alignment = _HUGE_PAGE if sum(sizes) >= _HUGE_PAGE else ALIGNMENT
    block = _Block(sum(sizes) + alignment, np.uint8)
    starts = itertools.accumulate(sizes, initial=-block.ctypes.data % alignment)
    return [np.ndarray(*form, block, start) for form, start in zip(forms, starts, strict=False)]
