"""Compares constant arrays by their elements, in most cases without reading all of them."""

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
        # The step is odd, so that the sample does not come from a single column.
        sample = array.flat[:: array.size // _SAMPLES | 1] if is_sampled else array
        self.outline = array.shape, array.dtype, sample.tobytes()
        # Arrays at one address with equal strides are equal. A small one is all in `outline`.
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
