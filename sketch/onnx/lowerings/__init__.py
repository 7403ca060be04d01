"""Each ONNX op as a few lines of sketch ops. Importing this fills the table."""

from sketch.onnx.lowerings import (  # noqa: F401
    constants,
    elementwise,
    indexing,
    normalization,
    reductions,
    resize,
    spatial,
)
