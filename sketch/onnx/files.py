"""Reads a model and its weights, trusting nothing in the file."""

import codecs
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.onnx.sources import ModelFiles, Piece, UnreadableModelError
from sketch.tensor_info import TYPES, check_shape

_TYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype)): dtype for dtype in TYPES.values()}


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
    files: ModelFiles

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

    def has_external_weights(self) -> bool:
        return any(tensor.external_data for tensor in self.graph.initializer)

    def weight_files(self) -> list[Path]:
        files = []
        for tensor in self.graph.initializer:
            # A bad location is reported when the weights are read, which unused ones never are.
            with suppress(UnreadableModelError, ValueError):
                if tensor.external_data:
                    files.append(self.files.weights_file(_entries(tensor).get("location", ""), ""))
        return files

    def _read_external(self, tensor: onnx.TensorProto, dtype: DType, label: str) -> Array:
        entries = _entries(tensor)
        location = entries.get("location", "")
        offset, needed = int(entries.get("offset", 0)), math.prod(tensor.dims) * dtype.itemsize
        if offset < 0 or int(entries.get("length", needed)) != needed:
            raise ValueError(f"offset and length do not describe {needed} bytes")
        data = self.files.piece(Piece(location, offset, needed), label)
        return np.frombuffer(data, dtype.newbyteorder("<"))


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def parse(files: ModelFiles) -> Model:
    proto = files.contents
    if isinstance(proto, bytes):
        proto = _parse(proto, files.suffix, files.label)
    if not proto.HasField("graph") or not proto.opset_import:
        raise _not_a_model(files.label, "it has no graph or no opset")
    return Model(proto.graph, proto.functions, standard_opset(proto, "the model"), files)


def _parse(data: bytes, suffix: str, label: str) -> onnx.ModelProto:
    if data[:100].startswith(b"version https://git-lfs"):
        raise UnreadableModelError(f"{label} is only a Git LFS pointer; run `git lfs pull`")
    formats = onnx.serialization.registry
    form = formats.get_format_from_file_extension(suffix) or "protobuf"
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
