"""What each op means: its attributes, its rules and its primitives. One family a file."""

# ruff: noqa: F403, F405
from sketch.ops.activations import *
from sketch.ops.assignment import *
from sketch.ops.composed import *
from sketch.ops.convolution import *
from sketch.ops.elementwise import *
from sketch.ops.gathering import *
from sketch.ops.indexing import *
from sketch.ops.linear_algebra import *
from sketch.ops.padding import *
from sketch.ops.pooling import *
from sketch.ops.reductions import *
from sketch.ops.resizing import *
from sketch.ops.scans import *
from sketch.ops.shaping import *
from sketch.ops.sorting import *
from sketch.ops.views import *

# The ops that `sketch` exports. The others are reached through a tensor's methods.
__all__ = [
    "AdaptivePool1d", "AdaptivePool2d", "AdaptivePool3d", "Cast", "Conv1d", "Conv2d", "Conv3d",
    "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Pool1d", "Pool2d", "Pool3d", "abs",
    "add", "argmax", "argmin", "argsort", "bitwise_and", "bitwise_or", "bitwise_xor",
    "broadcast_to", "ceil", "clip", "concatenate", "copysign", "cumprod", "cumsum", "deg2rad",
    "degrees", "diagonal", "divide", "elu", "equal", "erf", "exp", "expand_dims", "expm1", "fabs",
    "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "gelu", "greater",
    "greater_equal", "hardsigmoid", "hardswish", "heaviside", "invert", "isnan", "leaky_relu",
    "left_shift", "less", "less_equal", "log", "log1p", "log_softmax", "logaddexp", "logaddexp2",
    "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "max", "maximum", "mean",
    "min", "minimum", "multiply", "negative", "not_equal", "pad", "positive", "power", "prod",
    "rad2deg", "radians", "reciprocal", "relu", "remainder", "reshape", "resize", "right_shift",
    "rint", "roll", "searchsorted", "sigmoid", "sign", "signbit", "silu", "sliding_window_view",
    "softmax", "softplus", "sort", "sqrt", "square", "squeeze", "subtract", "sum", "take",
    "take_along_axis", "tanh", "transpose", "trunc", "truncate_divide", "where",
]  # fmt: skip
__all__ += [name for name in TABLE_OPS if name not in __all__]
