"""SciPy's own filters on variables: this package's kernels, wherever they give SciPy's result.

The cases in which they differ are listed in docs/porting.md. One that shows in the arguments is
refused here, so SciPy runs the call. One that shows only in the data becomes a check, and if that
fails, NumPy and SciPy run the stretch again.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketch import ndimage
from sketch.errors import ValidationError
from sketch.imaging.filter import BinaryFilter, Filter
from sketch.imaging.sampler import Sampler, SplineFilter
from sketch.ir.graph import Node
from sketch.ops.application import Application
from sketch.ops.builder import Value
from sketch.ops.checking import REDO, check_for_scipy
from sketch.tensor import Tensor
from sketch.tracing import scipy_sampling
from sketch.tracing.conversions import stacked
from sketch.tracing.variables import Variable

_RANKS = ("median_filter", "percentile_filter", "rank_filter")
_BOXES = ("uniform_filter", "uniform_filter1d")
_WEIGHTED = (*_BOXES, "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter",
             "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace", "laplace",
             "prewitt", "sobel")  # fmt: skip
_NOT_GROWING = ("Cast", "abs", "clip", "maximum", "minimum", "negative", "reshape", "slice",
                "transpose", "where", "with_layout")  # fmt: skip
_FOLLOWED_STEPS = 64
# From here on, a value leaves an error of 1e-7 or more in the rest of SciPy's running sum.
_LARGEST_IN_A_BOX = 2.0**30
# The sizes of a derivative's weights add up to no more than this.
_LARGEST_GAIN = 16


def is_redo(check: Node) -> bool:
    """Whether failing it means only that SciPy has to do the work."""
    return str(getattr(check.primitive, "failure", "")).startswith(REDO)


def record(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    ours: Filter = getattr(ndimage, function.__name__)
    given = ours.by_name(arguments, keywords)
    name, x = function.__name__, stacked(given["input"])
    if not isinstance(x, Variable):
        raise ValidationError(f"scipy.ndimage.{name}: its input is a plain array")
    is_sampling = isinstance(ours, Sampler | SplineFilter)
    if difference := (scipy_sampling.difference if is_sampling else _difference)(ours, x, given):
        raise ValidationError(
            f"scipy.ndimage.{name}: SciPy's result differs from the kernel's for {difference}; "
            "import sketch.ndimage in its place"
        )

    def check(tensor: Tensor, limit: float) -> None:
        # The filter does not read the check, which would keep it from fusing with what makes `x`.
        if not _bound_of(tensor) < limit:
            check_for_scipy(tensor, limit, name)

    if is_sampling:
        return scipy_sampling.recorded(ours, x, given, check)
    if (limit := _limit_of(ours, x, given)) is not None:
        check(x, limit)
    return ours(**given | {"input": x})


def _difference(ours: Filter, x: Tensor, given: Mapping[str, Any]) -> str | None:
    """Returns what in the arguments makes SciPy's result another, if anything does."""
    name, cval, output = ours.__name__, given.get("cval", 0), given.get("output")
    result = x.dtype if output is None else np.result_type(output)
    if np.float16 in (x.dtype, result):
        return "float16"
    if isinstance(ours, BinaryFilter):
        return "an origin" if np.any(given.get("origin", 0)) else None
    if np.uint64 in (x.dtype, result) or (x.dtype == np.int64 and name in _WEIGHTED):
        return "64-bit integers"
    if not abs(cval) < _LARGEST_IN_A_BOX:
        return "this cval"
    if result.kind == "b" and name.endswith(("gradient", "laplace", "tophat")):
        return "bools"
    if name in _RANKS and (given.get("axes") is not None or (x.ndim == 1 and "footprint" in given)):
        return "axes, or a footprint along a signal"
    if given.get("size") is not None and given.get("footprint") is not None:
        return "a size beside a footprint, of which it warns"
    if name not in _WEIGHTED:
        return None
    if name == "gaussian_filter1d" and not given["sigma"]:
        return "a sigma of 0"
    if isinstance(weights := given.get("weights", 1), Tensor):
        return "weights that are computed"
    sizes = np.abs(np.asarray(weights, float))
    if not np.all((sizes == 0) | ((sizes > 1e-15) & np.isfinite(sizes))):
        return "tiny or infinite weights"
    if result.kind == "f":
        return None
    if name in _BOXES and (x.dtype.kind == "f" or cval != math.floor(cval)):
        return "fractions on the way to integers"
    largest = math.inf if x.dtype.kind == "f" else max(2 ** (8 * x.itemsize), abs(cval))
    is_large = largest * max(sizes.sum(), _LARGEST_GAIN) >= 2**31
    return "integers that may not fit int32" if is_large else None


def _limit_of(ours: Filter, x: Any, given: Mapping[str, Any]) -> float | None:
    """Returns the size that elements must stay under for SciPy to agree, or None if any will do."""
    name = ours.__name__
    if x.dtype.kind != "f":
        # SciPy passes integers through float64.
        return 2**52 if x.dtype == np.int64 and not isinstance(ours, BinaryFilter) else None
    if name in _BOXES:
        return _LARGEST_IN_A_BOX
    is_smoothing = name.startswith("gaussian_filter") and not np.any(given.get("order", 0))
    if isinstance(ours, BinaryFilter) or is_smoothing or name in ("correlate", "convolve"):
        return None
    # An infinity gives a NaN under a zero weight, and in a difference of two filters.
    return math.inf


def _bound_of(x: Tensor) -> float:
    """Returns a bound on the size of its elements, which is finite if they come from integers."""
    bounds: dict[Value, float] = {}

    def bound(value: Value) -> float:
        if value.known is not None:
            return float(
                np.nan_to_num(np.abs(value.known, dtype=float).max(initial=0), nan=math.inf)
            )
        return (
            bounds.get(value, math.inf) if value.dtype.kind == "f" else 256.0**value.dtype.itemsize
        )

    for step in x._sketch._steps[: x._index + 1][-_FOLLOWED_STEPS:]:
        if isinstance(step, Application) and step.result.dtype.kind == "f":
            sizes = [bound(each) for each in step.operands if each is not None]
            found = _bound_after(step, sizes)
            bounds[step.result] = found if found < np.finfo(step.result.dtype).max else math.inf
    return bound(x._value)


def _bound_after(step: Application, sizes: Sequence[float]) -> float:
    """`sizes` are the bounds of the step's operands."""
    name, settings = step.name.removeprefix("ndimage."), step.attributes
    if name in _NOT_GROWING:
        return max(sizes)
    if name in ("add", "subtract", "hypot"):
        return sum(sizes)
    if name in ("multiply", "square"):
        return sizes[0] * sizes[-1]
    if name == "divide" and (divisor := step.operands[1]) and divisor.known is not None:
        least = float(np.abs(divisor.known, dtype=float).min(initial=math.inf))
        return sizes[0] / least if least > 0 else math.inf
    is_derivative = name in ("laplace", "prewitt", "sobel")
    is_mean = name in _BOXES or (name == "gaussian_filter" and not np.any(settings.get("order", 0)))
    if is_derivative or is_mean or name in (*_RANKS, "maximum_filter", "minimum_filter"):
        gain = 4.0**step.result.ndim if is_derivative else 1
        return gain * (sizes[0] + abs(float(settings.get("cval", 0))))
    return math.inf
