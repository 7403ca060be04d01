"""Bytes that lie in a nameless file, and take memory only while they are being read."""

import hashlib
import itertools
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

CHUNK_BYTES = 1 << 20


class _Mapping(mmap.mmap):
    """Of a file that nothing else can reach, so its pages can always be read again."""


def mapped(
    chunks: Iterable[bytes], folder: Callable[[], Path], warn: Callable[[OSError], None]
) -> memoryview:
    """Writes the chunks, which must not all be empty, to a new temporary file in `folder()`.

    If that file cannot be made or has no room, `warn` is told why and they are joined in memory.
    """
    rest = iter(chunks)
    try:
        file = tempfile.TemporaryFile(buffering=0, dir=folder())  # noqa: SIM115
    except OSError as error:
        warn(error)
        return _joined(rest)

    def from_memory(error: OSError, unwritten: memoryview) -> memoryview:
        warn(error)
        file.seek(0)
        written = iter(lambda: file.read(CHUNK_BYTES), b"")
        return _joined(itertools.chain(written, [unwritten], rest))

    with file:
        for chunk in rest:
            unwritten = memoryview(chunk)
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            except OSError as error:
                return from_memory(error, unwritten)
        try:
            return memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            return from_memory(error, memoryview(b""))


def _joined(chunks: Iterator[bytes | memoryview]) -> memoryview:
    """Unlike `bytes.join`, this never holds the chunks and the result at once."""
    whole = bytearray()
    for chunk in chunks:
        whole += chunk
    return memoryview(whole).toreadonly()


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
