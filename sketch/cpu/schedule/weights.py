"""Packs weights in the order that a contraction's register tiles read them."""

import numpy as np

from sketch.cpu.constants import packing_of
from sketch.cpu.schedule.base import Job
from sketch.cpu.schedule.contraction_shape import ContractionShape
from sketch.cpu.schedule.holes import Hole, Position
from sketch.cpu.skinny import largest_load
from sketch.ir.graph import Array
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer
from sketch.symbolic import FEW, min

# Each row evaluates three taps at one point; runtime/winograd.h has the other two transforms.
_WINOGRAD = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
# The transforms magnify a value up to 2,304 times, so one below this size cannot overflow.
_SAFE_MAGNITUDE = 1e35
# A channel whose weights are all zero can still overflow in its transform, so it counts a little.
_LEAST_GAIN = 2.0**-64


def packed_size(shape: ContractionShape, block: int) -> int:
    """Returns the elements of the weights, once packed in blocks of `block` output channels."""
    outputs = shape.weight_sets * shape.groups * round_up(shape.outputs, block)
    return outputs * shape.taps * shape.inputs


def packing_job(shape: ContractionShape, block: int) -> Job | None:
    """Returns the work of packing weights that are not constants. An item is a tap of a block."""
    size = packed_size(shape, block)
    return None if shape.has_constant_weights else Job(size // (shape.inputs * block), 2 * size)


def channel_gains(shape: ContractionShape) -> Buffer:
    """Returns each input channel's largest weight, then the level at which Winograd may overflow.

    templates/contraction/outliers.c.j2 says what a level is.
    """
    value = shape.weights.constant

    def gains() -> Array:
        taps = value.reshape(shape.outputs, -1)
        largest = np.maximum(taps.max(0), -taps.min(0)).reshape(shape.inputs, -1).max(1)
        largest = np.maximum(largest.astype(np.float64), _LEAST_GAIN)
        limit = _SAFE_MAGNITUDE * min(1 / shape.inputs, largest.min())
        return np.append(largest, limit).astype(np.float32)

    return packing_of(value, ("gains", shape.outputs, shape.inputs), gains)


def constant_weights(shape: ContractionShape, block: int, tile: int) -> Buffer:
    """Returns constant weights packed for Winograd tiles of side `tile`, or with 0 as they are."""
    value = shape.weights.constant
    way = shape.outputs, shape.inputs, block, tile, *shape.tap_order
    return packing_of(value, way, lambda: _pack(value, shape, block, tile))


def weight_hole(shape: ContractionShape) -> Hole:
    """Returns the hole that loads weights which are not constants, for each call to pack them."""
    rank, main = len(shape.weights.shape), largest_load(shape.weights)
    *sets, outputs, inputs = range(rank - len(shape.stage.spatial))
    # Weights that lie along their sums are loaded that way, and transposed.
    lies_along_inputs = main is not None and main.view.axes[inputs][1:] == (1, None)
    along = "k" if lies_along_inputs and shape.real_inputs > FEW else "c"
    taps = range(inputs + 1, rank)
    position = Position.of({}, along, False, group=sets, c=[outputs], k=[inputs], tap=taps)
    return Hole("weight", position, shape.weights)


def _pack(value: Array, shape: ContractionShape, block: int, tile: int) -> Array:
    """Returns the weights as (group, block, tap, input, output), with zeros to fill a block."""
    weights = value.reshape(shape.weight_sets * shape.groups, shape.outputs, shape.real_inputs, -1)
    if shape.stage.multiplies_bytes:
        quads = np.zeros((*weights.shape[:2], weights.shape[3], 4 * shape.inputs), np.int8)
        quads[..., : shape.real_inputs] = weights.swapaxes(2, 3)
        weights = quads.view(np.int32).swapaxes(2, 3)
    blocks = ceil_div(shape.outputs, block)
    order = shape.tap_order
    taps = shape.taps if tile else len(order)
    packed = np.zeros((len(weights), blocks, taps, shape.inputs, block), weights.dtype)
    for index in range(blocks):
        part = weights[:, index * block : (index + 1) * block].transpose(0, 3, 2, 1)
        if tile:
            both_axes = np.kron(_WINOGRAD[tile], _WINOGRAD[tile])
            with np.errstate(all="ignore"):
                points = np.tensordot(both_axes, part[0].astype(np.float64), 1)
                packed[0, index, ..., : part.shape[-1]] = points
        else:
            packed[:, index, ..., : part.shape[-1]] = part[:, order]
    return packed
