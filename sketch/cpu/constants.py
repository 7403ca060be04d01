"""Keeps one copy of each large constant and of each packing of it, for all programs that use it."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from sketch.cpu.program import ALIGNMENT
from sketch.ir.contents import Contents
from sketch.ir.graph import Array, DType
from sketch.ir.rounding import round_up
from sketch.ir.stages import Buffer
from sketch.mapped import CHUNK_BYTES, release
from sketch.symbolic import max

_HUGE_PAGE = 2 * 1024 * 1024
# Sharing a constant keeps its whole block alive, which a small one is not worth.
SHARED_BYTES = 4096

# The constants and packings that some program still holds.
_kept: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


class _Block(np.ndarray):
    """A block of memory that holds constants in their final places."""


def packing_of(value: Array, way: Hashable, pack: Callable[[], Array]) -> Buffer:
    """Returns a constant buffer with the elements of `value` as `pack` arranges them.

    `way` tells that arrangement apart from others. `pack` is called only if no program already
    holds the same elements packed the same way.
    """
    key = Contents(value), way
    if (packed := _kept.get(key)) is None:
        packed = _kept[key] = pack()
        release(value)
    return Buffer("constant", packed.dtype, packed.size, value=packed, key=key)


def placed(buffers: Sequence[Buffer]) -> tuple[list[Array], list[int]]:
    """Returns the distinct values of constant `buffers`, and each buffer's index among them.

    The values are row-major and aligned.
    """
    places: dict[Hashable, int] = {}
    values: list[Array] = []
    keys = list(map(_key, buffers))
    for key, buffer in zip(keys, buffers, strict=True):
        if places.setdefault(key, len(values)) == len(values):
            assert buffer.value is not None
            values.append(_kept.get(key, buffer.value))
    move_to_blocks(values)
    _kept.update({key: values[at] for key, at in places.items() if _is_shared(values[at])})
    return values, [places[key] for key in keys]


def move_to_blocks(values: list[Array]) -> None:
    """Replaces each of `values` by an aligned copy, or by an equal one that a program holds.

    Each original is let go as soon as it is copied, so that they are never all in memory twice.
    """
    found = [each if isinstance(each.base, _Block) else _twin(each) for each in values]
    new = (value for value, twin in zip(values, found, strict=True) if twin is None)
    copies = iter(side_by_side([(each.shape, each.dtype) for each in new]))
    for at, place in enumerate(found):
        if place is None:
            place = next(copies)
            _copy(values[at], place)
            if _is_shared(place):
                _kept[Contents(place).outline] = place
        values[at] = place


def _copy(value: Array, place: Array) -> None:
    """Copies `value` a part at a time, since a mapped file's pages take memory until released."""
    if value.nbytes < CHUNK_BYTES:
        place[...] = value
        return
    value, place = value.squeeze(), place.squeeze()
    step = max(1, 4 * CHUNK_BYTES * len(value) // value.nbytes)
    for start in range(0, len(value), step):
        place[start : start + step] = value[start : start + step]
        release(value)


def _twin(value: Array) -> Array | None:
    """Returns a large constant with the same contents that some program holds, if there is one."""
    twin = _kept.get(Contents(value).outline) if _is_shared(value) else None
    return twin if twin is not None and Contents(twin) == Contents(value) else None


def _is_shared(value: Array) -> bool:
    return value.nbytes >= SHARED_BYTES


def _key(buffer: Buffer) -> Hashable:
    """Returns a key that is equal for constant buffers that can share their memory."""
    assert buffer.value is not None
    is_small = buffer.nbytes < SHARED_BYTES
    return buffer.key or (
        (buffer.dtype, buffer.value.tobytes()) if is_small else Contents(buffer.value)
    )


def side_by_side(forms: Sequence[tuple[Sequence[int], DType]]) -> list[Array]:
    """Returns empty arrays of these shapes and types, aligned and in order in one block.

    A large block is aligned so that it can have huge pages.
    """
    sizes = [round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT) for shape, dtype in forms]
    alignment = _HUGE_PAGE if sum(sizes) >= _HUGE_PAGE else ALIGNMENT
    block = _Block(sum(sizes) + alignment, np.uint8)
    starts = itertools.accumulate(sizes, initial=-block.ctypes.data % alignment)
    return [np.ndarray(*form, block, start) for form, start in zip(forms, starts, strict=False)]
