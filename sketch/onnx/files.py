"""Reads a model and its weights, trusting nothing in the file."""

import codecs
import math
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.tensor_info import TYPES, check_shape

Source = onnx.ModelProto | str | os.PathLike[str] | bytes | BinaryIO

_TYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype)): dtype for dtype in TYPES.values()}


class UnreadableModelError(ValidationError):
    """A fault of the files as a whole, which no single node is to blame for."""


def text(name: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def domain_of(part: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    """The standard domain has two spellings, and is empty here."""
    return "" if part.domain == "ai.onnx" else text(part.domain)


def onnx_type_name(code: int) -> str:
    """As ONNX's schemas spell it: "float", "bfloat16"."""
    types = onnx.TensorProto.DataType
    return types.Name(code).lower() if code in types.values() else f"number {code}"


def element_type(code: int) -> DType:
    if code not in _TYPES:
        raise ValidationError(
            f"type {onnx_type_name(code)} is not supported; export the model with float16, "
            "float32, float64, bool or 8 to 64-bit integers"
        )
    return _TYPES[code]


@dataclass(frozen=True)
class Model:
    graph: onnx.GraphProto
    functions: Sequence[onnx.FunctionProto]
    opset: int
    # None for a model that was handed over in memory.
    path: Path | None

    def array(self, tensor: onnx.TensorProto) -> Array:
        dtype = element_type(tensor.data_type)
        shape = tuple(tensor.dims)
        label = f"weights {text(tensor.name)!r}"
        try:
            check_shape(shape)
            if min(shape, default=0) < 0:
                raise ValueError(f"shape {shape} has a negative length")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self._read_external(tensor, dtype, label).reshape(shape)
            else:
                array = onnx.numpy_helper.to_array(tensor)
        except UnreadableModelError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise UnreadableModelError(
                f"{label} are damaged ({error}); export or download the model again"
            ) from None
        # Kernels rely on a bool being exactly 0 or 1.
        return np.asarray(array.view(np.uint8) != 0) if dtype == np.bool_ else array

    def weight_files(self) -> list[Path]:
        files = []
        for tensor in self.graph.initializer:
            # A bad location is reported when the weights are read, which unused ones never are.
            with suppress(UnreadableModelError, ValueError):
                if tensor.external_data:
                    files.append(self._weights_file(_entries(tensor).get("location", ""), ""))
        return files

    def _read_external(self, tensor: onnx.TensorProto, dtype: DType, label: str) -> Array:
        entries = _entries(tensor)
        file = self._weights_file(entries.get("location", ""), label)
        count = math.prod(tensor.dims)
        offset, needed = int(entries.get("offset", 0)), count * dtype.itemsize
        if offset < 0 or int(entries.get("length", needed)) != needed:
            raise ValueError(f"offset and length do not describe {needed} bytes")
        try:
            if not file.is_file():
                raise UnreadableModelError(
                    f"{label} are kept in {str(file)!r}, which is missing; "
                    "copy that file along with the model"
                )
            if offset + needed > (size := file.stat().st_size):
                raise UnreadableModelError(
                    f"{label} end at byte {offset + needed} of {str(file)!r}, which is truncated "
                    f"at {size}; copy or download it again"
                )
            return np.fromfile(file, dtype.newbyteorder("<"), count, offset=offset)
        except OSError as error:
            raise UnreadableModelError(f"cannot read {str(file)!r}: {error.strerror}") from None

    def _weights_file(self, location: str, label: str) -> Path:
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


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def load(source: Source) -> Model:
    path = None
    label = "the model"
    if isinstance(source, onnx.ModelProto):
        proto = source
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        label = repr(str(path))
        proto = _parse(_read(path), path.suffix, label)
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source), "", label)
    elif hasattr(source, "read"):
        proto = _parse(source.read(), "", label)
    else:
        raise ValidationError(
            f"a model is a path, an onnx.ModelProto or a file's bytes, not {type(source).__name__}"
        )
    if not proto.HasField("graph") or not proto.opset_import:
        raise _not_a_model(label, "it has no graph or no opset")
    return Model(proto.graph, proto.functions, standard_opset(proto, "the model"), path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableModelError(f"cannot read the model {str(path)!r}: {reason}") from None


def _parse(data: bytes, suffix: str, label: str) -> onnx.ModelProto:
    if data[:100].startswith(b"version https://git-lfs"):
        raise UnreadableModelError(f"{label} is only a Git LFS pointer; run `git lfs pull`")
    formats = onnx.serialization.registry
    form = formats.get_format_from_file_extension(suffix.lower()) or "protobuf"
    try:
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(data.removeprefix(codecs.BOM_UTF8), form)
    except Exception as error:  # Each of onnx's parsers has errors of its own.
        raise _not_a_model(label, f"it does not parse as {form}") from error


def _not_a_model(label: str, reason: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"{label} is truncated or is not an ONNX model ({reason}); export or download it again"
    )


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto, label: str) -> int:
    """The highest that it lists, by ONNX's rule. With none, 0 refuses each node in its turn."""
    newest = onnx.defs.onnx_opset_version()
    opset = max([0, *(each.version for each in owner.opset_import if not domain_of(each))])
    if opset > newest:
        raise UnreadableModelError(
            f"{label} has opset {opset}, and the installed onnx package knows up to {newest}; "
            "upgrade onnx, or export with an older opset"
        )
    return opset
