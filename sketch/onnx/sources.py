"""The bytes of a model and of its external weights. Reading them needs no onnx package."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeAlias, cast

from sketch.errors import ValidationError

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "onnx.ModelProto | str | os.PathLike[str] | bytes | BinaryIO"


class UnreadableModelError(ValidationError):
    """A fault of the files as a whole, which no single node is to blame for."""


class Piece(NamedTuple):
    """Some bytes of a file of external weights."""

    location: str
    offset: int
    size: int


class ModelFiles:
    """Whatever it has read, it keeps: a later change to a file does not reach it."""

    def __init__(self, source: Source) -> None:
        self.contents: bytes | onnx.ModelProto
        # None for a model that was handed over in memory.
        self.path: Path | None = None
        self.suffix = ""
        self.pieces: dict[Piece, bytes] = {}
        if isinstance(source, str | os.PathLike):
            self.path = Path(source)
            self.contents, self.suffix = _read(self.path), self.path.suffix.lower()
        elif isinstance(source, bytes | bytearray | memoryview):
            self.contents = bytes(source)
        elif isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ())):
            self.contents = cast("onnx.ModelProto", source)
        elif hasattr(source, "read"):
            self.contents = source.read()
        else:
            raise ValidationError(
                "a model is a path, an onnx.ModelProto or a file's bytes, "
                f"not {type(source).__name__}"
            )
        if isinstance(self.contents, str):
            raise ValidationError('the model\'s file is open as text; open it with mode "rb"')

    @property
    def label(self) -> str:
        return "the model" if self.path is None else repr(str(self.path))

    def freeze(self) -> bytes | None:
        """The model as bytes from now on, unless it is beyond the 2 GB that protobuf writes."""
        if not isinstance(self.contents, bytes):
            try:
                self.contents = self.contents.SerializeToString()
            except Exception:  # Each of protobuf's implementations has an error of its own.
                return None
        return self.contents

    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for piece in sorted(self.pieces):
            digest.update(self.pieces[piece])
        return digest.hexdigest()

    def piece(self, piece: Piece, label: str) -> bytes:
        if piece not in self.pieces:
            self.pieces[piece] = _read_piece(self.weights_file(piece.location, label), piece, label)
        return self.pieces[piece]

    def weights_file(self, location: str, label: str) -> Path:
        if self.path is None:
            raise UnreadableModelError(
                f"{label} are kept in the external file {location!r}, and a model in memory has "
                "no folder to look in; pass the model's path"
            )
        # Download caches link a model and its weights into one store, so that folder counts too.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        # A model saved on Windows may separate folders with backslashes.
        file = Path(os.path.realpath(self.path.parent / location.replace("\\", "/")))
        if os.path.isabs(location) or not any(file.is_relative_to(each) for each in folders):
            raise UnreadableModelError(
                f"{label} are kept in {location!r}, which is not a relative path that stays "
                "inside the model's folder; save the model again with its weights beside it"
            )
        return file


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableModelError(f"cannot read the model {str(path)!r}: {reason}") from None


def _read_piece(file: Path, piece: Piece, label: str) -> bytes:
    try:
        if not file.is_file():
            raise UnreadableModelError(
                f"{label} are kept in {str(file)!r}, which is missing; "
                "copy that file along with the model"
            )
        if (end := piece.offset + piece.size) > (size := file.stat().st_size):
            raise UnreadableModelError(
                f"{label} end at byte {end} of {str(file)!r}, which is truncated "
                f"at {size}; copy or download it again"
            )
        with file.open("rb") as stream:
            stream.seek(piece.offset)
            return stream.read(piece.size)
    except OSError as error:
        raise UnreadableModelError(f"cannot read {str(file)!r}: {error.strerror}") from None
