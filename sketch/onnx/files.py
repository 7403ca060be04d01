"""Reads a model and its weights, trusting nothing in the file."""

import codecs
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.onnx.narrow import NARROW_TYPES
from sketch.onnx.sources import FileSpan, ModelFiles, UnreadableModelError
from sketch.onnx.wire import RawData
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
    raw_data: RawData

    def array(self, tensor: onnx.TensorProto, takes_narrow: bool = False) -> Array:
        """If it `takes_narrow` types, their values come in the type that holds them."""
        narrow = NARROW_TYPES.get(tensor.data_type) if takes_narrow else None
        dtype = narrow.holder if narrow else element_type(tensor.data_type)
        shape = tuple(tensor.dims)
        label = f"weights {text(tensor.name)!r}"
        try:
            check_shape(shape)
            if min(shape, default=0) < 0:
                raise ValueError(f"shape {shape} has a negative length")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                data: memoryview | None = self.files.piece(_piece_of(tensor), label)
            else:
                data = self.raw_data.behind(tensor.raw_data)
            if narrow:
                # Without raw data, each int32 holds one byte.
                stored = data or tensor.raw_data or bytes(list(tensor.int32_data))
                array = narrow.decoded(np.frombuffer(stored, np.uint8), shape)
            elif data is None or tensor.HasField("segment"):
                array = onnx.numpy_helper.to_array(tensor)
            else:
                array = np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)
        except UnreadableModelError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise UnreadableModelError(
                f"{label} are damaged ({error}); export or download the model again"
            ) from None
        # Kernels rely on a bool being exactly 0 or 1.
        return np.asarray(array.view(np.uint8) != 0) if dtype == np.bool_ else array

    def read_external(self, tensors: Iterable[onnx.TensorProto]) -> None:
        pieces = []
        for tensor in tensors:
            # A damaged one is reported if it is used.
            with suppress(ValueError):
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    pieces.append(_piece_of(tensor))
        self.files.read_pieces(pieces)

    def has_external_weights(self) -> bool:
        is_listed = any(tensor.external_data for tensor in self.graph.initializer)
        return is_listed or bool(self.files.pieces)

    def weight_files(self) -> list[Path]:
        locations = [
            _entries(x).get("location", "") for x in self.graph.initializer if x.external_data
        ]
        files = []
        for location in dict.fromkeys([*locations, *(x.location for x in self.files.pieces)]):
            # A bad location is reported when the weights are used.
            with suppress(UnreadableModelError):
                files.append(self.files.weights_file(location))
        return files


def subgraphs_of(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for each in attributes:
        yield from (each.g, *each.graphs) if each.HasField("g") else each.graphs


def tensors_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    """At any depth."""
    for each in attributes:
        yield from (each.t, *each.tensors) if each.HasField("t") else each.tensors
        for graph in subgraphs_of([each]):
            yield from graph.initializer
            for node in graph.node:
                yield from tensors_in(node.attribute)


def _piece_of(tensor: onnx.TensorProto) -> FileSpan:
    entries = _entries(tensor)
    offset = int(entries.get("offset", 0))
    if narrow := NARROW_TYPES.get(tensor.data_type):
        needed = narrow.bytes_for(tuple(tensor.dims))
    else:
        needed = math.prod(tensor.dims) * element_type(tensor.data_type).itemsize
    if min(offset, needed) < 0 or int(entries.get("length", needed)) != needed:
        raise ValueError(f"offset and length do not describe {needed} bytes")
    if "\0" in (location := entries.get("location", "")):
        raise ValueError(f"{location!r} is no name of a file")
    return FileSpan(location, offset, needed)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def parse(files: ModelFiles) -> Model:
    proto, raw_data = files.contents, RawData()
    if isinstance(proto, memoryview):
        proto = _parse(proto, files.suffix, files.label, raw_data)
    if not proto.HasField("graph") or not proto.opset_import:
        raise _not_a_model(files.label, "it has no graph or no opset")
    return Model(proto.graph, proto.functions, standard_opset(proto, "the model"), files, raw_data)


def _parse(data: memoryview, suffix: str, label: str, raw_data: RawData) -> onnx.ModelProto:
    if bytes(data[:100]).startswith(b"version https://git-lfs"):
        raise UnreadableModelError(f"{label} is only a Git LFS pointer; run `git lfs pull`")
    formats = onnx.serialization.registry
    form = formats.get_format_from_file_extension(suffix) or "protobuf"
    data = data[len(codecs.BOM_UTF8) * (bytes(data[:3]) == codecs.BOM_UTF8) :]
    contents = raw_data.taken_out(data) if form == "protobuf" else bytes(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(contents, form)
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
