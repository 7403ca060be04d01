"""Bytes that lie in a nameless file, and take memory only while they are being read."""

import hashlib
import mmap
from collections.abc import Iterable
from typing import IO

CHUNK_BYTES = 1 << 20


class _Mapping(mmap.mmap):
    """Of a file that nothing else can reach, so its pages can always be read again."""


def mapped(file: IO[bytes], chunks: Iterable[bytes]) -> memoryview:
    """Writes the chunks, which must not all be empty, to a new temporary file."""
    with file:
        file.writelines(chunks)
        file.flush()
        return memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))


def release(view: object) -> None:
    """If an array or a memoryview is of mapped bytes, those leave this process's memory."""
    while view is not None and not isinstance(view, _Mapping):
        view = view.obj if isinstance(view, memoryview) else getattr(view, "base", None)
    if view is not None:
        view.madvise(mmap.MADV_DONTNEED)


def digest_of(views: Iterable[memoryview]) -> str:
    digest = hashlib.sha256()
    for view in views:
        for start in range(0, len(view), 4 * CHUNK_BYTES):
            digest.update(view[start : start + 4 * CHUNK_BYTES])
            release(view)
    return digest.hexdigest()
