"""Each ONNX op as a few lines of sketch ops. Importing this fills the table."""

from sketch.onnx.lowerings import (
    constants,
    elementwise,
    indexing,
    normalization,
    reductions,
    resize,
    spatial,
)

__all__ = ["constants", "elementwise", "indexing", "normalization", "reductions", "resize",
           "spatial"]  # fmt: skip
