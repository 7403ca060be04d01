"""The bytes of a model and of its external weights. Reading them needs no onnx package."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeAlias, cast

from sketch.errors import ValidationError
from sketch.mapped import CHUNK_BYTES, digest_of, mapped, release
from sketch.native import cache
from sketch.onnx.locations import allowed_file, way_to_get

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "onnx.ModelProto | str | os.PathLike[str] | bytes | BinaryIO"


class UnreadableModelError(ValidationError):
    """A fault of the files as a whole, which no single node is to blame for."""


class FileSpan(NamedTuple):
    """Some bytes of a file of external weights."""

    location: str
    offset: int
    size: int


class ModelFiles:
    """It keeps a copy of whatever it reads, so that a later change to a file does not reach it."""

    def __init__(self, source: Source) -> None:
        self.contents: memoryview | onnx.ModelProto
        # None for a model that was handed over in memory.
        self.path: Path | None = None
        self.suffix = ""
        self.pieces: dict[FileSpan, memoryview] = {}
        # What is wrong with each of the other pieces that were asked for.
        self.faults: dict[FileSpan, str] = {}
        if isinstance(source, str | os.PathLike):
            self.path = Path(source)
            self.contents, self.suffix = _read(self.path), self.path.suffix.lower()
        elif isinstance(source, bytes | bytearray | memoryview):
            self.contents = _copy_of([bytes(source)])
        elif isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ())):
            self.contents = cast("onnx.ModelProto", source)
        elif hasattr(source, "read"):
            if isinstance(data := source.read(), str):
                raise ValidationError('the model\'s file is open as text; open it with mode "rb"')
            self.contents = _copy_of([data])
        else:
            raise ValidationError(
                "a model is a path, an onnx.ModelProto or a file's bytes, "
                f"not {type(source).__name__}"
            )

    @property
    def label(self) -> str:
        return "the model" if self.path is None else repr(str(self.path))

    def freeze(self) -> memoryview | None:
        """The model as bytes from now on, unless it is beyond the 2 GB that protobuf writes."""
        if not isinstance(self.contents, memoryview):
            try:
                data = self.contents.SerializeToString()
            except Exception:  # Each of protobuf's implementations has an error of its own.
                return None
            self.contents = _copy_of([data])
        return self.contents

    def release(self) -> None:
        """Gives back the memory of all that has been read since the last time."""
        for view in (self.contents, *self.pieces.values()):
            release(view)

    def weights_digest(self) -> object:
        return digest_of(self.pieces[piece] for piece in sorted(self.pieces)), sorted(self.faults)

    def read_pieces(self, wanted: Iterable[FileSpan]) -> None:
        """A piece that cannot be read is an error only once it is used."""
        files = {}
        for piece in set(wanted).difference(self.pieces, self.faults):
            try:
                files[piece] = self._file_with(piece)
            except UnreadableModelError as error:
                self.faults[piece] = str(error)
        pieces = sorted(files)
        copy = _copy_of(chunk for piece in pieces for chunk in _chunks(files[piece], piece))
        ends = itertools.accumulate(piece.size for piece in pieces)
        self.pieces |= {x: copy[end - x.size : end] for x, end in zip(pieces, ends, strict=True)}

    def piece(self, piece: FileSpan, label: str) -> memoryview:
        self.read_pieces([piece])
        if piece in self.faults:
            raise UnreadableModelError(f"{label} {self.faults[piece]}")
        return self.pieces[piece]

    def weights_file(self, location: str) -> Path:
        """Its errors, like those of `_file_with`, lack only the name of the weights in front."""
        if self.path is None:
            raise UnreadableModelError(
                f"are kept in the external file {location!r}, and a model in memory has "
                "no folder to look in; pass the model's path"
            )
        if (file := allowed_file(self.path, location)) is None:
            raise UnreadableModelError(
                f"are kept in {location!r}, which is not a relative path that stays "
                "inside the model's folder; save the model again with its weights beside it"
            )
        return file

    def _file_with(self, piece: FileSpan) -> Path:
        file = self.weights_file(piece.location)
        try:
            if not file.is_file():
                raise UnreadableModelError(
                    f"are kept in {str(file)!r}, which is missing; {way_to_get(file)}"
                )
            with file.open("rb") as stream:
                size = os.fstat(stream.fileno()).st_size
        except OSError as error:
            raise UnreadableModelError(
                f"are kept in {str(file)!r}, which cannot be read: {error.strerror}"
            ) from None
        if (end := piece.offset + piece.size) > size:
            raise UnreadableModelError(
                f"end at byte {end} of {str(file)!r}, which is truncated "
                f"at {size}; copy or download it again"
            )
        return file


def _read(path: Path) -> memoryview:
    try:
        with path.open("rb") as stream:
            return _copy_of(iter(partial(stream.read, CHUNK_BYTES), b""))
    except UnreadableModelError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableModelError(f"cannot read the model {str(path)!r}: {reason}") from None


def _chunks(file: Path, piece: FileSpan) -> Iterator[bytes]:
    try:
        with file.open("rb") as stream:
            stream.seek(piece.offset)
            for left in range(piece.size, 0, -CHUNK_BYTES):
                if len(chunk := stream.read(min(left, CHUNK_BYTES))) < min(left, CHUNK_BYTES):
                    raise UnreadableModelError(
                        f"{str(file)!r} changed while it was read; load again"
                    )
                yield chunk
    except OSError as error:
        raise UnreadableModelError(f"cannot read {str(file)!r}: {error.strerror}") from None


def _copy_of(chunks: Iterable[bytes]) -> memoryview:
    """In a nameless file in the cache's folder, or in memory if it is small or does not fit."""
    rest, first, size = iter(chunks), [], 0
    while size < CHUNK_BYTES and (chunk := next(rest, None)) is not None:
        first.append(chunk)
        size += len(chunk)
    if size < CHUNK_BYTES:
        return memoryview(b"".join(first))
    warn = partial(cache.warn_unsaved, outcome="the model's weights stay in memory")
    return mapped(itertools.chain(first, rest), cache.builds_folder, warn)
