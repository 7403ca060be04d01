"""The quantized types that no array has. Their values are held in a wider type that has them all.

Such a value can only be weights or the result of quantizing, and can only be dequantized.
"""

import math
from typing import NamedTuple

import numpy as np

from sketch.ir.graph import Array, DType, Shape


class NarrowType(NamedTuple):
    # As ONNX's schemas spell it.
    name: str
    bits: int
    holder: DType
    lowest: int
    highest: int

    def __str__(self) -> str:
        return self.name

    def bytes_for(self, shape: Shape) -> int:
        return (math.prod(shape) * self.bits + 7) // 8

    def decoded(self, data: Array, shape: Shape) -> Array:
        """The values that a tensor's bytes stand for."""
        if data.size != self.bytes_for(shape):
            raise ValueError(f"{data.size} bytes do not hold {self.name} of shape {shape}")
        codes = np.arange(2**self.bits)
        if self.holder.kind == "f":
            values = _float8_values(codes)
        else:
            values = np.where(codes > self.highest, codes - codes.size, codes)
        places = unpacked(data, self.bits)[: math.prod(shape)]
        return values.astype(self.holder)[places].reshape(shape)


# By their numbers in onnx.proto.
NARROW_TYPES = {
    17: NarrowType("float8e4m3fn", 8, np.dtype("float16"), -448, 448),
    21: NarrowType("uint4", 4, np.dtype("uint8"), 0, 15),
    22: NarrowType("int4", 4, np.dtype("int8"), -8, 7),
    25: NarrowType("uint2", 2, np.dtype("uint8"), 0, 3),
    26: NarrowType("int2", 2, np.dtype("int8"), -2, 1),
}


def unpacked(data: Array, bits: int) -> Array:
    """Splits the bytes along the last axis into numbers of so many bits, the lowest bits first."""
    parts = (data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return parts.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def _float8_values(codes: Array) -> Array:
    """A sign, four bits of exponent with a bias of 7, and three of fraction. All ones are NaN."""
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = (fraction / 8 + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 7)
    return np.where(codes & 127 == 127, np.nan, np.where(codes & 128, -size, size))
