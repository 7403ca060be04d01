"""ONNX's ops keep their input's type, and an op made of several should round only once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sketch import ops
from sketch.tensor import Tensor


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else ops.Cast(dtype)(x)


def widen(x: Tensor) -> Tensor:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def rounded_once(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Computes float16 in float32, and gives the result the type of the first input."""

    @functools.wraps(function)
    def widened(x: Tensor, *others: Any, **attributes: Any) -> Tensor:
        rest = (widen(each) if isinstance(each, Tensor) else each for each in others)
        return cast(function(widen(x), *rest, **attributes), x.dtype)

    return widened
