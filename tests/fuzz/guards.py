"""Arrays that lie flush against pages which fault when touched."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_GUARD = 16 * mmap.PAGESIZE
_NO_ACCESS = 0


def guarded(shape, dtype, at_end):
    """An array of stale bytes with its last byte, or else its first, next to a guard."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD), np.uint8)
    memory[_GUARD : _GUARD + room] = 0x55 if at_end else 0xAA
    for offset in (0, _GUARD + room):
        if _libc.mprotect(memory.ctypes.data + offset, _GUARD, _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = _GUARD + (room - size if at_end else 0)
    return memory[start : start + size].view(dtype).reshape(shape)
