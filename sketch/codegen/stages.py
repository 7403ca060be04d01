"""Hands a stage to the kernel family of its algorithm."""

from __future__ import annotations

from sketch.codegen.context import Context, StageCode
from sketch.codegen.contraction import contraction_code
from sketch.codegen.elementwise import elementwise_code
from sketch.codegen.ordered import ordered_code
from sketch.codegen.reduction import reduction_code
from sketch.codegen.sliding import sliding_code
from sketch.codegen.sparse import sparse_code
from sketch.codegen.tiled import tiled_code
from sketch.plan.kernels import Stage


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
