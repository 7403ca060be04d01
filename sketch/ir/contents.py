"""Tells constants with the same elements from others, mostly without reading them."""

import hashlib

import numpy as np

from sketch.ir.graph import Array

_SAMPLES = 256


class Contents:
    """A dictionary key that is equal for arrays of one shape and type with the same bits."""

    def __init__(self, array: Array) -> None:
        self._array = array
        # An odd step, so as not to keep to one column.
        sample = array if array.size < _SAMPLES else array.flat[:: array.size // _SAMPLES | 1]
        self.outline = array.shape, array.dtype, sample.tobytes()
        self._digest = b""

    def __hash__(self) -> int:
        return hash(self.outline)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Contents) or self.outline != other.outline:
            return False
        if self._array.size < _SAMPLES or self._place() == other._place():
            return True
        return self._all_bits() == other._all_bits()

    def _place(self) -> tuple[int, tuple[int, ...]]:
        return self._array.ctypes.data, self._array.strides

    def _all_bits(self) -> bytes:
        if not self._digest:
            self._digest = hashlib.sha256(np.ascontiguousarray(self._array).data).digest()
        return self._digest
