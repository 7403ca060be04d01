"""Takes the large weights out of a model's bytes, since protobuf would copy them twice."""

import os
import struct
from collections.abc import Iterator

_LARGE, _DEEPEST = 4096, 64
# By their numbers in onnx.proto, the fields that lead from a model to a tensor's raw data.
_FIELDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}
_NUMBER, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_PLACE = struct.Struct("q")


class RawData:
    """Each large `raw_data` becomes a short ticket for its bytes, which stay where they lie."""

    def __init__(self) -> None:
        # No file can forge it.
        self._mark = os.urandom(16)
        self._views: list[memoryview] = []
        self._by_outline: dict[tuple[int, bytes], int] = {}

    def taken_out(self, data: memoryview, kind: str = "model", depth: int = 0) -> bytes:
        if kind == "raw_data":
            return self._ticket(data)
        parts, done = list[bytes | memoryview](), 0
        try:
            for number, sized, start, end in _long_fields(data):
                if number in _FIELDS[kind] and depth < _DEEPEST:
                    inner = self.taken_out(data[start:end], _FIELDS[kind][number], depth + 1)
                    parts += [data[done:sized], _encoded(len(inner)), inner]
                    done = end
        except LookupError:
            # Protobuf is the judge of what is damaged.
            return bytes(data)
        return b"".join([*parts, data[done:]])

    def behind(self, raw_data: bytes) -> memoryview | None:
        """None unless it is a ticket."""
        if not raw_data.startswith(self._mark):
            return None
        return self._views[int(*_PLACE.unpack_from(raw_data, len(self._mark)))]

    def _ticket(self, data: memoryview) -> bytes:
        """Weights that are listed twice get one ticket, so that they still compare equal."""
        place = self._by_outline.setdefault((len(data), bytes(data[:_LARGE])), len(self._views))
        if place == len(self._views) or self._views[place] != data:
            place = len(self._views)
            self._views.append(data)
        return self._mark + _PLACE.pack(place)


def _long_fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """For each: its number, where its length is written, and where it starts and ends."""
    at = 0
    while at < len(data):
        key, sized = _decoded(data, at)
        if key & 7 not in (_NUMBER, _BYTES):
            at = sized + _FIXED_SIZES[key & 7]
            continue
        length, start = _decoded(data, sized)
        at = start + length * (key & 7 == _BYTES)
        if at > len(data):
            raise IndexError
        if at - start >= _LARGE:
            yield key >> 3, sized, start, at


def _decoded(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return number, at
    raise IndexError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
