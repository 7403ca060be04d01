"""Tells constants with the same elements from others, mostly without reading them."""

import hashlib

from sketch.ir.graph import Array

_SAMPLES = 256


class Contents:
    """A dictionary key that is equal for arrays of one shape and type with the same bits.

    A weak dictionary may compare its keys while Python shuts down, when nothing can be imported
    and a module's names may be gone. So a comparison uses only what the key holds.
    """

    _sha256 = staticmethod(hashlib.sha256)

    def __init__(self, array: Array) -> None:
        self._array, is_sampled = array, array.size >= _SAMPLES
        # An odd step, so as not to keep to one column.
        sample = array.flat[:: array.size // _SAMPLES | 1] if is_sampled else array
        self.outline = array.shape, array.dtype, sample.tobytes()
        # None where the outline has all the elements.
        self._place = (array.ctypes.data, array.strides) if is_sampled else None
        self._digest = b""

    def __hash__(self) -> int:
        return hash(self.outline)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)) or self.outline != other.outline:
            return False
        return self._place == other._place or self._all_bits() == other._all_bits()

    def _all_bits(self) -> bytes:
        if not self._digest:
            self._digest = self._sha256(self._array.ravel().data).digest()
        return self._digest
