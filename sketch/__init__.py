"""A CPU fusion compiler for NumPy: record ops in a WorkloadSketch, compile it, and call it."""

import importlib
from typing import TYPE_CHECKING, Any

from sketch.errors import CompileError, SketchError, SketchWarning, ValidationError
from sketch.locks import no_fork
from sketch.ops import (
    AdaptivePool1d,
    AdaptivePool2d,
    AdaptivePool3d,
    Cast,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Pool1d,
    Pool2d,
    Pool3d,
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    ceil,
    clip,
    concatenate,
    divide,
    elu,
    equal,
    erf,
    exp,
    expand_dims,
    expm1,
    floor,
    floor_divide,
    fmod,
    gelu,
    greater,
    greater_equal,
    hardsigmoid,
    hardswish,
    invert,
    isnan,
    leaky_relu,
    left_shift,
    less,
    less_equal,
    log,
    log1p,
    log_softmax,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    negative,
    not_equal,
    pad,
    positive,
    power,
    reciprocal,
    relu,
    remainder,
    reshape,
    resize,
    right_shift,
    rint,
    sigmoid,
    sign,
    silu,
    softmax,
    softplus,
    sqrt,
    square,
    squeeze,
    subtract,
    sum,
    take,
    tanh,
    transpose,
    trunc,
    truncate_divide,
    where,
)  # fmt: skip
from sketch.recording import Status, WorkloadSketch, is_supported_op
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from sketch.onnx import from_onnx
    from sketch.tracing import jit
    from sketch.workload import Workload

__version__ = "0.1.0"

__all__ = [
    "AdaptivePool1d", "AdaptivePool2d", "AdaptivePool3d", "Cast", "CompileError", "Conv1d",
    "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Pool1d", "Pool2d",
    "Pool3d", "SketchError", "SketchWarning", "Status", "Tensor", "TensorInfo", "ValidationError",
    "Workload", "WorkloadSketch", "abs", "add", "bitwise_and", "bitwise_or", "bitwise_xor",
    "broadcast_to", "ceil", "clip", "concatenate", "divide", "elu", "equal", "erf", "exp",
    "expand_dims", "expm1", "floor", "floor_divide", "fmod", "from_onnx", "gelu", "greater",
    "greater_equal", "hardsigmoid", "hardswish", "invert", "is_supported_op", "isnan", "jit",
    "leaky_relu", "left_shift", "less", "less_equal", "log", "log1p", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "max", "maximum", "mean", "min",
    "minimum", "multiply", "negative", "not_equal", "pad", "positive", "power", "reciprocal",
    "relu", "remainder", "reshape", "resize", "right_shift", "rint", "sigmoid", "sign", "silu",
    "softmax", "softplus", "sqrt", "square", "squeeze", "subtract", "sum", "take", "tanh",
    "transpose", "trunc", "truncate_divide", "where",
]  # fmt: skip

# Imported on first use, which keeps `import sketch` quick and the extras optional.
_LAZY_NAMES = {"Workload": "workload", "from_onnx": "onnx", "jit": "tracing"}
_LAZY_MODULES = ("dask", "onnx")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"sketch.{name}")
    if name in _LAZY_NAMES:
        with no_fork:
            return getattr(importlib.import_module(f"sketch.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'sketch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
