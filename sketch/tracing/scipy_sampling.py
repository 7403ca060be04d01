"""SciPy's own sampling functions on variables, by the rule of `scipy_filters.py`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sketch.errors import FilterError
from sketch.imaging.filter import Filter
from sketch.imaging.sampler import PLACING, stacked_operands
from sketch.ops.checking import check_for_scipy
from sketch.ops.filters import sampling, warps
from sketch.ops.filters.arguments import plain_setting
from sketch.tensor import Tensor
from sketch.tracing.variables import Variable

# SciPy starts its recursion inexactly in mode "reflect", which shows on an axis shorter than this.
_SHORT_AXIS = 40
# Positions are compared only up to this size, beyond which SciPy's integers overflow.
_FARTHEST = 2.0**40
# A sample of bytes differs from SciPy's by far less than this before it is rounded.
_BYTE_ERROR = 2e-9
_LARGEST_FLOAT, _LARGEST_WHOLE = 1e30, 2.0**32 + 1
# SciPy makes a bool by way of an int32.
_LARGEST_FOR_BOOL = 2.0**31


def difference(ours: Filter, x: Variable, given: Mapping[str, Any]) -> str | None:
    """Returns what in the arguments makes SciPy's result another, if anything does."""
    given = stacked_operands(ours.with_defaults(given))
    result, order, mode = _result_type(x, given), given["order"], given["mode"]
    prefilters = order > 1 and given.get("prefilter", True)
    if np.float16 in (x.dtype, result) or np.uint64 in (x.dtype, result):
        return "float16 or uint64"
    reflects = mode in ("reflect", "grid-mirror") or (mode == "nearest" and "cval" not in given)
    axes = given.get("axes", [given["axis"]] if "axis" in given else range(x.ndim))
    if prefilters and reflects and any(1 < x.shape[axis] < _SHORT_AXIS for axis in axes):
        return "a spline that is reflected on a short axis"
    if "cval" not in given:
        return None
    output = given["output"]
    if isinstance(output, Variable) and output._memory is x._memory and not prefilters:
        return "an output that overlaps the input"
    settings = (given[name] for name in ("zoom", "shift") if name in given)
    if any(map(_is_narrow_integer, settings)):
        return "a setting in narrow or unsigned integers, which wrap"
    is_summed = mode == "grid-constant" or result.kind != "f"
    if is_summed and not abs(given["cval"]) < _LARGEST_WHOLE:
        return "this cval"
    if result.kind != "f" and order > 1 and x.itemsize > 1:
        return "a spline's halves that are rounded to integers"
    if given.get("grid_mode") and mode in ("constant", "wrap"):
        return "grid_mode beside this mode, of which it warns"
    is_cut, is_rounded = mode in ("constant", "wrap"), result.kind != "f" and order == 1
    if "zoom" in given and _overshoots(x, given) and (is_cut or is_rounded):
        return "a zoom whose last position is rounded past the end"
    if np.ndim(matrix := given.get("matrix", 0)) == 1 and (
        _is_tensor(matrix) or not np.all(matrix)
    ):
        return "a diagonal that may have a zero"
    known = (given[name] for name in PLACING if name in given and not _is_tensor(given[name]))
    is_tame = mode == "constant" or all(np.all(np.abs(each) < _FARTHEST) for each in known)
    return None if is_tame else "positions that are huge or not finite"


def recorded(
    ours: Filter, x: Tensor, given: Mapping[str, Any], check: Callable[[Tensor, float], None]
) -> Any:
    """Records the call. `check` has SciPy take it over unless a tensor stays under a limit."""
    given = stacked_operands(dict(given) | {"input": x})
    settings = ours.with_defaults(given)
    result, order = _result_type(x, settings), settings["order"]
    if order or x.dtype != result or x.dtype.kind != "f":
        largest = _LARGEST_FOR_BOOL if result.kind == "b" else _LARGEST_WHOLE
        check(x, _LARGEST_FLOAT if result.kind == "f" and order else largest)
    for name in PLACING if settings["mode"] != "constant" else ():
        if _is_tensor(given.get(name)):
            check(given[name], _FARTHEST)
    is_copy = "zoom" in settings and sampling.is_copy(_zoom_of(settings), settings["prefilter"])
    if result.kind not in "iu" or order < 2 or "cval" not in settings or is_copy:
        return ours(**given)
    real = ours(**given | {"output": np.float64})
    check_for_scipy(real - np.rint(real), 0.5 - _BYTE_ERROR, ours.__name__)
    whole = np.clip(np.rint(real), np.iinfo(result).min, np.iinfo(result).max).astype(result)
    if not isinstance(target := given.get("output"), Tensor):
        return whole
    if target.shape != whole.shape:
        raise FilterError(f"{ours.name}: output has shape {target.shape}; give it {whole.shape}")
    target._receive(ours.name, whole, "no")
    return target


def _is_tensor(value: object) -> bool:
    return isinstance(value, Tensor)


def _result_type(x: Tensor, given: Mapping[str, Any]) -> np.dtype[Any]:
    return x.dtype if given["output"] is None else np.result_type(given["output"])


def _is_narrow_integer(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_narrow_integer, value))
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.kind in "biu" and dtype not in (np.int32, np.int64)


def _zoom_of(given: Mapping[str, Any]) -> Any:
    return plain_setting("zoom", given["zoom"])


def _overshoots(x: Tensor, given: Mapping[str, Any]) -> bool:
    warp = warps.zoomed(x.shape, _zoom_of(given), given["grid_mode"])
    rows = zip(warp.shape, warp.table.tolist(), strict=True)
    return any((length - 1) * step > last for length, (_, step, _, last) in rows)
