"""Hands a stage to the kernel family of its algorithm."""

from __future__ import annotations

from sketch.cpu.emit.context import Context, StageCode
from sketch.cpu.schedule.contraction import contraction_code
from sketch.cpu.schedule.elementwise import elementwise_code
from sketch.cpu.schedule.ordered import ordered_code
from sketch.cpu.schedule.reduction import reduction_code
from sketch.cpu.schedule.sliding import sliding_code
from sketch.cpu.schedule.sparse import sparse_code
from sketch.cpu.schedule.tiled import tiled_code
from sketch.ir.stages import Stage


def stage_code(stage: Stage, context: Context, items_in_ring: int = 0) -> StageCode:
    """In a ring, the chain has `items_in_ring` items, and each holds whole planes of the stage."""
    match stage.algorithm:
        case "elementwise":
            return elementwise_code(stage, context)
        case "reduction":
            return reduction_code(stage, context, items_in_ring)
        case "sliding":
            return sliding_code(stage, context, items_in_ring)
        case "tiled":
            return tiled_code(stage, context)
        case "ordered":
            return ordered_code(stage, context)
        case "sparse":
            return sparse_code(stage, context)
    return contraction_code(stage, context, items_in_ring)
