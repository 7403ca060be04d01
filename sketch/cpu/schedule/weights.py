"""Packs weights in the order that a contraction's register tiles read them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop
from sketch.cpu.emit.holes import Hole, fill_hole
from sketch.cpu.schedule.contraction_shape import ContractionShape
from sketch.cpu.schedule.tuning import ceil_div
from sketch.ir.graph import Array
from sketch.ir.stages import Buffer

# Each row evaluates three taps at one point; runtime/winograd.h has the other two transforms.
_WINOGRAD = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}

# Kernels that read the same weights in the same order share a packing, while any of them lives.
_packings: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()


@dataclass(frozen=True)
class PackedWeights:
    pointer: str
    nbytes: int
    # Weights that are not constants are loaded through `hole` and packed by `loops`, in each call.
    hole: Hole | None = None
    loops: tuple[Loop, ...] = ()


def packed_weights(shape: ContractionShape, block: int, context: Context) -> PackedWeights:
    formula = shape.weights
    if (value := formula.constant) is not None:
        key = formula, block, shape.stage.winograd_tile, tuple(tap_order(shape))
        packed = _packings.get(key) or Buffer.holding(_pack_now(value, shape, block))
        _packings[key] = packed
        return PackedWeights(context.pointer(packed), packed.nbytes)
    (dtype,) = formula.dtypes
    panels = shape.weight_sets * shape.groups * ceil_div(shape.outputs, block) * shape.taps
    size = panels * shape.inputs * block
    pointer = context.workspace("weights", dtype, size)
    *leading, outputs, inputs = range(len(formula.shape) - len(shape.stage.spatial))
    taps = range(inputs + 1, len(formula.shape))
    position = Position.of("c", False, group=leading, c=[outputs], k=[inputs], tap=taps)
    loop = Loop("$pack_weights", panels, 2 * shape.inputs * block)
    return PackedWeights(
        pointer, size * dtype.itemsize, fill_hole(formula, position, context), (loop,)
    )


def tap_order(shape: ContractionShape) -> list[int]:
    return [number for phase in shape.phases for _, number in phase]


def _pack_now(value: Array, shape: ContractionShape, block: int) -> Array:
    """As (group, block, tap, input, output in the block), with zeros past the last output."""
    weights = value.reshape(shape.weight_sets * shape.groups, shape.outputs, shape.inputs, -1)
    blocks = ceil_div(shape.outputs, block)
    packed = np.zeros((len(weights), blocks, shape.taps, shape.inputs, block), value.dtype)
    order = tap_order(shape)
    for index in range(blocks):
        part = weights[:, index * block : (index + 1) * block].transpose(0, 3, 2, 1)
        if tile := shape.stage.winograd_tile:
            both_axes = np.kron(_WINOGRAD[tile], _WINOGRAD[tile])
            with np.errstate(all="ignore"):
                points = np.tensordot(both_axes, part[0].astype(np.float64), 1)
                packed[0, index, ..., : part.shape[-1]] = points
        else:
            packed[:, index, ..., : part.shape[-1]] = part[:, order]
    return packed
