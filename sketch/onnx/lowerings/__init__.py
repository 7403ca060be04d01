"""Each ONNX op as a few lines of sketch ops. Importing this fills the table."""

from sketch.onnx.lowerings import (  # noqa: F401
    attention,
    constants,
    elementwise,
    gathering,
    indexing,
    normalization,
    packed,
    qlinear,
    quantized,
    ranking,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    spatial,
    transformers,
)
